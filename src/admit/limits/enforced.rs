//! The one description of each limit: its shape and its size.

use super::{Bucket, Calendar, Counter, Limits, Ramp, Window};
use crate::provider::{Counting, Refill};
use crate::types::snapshot::LimitSource;
use crate::types::units::{DAY, Kind, MINUTE, Period, Secs, Unit};

/// The refill that is left unused for error in estimates and timing.
const MARGIN: Secs = 0.75;

/// The limits that a budget enforces.
#[derive(Clone, Debug)]
pub(crate) struct EnforcedLimits {
    pub(crate) amounts: Vec<(Kind, f64, LimitSource)>,
    pub(crate) concurrency: Option<u64>,
    pub(crate) factor: f64,
    /// The part of every limit that belongs to this budget.
    pub(crate) share: f64,
    /// `None` for limits that are the user's own, and not a provider's.
    pub(crate) counting: Option<Counting>,
    pub(crate) ramp: Option<Ramp>,
    pub(crate) billing_day: Option<u8>,
}

impl EnforcedLimits {
    pub(crate) fn stated(limits: &Limits, counting: Option<Counting>, share: f64) -> Self {
        Self {
            amounts: limits.amounts().map(|(kind, amount)| (kind, amount, LimitSource::Stated)).collect(),
            concurrency: limits.concurrency,
            factor: limits.valid_factor().unwrap_or(1.0),
            share,
            billing_day: limits.billing_day,
            counting,
            ramp: limits.ramp.filter(|ramp| ramp.check().is_ok()),
        }
    }

    /// Adds a limit, unless a lower one of its kind is already there.
    pub(crate) fn lower(&mut self, kind: Kind, amount: f64, source: LimitSource) {
        match self.amounts.iter_mut().find(|entry| entry.0 == kind) {
            Some(entry) if amount < entry.1 => *entry = (kind, amount, source),
            Some(_) => {}
            None => self.amounts.push((kind, amount, source)),
        }
    }

    pub(super) fn counter(&self, kind: Kind, now: Secs) -> Counter {
        let bucket = Bucket::full(0.0, 0.0, now);
        match (kind.period, self.counting) {
            (Period::Minute, Some(Counting { refill: Refill::ByWindow, .. })) => Counter::Window(Window::default()),
            (Period::Minute, Some(_)) => Counter::Bucket(bucket.across_a_network()),
            (Period::Minute, None) => Counter::Bucket(bucket),
            (Period::Day, Some(counting)) if kind.unit != Unit::Money => match counting.day_resets_in {
                Some(zone) => Counter::Calendar(Calendar::new(Period::Day, Some(zone))),
                None => Counter::Bucket(bucket),
            },
            (period, _) => Counter::Calendar(Calendar::new(period, None)),
        }
    }

    pub(crate) fn sizing(&self, kind: Kind, limit: f64) -> Sizing {
        let limit = limit * self.share;
        let (capacity, period) =
            if kind.period == Period::Minute { (limit * self.factor, MINUTE) } else { (limit, DAY) };
        // A window's span covers error in timing, so its margin is only for error in the charge.
        let margin = match (kind.unit, self.counting) {
            (Unit::Requests, _) => 0.0,
            (_, Some(Counting { prompt_by_bytes: true, .. })) => MARGIN / 3.0,
            _ => MARGIN,
        };
        let in_window = limit * self.factor.min(1.0 - margin / MINUTE);
        Sizing { capacity, rate: capacity / period, in_window }
    }
}

/// The figures of one limit. The counters in this process and the rules for a store are both sized from them alone.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizing {
    /// What a bucket or a calendar period holds.
    pub(crate) capacity: f64,
    /// What a bucket regains each second.
    pub(crate) rate: f64,
    /// Where minutes are counted, the most in one of them.
    pub(crate) in_window: f64,
}
