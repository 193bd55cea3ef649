//! What a process and the shared store tell each other in one round trip.
//!
//! Times are spans, never instants, so that clocks need not agree. The one exception is the end of a calendar period.

use serde::{Deserialize, Serialize};

use crate::admit::fleet::Rule;
use crate::meter::Finding;
use crate::types::Bound;
use crate::types::snapshot::LimitSource;
use crate::types::units::{Cost, Secs, Unit};

/// What a limiter does while its shared store does not answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OutagePolicy {
    /// Each process takes an equal part of every limit, by the number of processes that it last saw. It refuses calls
    /// under a spend cap whose count it has never seen.
    #[default]
    LocalShare,
    /// Each process takes the whole of every limit, so the fleet may go over.
    Open,
    /// Every call is refused with [`StoreUnavailable`](crate::RefusalReason::StoreUnavailable).
    Closed,
}

/// An amount of each unit, in the order of [`Unit`].
pub(crate) type SharedAmounts = [f64; 5];

pub(crate) fn amounts(cost: Cost) -> SharedAmounts {
    Unit::ALL.map(|unit| cost[unit])
}

pub(crate) fn cost(amounts: SharedAmounts) -> Cost {
    let mut cost = Cost::default();
    Unit::ALL.into_iter().zip(amounts).for_each(|(unit, amount)| cost[unit] = amount);
    cost
}

#[derive(Debug, Serialize)]
pub(crate) struct StoreReport {
    /// Whether to renew this process's membership and count the fleet.
    pub(crate) roll_call: bool,
    pub(crate) scopes: Vec<ScopeReport>,
    #[serde(skip)]
    pub(crate) asks: Vec<CallChange>,
    /// The key and the text of each new hold.
    pub(crate) holds: Vec<(String, String)>,
}

impl StoreReport {
    pub(crate) fn new(roll_call: bool, mut scopes: Vec<ScopeReport>, asks: Vec<CallChange>) -> Self {
        for ask in &asks {
            for position in &ask.scopes {
                let scope = &mut scopes[position - 1];
                (scope.calls, scope.cost) = (scope.calls + 1, amounts(cost(scope.cost) + cost(ask.cost)));
            }
        }
        Self { roll_call, scopes, asks, holds: Vec::new() }
    }

    /// The calls go apart from the rest, since the store reads them only if they do not all fit.
    pub(crate) fn encode(&self) -> serde_json::Result<[Vec<u8>; 2]> {
        Ok([serde_json::to_vec(self)?, serde_json::to_vec(&self.asks)?])
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.scopes.iter().map(|scope| scope.key.as_str()).chain(self.holds.iter().map(|hold| hold.0.as_str()))
    }
}

/// A pool, or a limit nested over pools. Lua takes JSON's null for true, so what is absent is left out.
#[derive(Debug, Default, Serialize)]
pub(crate) struct ScopeReport {
    #[serde(skip)]
    pub(crate) key: String,
    /// Tells the record that `known` was read from apart from one that has replaced it.
    pub(crate) born: f64,
    pub(crate) rules: Vec<Rule>,
    /// How many of the report's calls need it, and their cost together.
    pub(crate) calls: u64,
    pub(crate) cost: SharedAmounts,
    /// Corrections to earlier charges, each with the age of its charge.
    pub(crate) changes: Vec<(Secs, SharedAmounts)>,
    /// A rule's id, whether the amount replaces its count or is added, and the amount.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) edits: Vec<(String, bool, f64)>,
    /// Its presence also has each rule's `used` taken as a floor.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) offline: Option<Offline>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) slots: Option<Slots>,
    /// Output that this process has reserved and not settled.
    pub(crate) unproduced: f64,
    /// The part of the store's running total that `levels` have allowed for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) known: Option<SharedAmounts>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) levels: Vec<Level>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) learned: Vec<LearnedLimit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) stop: Option<(Bound, Secs)>,
    /// Stands for the route's key and address. A stop that came with others is ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) access: Option<u32>,
}

/// What a process spent without the store. It can be told any number of times, and is counted once.
#[derive(Debug, Serialize)]
pub(crate) struct Offline {
    /// Names the outage, by when the process last had an answer.
    pub(crate) since: Secs,
    pub(crate) spent: SharedAmounts,
}

#[derive(Debug, Serialize)]
pub(crate) struct Slots {
    pub(crate) limit: u64,
    pub(crate) held: u64,
    /// Whether this process still wants its place in the line for a slot.
    pub(crate) in_line: bool,
}

/// The level of one of the provider's buckets, worked out from a reading that is `age` old.
#[derive(Debug, Serialize)]
pub(crate) struct Level {
    pub(crate) bound: Bound,
    pub(crate) unit: usize,
    pub(crate) limit: f64,
    pub(crate) window: Secs,
    pub(crate) level: f64,
    pub(crate) margin: f64,
    /// What consumers outside the fleet take each second.
    pub(crate) drain: f64,
    /// How long after the reading they are taken to stop.
    pub(crate) drain_lasts: Secs,
    pub(crate) age: Secs,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct LearnedLimit {
    pub(crate) unit: usize,
    pub(crate) daily: bool,
    pub(crate) limit: f64,
    pub(crate) in_error: bool,
    pub(crate) age: Secs,
    /// The meter behind a limit that was only inferred. A release that lacks it takes `limit` as stated.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "if_understood")]
    pub(crate) finding: Option<Finding>,
}

/// A later release may know more kinds of meter.
fn if_understood<'de, D: serde::Deserializer<'de>>(stored: D) -> Result<Option<Finding>, D::Error> {
    serde_json::Value::deserialize(stored).map(|value| serde_json::from_value(value).ok())
}

impl LearnedLimit {
    pub(crate) fn source(&self) -> LimitSource {
        if self.in_error { LimitSource::Error } else { LimitSource::Headers }
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct CallChange {
    /// Positions in the report's scopes, from one.
    pub(crate) scopes: Vec<usize>,
    pub(crate) cost: SharedAmounts,
    /// The furthest ahead that a reservation is of use.
    pub(crate) patience: Secs,
}

#[derive(Debug, Deserialize)]
pub(crate) struct StoreReply {
    pub(crate) processes: Option<u32>,
    #[serde(default)]
    pub(crate) scopes: Vec<ScopeReply>,
    #[serde(default)]
    pub(crate) verdicts: Vec<StoreVerdict>,
    /// Stands for a [`StoreVerdict::Go`] for each call.
    #[serde(default)]
    all_go: bool,
}

impl StoreReply {
    /// The reply with a verdict for each call, if it answers this report.
    pub(crate) fn answering(mut self, report: &StoreReport) -> Option<Self> {
        if self.all_go {
            self.verdicts = vec![StoreVerdict::Go; report.asks.len()];
        }
        (self.scopes.len() == report.scopes.len() && self.verdicts.len() == report.asks.len()).then_some(self)
    }
}

#[derive(Debug, Deserialize)]
pub(crate) struct ScopeReply {
    pub(crate) born: f64,
    /// The running total after the report's changes and before its asks.
    pub(crate) total: SharedAmounts,
    /// What is used of each rule, after the asks.
    #[serde(default)]
    pub(crate) used: Vec<f64>,
    pub(crate) slots_used: Option<f64>,
    /// The part of `total` that is output which other processes have reserved and not settled.
    pub(crate) unproduced: f64,
    /// How long until everything that has been reserved is paid for.
    pub(crate) clear_in: Secs,
    #[serde(default)]
    pub(crate) learned: Vec<LearnedLimit>,
    pub(crate) stop: Option<(Bound, Secs)>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(tag = "verdict", rename_all = "snake_case")]
pub(crate) enum StoreVerdict {
    /// Charged, and free to go.
    Go,
    /// Charged, and free to go after the wait.
    Reserved(StoreObstacle),
    /// Not charged.
    Denied(StoreObstacle),
    /// Not looked at, because an earlier call of the batch has to wait for one of its scopes.
    Skipped,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub(crate) struct StoreObstacle {
    /// A position in the call's scopes, from one.
    pub(crate) scope: usize,
    pub(crate) bound: Bound,
    /// `None` if it waits for a slot.
    pub(crate) wait: Option<Secs>,
    pub(crate) limit: Option<f64>,
    #[serde(default)]
    pub(crate) rate: f64,
    /// The limit was guessed from throttles, so it may delay a call but not refuse it ahead of time.
    #[serde(default)]
    pub(crate) is_guess: bool,
}
