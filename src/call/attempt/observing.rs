//! Writing down what enforcing would have done to a call.

use crate::admit::engine::DryRun;
use crate::call::Context;
use crate::call::Outgoing;
use crate::call::state::millis;
use crate::types::Refusal;
use crate::types::units::duration;

impl Context {
    pub(crate) fn observes(&self) -> bool {
        self.policy.observes()
    }

    /// Of what several layers or limiters foresee, the first refusal counts, or else the longest wait.
    pub(in crate::call) fn note_dry_run(&self, dry_run: DryRun) {
        let record = &mut self.call.state().record;
        match dry_run {
            _ if record.would_refuse.is_some() => {}
            Err(refusal) => {
                (record.would_refuse, record.would_wait_ms) = (Some(refusal.reason), None);
                (record.bound, record.bound_scope) = (refusal.bound, refusal.scope);
            }
            Ok(block) => {
                let wait = block.map_or(0, |block| millis(duration(block.wait)));
                if wait > *record.would_wait_ms.get_or_insert(0) {
                    record.would_wait_ms = Some(wait);
                    (record.bound, record.bound_scope) = block.map(|block| (block.bound, block.scope)).unzip();
                }
            }
        }
    }
}

impl Outgoing {
    pub(crate) fn would_be_refused(&self, refusal: Refusal) {
        self.context.note_dry_run(Err(refusal));
    }
}
