//! What a pool tells its siblings in other processes, and takes from them.

use crate::admit::engine::PoolMeters;
use crate::admit::fleet::{LearnedLimit, Level, Rule, RuleShape, SiblingSends};
use crate::admit::limits::EnforcedLimits;
use crate::meter::Known;
use crate::types::snapshot::LimitSource;
use crate::types::units::{Cost, MINUTE, Secs, Stamp, Unit};
use crate::types::{Bound, Meter};

/// A limit on requests over this long or less is also kept by the store, since processes would race for it.
const SHORT_WINDOW: Secs = 10.0;

/// An inferred limit on requests, as a bucket that never lets more through. One on tokens is left to each process's
/// meter: it counts what the provider charges, and the store knows only what was reserved.
fn inferred_rule(known: &Known) -> Option<Rule> {
    let is_kept = known.source == LimitSource::Guessed && known.unit == Unit::Requests && !known.has_lapsed;
    let rate = known.rate().filter(|_| is_kept)?;
    let (rate, capacity) = match known.is_bucket() {
        true => (rate, known.capacity),
        false if known.window() <= SHORT_WINDOW => (0.9 * rate, (0.1 * known.capacity).max(1.0)),
        false => return None,
    };
    let (id, unit, shape) = ("guess".into(), known.unit.number(), RuleShape::Bucket { rate, lag: 0.0 });
    let (bound, limit, used) = (Bound::Requests, rate * MINUTE, (capacity - known.room).max(0.0));
    Some(Rule { id, bound, unit, limit, capacity, used, is_long: false, is_guess: true, shape })
}

impl PoolMeters {
    pub(super) fn count_siblings(&mut self, stamp: Stamp, sends: SiblingSends) {
        let SiblingSends { mut net, recent, unproduced } = sends;
        // The meter counts output, not reservations of it.
        net[Unit::Output] -= unproduced - std::mem::replace(&mut self.siblings_unproduced, unproduced);
        // Older sends have no known time. Refill has made up for most of them, and the next reading shows how much.
        if recent && net != Cost::default() {
            self.meter.count_siblings(stamp.at, net);
            self.spread.take(stamp.at, net);
            self.budget.count_siblings(stamp, net.zip(net, |amount, _| amount.max(0.0)));
        }
    }

    /// The pool's limits as the store is to enforce them, at the size that `plan` gives them.
    pub(super) fn shared_rules(&mut self, now: Secs, plan: &EnforcedLimits) -> Vec<Rule> {
        self.reported = self.meter.known(now);
        let mut rules = self.budget.rules(now, plan);
        rules.extend(self.reported.iter().find_map(inferred_rule));
        rules
    }

    /// Starts an outage from what the fleet had used.
    pub(super) fn inherit(&mut self, stamp: Stamp, fleet: &[Rule]) {
        self.budget.inherit(stamp, fleet);
    }

    /// Output that this process has reserved and not settled.
    pub(super) fn unproduced(&self) -> f64 {
        self.unproduced
    }

    /// A sibling has been paused or parked.
    pub(super) fn adopt_stop(&mut self, now: Secs, bound: Bound, wait: Secs) {
        self.meter.adopt_stop(now, bound, wait);
    }

    /// The levels of the provider's buckets, as of the last [`Self::shared_rules`].
    pub(super) fn levels(&self, now: Secs) -> Vec<Level> {
        // The store takes output as it is reserved, and will hear of the refunds.
        let reserved = self.unproduced + self.siblings_unproduced;
        let level = |known: &Known| {
            Some(Level {
                bound: known.kind().bound(),
                unit: known.unit.number(),
                limit: known.capacity,
                window: known.window() * (known.capacity / known.limit),
                level: known.room - if known.unit == Unit::Output { reserved } else { 0.0 },
                margin: known.margin.min(known.capacity / 2.0),
                drain: known.drain,
                drain_lasts: MINUTE,
                age: now - known.read_at?,
            })
        };
        self.reported.iter().filter(|known| known.is_bucket()).filter_map(level).collect()
    }

    /// One limit a minute for each unit, as of the last [`Self::shared_rules`]. What was stated comes before a guess.
    pub(super) fn learned_limits(&self, now: Secs) -> Vec<LearnedLimit> {
        let mut limits: Vec<LearnedLimit> = Vec::new();
        for known in &self.reported {
            let (unit, finding, in_error) = (known.unit.number(), known.finding(), known.source == LimitSource::Error);
            let is_stated = known.source != LimitSource::Guessed && known.window() == MINUTE;
            let limit = if is_stated { Some(known.limit) } else { finding.and(known.rate()).map(|rate| rate * MINUTE) };
            if let Some(limit) = limit.filter(|_| limits.iter().all(|other| other.unit != unit)) {
                limits.push(LearnedLimit { unit, daily: false, limit, in_error, age: now - known.heard_at, finding });
            }
        }
        limits
    }

    /// Takes on a limit that a sibling has learned. A spent day reaches this pool as a stop instead.
    pub(super) fn adopt(&mut self, now: Secs, theirs: LearnedLimit) {
        let at = now - theirs.age.max(0.0);
        let meters = [Meter::Requests, Meter::Tokens, Meter::InputTokens, Meter::OutputTokens];
        let meter = meters.into_iter().find(|meter| Unit::numbered(theirs.unit) == Some((*meter).into()));
        match (theirs.finding, meter) {
            (Some(finding), _) => self.meter.adopt_finding(at, finding),
            (None, Some(meter)) if theirs.limit > 0.0 && !theirs.daily => {
                self.meter.adopt_stated(at, meter, theirs.limit, theirs.source());
            }
            _ => {}
        }
    }
}
