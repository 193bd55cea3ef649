//! One attempt, from its admission until it is settled, which happens exactly once.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use http::StatusCode;
use http::response::Parts;
use tokio::time::Instant;

use crate::admit::cost::{Target, nominal_charge};
use crate::call::Context;
use crate::call::Outgoing;
use crate::call::Read;
use crate::call::attempt::admission::AttemptPermit;
use crate::call::state::{OpenCall, millis};
use crate::dialect::{Dialect, JobResult, provider_request_id};
use crate::route::Issued;
use crate::types::{AttemptRecord, Failure, FailureClass, FinalStatus, InputEstimate, Usage};

pub(in crate::call) struct Attempt {
    pub(in crate::call) context: Context,
    pub(in crate::call) read: Arc<Read>,
    pub(in crate::call) target: Arc<Target>,
    pub(super) input: InputEstimate,
    pub(super) held: Vec<AttemptPermit>,
    /// From the route's source.
    pub(in crate::call) credential: Option<Arc<Issued>>,
    sent_at: Option<Instant>,
    pub(in crate::call) status: Option<StatusCode>,
    pub(in crate::call) usage: Option<Usage>,
    pub(in crate::call) output_seen: u64,
    /// The stream stopped before the provider had ended it.
    pub(in crate::call) cut: bool,
    pub(super) reached_provider: bool,
    /// A transport's error that ends the call comes from this side, so nothing ran.
    pub(super) may_have_run: bool,
    /// Under which the provider keeps the answer or the job.
    pub(super) stored_id: OnceLock<Arc<str>>,
    /// Of a job that this attempt has settled.
    pub(super) job_result: Option<Box<JobResult>>,
    pub(in crate::call) provider_request_id: Option<String>,
    pub(super) failure: Option<Failure>,
    counted: bool,
    /// Declared last, so that the call ends only after this attempt is in its record.
    _open: OpenCall,
}

impl Attempt {
    pub(in crate::call) fn new(
        request: &Outgoing,
        target: Arc<Target>,
        input: InputEstimate,
        held: Vec<AttemptPermit>,
    ) -> Box<Self> {
        let mut context = request.context.clone();
        if Self::is_on_flex(request.facts()) {
            // A route that rests still hears of it, since it may be the probe that ends the rest.
            context.assignment.health.take_if(|health| !health.is_down());
        }
        Box::new(Self {
            context,
            read: request.read.clone(),
            target,
            input,
            held,
            credential: None,
            sent_at: None,
            status: None,
            usage: None,
            output_seen: 0,
            cut: false,
            reached_provider: true,
            may_have_run: true,
            stored_id: OnceLock::new(),
            job_result: None,
            provider_request_id: None,
            failure: None,
            counted: false,
            _open: request.context.call.hold_open(),
        })
    }

    /// A layer further in will do the sending.
    pub(in crate::call) fn take_over(mut self) -> (Context, Vec<AttemptPermit>, Arc<Read>) {
        self.sent_at = None;
        (self.context.clone(), std::mem::take(&mut self.held), self.read.clone())
    }

    pub(in crate::call) fn dialect(&self) -> Option<Dialect> {
        self.read.facts.dialect
    }

    /// When a stream must have begun its output. A call that could not be sent again is left to run.
    pub(in crate::call) fn output_due(&self) -> Option<Instant> {
        let (timeout, facts) = (self.context.policy.stream_policy.as_ref()?.first_output_timeout?, &self.read.facts);
        let can_move = self.read.body.is_some() && self.context.is_repeatable(facts);
        let applies = can_move && facts.stream && facts.endpoint.owes_an_answer() && self.target.is_llm;
        self.sent_at.unwrap_or_else(Instant::now).checked_add(timeout).filter(|_| applies)
    }

    pub(in crate::call) fn note_stored(&self, ids: &[Arc<str>]) {
        ids.first().into_iter().for_each(|id| _ = self.stored_id.set(id.clone()));
        if self.read.facts.leaves_state {
            self.context.note_stored(ids);
        }
    }

    pub(in crate::call) fn is_paced(&self) -> bool {
        !self.held.is_empty()
    }

    pub(in crate::call) fn mark_sent(&mut self) {
        let now = *self.sent_at.insert(Instant::now());
        self.context.assignment.health.iter().for_each(|health| health.sent(now));
        self.held.iter_mut().for_each(AttemptPermit::mark_sent);
        if let Some(open_batch) = &self.context.open_batch {
            let queued_ms = self.context.call.state().record.queue_delay_ms;
            open_batch.sent(queued_ms);
        }
    }

    /// Gives the permits back whole.
    pub(in crate::call) fn never_left(&mut self) {
        self.reached_provider = false;
        self.held.clear();
    }

    /// A limiter further in, which this call could not join, turned it away.
    pub(in crate::call) fn withdraw(mut self) {
        self.sent_at = None;
    }

    /// Passes the response's limit headers on. `failure` is what its status and body came to, if that is known yet.
    /// Returns it as the limiter understands it: a bare 503 may be a limit, and a hint may mean nothing.
    pub(in crate::call) fn answered(&mut self, head: &Parts, mut failure: Option<Failure>) -> Option<Failure> {
        self.status = Some(head.status);
        self.provider_request_id = provider_request_id(&head.headers);
        if let Some(lack) = self.as_lack_of_flex(failure) {
            // Nothing ran, so the permits go back whole.
            self.held.clear();
            self.abandoned(lack);
            return Some(lack);
        }
        if self.is_paced() {
            let readings = self.target.provider.readings(&head.headers, SystemTime::now());
            for grant in self.held.iter_mut().filter_map(AttemptPermit::grant) {
                failure = grant.answered(&readings, failure.as_ref()).or(failure);
                if self.context.observes() {
                    let found = grant.limits_found();
                    self.context.call.state().record.limits_found = found;
                }
            }
        }
        failure.inspect(|failure| self.note(*failure))
    }

    /// A failure that the status did not show. Returns it as the limiter understands it.
    pub(in crate::call) fn failed(&mut self, mut failure: Failure) -> Failure {
        if let Some(lack) = self.as_lack_of_flex(Some(failure)) {
            self.abandoned(lack);
            return lack;
        }
        for grant in self.held.iter_mut().filter_map(AttemptPermit::grant) {
            failure = grant.failed(&failure).unwrap_or(failure);
        }
        // A `first_output_timeout` is the user's own choice to move on, as often as it takes.
        if failure.class == FailureClass::Timeout && self.output_due().is_none() {
            self.context.call.state().allowance.timeouts += 1;
        }
        self.note(failure);
        failure
    }

    /// A failure that says nothing of the route, such as the caller's deadline.
    pub(in crate::call) fn abandoned(&mut self, failure: Failure) {
        self.leave_route();
        (self.failure, self.may_have_run) = (Some(failure), false);
    }

    /// The attempt has ended with nothing for or against its route.
    fn leave_route(&mut self) {
        if let Some((health, sent_at)) = self.context.assignment.health.take().zip(self.sent_at) {
            health.cancelled(sent_at, Instant::now());
        }
    }

    fn note(&mut self, failure: Failure) {
        self.failure = Some(failure);
        let route = self.context.assignment.route.as_ref().map(|route| route.settings().name.clone());
        tracing::debug!(class = %failure.class, hint = ?failure.hint, route = route.as_deref(), "attempt failed");
        if let (FailureClass::Auth, Some((source, used))) =
            (failure.class, self.context.assignment.credentials.as_ref().zip(self.credential.as_ref()))
        {
            source.reject(used);
        }
        // The limiter pauses that account's pool, and the route still serves the others.
        let is_a_quota = failure.class.is_throttle() || failure.class == FailureClass::DailyQuota;
        if is_a_quota && self.target.is_one_of_several && !self.context.policy.limiters.is_empty() {
            self.leave_route();
        }
        self.context.note_failure(&failure, self.status.is_some());
    }

    /// The provider is serving this attempt.
    pub(in crate::call) fn serving(&mut self) {
        if let Some(health) = self.context.assignment.health.take() {
            health.served(self.sent_at.map_or(Duration::ZERO, |sent_at| sent_at.elapsed()));
        }
        self.count();
    }

    /// Says how the call ended, once this attempt's body has reached the caller.
    pub(in crate::call) fn end_call(&self, status: FinalStatus) {
        self.context.call.state().record.final_status = status;
    }

    fn count(&mut self) {
        if std::mem::replace(&mut self.counted, true) {
            return;
        }
        let facts = &self.read.facts;
        let reserved = match self.held.first_mut().and_then(AttemptPermit::grant) {
            Some(grant) => grant.reserved_tokens(),
            None => nominal_charge(&self.target.provider.counting_of(facts), facts, &self.input),
        };
        let route = self.context.assignment.route.as_ref().map(|route| route.settings().name.clone());
        let mut state = self.context.call.state();
        (state.failure, state.provider) = (None, Some(self.target.provider.clone()));
        let record = &mut state.record;
        record.attempt_count += 1;
        record.model = facts.model.clone();
        record.provider = Some(self.target.provider.name().into());
        record.provider_request_id = self.provider_request_id.take();
        record.reserved_tokens = facts.priced.then_some(reserved);
        record.route_requested = record.route_requested.take().or_else(|| route.clone());
        record.route_final = route.clone();
        let status = self.status.map(|status| status.as_u16());
        record.attempts.push(AttemptRecord { route, status, ..AttemptRecord::default() });
    }

    fn write_result(&mut self, sent_at: Instant) {
        let (job, failure, unknown) = (self.job_result.take(), self.failure, Usage::default());
        let usage = self.usage.as_ref().or(job.as_ref().map(|job| &job.usage)).unwrap_or(&unknown);
        let has_output = usage.output.is_some() || self.read.facts.output_cap == Some(0);
        let produced = self.status.is_some_and(|status| status.is_success());
        let mut state = self.context.call.state();
        (state.failure, state.usage) = (failure, self.usage);
        let record = &mut state.record;
        record.provider_request_id = record.provider_request_id.take().or(self.provider_request_id.take());
        record.model_latency_ms = Some(millis(sent_at.elapsed()));
        (record.actual_input_tokens, record.cached_input_tokens) = (usage.input, usage.cached);
        (record.actual_output_tokens, record.reasoning_tokens) = (usage.output, usage.reasoning);
        (record.cache_write_tokens, record.cache_write_1h_tokens) = (usage.cache_write, usage.detail.long_cache_write);
        record.service_tier = usage.tier_or(self.read.facts.tier.as_deref()).map(Arc::from);
        record.model = job.as_ref().and_then(|job| job.model.clone()).or(record.model.take());
        record.usage_estimated = self.read.facts.priced && produced && !(usage.input.is_some() && has_output);
        record.classified_limit = record.classified_limit.or(failure.map(|failure| failure.class));
        if let (Some(attempt), Some(failure)) = (record.attempts.last_mut(), failure) {
            (attempt.class, attempt.hint_ms) = (Some(failure.class), failure.hint.map(millis));
        }
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        let Some(sent_at) = self.sent_at else { return };
        self.leave_route();
        self.count();
        let estimate = self.input.raw.max(self.read.facts.input_tokens);
        if self.usage.as_mut().is_some_and(|usage| self.target.model.clamp(&self.read.facts, Some(estimate), usage)) {
            self.context.call.state().record.usage_clamped = true;
        }
        let cost = self.charge();
        self.write_result(sent_at);
        let facts = &self.read.facts;
        // Media, and context that the provider holds or has summarised, would teach the wrong ratio for text.
        if let (Some(correction), Some(Usage { input: Some(reported), detail, .. })) =
            (&self.input.correction, &self.usage)
            && !facts.hidden_input
            && facts.media_tokens == 0
            && !detail.compacted
        {
            correction.observe(self.input.raw, *reported);
        }
        for permit in std::mem::take(&mut self.held) {
            permit.settle(self.usage, self.output_seen, cost).iter().for_each(|event| self.context.tell(event));
        }
    }
}
