//! A call waits in the own line of the member that has its prompt, while the calls behind it use the others.

use super::GroupPhase;
use super::choose::MemberOffer;
use crate::admit::engine::{Engine, QueuedCall, Task};
use crate::admit::queue::{LineId, Waiter, WaiterId, WaiterState};
use crate::types::units::Secs;

/// A visit may be expected to take this long, or as long as the call has waited already if that is more.
const SHORT_VISIT: Secs = 1.0;
/// How many of a line's calls may be considered for a visit before their turn.
const LOOKAHEAD: usize = 512;

fn worth_waiting(now: Secs, waiter: &Waiter<QueuedCall>) -> Secs {
    SHORT_VISIT.max(now - waiter.since)
}

impl Engine {
    /// Starts a visit, if the call's turn there would come soon enough. `offer` is that of the member with its prompt.
    pub(super) fn visit(&mut self, now: Secs, id: WaiterId, offer: MemberOffer) -> bool {
        let (MemberOffer::Room(priced) | MemberOffer::Later(priced, _) | MemberOffer::Reservation(priced, _)) = offer
        else {
            return false;
        };
        let pool = priced.scopes.pool;
        let own_line = self.lines.own(pool, || self.queue.add_line());
        let Some(waiter) = self.queue.get(id) else { return false };
        let most = worth_waiting(now, waiter).min(waiter.call.patient_until - now);
        let ahead = self.queue.least_ahead(own_line, None, &waiter.place);
        let wait = offer.block().map_or(0.0, |block| block.wait);
        let expected = match self.scopes.meters(pool).forecast(now, ahead, priced.quote.likely) {
            Some(forecast) => forecast.wait.max(wait),
            None => wait * (self.queue.depth(own_line) + 1) as f64,
        };
        if expected > most {
            return false;
        }
        self.transfer(now, id, true, |_, call| {
            call.assign(0, GroupPhase::Visiting);
            call.group.iter_mut().for_each(|group| group.may_visit = false);
            (own_line, (now + 2.0 * most).min(call.patient_until))
        });
        true
    }

    /// Under overload a call would reach the head with no time left for a visit, so it starts one when half is gone.
    pub(super) fn start_visits_early(&mut self, now: Secs, line: LineId, head: WaiterId) {
        let Some(priority) = self.queue.get(head).map(|head| head.place.priority) else { return };
        let hurried = self.queue.waiters(line).take(LOOKAHEAD).take_while(|(_, w)| w.deadline - now < now - w.since);
        let is_due = |(id, waiter): &(WaiterId, &Waiter<QueuedCall>)| {
            let is_new = waiter.call.group.as_ref().is_some_and(|group| group.may_visit && group.may_visit_early);
            is_new && *id != head && waiter.state == WaiterState::InLine && waiter.place.priority == priority
        };
        for id in hurried.filter(is_due).map(|(id, _)| id).collect::<Vec<_>>() {
            let Some(group) = self.queue.call_mut(id).and_then(|call| call.group.as_mut()) else { continue };
            group.may_visit_early = false;
            let is_awake =
                group.candidates.first().map(|first| first.pool).is_some_and(|pool| !self.is_resting(now, pool));
            if let Some(offer) = self.offer(now, id, 0).filter(|_| is_awake) {
                self.visit(now, id, offer);
            }
        }
    }

    /// Moves a waiter to another line. It keeps its ticket.
    fn transfer(
        &mut self,
        now: Secs,
        id: WaiterId,
        served: bool,
        to: impl FnOnce(&mut Self, &mut QueuedCall) -> (LineId, Secs),
    ) {
        if let Some(fleet) = &mut self.fleet {
            fleet.withdraw(now, id);
        }
        let Some(mut waiter) = self.leave(now, id, served) else { return };
        self.timers.set_by(Task::Serve(waiter.line), now);
        let (line, deadline) = to(self, &mut waiter.call);
        let pool = waiter.call.pool;
        self.queue.join(id, Waiter { line, deadline, state: WaiterState::InLine, ..waiter });
        self.queue.count_for(id, pool);
        self.note_depth(line);
        self.timers.set_by(Task::Serve(line), now);
    }

    /// If the waiter is on a visit, puts it back in its group's line and returns true.
    pub(in crate::admit::engine) fn end_visit(&mut self, now: Secs, id: WaiterId) -> bool {
        let is_visiting = self.phase(id) == Some(GroupPhase::Visiting);
        if is_visiting {
            self.transfer(now, id, false, |engine, call| {
                let mut pools = Vec::new();
                if let Some(group) = &mut call.group {
                    group.phase = GroupPhase::Choosing;
                    // An idle member's pool may have been evicted meanwhile.
                    group
                        .candidates
                        .iter_mut()
                        .for_each(|c| c.pool = engine.scopes.pool_for(now, &c.ask.apply_to(&call.ask)));
                    pools.extend(group.candidates.iter().map(|candidate| candidate.pool));
                }
                (engine.line_for(pools), call.patient_until.max(now))
            });
        }
        is_visiting
    }
}
