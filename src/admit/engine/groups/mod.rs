//! Calls that any of several pools may take.
//!
//! They wait in one line, so priority and fairness hold over the whole group, and the head chooses a member when one
//! has room. A head whose prompt is cached at a busy member may visit that member's own line for a short while, which
//! lets the calls behind it use the others.

mod arrive;
mod cached_demand;
mod choose;
mod visit;

use std::cmp::Reverse;

pub(super) use self::cached_demand::CachedDemand;
use super::{Engine, QueuedCall, Task};
use crate::admit::cost::MemberAsk;
use crate::admit::queue::{LineId, Ticket, Waiter, WaiterId};
use crate::types::units::{PoolId, Secs, Unit};
use crate::types::{Priority, Scope};

/// How soon a shared store is asked again about a member, when it cannot say how long the wait is.
const ASK_AGAIN: Secs = 0.1;

/// What a waiting call knows of its group.
#[derive(Debug)]
pub(super) struct GroupCall {
    /// In the order that the call prefers them.
    candidates: Vec<Candidate>,
    /// The first candidate has the call's prompt in its cache, and the call has not yet waited for it.
    may_visit: bool,
    /// A visit before its turn has not yet been considered.
    may_visit_early: bool,
    /// The position in the caller's list of the member that the call is to be sent to.
    pub(super) chosen: usize,
    phase: GroupPhase,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum GroupPhase {
    Choosing,
    /// In the own line of the member that has its prompt.
    Visiting,
    /// Asking the store whether one member has room now. Other processes may have used what seems free here.
    Inquiring,
    /// Willing to wait at the store, since no member would be sooner.
    Reserving,
}

/// The first goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Precedence {
    /// A group's head that has passed another tenant's older calls, or has fewer behind it than that has on visits.
    OwedByFairness,
    /// It has had its turn in the group's line.
    Visitor,
    ByArrival,
}

#[derive(Debug)]
struct Candidate {
    ask: MemberAsk,
    position: usize,
    pool: PoolId,
    /// Its part of the group's capacity.
    share: f64,
    has_prompt: bool,
    denial: Option<StoreDenial>,
}

/// The store has said that a member has no room.
#[derive(Clone, Copy, Debug)]
struct StoreDenial {
    until: Secs,
    /// `until` is when there will be room, and not only when to ask again.
    is_certain: bool,
}

impl Candidate {
    fn denied(&self, now: Secs) -> Option<StoreDenial> {
        self.denial.filter(|denial| denial.until > now)
    }
}

impl QueuedCall {
    /// A call on a visit is served like any other in that line.
    pub(super) fn has_a_choice(&self) -> bool {
        self.group.as_ref().is_some_and(|group| group.phase != GroupPhase::Visiting)
    }

    /// The part of the calls in its line that its pool is likely to take.
    pub(super) fn share_of_line(&self) -> f64 {
        let candidates = self.group.iter().filter(|_| self.has_a_choice()).flat_map(|group| &group.candidates);
        candidates
            .filter(|candidate| candidate.pool == self.pool)
            .map(|candidate| candidate.share)
            .next()
            .unwrap_or(1.0)
    }

    /// How long the call would wait at a shared store.
    pub(super) fn patience_at_store(&self, now: Secs) -> Secs {
        if self.group.as_ref().is_some_and(|group| group.phase == GroupPhase::Inquiring) {
            now
        } else {
            self.patient_until
        }
    }

    fn waits_for(&self, now: Secs, pool: PoolId, is_resting: bool) -> bool {
        let is_usable = |c: &Candidate| c.denied(now).is_none() && !is_resting;
        !self.has_a_choice()
            || self.group.iter().any(|group| group.candidates.iter().any(|c| c.pool == pool && is_usable(c)))
    }

    fn assign(&mut self, candidate: usize, phase: GroupPhase) {
        let Some(group) = &mut self.group else { return };
        let Some(Candidate { ask, position, pool, .. }) = group.candidates.get(candidate) else { return };
        (self.ask, self.pool, group.chosen, group.phase) = (ask.apply_to(&self.ask), *pool, *position, phase);
    }
}

impl Engine {
    /// Whether the head of another of the pool's lines goes before this waiter.
    pub(super) fn gives_way(&self, now: Secs, waiter: &Waiter<QueuedCall>, pool: PoolId) -> bool {
        let others = self.lines.of(pool).iter().filter(|line| **line != waiter.line);
        let mut heads = others.filter_map(|line| self.queue.head(*line));
        heads.any(|(_, head)| {
            self.rank(head) < self.rank(waiter) && head.call.waits_for(now, pool, self.is_resting(now, pool))
        })
    }

    fn is_resting(&self, now: Secs, pool: PoolId) -> bool {
        self.scopes.pool(pool).meters.rests_until > now
    }

    /// Orders the heads of the lines that share a pool.
    fn rank(&self, waiter: &Waiter<QueuedCall>) -> (Reverse<Priority>, Precedence, Ticket) {
        let is_anothers = |line: LineId| {
            let oldest = self.queue.waiters(line).next().map(|(_, oldest)| oldest);
            oldest.is_some_and(|oldest| oldest.since < waiter.since && oldest.place.tenant != waiter.place.tenant)
        };
        let has_longer_backlog = |line: LineId| {
            let own = self.queue.least_ahead(waiter.line, None, &waiter.place)[Unit::Requests];
            self.queue.head(line).is_some_and(|(_, head)| head.call.group.is_some())
                && own < self.queue.depth(line) as f64
        };
        let is_owed = || {
            let mut own_lines = self.lines.pools(waiter.line).iter().filter_map(|pool| self.lines.of(*pool).first());
            is_anothers(waiter.line) || own_lines.any(|line| is_anothers(*line) && has_longer_backlog(*line))
        };
        let claim = match waiter.call.group.as_ref().map(|group| group.phase) {
            Some(GroupPhase::Visiting) => Precedence::Visitor,
            Some(_) if is_owed() => Precedence::OwedByFairness,
            _ => Precedence::ByArrival,
        };
        (Reverse(waiter.place.priority), claim, waiter.place.ticket)
    }

    /// The line has a new head, so those that gave way to the old one look again.
    pub(super) fn wake_other_lines(&mut self, now: Secs, line: LineId) {
        let others = self.lines.pools(line).iter().flat_map(|pool| self.lines.of(*pool));
        for other in others.filter(|other| **other != line && self.queue.depth(**other) > 0) {
            self.timers.set_by(Task::Serve(*other), now);
        }
    }

    /// If the waiter had only inquired at the store, notes its denial, puts it back in line and returns true.
    pub(crate) fn note_denial(&mut self, now: Secs, id: WaiterId) -> bool {
        let block = self.queue.held_by(now, id);
        let Some(call) = self.queue.call_mut(id) else { return false };
        let Some(group) = call.group.as_mut().filter(|group| group.phase == GroupPhase::Inquiring) else {
            return false;
        };
        let wait = block.map(|block| block.wait).filter(|wait| wait.is_finite() && *wait > 0.0);
        let denial = StoreDenial { until: now + wait.unwrap_or(ASK_AGAIN), is_certain: wait.is_some() };
        // A limit over all pools is the same at every member, so the call may as well wait for it here.
        let is_nested = block.is_some_and(|block| block.scope != Scope::Pool);
        group.phase = if is_nested { GroupPhase::Reserving } else { GroupPhase::Choosing };
        group.candidates.iter_mut().filter(|c| c.pool == call.pool && !is_nested).for_each(|c| c.denial = Some(denial));
        self.queue.return_from_store(id);
        true
    }

    fn phase(&self, id: WaiterId) -> Option<GroupPhase> {
        Some(self.queue.get(id)?.call.group.as_ref()?.phase)
    }

    /// The line of the calls that can go to just these pools.
    fn line_for(&mut self, mut pools: Vec<PoolId>) -> LineId {
        pools.sort_unstable();
        pools.dedup();
        self.lines.shared(&pools).unwrap_or_else(|| {
            // A call that has failed on a member waits for the rest, and such subsets must not pile up.
            let unused = self.lines.remove_shared(&pools, |line| self.queue.depth(line) == 0);
            unused.into_iter().for_each(|line| self.remove_line(line));
            self.lines.add_shared(pools, || self.queue.add_line())
        })
    }
}
