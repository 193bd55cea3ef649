//! A budget as the shared store keeps it for a whole fleet.

use crate::admit::fleet::{Rule, RuleShape};
use crate::admit::limits::{Budget, Counter, EnforcedLimits, SPAN, Sizing};
use crate::types::Bound;
use crate::types::units::{Cost, MINUTE, Period, Secs, Stamp, Unit};

impl Budget {
    /// The limits at the size that `plan` gives them.
    pub(crate) fn rules(&mut self, now: Secs, plan: &EnforcedLimits) -> Vec<Rule> {
        let mut rules = Vec::with_capacity(self.gauges.len());
        for gauge in &mut self.gauges {
            let (kind, limit) = (gauge.kind, gauge.limit);
            let Sizing { capacity, rate, in_window } = plan.sizing(kind, limit);
            let mut add = |shape: RuleShape, capacity: f64, part_used: f64| {
                let is_long = kind.period != Period::Minute;
                let used = if is_long { 0.0 } else { (capacity * part_used).max(0.0) };
                let (id, bound, unit) = (shape.id(kind), kind.bound(), kind.unit.number());
                rules.push(Rule { id, bound, unit, limit, capacity, used, is_long, is_guess: false, shape });
            };
            let part_used = |room: f64, full: f64| (1.0 - room / full).min(1.0);
            match &mut gauge.counter {
                Counter::Bucket(bucket) => {
                    add(
                        RuleShape::Bucket { rate, lag: bucket.lag() },
                        capacity,
                        part_used(bucket.level(now), bucket.capacity()),
                    );
                }
                Counter::Window(window) => {
                    add(RuleShape::Window { span: SPAN }, in_window, part_used(window.room(now), window.capacity));
                }
                Counter::Calendar(calendar) => {
                    calendar.room(now);
                    add(RuleShape::Calendar { ends: calendar.ends, day: calendar.billing_day }, capacity, 0.0);
                }
            }
        }
        rules.extend(self.uncapped.iter_mut().map(|(kind, calendar)| {
            calendar.room(now);
            let (shape, limit) =
                (RuleShape::Calendar { ends: calendar.ends, day: calendar.billing_day }, Rule::UNCAPPED);
            let (id, bound, unit) = (shape.id(*kind), kind.bound(), kind.unit.number());
            Rule { id, bound, unit, limit, capacity: limit, used: 0.0, is_long: true, is_guess: false, shape }
        }));
        rules.extend(self.climb.iter().map(|climb| {
            let (rate, capacity) = (climb.bucket.rate(), climb.bucket.capacity());
            let (shape, unit) = (RuleShape::Bucket { rate, lag: 0.0 }, Unit::Input.number());
            let (id, bound, limit) = ("ramp".into(), Bound::Ramp, rate * MINUTE);
            Rule { id, bound, unit, limit, capacity, used: 0.0, is_long: false, is_guess: false, shape }
        }));
        rules
    }

    /// Starts an outage with the same part of each limit used as the fleet had used of its own.
    pub(crate) fn inherit(&mut self, Stamp { at: now, turn }: Stamp, fleet: &[Rule]) {
        for gauge in &mut self.gauges {
            let kind = gauge.kind;
            for rule in fleet.iter().filter(|rule| rule.id == rule.shape.id(kind) && rule.capacity > 0.0) {
                // A cap that was set since then has its own size.
                let capacity = if rule.is_calendar() { gauge.limit } else { rule.capacity };
                let left = 1.0 - rule.used / capacity.max(f64::MIN_POSITIVE);
                match (&mut gauge.counter, rule.shape) {
                    (Counter::Bucket(bucket), RuleShape::Bucket { .. }) => {
                        let excess = bucket.level(now) - left.max(0.0) * bucket.capacity();
                        bucket.take(now, excess.max(0.0), turn);
                    }
                    (Counter::Window(window), RuleShape::Window { .. }) => {
                        let excess = window.room(now) - left.max(0.0) * window.capacity;
                        window.take(now, excess.max(0.0));
                    }
                    (Counter::Calendar(calendar), _) => {
                        let excess = calendar.room(now) - left * calendar.capacity;
                        calendar.adjust(now, now, excess);
                    }
                    _ => {}
                }
            }
        }
    }

    /// A ramp grows with the whole fleet's traffic.
    pub(crate) fn count_siblings(&mut self, stamp: Stamp, cost: Cost) {
        if let Some(climb) = &mut self.climb {
            climb.take(stamp.at, cost[Unit::Input], stamp.turn);
        }
    }
}
