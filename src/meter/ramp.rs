//! Lets calls climb slowly, after a provider has said that they grew too fast.

use super::charge::Charge;
use super::constants::{RAMP_DOUBLES, RAMP_LASTS, RAMP_START};
use super::log::Log;
use crate::types::Bound;
use crate::types::units::{Block, MINUTE, Secs};

#[derive(Clone, Copy, Debug)]
pub(super) struct RecoveryRamp {
    since: Secs,
    /// Calls a second at that time.
    first_rate: f64,
    next_at: Secs,
}

impl RecoveryRamp {
    /// Starts a little below the rate of the last minute.
    pub(super) fn new(now: Secs, log: &Log) -> Self {
        let calls: f64 = log.steps_from(log.index_at(now - MINUTE), Charge::Requests).map(|step| step.calls).sum();
        let rate = calls / (now - log.starts_at()).clamp(1.0, MINUTE);
        Self { since: now, first_rate: (RAMP_START.0 * rate).max(RAMP_START.1), next_at: now }
    }

    pub(super) fn block(&self, now: Secs) -> Option<Block> {
        Block::after(self.next_at - now, Bound::Ramp)
    }

    /// The ramp after a call has gone, unless it has ended.
    pub(super) fn after_send(self, now: Secs) -> Option<Self> {
        let rate = self.first_rate * ((now - self.since) / RAMP_DOUBLES).exp2();
        // A second's worth may go together, since timers are coarser than the gaps at a high rate.
        (now < self.since + RAMP_LASTS).then_some(Self { next_at: self.next_at.max(now - 1.0) + 1.0 / rate, ..self })
    }
}
