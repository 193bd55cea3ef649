//! The limit on how fast traffic may grow.

use super::MINUTE;
use crate::sim::Vendor;

const HISTORY: usize = 31;

#[derive(Debug)]
pub(super) struct SimRamp {
    vendor: Vendor,
    step: u64,
    now: f64,
    /// Input tokens in this minute and each one before it.
    minutes: [u64; HISTORY],
}

impl SimRamp {
    pub(super) fn new(vendor: Vendor, step: u64) -> Self {
        Self { vendor, step, now: 0.0, minutes: [0; HISTORY] }
    }

    pub(super) fn advance(&mut self, now: f64) {
        let passed = ((now / MINUTE) as usize - (self.now / MINUTE) as usize).min(HISTORY);
        self.minutes.rotate_right(passed);
        self.minutes[..passed].fill(0);
        self.now = now;
    }

    pub(super) fn wait(&self, input: u64) -> Option<f64> {
        let peak = |minutes: &[u64]| minutes.iter().copied().max().unwrap_or(0);
        let ceiling = match self.vendor {
            Vendor::OpenAi => self.step.max(peak(&self.minutes[15..]).saturating_mul(3) / 2),
            _ => self.step.saturating_add(peak(&self.minutes[1..=10])),
        };
        // A minute's first call always passes, or one larger than the step could never start the ramp.
        (self.minutes[0] > 0 && self.minutes[0] + input > ceiling).then(|| MINUTE - self.now % MINUTE)
    }

    pub(super) fn take(&mut self, input: u64) {
        self.minutes[0] += input;
    }
}
