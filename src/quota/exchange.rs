//! What a process and the shared store tell each other in one round trip.
//!
//! Times are spans, never instants, so that clocks need not agree. The one exception is the end of a calendar period.

use serde::{Deserialize, Serialize};

use super::cost::{Cost, Kind, Period, Unit};
use super::{LimitSource, Secs};
use crate::terms::Bound;

/// What a limiter does while its shared store does not answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OutagePolicy {
    /// Each process takes an equal part of every limit, by the number of processes that it last saw.
    #[default]
    LocalShare,
    /// Each process takes the whole of every limit, so the fleet may go over.
    Open,
    /// Every call is refused with [`StoreUnavailable`](crate::RefusalReason::StoreUnavailable).
    Closed,
}

/// An amount of each unit, in the order of [`Unit`].
pub(super) type Amounts = [f64; 5];

const UNITS: [Unit; 5] = [Unit::Requests, Unit::Tokens, Unit::Input, Unit::Output, Unit::Money];

pub(super) fn amounts(cost: Cost) -> Amounts {
    UNITS.map(|unit| cost[unit])
}

pub(super) fn cost(amounts: Amounts) -> Cost {
    let mut cost = Cost::default();
    UNITS.into_iter().zip(amounts).for_each(|(unit, amount)| cost[unit] = amount);
    cost
}

/// Lua counts from one.
pub(super) fn unit_number(unit: Unit) -> usize {
    unit as usize + 1
}

pub(super) fn numbered_unit(number: usize) -> Option<Unit> {
    UNITS.get(number.checked_sub(1)?).copied()
}

#[derive(Debug, Serialize)]
pub(crate) struct Report {
    /// Whether to renew this process's membership and count the fleet.
    pub(super) roll_call: bool,
    pub(super) scopes: Vec<ScopeReport>,
    pub(super) asks: Vec<CallReport>,
}

impl Report {
    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.scopes.iter().map(|scope| scope.key.as_str())
    }
}

/// A pool, or a limit nested over pools. Lua takes JSON's null for true, so what is absent is left out.
#[derive(Debug, Default, Serialize)]
pub(super) struct ScopeReport {
    #[serde(skip)]
    pub(super) key: String,
    /// Tells the record that `known` was read from apart from one that has replaced it.
    pub(super) born: f64,
    pub(super) rules: Vec<Rule>,
    /// Corrections to earlier charges, each with the age of its charge.
    pub(super) changes: Vec<(Secs, Amounts)>,
    /// Its presence also has each rule's `used` taken as a floor.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) offline: Option<Offline>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) slots: Option<Slots>,
    /// Output that this process has reserved and not settled.
    pub(super) unproduced: f64,
    /// The part of the store's running total that `levels` have allowed for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) known: Option<Amounts>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) levels: Vec<Level>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) learned: Vec<LearnedLimit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) stop: Option<(Bound, Secs)>,
}

/// What a process spent without the store. It can be told any number of times, and is counted once.
#[derive(Debug, Serialize)]
pub(super) struct Offline {
    /// Names the outage, by when the process last had an answer.
    pub(super) since: Secs,
    pub(super) spent: Amounts,
}

/// One limit, at its size for the whole fleet.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Rule {
    pub(super) id: String,
    pub(super) bound: Bound,
    pub(super) unit: usize,
    pub(super) limit: f64,
    pub(super) capacity: f64,
    /// What the fleet has used as far as this process knows, for a store that has forgotten.
    pub(super) used: f64,
    /// It spans a day or more, so what each process spent in an outage is added to it.
    pub(super) is_long: bool,
    pub(super) is_guess: bool,
    #[serde(flatten)]
    pub(super) shape: Shape,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(tag = "shape", rename_all = "snake_case")]
pub(super) enum Shape {
    Bucket {
        rate: f64,
        brim: f64,
    },
    /// `seen` is what the provider has counted, when that is more than the fleet sent.
    Window {
        span: Secs,
        seen: f64,
    },
    Calendar {
        ends: Secs,
    },
}

impl Shape {
    /// Names a limit within its scope's record, so it is part of the stored format.
    pub(super) fn id(self, kind: Kind) -> String {
        let unit = ["requests", "tokens", "input", "output", "spend"][kind.unit as usize];
        let span = match (self, kind.period) {
            (Self::Window { .. }, _) => "window",
            (Self::Bucket { .. }, Period::Minute) => "minute",
            (Self::Bucket { .. }, _) => "rolling_day",
            (Self::Calendar { .. }, Period::Month) => "month",
            (Self::Calendar { .. }, _) => "day",
        };
        [unit, span].join("/")
    }
}

impl Rule {
    /// What is still used when `elapsed` has passed.
    pub(super) fn used_after(&self, elapsed: Secs, now: Secs) -> f64 {
        match self.shape {
            Shape::Bucket { rate, .. } => (self.used - rate * elapsed).max(0.0),
            Shape::Window { span, .. } if elapsed < span => self.used,
            Shape::Calendar { ends } if now < ends => self.used,
            _ => 0.0,
        }
    }
}

#[derive(Debug, Serialize)]
pub(super) struct Slots {
    pub(super) limit: u64,
    pub(super) held: u64,
    /// Whether this process still wants its place in the line for a slot.
    pub(super) in_line: bool,
}

/// The level of one of the provider's buckets, worked out from a reading that is `age` old.
#[derive(Debug, Serialize)]
pub(super) struct Level {
    pub(super) bound: Bound,
    pub(super) unit: usize,
    pub(super) limit: f64,
    pub(super) window: Secs,
    pub(super) level: f64,
    pub(super) margin: f64,
    /// What consumers outside the fleet take each second.
    pub(super) drain: f64,
    /// How long after the reading they are taken to stop.
    pub(super) drain_lasts: Secs,
    pub(super) age: Secs,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct LearnedLimit {
    pub(super) unit: usize,
    pub(super) daily: bool,
    pub(super) limit: f64,
    pub(super) in_error: bool,
    pub(super) age: Secs,
}

impl LearnedLimit {
    pub(super) fn source(&self) -> LimitSource {
        if self.in_error { LimitSource::Error } else { LimitSource::Headers }
    }
}

#[derive(Debug, Serialize)]
pub(super) struct CallReport {
    /// Positions in the report's scopes, from one.
    pub(super) scopes: Vec<usize>,
    pub(super) cost: Amounts,
    /// The furthest ahead that a reservation is of use.
    pub(super) patience: Secs,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Reply {
    pub(super) processes: Option<u32>,
    #[serde(default)]
    pub(super) scopes: Vec<ScopeReply>,
    #[serde(default)]
    pub(super) verdicts: Vec<Verdict>,
}

impl Reply {
    pub(crate) fn answers(&self, report: &Report) -> bool {
        self.scopes.len() == report.scopes.len() && self.verdicts.len() == report.asks.len()
    }
}

#[derive(Debug, Deserialize)]
pub(super) struct ScopeReply {
    pub(super) born: f64,
    /// The running total after the report's changes and before its asks.
    pub(super) total: Amounts,
    /// What is used of each rule, after the asks.
    #[serde(default)]
    pub(super) used: Vec<f64>,
    pub(super) slots_used: Option<f64>,
    /// The part of `total` that is output which other processes have reserved and not settled.
    pub(super) unproduced: f64,
    /// How long until everything that has been reserved is paid for.
    pub(super) clear_in: Secs,
    #[serde(default)]
    pub(super) learned: Vec<LearnedLimit>,
    pub(super) stop: Option<(Bound, Secs)>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(tag = "verdict", rename_all = "snake_case")]
pub(super) enum Verdict {
    /// Charged, and free to go.
    Go,
    /// Charged, and free to go after the wait.
    Reserved(Obstacle),
    /// Not charged.
    Denied(Obstacle),
    /// Not looked at, because an earlier call of the batch has to wait for one of its scopes.
    Skipped,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub(super) struct Obstacle {
    /// A position in the call's scopes, from one.
    pub(super) scope: usize,
    pub(super) bound: Bound,
    /// `None` if it waits for a slot.
    pub(super) wait: Option<Secs>,
    pub(super) limit: Option<f64>,
    #[serde(default)]
    pub(super) rate: f64,
    /// The limit was guessed from throttles, so it may delay a call but not refuse it ahead of time.
    #[serde(default)]
    pub(super) is_guess: bool,
}
