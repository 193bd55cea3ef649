//! The head of a group's line chooses a member.

use super::{Candidate, GroupPhase};
use crate::admit::engine::check::{Hindrance, Judge, Priced};
use crate::admit::engine::spending::ends_at_reset;
use crate::admit::engine::{Engine, QueuedCall, Task};
use crate::admit::queue::{LineId, Waiter, WaiterId};
use crate::types::units::{Block, NestedId, Secs, SeenBlock};
use crate::types::{Bound, Refusal, RefusalReason};

/// Once a call has waited this long, the group is busy enough to keep room for cached prompts.
const LONG_QUEUE: Secs = 1.0;

/// What one member could do for the head.
#[derive(Clone, Copy)]
pub(super) enum MemberOffer {
    Room(Priced),
    /// It seems to have room, and the store is about to answer for the calls ahead.
    AfterRoundTrip,
    /// With no block, the member has room but a call in another line is first.
    Later(Priced, Option<Block>),
    /// The store has said when it will have room.
    Reservation(Priced, Block),
    Nested(NestedId, Option<Block>),
    Never(Refusal),
}

impl MemberOffer {
    pub(super) fn block(&self) -> Option<Block> {
        match *self {
            Self::Later(_, block) | Self::Nested(_, block) => block,
            Self::Reservation(_, block) => Some(block),
            Self::Room(_) | Self::AfterRoundTrip | Self::Never(_) => None,
        }
    }

    /// The lowest decides what the head does when no member has room.
    fn rank(&self) -> (u8, Secs) {
        match self {
            // A wait of unknown length ends with some call in flight, which is sooner than a new day.
            Self::Nested(_, Some(block)) if ends_at_reset(block) => (2, block.wait),
            Self::Nested(_, block) => (1, block.map_or(0.0, |block| block.wait)),
            Self::Never(_) => (3, 0.0),
            _ => (0, self.block().map_or(f64::INFINITY, |block| block.wait)),
        }
    }
}

impl Engine {
    /// Returns whether the head has left its place.
    pub(in crate::admit::engine) fn serve_group_head(&mut self, now: Secs, line: LineId, id: WaiterId) -> bool {
        let Some(Waiter { call: QueuedCall { group: Some(group), patient_until, .. }, .. }) = self.queue.get(id) else {
            return false;
        };
        let (out_of_time, may_visit) = (*patient_until <= now, group.may_visit);
        let phase = if group.phase == GroupPhase::Reserving { GroupPhase::Reserving } else { GroupPhase::Inquiring };
        let pool_at = |at: &usize| group.candidates[*at].pool;
        let (resting, awake): (Vec<_>, Vec<_>) =
            (0..group.candidates.len()).partition(|at| self.is_resting(now, pool_at(at)));
        for at in &resting {
            self.timers.set_by(Task::Serve(line), self.scopes.pool(pool_at(at)).meters.rests_until);
        }
        let mut best: Option<(usize, MemberOffer)> = None;
        for (turn, &at) in awake.iter().chain(&resting).enumerate() {
            // A member that rests is tried only if no other could ever take the call.
            if turn == awake.len() && best.is_some_and(|(_, offer)| !matches!(offer, MemberOffer::Never(_))) {
                break;
            }
            let Some(offer) = self.offer(now, id, at) else { continue };
            match offer {
                MemberOffer::Room(priced) => return self.go(now, id, (at, phase), priced),
                MemberOffer::AfterRoundTrip => return false,
                _ if at == 0 && may_visit && !out_of_time && self.visit(now, id, offer) => return true,
                _ => {}
            }
            best = best.filter(|(_, best)| best.rank() <= offer.rank()).or(Some((at, offer)));
        }
        match best {
            None => return false,
            Some((_, MemberOffer::Never(refusal))) => self.refuse(now, id, refusal),
            Some((at, MemberOffer::Reservation(priced, _))) if !out_of_time => {
                return self.go(now, id, (at, GroupPhase::Reserving), priced);
            }
            Some((_, MemberOffer::Nested(nested, block))) => self.step_aside(now, id, nested, block),
            Some((_, offer)) => {
                if let Some(block) = offer.block() {
                    self.queue.hold(id, SeenBlock { block, at: now });
                    self.timers.set_by(Task::Serve(line), now + block.wait);
                }
                if !out_of_time {
                    self.start_visits_early(now, line, id);
                    return false;
                }
            }
        }
        if out_of_time {
            self.refuse_for_now(now, id, RefusalReason::WaitTooLong);
        }
        true
    }

    pub(super) fn offer(&mut self, now: Secs, id: WaiterId, at: usize) -> Option<MemberOffer> {
        let waiter = self.queue.get(id)?;
        let candidate @ Candidate { pool, .. } = waiter.call.group.as_ref()?.candidates.get(at)?;
        let (gives_way, out_of_time) = (self.gives_way(now, waiter, *pool), waiter.call.patient_until <= now);
        let mut judge = Judge::new(now, &mut self.scopes, &self.fleet);
        let priced = match judge.price(*pool, &candidate.ask.apply_to(&waiter.call.ask)) {
            Ok(priced) => priced,
            Err(refusal) => return Some(MemberOffer::Never(refusal)),
        };
        let obstacle = judge.obstacle(&priced, &self.queue, waiter.line, waiter.state, out_of_time);
        let denial = candidate.denied(now).filter(|_| judge.store.is_some());
        let bound = waiter.held_by.map_or(Bound::Requests, |seen| seen.block.bound);
        let denied = denial.and_then(|denial| Block::after(denial.until - now, bound));
        Some(match (obstacle, denied) {
            (Some(Hindrance::Nested(nested, block)), _) => MemberOffer::Nested(nested, block),
            (Some(Hindrance::Pool(block)), _) => MemberOffer::Later(priced, Block::longer(Some(block), denied)),
            (None, _) if gives_way => MemberOffer::Later(priced, denied),
            (None, _) if judge.store.is_some_and(|store| !store.takes_applicant(*pool)) => MemberOffer::AfterRoundTrip,
            (None, Some(block)) if denial.is_some_and(|denial| denial.is_certain) => {
                MemberOffer::Reservation(priced, block)
            }
            (None, Some(_)) => MemberOffer::Later(priced, denied),
            (None, None) if !candidate.has_prompt && !out_of_time && now - waiter.since > LONG_QUEUE => {
                let kept = self.cached_demand.block(now, *pool, judge.scopes.meters(*pool), priced.quote.likely);
                kept.map_or(MemberOffer::Room(priced), |block| MemberOffer::Later(priced, Some(block)))
            }
            (None, None) => MemberOffer::Room(priced),
        })
    }

    fn go(&mut self, now: Secs, id: WaiterId, (at, phase): (usize, GroupPhase), priced: Priced) -> bool {
        if let Some(call) = self.queue.call_mut(id) {
            call.assign(at, phase);
            let pool = call.pool;
            self.queue.count_for(id, pool);
        }
        self.pass(now, id, priced);
        true
    }
}
