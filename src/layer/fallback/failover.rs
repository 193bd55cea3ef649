//! One call's way along its routes.

use std::collections::VecDeque;
use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use tokio::time::Instant;

use super::sending::RouteRequest;
use super::tier::{Tier, TierMember, Visit};
use super::{FallbackLayer, group, skipping, stored, translating};
use crate::call::{AttemptFailure, Next, Outcome, Outgoing, Verdict, Wait};
use crate::dialect::Affinity;
use crate::route::{Assignment, PINNED, RouteEntry, eligible_routes};
use crate::types::{Bound, Event, FailureClass, Refusal, RefusalReason};

/// How long a call that states no `max_wait` waits at a route that has a backup.
const SPILL_AFTER: Duration = Duration::from_secs(30);
const BETWEEN_ROUNDS: Duration = Duration::from_secs(1);

pub(super) struct Failover<'a> {
    pub(super) layer: &'a FallbackLayer,
    pub(super) original: &'a Outgoing,
    pub(super) home: &'a RouteEntry,
    pub(super) affinity: Option<Affinity>,
    pub(super) ahead: VecDeque<Tier<'a>>,
    /// Tiers to come back to, if none of those ahead serves the call.
    deferred: VecDeque<Tier<'a>>,
    /// What the caller gets if nothing better comes.
    pub(super) answer: Option<Outcome>,
    /// A route's objection to a translation. It says nothing of the caller's request, so any other answer is better.
    rejection: Option<Outcome>,
    /// The routes that made one, which are not asked again.
    rejected_by: Vec<&'a RouteEntry>,
    pub(super) has_translated: bool,
    last_failed: Option<(&'a RouteEntry, AttemptFailure)>,
    /// Routes that have rejected this request among others, so that how it fares elsewhere tells whose fault that is.
    suspects: Vec<TierMember<'a>>,
    /// Where the call was last.
    pub(super) at: &'a RouteEntry,
    /// A call that states its wait does not stay with the last route's outage, since an earlier one may end first.
    /// This is what it had waited when it last set out, and whether it has met an outage since.
    round: Option<(Duration, bool)>,
}

/// What a call will put up with at a tier.
#[derive(Clone, Copy, Default)]
pub(super) struct TierTerms {
    pub(super) routes_left: u32,
    pub(super) wait_limit: Option<Duration>,
    round_began: Option<Duration>,
}

impl TierTerms {
    pub(super) fn apply_to(self, assignment: &mut Assignment) {
        (assignment.routes_left, assignment.wait_limit) = (self.routes_left, self.wait_limit);
        assignment.round_began = self.round_began;
    }
}

impl<'a> Failover<'a> {
    pub(super) async fn run(
        layer: &'a FallbackLayer,
        home: &'a RouteEntry,
        original: &'a Outgoing,
        mut next: Next<'_>,
    ) -> Outcome {
        let affinity = group::affinity(&layer.entries, original);
        let holder = stored::holder(layer, original).await;
        let likely_holder = holder.or_else(|| stored::last_in_conversation(layer, original, affinity));
        let plan = eligible_routes(&layer.entries, (home, likely_holder), &layer.contract, original);
        plan.skipped.iter().for_each(|(entry, reason)| skipping::skip(original, entry, reason));
        original.context.call.state().record.route_requested = Some(plan.first.settings().name.clone());
        let only_stop = original.context.observes().then(|| plan.eligible.first().copied());
        let tiers = || Tier::in_order(plan.eligible.iter().map(|entry| layer.member(entry, original)));
        let ahead = tiers();
        let goes_round = ahead.len() > 1 && original.context.stated_wait().is_some() && original.read.body.is_some();
        let round = goes_round.then_some((Duration::ZERO, false));
        let (deferred, at) = (VecDeque::new(), plan.first);
        let mut failover = Self {
            layer,
            original,
            home,
            affinity,
            ahead,
            deferred,
            answer: None,
            rejection: None,
            rejected_by: Vec::new(),
            has_translated: false,
            last_failed: None,
            suspects: Vec::new(),
            at,
            round,
        };
        if let Some(entry) = only_stop {
            return Box::pin(failover.observe(entry, next)).await;
        }
        let mut outcome = failover.travel(&mut next).await;
        while failover.goes_round_again(&outcome) {
            let waiting = original.context.call.waiting(Wait::Backoff);
            tokio::time::sleep(BETWEEN_ROUNDS).await;
            drop(waiting);
            (failover.ahead, failover.deferred, failover.last_failed) = (tiers(), VecDeque::new(), None);
            (failover.answer, failover.round) = (Some(outcome), Some((original.context.call.waited(), false)));
            outcome = failover.travel(&mut next).await;
        }
        failover.judge_suspects(&outcome);
        if stored::is_missing(original, &outcome, holder.is_some()) {
            let pinned_out = plan.skipped.iter().filter(|(_, reason)| *reason == PINNED).map(|(entry, _)| *entry);
            let equals =
                plan.eligible.iter().copied().filter(|entry| entry.equals(failover.at) && !entry.is(failover.at));
            let others = equals.chain(pinned_out).collect();
            outcome = Box::pin(failover.search(others, outcome, &mut next)).await;
        }
        outcome.marked_final()
    }

    fn goes_round_again(&self, outcome: &Outcome) -> bool {
        let context = &self.original.context;
        let may_go_again = || match &outcome.verdict {
            Verdict::Failed(why) => why.failure.is_retryable() && self.original.may_follow(why),
            Verdict::Refused(refusal) => refusal.reason.is_temporary(),
            Verdict::Served | Verdict::Streaming => false,
        };
        matches!(self.round, Some((_, true)))
            && may_go_again()
            && context.call.waits_out_outages()
            && context.wait_left() > BETWEEN_ROUNDS
    }

    fn note_outage(&mut self, is_outage: bool) {
        self.round.iter_mut().for_each(|(_, has_met)| *has_met |= is_outage);
    }

    async fn travel(&mut self, next: &mut Next<'_>) -> Outcome {
        while let Some(tier) = self.ahead.pop_front().or_else(|| self.deferred.pop_front()) {
            if let Break(outcome) = self.visit(tier, next).await {
                return outcome;
            }
        }
        self.answer.take().or_else(|| self.rejection.take()).unwrap_or_else(|| {
            self.original.describe(&self.original.input());
            self.refusal_for_lack_of_routes()
        })
    }

    fn lack_of_routes(&self) -> Refusal {
        let is_served = self.layer.entries.iter().any(|entry| entry.serves(self.original));
        Refusal::new(if is_served { RefusalReason::NoEligibleRoute } else { RefusalReason::ModelNotServed })
    }

    fn refusal_for_lack_of_routes(&self) -> Outcome {
        translating::name_the_field(self.original, Outcome::refused(self.lack_of_routes(), self.original.dialect()))
    }

    /// Sends once, to the first eligible route however it fares, or with none to where the request belongs.
    async fn observe(&mut self, eligible: Option<&'a RouteEntry>, mut next: Next<'_>) -> Outcome {
        if eligible.is_none() {
            self.original.would_be_refused(self.lack_of_routes());
        }
        let member = self.layer.member(eligible.unwrap_or(self.at), self.original);
        let Some(sent) = self.request_for(&member, TierTerms::default()) else {
            return self.refusal_for_lack_of_routes();
        };
        let outcome = next.once().run(&sent.request).await;
        self.bring_back(&sent, member.entry, outcome).await
    }

    /// Tries one member of the tier. If others are left to try, the tier goes back to the front.
    async fn visit(&mut self, mut tier: Tier<'a>, next: &mut Next<'_>) -> ControlFlow<Outcome> {
        let (original, last_failed) = (self.original, self.last_failed);
        tier.members.retain(|member| !self.rejected_by.iter().any(|entry| entry.is(member.entry)));
        tier.members.retain(|member| {
            let reason = skipping::ruled_out(original, member.entry, last_failed);
            reason.inspect(|reason| skipping::skip(original, member.entry, reason)).is_none()
        });
        if tier.members.is_empty() || tier.visit == Visit::LastResort && last_failed.is_some() {
            return Continue(());
        }
        let has_next = !self.ahead.is_empty();
        let may_pass = has_next && tier.members.iter().any(|member| !self.needs_a_person(member));
        if has_next || tier.members.len() > 1 {
            for member in tier.members.iter().filter(|member| member.health.rest_if_hanging(Instant::now())) {
                tracing::warn!(
                    route = &*member.entry.settings().name,
                    "the route has stopped answering, and is rested"
                );
            }
        }
        let rests = tier.rests(Instant::now());
        if may_pass && rests.len() == tier.members.len() {
            tier.members.iter().for_each(|member| skipping::skip(original, member.entry, "unhealthy"));
            self.deferred.push_back(Tier::new(tier.members, Visit::LastResort));
            return Continue(());
        }
        let can_move = original.read.body.is_some();
        let spill_after = self.layer.spill_after.or(original.context.stated_wait().is_none().then_some(SPILL_AFTER));
        let wait_limit = tier.wait_limit(original.context.call.waited(), spill_after);
        let mut terms = TierTerms {
            routes_left: self.ahead.len() as u32,
            wait_limit: wait_limit.filter(|_| has_next && can_move),
            round_began: self.round.map(|(began, _)| began),
        };
        let choice = match group::choose(self, &tier.members, terms) {
            Some(choosing) => choosing.await,
            None => Ok((0, None)),
        };
        let (at, grant) = match choice {
            Ok(choice) => choice,
            Err(refusal) => return self.refused(tier.members, terms, Outcome::refused(refusal, original.dialect())),
        };
        let Some(member) = tier.members.get(at).cloned() else { return Continue(()) };
        let now = Instant::now();
        let probe = member.health.probe(now);
        let has_equal = tier.members.iter().any(|m| !m.entry.is(member.entry) && m.health.rest_left(now).is_none());
        let leaves_if_down = probe.is_none() && (may_pass || has_equal) && can_move;
        if leaves_if_down && member.health.is_down() {
            // If it rested all along, no other member could take the call, and a new choice would be the same.
            if member.health.rests_until(now).is_some_and(|end| rests.contains(&(at, end))) {
                skipping::skip(original, member.entry, "unhealthy");
                self.deferred.push_back(Tier::new(vec![tier.members.remove(at)], Visit::LastResort));
            }
            self.ahead.push_front(tier);
            return Continue(());
        }
        if probe.is_some() && has_next && tier.members.len() == 1 && can_move {
            // The route is probably still down, so it is not worth any wait.
            terms.wait_limit = Some(Duration::ZERO);
        }
        let Some(mut sent) = self.request_for(&member, terms) else {
            tier.members.remove(at);
            self.ahead.push_front(tier);
            return Continue(());
        };
        let request = &mut sent.request;
        (request.context.assignment.leaves_if_down, request.context.assignment.has_equal) = (leaves_if_down, has_equal);
        grant.into_iter().for_each(|grant| next.hold(request, grant));
        group::remember(self, member.entry);

        let outcome = self.send(request, member.entry, next).await;
        let outcome = self.bring_back(&sent, member.entry, outcome).await;
        match outcome.verdict {
            Verdict::Failed(why) if sent.translation.is_some() && translating::is_rejection(&why) => {
                if !original.may_follow(&why) {
                    return Break(self.answer.take().unwrap_or(outcome));
                }
                let could_drop_more = sent.translation.is_some_and(|translation| translation.could_drop_more);
                match tier
                    .members
                    .get_mut(at)
                    .filter(|_| could_drop_more && why.failure.class == FailureClass::InvalidRequest)
                {
                    Some(member) => member.drops_all = true,
                    None => self.rejected_by.push(member.entry),
                }
                self.rejection = Some(outcome);
                self.ahead.push_front(tier);
            }
            Verdict::Failed(why) if self.moves_after(&tier, member.entry, &why) => {
                self.failed(tier, at, why);
                // One member's account must not hide why the others could not serve the call.
                let is_members_own = !self.layer.moves_on_after(why.failure.class);
                self.answer = self.answer.take().filter(|_| is_members_own).or(Some(outcome));
            }
            Verdict::Failed(why) if self.suspects_the_account(&member, has_equal, &why) => {
                self.suspects.push(member);
                self.failed(tier, at, why);
                self.answer = self.answer.take().or(Some(outcome));
            }
            Verdict::Refused(refusal) if refusal == Refusal::route_down() => self.ahead.push_front(tier),
            Verdict::Refused(_) if can_move => {
                let refuser = tier.members.remove(at);
                self.ahead.push_front(tier);
                return self.refused(vec![refuser], terms, outcome);
            }
            _ => return Break(outcome),
        }
        Continue(())
    }

    /// Whether the member rests for an account error, which is no reason to leave its group.
    fn needs_a_person(&self, member: &TierMember<'_>) -> bool {
        member.health.cause().is_some_and(|cause| !self.layer.moves_on_after(cause))
    }

    /// A member's account error ends the call only if nothing but account errors stands in its way.
    fn moves_after(&self, tier: &Tier<'a>, entry: &RouteEntry, why: &AttemptFailure) -> bool {
        let is_members_own = why.failure.class.needs_a_person() && entry.settings().group.is_some();
        let has_hope = || tier.members.iter().any(|other| !other.entry.is(entry) && !self.needs_a_person(other));
        let had_other_trouble = self.answer.as_ref().is_some_and(
            |earlier| !matches!(earlier.verdict, Verdict::Failed(first) if first.failure.class.needs_a_person()),
        );
        (self.layer.moves_on_after(why.failure.class) || is_members_own && (has_hope() || had_other_trouble))
            && self.original.may_follow(why)
    }

    /// Such a call moves only where an account error would.
    fn suspects_the_account(&self, member: &TierMember<'_>, has_equal: bool, why: &AttemptFailure) -> bool {
        let may_move = has_equal || !self.ahead.is_empty() && self.layer.moves_on_after(FailureClass::Permission);
        // A route may lack the state that a request names, and be none the worse for that.
        may_move
            && self.original.facts().stored_ids.is_empty()
            && member.health.may_be_barred(&why.failure)
            && self.original.may_follow(why)
    }

    fn judge_suspects(&self, outcome: &Outcome) {
        for TierMember { entry, health, .. } in &self.suspects {
            match outcome.verdict {
                Verdict::Served | Verdict::Streaming if health.barred(Instant::now()) => {
                    let route = &entry.settings().name;
                    tracing::warn!(route = &**route, "the route rejects requests that another serves, and is rested");
                    self.original.context.tell(&Event::alert(FailureClass::Permission, Some(route)));
                }
                Verdict::Failed(why) if !why.failure.is_retryable() => health.not_shown_barred(),
                _ => {}
            }
        }
    }

    fn failed(&mut self, mut tier: Tier<'a>, at: usize, why: AttemptFailure) {
        let member = tier.members.remove(at);
        self.last_failed = Some((member.entry, why));
        self.note_outage(why.failure.in_outage);
        // Its pool has paused, so the limiter keeps the call from it for as long as it asked.
        let is_paused = why.is_retry_owed && why.paced && why.failure.class.is_throttle();
        if !is_paused {
            skipping::remember_hint(self.original, member.entry, &why);
        }
        if is_paused && !member.has_throttled {
            tier.members.insert(at, TierMember { has_throttled: true, ..member });
        } else if why.is_retry_owed {
            self.deferred.push_back(Tier::new(vec![member], Visit::Return));
        }
        self.ahead.push_front(tier);
    }

    fn refused(&mut self, members: Vec<TierMember<'a>>, terms: TierTerms, outcome: Outcome) -> ControlFlow<Outcome> {
        let Verdict::Refused(refusal) = outcome.verdict else { return Break(outcome) };
        self.note_outage(refusal.bound == Some(Bound::Outage));
        members.iter().for_each(|member| skipping::skip(self.original, member.entry, refusal.reason.as_str()));
        if matches!(refusal.reason, RefusalReason::WaitTooLong | RefusalReason::BudgetSpent)
            && terms.wait_limit.is_some()
        {
            self.deferred.push_back(Tier::new(members, Visit::Return));
        }
        self.answer = self.answer.take().filter(|earlier| outranks(earlier, &refusal)).or(Some(outcome));
        Continue(())
    }

    /// Asks the other routes for state that the first does not have. `missing` is the first one's answer.
    async fn search(&mut self, others: Vec<&'a RouteEntry>, mut missing: Outcome, next: &mut Next<'_>) -> Outcome {
        for entry in others {
            let member = self.layer.member(entry, self.original);
            if member.health.rest_left(Instant::now()).is_some() || self.original.context.call.attempts_left() == 0 {
                continue;
            }
            let Some(RouteRequest { mut request, .. }) = self.request_for(&member, TierTerms::default()) else {
                continue;
            };
            skipping::unpin(self.original, entry);
            let outcome = self.send(&mut request, entry, next).await;
            match outcome.verdict {
                Verdict::Served | Verdict::Streaming => {
                    request.context.note_stored(&self.original.facts().stored_ids);
                    stored::note_conversation(self.layer, self.affinity, entry);
                    return outcome;
                }
                Verdict::Failed(why) if !self.original.may_follow(&why) => return outcome,
                // The state may be there, so the caller must not be told that it is gone.
                Verdict::Failed(why) if why.failure.is_retryable() => missing = outcome,
                Verdict::Refused(refusal) if refusal.reason.is_temporary() => missing = outcome,
                Verdict::Failed(_) | Verdict::Refused(_) => {}
            }
        }
        missing
    }
}

/// The provider's answer tells the caller most. Among refusals, the one that clears soonest does.
fn outranks(earlier: &Outcome, later: &Refusal) -> bool {
    let rank = |refusal: &Refusal| (!refusal.reason.is_temporary(), refusal.retry_after);
    !matches!(&earlier.verdict, Verdict::Refused(refusal) if rank(later) < rank(refusal))
}
