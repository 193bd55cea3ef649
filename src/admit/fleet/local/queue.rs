//! Where the queue meets a shared store: its applicants, its notices and its round trips.

use crate::admit::engine::Engine;
use crate::admit::fleet::{Fleet, Notice, StoreReply, StoreReport};
use crate::admit::queue::LineId;
use crate::types::units::{PoolId, ScopeId, Secs, duration};
use crate::types::{Refusal, RefusalReason};

impl Engine {
    pub(crate) fn share_through(&mut self, now: Secs, fleet: Fleet) {
        self.fleet = Some(Box::new(fleet));
        self.scopes.is_shared = true;
        self.fetch_counts(now);
    }

    /// Asks the store for the counts of the caps that the settings name, so that they are known before any call.
    pub(crate) fn fetch_counts(&mut self, now: Secs) {
        let Some(fleet) = &mut self.fleet else { return };
        for (id, _) in self.scopes.spanning_pools(now) {
            if self.scopes.budget(id).has_calendar() && !fleet.knows_cap(ScopeId::Nested(id)) {
                fleet.fetch(now, ScopeId::Nested(id), &self.scopes);
            }
        }
    }

    pub(crate) fn fleet(&mut self) -> Option<&mut Fleet> {
        self.fleet.as_deref_mut()
    }

    /// Starts a round trip, which must end in [`Self::store_replied`], [`Self::store_failed`] or its abandonment.
    pub(crate) fn report(&mut self, now: Secs, roll_call: bool) -> Option<StoreReport> {
        self.fleet.as_mut()?.report(now, roll_call, &mut self.scopes)
    }

    pub(crate) fn store_replied(&mut self, now: Secs, reply: StoreReply) {
        if let Some(fleet) = &mut self.fleet {
            fleet.replied(now, reply, &mut self.scopes);
        }
    }

    pub(crate) fn store_failed(&mut self, now: Secs) {
        if let Some(fleet) = &mut self.fleet {
            fleet.failed(now, &mut self.scopes);
        }
        while let Some((refusal, id)) = self.store_refusal().zip(self.queue.next_to_shed(0, 0)) {
            self.refuse(now, id, refusal);
        }
    }

    /// The refusal that every call gets while the store is lost, if that is the policy.
    pub(crate) fn store_refusal(&self) -> Option<Refusal> {
        let unavailable =
            || Refusal { retry_after: Some(duration(1.0)), ..Refusal::new(RefusalReason::StoreUnavailable) };
        self.fleet.as_ref()?.is_closed().then(unavailable)
    }

    pub(crate) fn heed_store(&mut self, now: Secs) {
        while let Some(notice) = self.fleet().and_then(Fleet::next_notice) {
            match notice {
                Notice::Wake(scope, at) => self.wake(scope, at),
                Notice::Held(id, by) => self.queue.hold(id, by),
                Notice::Returned(id) => self.queue.return_from_store(id),
                Notice::TooLate(id) if self.note_denial(now, id) => {}
                Notice::TooLate(id) => self.refuse_for_now(now, id, RefusalReason::WaitTooLong),
            }
        }
    }

    /// Sends off the applicants whose time has come. Returns whether any of the line's pools can take another call.
    pub(crate) fn serve_applicants(&mut self, now: Secs, line: LineId) -> bool {
        if self.store().is_none() {
            return true;
        }
        let pools = self.lines.pools(line).to_vec();
        pools.into_iter().filter(|pool| self.serve_pool_applicants(now, line, *pool)).count() > 0
    }

    fn serve_pool_applicants(&mut self, now: Secs, line: LineId, pool: PoolId) -> bool {
        while let Some(fleet) = self.fleet.as_mut()
            && let Some((due, id, applicant)) = fleet.next_due(pool)
            && let Some(waiter) = self.queue.get(id)
        {
            if due > now {
                self.wake(ScopeId::Pool(pool), due);
                break;
            }
            let charge @ (_, quote) = (applicant.scopes, applicant.quote);
            if !applicant.has_consent() {
                // It holds no reservation, so it gives way to a higher priority that has arrived since.
                let head = self.queue.head(waiter.line).map(|head| head.1);
                if head.is_some_and(|head| {
                    head.place.priority > waiter.place.priority && head.since >= applicant.applied_at
                }) {
                    fleet.send_back(now, id);
                    self.heed_store(now);
                } else {
                    fleet.ask(id);
                }
            } else if let Some(block) =
                self.scopes.meters(pool).own_block(now, &quote, waiter.call.patient_until <= now)
            {
                // What holds this pool back must not hold up the others that share a nested limit.
                fleet.stop_holding(now, id);
                self.wait_for_pool(now, line, pool, block);
                return false;
            } else {
                fleet.depart(now, id, &mut self.scopes);
                self.admit(now, id, charge);
            }
        }
        true
    }
}
