//! Sends a low-priority call on its route's flex tier, and waits for capacity there.
//!
//! It sits below retries and fallback, which never see a lack of capacity and so cannot answer one at full price.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::call::attempt::lifecycle::Attempt;
use crate::call::attempt::send::on_its_tier;
use crate::call::deadline::until;
use crate::call::state::millis;
use crate::call::{AttemptFailure, Outcome, Outgoing, Transport, Verdict, Wait};
use crate::dialect::{Dialect, RequestFacts, with_tier_added};
use crate::route::{Flex, FlexTurn, is_signed};
use crate::types::{Bound, Event, Failure, FailureClass, Priority, Record, Refusal, RefusalReason, Scope};

const TIER: &str = "flex";
/// A call leaves half of its deadline for the standard tier, or this much.
const MOST_LEFT_FOR_STANDARD: Duration = Duration::from_secs(600);
/// Of a `max_wait` that ends before `standard_after`. The rest is for the standard tier's queue.
const SHARE_OF_MAX_WAIT: f64 = 0.9;

pub(super) struct OnFlex {
    flex: Arc<Flex>,
    model: Arc<str>,
    request: Box<Outgoing>,
    /// For capacity, as opposed to quota.
    waited: Duration,
}

impl OnFlex {
    /// `None` if the request is to go as it is.
    pub(super) fn of(request: &Outgoing) -> Option<Self> {
        let (facts, context) = (request.facts(), &request.context);
        let flex = context.assignment.route.as_ref()?.settings().flex.as_ref()?;
        let applies = context.options.priority == Some(Priority::Low)
            && matches!(facts.dialect, Some(Dialect::Chat | Dialect::Responses | Dialect::Gemini))
            && facts.tier.is_none()
            && !context.observes()
            && !is_signed(&request.head)
            && last_chance(request).is_none_or(|at| Instant::now() < at);
        let model = facts.model.clone().filter(|_| applies)?;
        let body = with_tier_added(request.read.body.as_ref()?, TIER)?;
        let mut on_flex = Box::new(request.clone());
        on_flex.replace(Some(body), RequestFacts { tier: Some(TIER.into()), ..facts.clone() });
        on_flex.context.waits_for_flex = true;
        Some(Self { flex: flex.clone(), model, request: on_flex, waited: Duration::ZERO })
    }

    pub(super) async fn send(mut self, standard: &Outgoing, transport: &mut dyn Transport) -> Outcome {
        let outcome = self.send_on_either_tier(standard, transport).await;
        // A short queue after a long shortage must not take the blame for it.
        let record = &mut standard.context.call.state().record;
        if millis(self.waited) > record.queue_delay_ms / 2 && !matches!(outcome.verdict, Verdict::Refused(_)) {
            blame_flex(record);
        }
        outcome
    }

    async fn send_on_either_tier(&mut self, standard: &Outgoing, transport: &mut dyn Transport) -> Outcome {
        let context = &standard.context;
        let standard_at = self.standard_at(standard);
        if standard_at.is_none() {
            // To spill to a backup would be to pay the standard price.
            self.request.context.assignment.wait_limit = None;
        }
        let give_up = standard_at.or_else(|| Instant::now().checked_add(self.request.context.wait_left()));
        // OpenAI's flex has limits of its own, which can run out while the standard tier has room.
        let leaves_queue_at = standard_at.filter(|_| !self.request.target().provider.shares_tier(TIER));
        let mut last_refusal = None;
        // To wait for a tier that the model lacks would gain nothing.
        while !self.flex.is_unsupported(&self.model) {
            // A call that cannot wait at all may still be a probe, or nobody would learn that capacity is back.
            if last_refusal.is_some() && give_up.is_some_and(|at| at <= Instant::now()) {
                break;
            }
            let turn = match self.turn(give_up, standard_at.is_some()).await {
                Ok(Some(turn)) => turn,
                Ok(None) => break,
                Err(shed) => return Outcome::refused(shed, standard.dialect()),
            };
            if let Some(at) = leaves_queue_at {
                let limit = context.call.waited().saturating_add(at.saturating_duration_since(Instant::now()));
                self.request.context.assignment.wait_limit = Some(limit);
            }
            let mut outcome = self.attempt(turn, transport).await;
            let is_rejected = names_the_tier(&outcome);
            match &mut outcome.verdict {
                Verdict::Failed(failed) if failed.failure.lacks_flex || is_rejected => {
                    context.call.state().allowance.leave_out();
                    failed.did_not_run |= is_rejected;
                    if !self.request.may_follow(failed) {
                        return outcome;
                    }
                    failed.is_final = true;
                }
                Verdict::Refused(it) if it.reason == RefusalReason::WaitTooLong && leaves_queue_at.is_some() => break,
                _ => return outcome,
            }
            last_refusal = Some(outcome);
            if is_rejected {
                break;
            }
        }
        if standard_at.is_some() {
            return on_its_tier(standard, transport, Vec::new()).await;
        }
        let is_unsupported = self.flex.is_unsupported(&self.model);
        last_refusal.filter(|_| !is_unsupported).unwrap_or_else(|| refusal(standard, is_unsupported))
    }

    /// When the call stops waiting for flex and pays the standard price, if it ever does.
    fn standard_at(&self, request: &Outgoing) -> Option<Instant> {
        let most = request.context.stated_wait().unwrap_or(Duration::MAX);
        let within_wait = |wait: Duration| if wait < most { wait } else { most.mul_f64(SHARE_OF_MAX_WAIT) };
        let started = request.context.call.started;
        let times = [self.flex.standard_after, last_chance(request).map(|at| at - started)];
        started.checked_add(within_wait(times.into_iter().flatten().min()?))
    }

    /// `None` if there is none by `give_up`. The error is for a call that was shed to free memory.
    async fn turn(&mut self, give_up: Option<Instant>, ends_at_standard: bool) -> Result<Option<FlexTurn>, Refusal> {
        if let Ok(turn) = self.flex.try_turn(&self.model) {
            return Ok(Some(turn));
        }
        let (context, since) = (&self.request.context, Instant::now());
        context.tell(&Event::Waiting { bound: Bound::Flex, scope: Scope::Pool, estimated_start: None });
        let waiting = context.call.waiting(Wait::Queue);
        let turn = context.hold.unless_shed(pin!(until(give_up, self.flex.turn(&self.model)))).await;
        let turn = turn.map(Option::flatten);
        drop(waiting);
        let mut state = context.call.state();
        blame_flex(&mut state.record);
        self.waited += since.elapsed();
        // To set `standard_after` is to ask for this wait, so the default `max_wait` does not count it.
        if ends_at_standard && context.stated_wait().is_none() {
            state.uncounted_wait += since.elapsed();
        }
        turn
    }

    async fn attempt(&self, turn: FlexTurn, transport: &mut dyn Transport) -> Outcome {
        let (call, begun) = (&self.request.context.call, Instant::now());
        let waited_before = call.waited();
        let mut sending = on_its_tier(&self.request, transport, Vec::new());
        let early = match turn {
            FlexTurn::Probe(silence) => until(Some(begun + silence), &mut sending).await,
            FlexTurn::Free => Some((&mut sending).await),
        };
        let outcome = match early {
            Some(outcome) => outcome,
            None => {
                self.flex.has_capacity(&self.model, begun);
                sending.await
            }
        };
        let sent = (begun + call.waited().saturating_sub(waited_before)).min(Instant::now());
        match outcome.verdict {
            Verdict::Failed(failed) if failed.failure.lacks_flex => {
                self.flex.was_full(&self.model, sent, failed.failure.hint);
            }
            Verdict::Failed(_) if names_the_tier(&outcome) => self.flex.was_rejected(&self.model, sent),
            Verdict::Served | Verdict::Streaming => self.flex.served(&self.model, sent),
            _ => {}
        }
        outcome
    }
}

fn blame_flex(record: &mut Record) {
    (record.bound, record.bound_scope) = (Some(Bound::Flex), Some(Scope::Pool));
}

/// For a call that may not pay the standard price. It is final, since a backup route would charge that.
fn refusal(request: &Outgoing, is_unsupported: bool) -> Outcome {
    request.describe(&request.input());
    blame_flex(&mut request.context.call.state().record);
    let cause = is_unsupported.then_some("the model has no flex tier, and the route has no standard_after");
    let refusal = Refusal { cause, ..Refusal::new(RefusalReason::WaitTooLong).with_bound(Bound::Flex, Scope::Pool) };
    let failed = AttemptFailure::new(Failure::new(FailureClass::Overloaded));
    let verdict = Verdict::Failed(AttemptFailure { is_final: true, stand_in: Some(refusal), ..failed });
    Outcome { verdict, ..Outcome::refused(refusal, request.dialect()) }
}

/// After this, only the standard tier can be trusted to answer by the call's deadline.
fn last_chance(request: &Outgoing) -> Option<Instant> {
    let (started, deadline) = (request.context.call.started, request.context.deadline()?);
    Some(deadline - ((deadline - started) / 2).min(MOST_LEFT_FOR_STANDARD))
}

/// Whether the request was rejected for asking for flex.
fn names_the_tier(outcome: &Outcome) -> bool {
    if !matches!(outcome.verdict, Verdict::Failed(failed) if failed.failure.class == FailureClass::InvalidRequest) {
        return false;
    }
    let body = outcome.reply.as_ref().ok().and_then(|response| response.body().as_whole()).unwrap_or_default();
    let text = String::from_utf8_lossy(body).to_ascii_lowercase();
    let has_word = |word| text.split(|letter: char| !letter.is_ascii_alphanumeric()).any(|other| other == word);
    ["service_tier", "servicetier", "service tier"].iter().any(|name| text.contains(name))
        || has_word(TIER) && ["available", "support"].iter().any(|word| text.contains(word))
}

impl Attempt {
    /// Its slow answers and its refusals say nothing of the route, whoever chose the tier.
    pub(super) fn is_on_flex(facts: &RequestFacts) -> bool {
        facts.tier.as_deref() == Some(TIER)
    }

    /// Marks a failure that only shows flex to be full, where the limiter must not hear of it.
    ///
    /// Azure and Gemini say so with a 429 that names no limit. A caller's own flex calls to a pool of their own are
    /// left to the limiter, which paces them as it does in any outage.
    pub(super) fn as_lack_of_flex(&self, failure: Option<Failure>) -> Option<Failure> {
        let (failure, waits) = (failure.filter(|_| Self::is_on_flex(&self.read.facts))?, self.context.waits_for_flex);
        let is_full = matches!(failure.class, FailureClass::Overloaded | FailureClass::RateUnknown);
        // A retry layer that is stacked further in must leave the waiting to `OnFlex`.
        let marked =
            Failure { class: FailureClass::Overloaded, lacks_flex: true, vetoed: failure.vetoed || waits, ..failure };
        (is_full && !self.context.observes() && (waits || self.target.provider.shares_tier(TIER))).then_some(marked)
    }
}
