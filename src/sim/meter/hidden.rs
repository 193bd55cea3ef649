//! Another user of the same account, whose calls come at random and are not retried.

use fastrand::Rng;

use super::MINUTE;
use crate::sim::chance::{LogNormal, exponential};
use crate::sim::settings::{HiddenShare, SimSettings};

/// The median call takes this much of a minute's tokens: 1,500 of 600,000.
const CALL_SHARE: f64 = 1.0 / 400.0;
/// Keeps the work of catching up small under a huge request limit.
const MOST_CALLS_A_SECOND: f64 = 10_000.0;

#[derive(Debug)]
pub(super) struct Hidden {
    share: HiddenShare,
    size: LogNormal,
    /// Calls a second that would use the whole limit.
    full_rate: f64,
    rate: f64,
    period_end: f64,
    next: f64,
    rng: Rng,
}

impl Hidden {
    pub(super) fn new(share: HiddenShare, settings: &SimSettings, rng: Rng) -> Self {
        let size = LogNormal { median: settings.tpm.unwrap_or(0) as f64 * CALL_SHARE, sigma: 0.9 };
        let calls = match settings.tpm {
            Some(tpm @ 1..) => tpm as f64 / size.mean(),
            _ => settings.rpm.unwrap_or(0) as f64,
        };
        let full_rate = (calls / MINUTE).min(MOST_CALLS_A_SECOND);
        Self { share, size, full_rate, rate: 0.0, period_end: 0.0, next: f64::INFINITY, rng }
    }

    /// The time and tokens of its next call, if that is due by `now`.
    pub(super) fn next_call(&mut self, now: f64) -> Option<(f64, u64)> {
        while self.period_end <= now && self.next >= self.period_end {
            let HiddenShare { low, high, period } = self.share;
            self.rate = self.full_rate * (low + (high - low) * self.rng.f64());
            self.next = self.period_end + self.gap();
            self.period_end += period;
        }
        let at = self.next;
        (at <= now).then(|| {
            self.next += self.gap();
            (at, self.size.sample(&mut self.rng).round() as u64)
        })
    }

    fn gap(&mut self) -> f64 {
        if self.rate > 0.0 { exponential(&mut self.rng) / self.rate } else { f64::INFINITY }
    }
}
