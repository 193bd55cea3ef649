//! A request that has been read, and what the layers it passed have left with it.

use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use http::request::Parts;
use tokio::time::Instant;

use crate::call::AttemptFailure;
use crate::call::OpenBatch;
use crate::call::Policy;
use crate::call::RouteState;
use crate::call::request::body_budget::BodyHold;
use crate::call::state::Call;
use crate::dialect::{Dialect, RequestFacts};
use crate::route::Assignment;
use crate::types::units::{DEFAULT_WAIT, OUTAGE_WAIT, duration};
use crate::types::{CallOptions, Event, InputEstimate, Listener};

#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) call: Arc<Call>,
    pub(crate) options: Arc<CallOptions>,
    pub(crate) policy: Arc<Policy>,
    pub(in crate::call) hold: BodyHold,
    /// After this, the request's signature would be rejected.
    pub(in crate::call) signed_until: Option<Instant>,
    pub(crate) assignment: Assignment,
    pub(crate) route_state: Option<Arc<RouteState>>,
    /// The request is sent for several calls.
    pub(crate) open_batch: Option<Arc<dyn OpenBatch>>,
    /// We asked for a usage chunk that the caller does not expect.
    pub(in crate::call) hides_usage_chunk: bool,
    /// We chose the flex tier, and wait for its capacity ourselves.
    pub(in crate::call) waits_for_flex: bool,
}

impl Context {
    pub(in crate::call) fn new(call: Arc<Call>, policy: Arc<Policy>) -> Self {
        static NO_OPTIONS: LazyLock<Arc<CallOptions>> = LazyLock::new(Arc::default);
        Self {
            call,
            options: NO_OPTIONS.clone(),
            policy,
            hold: BodyHold::default(),
            signed_until: None,
            assignment: Assignment::default(),
            route_state: None,
            open_batch: None,
            hides_usage_chunk: false,
            waits_for_flex: false,
        }
    }

    /// Joins the budget for bodies, once the settings and the tenant are known.
    pub(in crate::call) fn open_hold(&mut self) {
        self.hold.open(&self.policy.settings.body_budget, self.policy.max_held_bytes(), &self.options.tenant);
    }

    pub(in crate::call) fn deadline(&self) -> Option<Instant> {
        self.call.started.checked_add(self.options.deadline.or(self.policy.settings.deadline)?)
    }

    pub(crate) fn stated_wait(&self) -> Option<Duration> {
        self.options.max_wait.or(self.policy.settings.max_wait)
    }

    /// How much longer the call may wait for an outage, where that is less than [`Self::wait_left`].
    pub(crate) fn brief_wait_left(&self) -> Option<Duration> {
        let round_began = self.assignment.round_began.filter(|_| self.call.waits_out_outages());
        let began = round_began.or(self.stated_wait().is_none().then_some(Duration::ZERO))?;
        Some(began.saturating_add(duration(OUTAGE_WAIT)).saturating_sub(self.call.waited()))
    }

    /// How much longer the call may queue or back off.
    pub(crate) fn wait_left(&self) -> Duration {
        let most = self.stated_wait().unwrap_or(DEFAULT_WAIT);
        let left = most.min(self.assignment.wait_limit.unwrap_or(most)).saturating_sub(self.call.waited());
        let ends = self.deadline().into_iter().chain(self.signed_until);
        ends.fold(left, |left, end| left.min(end.saturating_duration_since(Instant::now())))
    }

    pub(in crate::call) fn is_repeatable(&self, facts: &RequestFacts) -> bool {
        self.options.repeatable.unwrap_or(facts.repeatable)
    }

    pub(in crate::call) fn listener(&self) -> Option<Listener> {
        match (self.options.listener.clone(), self.policy.settings.listener.clone()) {
            (Some(own), Some(shared)) => Some(Listener::new(move |event| {
                own.tell(event);
                shared.tell(event);
            })),
            (own, shared) => own.or(shared),
        }
    }

    pub(crate) fn tell(&self, event: &Event) {
        self.options.listener.iter().chain(&self.policy.settings.listener).for_each(|listener| listener.tell(event));
    }
}

/// A body and what it says. Attempts and layers share it, so that it is read once.
pub(crate) struct Read {
    /// `None` if the body cannot be held, and so can be sent only once.
    pub(crate) body: Option<Bytes>,
    /// The bytes that the caller sent, if `body` was inflated from them. They go on unless the body is changed.
    pub(in crate::call) compressed: Option<Bytes>,
    pub(crate) facts: Arc<RequestFacts>,
    /// The prompt as counted by the user's estimator.
    pub(crate) counted: OnceLock<u64>,
}

impl Read {
    pub(crate) fn new(body: Option<Bytes>, facts: RequestFacts) -> Arc<Self> {
        Arc::new(Self { body, compressed: None, facts: Arc::new(facts), counted: OnceLock::new() })
    }

    pub(in crate::call) fn as_sent(&self) -> Option<&Bytes> {
        self.compressed.as_ref().or(self.body.as_ref())
    }

    pub(in crate::call) fn held_bytes(&self) -> usize {
        self.body.iter().chain(&self.compressed).map(Bytes::len).sum()
    }

    /// Stands in until the body has been read.
    pub(in crate::call) fn placeholder() -> Arc<Self> {
        static UNREAD: LazyLock<Arc<Read>> = LazyLock::new(|| Read::new(None, RequestFacts::default()));
        UNREAD.clone()
    }
}

#[derive(Clone)]
pub(crate) struct Outgoing {
    pub(crate) head: Parts,
    pub(crate) read: Arc<Read>,
    pub(crate) context: Context,
}

impl Outgoing {
    pub(crate) fn facts(&self) -> &RequestFacts {
        &self.read.facts
    }

    pub(crate) fn dialect(&self) -> Option<Dialect> {
        self.facts().dialect
    }

    pub(crate) fn replace(&mut self, body: Option<Bytes>, mut facts: RequestFacts) {
        facts.renamed_from = self.facts().asked_model().filter(|asked| facts.model.as_ref() != Some(asked)).cloned();
        if let (Some(body), Some(length)) = (&body, self.head.headers.get_mut(CONTENT_LENGTH)) {
            *length = body.len().into();
        }
        if self.read.compressed.is_some() {
            self.head.headers.remove(CONTENT_ENCODING);
        }
        let original = std::mem::replace(&mut self.read, Read::new(body, facts));
        // A call that is shed for this copy hears of it at admission.
        self.context.hold.resize(original.held_bytes() + self.read.held_bytes()).ok();
    }

    pub(crate) fn input(&self) -> InputEstimate {
        match (self.context.options.input_tokens, &self.context.policy.pricer) {
            (Some(raw), _) => InputEstimate { raw, correction: None, stated: true },
            (None, Some(pricer)) if self.facts().priced => pricer.estimate(&self.read),
            (None, _) => InputEstimate { raw: self.facts().input_tokens, correction: None, stated: false },
        }
    }

    /// Writes what is known before sending into the record.
    pub(crate) fn describe(&self, input: &InputEstimate) {
        let (facts, estimate, mut state) = (self.facts(), input.tokens(), self.context.call.state());
        state.record.model = facts.model.clone();
        state.record.estimated_input_tokens = facts.priced.then_some(estimate);
        state.record.max_output_tokens = facts.output_cap.filter(|&cap| cap > 0);
    }

    /// Whether any further attempt, here or elsewhere, is safe after this one.
    pub(crate) fn may_follow(&self, failed: &AttemptFailure) -> bool {
        !failed.is_final
            && self.read.body.is_some()
            && (self.context.is_repeatable(self.facts()) || failed.did_not_run)
            && self.context.signed_until.is_none_or(|end| Instant::now() < end)
            && self.context.call.attempts_left() > 0
    }
}
