//! One request that is sent for several calls, and each call's share of its record.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::Response;
use http::response::Parts;
use tokio::time::Instant;

use crate::call::Body;
use crate::call::Outcome;
use crate::call::Outgoing;
use crate::call::Verdict;
use crate::call::Wait;
use crate::call::body::Gathering;
use crate::call::deadline::until;
use crate::call::request::body_budget::BodyHold;
use crate::call::state::{Call, OpenCall};
use crate::dialect::Dialect;
use crate::provider::Provider;
use crate::types::{CallOptions, Event, Listener, Record, Refusal, RefusalReason, Usage};

/// A merged response has to be read whole. 2,048 vectors of 3,072 numbers, one on each line, take about 140 MB.
pub(super) const MAX_RESPONSE_BYTES: usize = 512 << 20;

/// A request that takes in more calls until it is admitted.
pub(crate) trait OpenBatch: Send + Sync {
    /// A limiter has admitted the request. If it is not current, the attempt waits unsent until its owner drops it.
    fn is_current(&self, provider: &Provider) -> bool;

    /// An attempt has left, after the call had queued for this long.
    fn sent(&self, queued_ms: u64);
}

/// The call that carries a merged request. No ledger hears of it, since the calls that share it have the records.
pub(crate) struct MergedCall(OpenCall);

impl MergedCall {
    /// Also returns `leader` as a request of the new call.
    pub(crate) fn start(
        leader: &Outgoing,
        open_batch: Arc<dyn OpenBatch>,
        listener: impl Fn(&Event) + Send + Sync + 'static,
    ) -> (Self, Outgoing) {
        let (call, mut request) = (Call::start_in(None), leader.clone());
        call.0.state().allowance = leader.context.call.state().allowance;
        let context = &mut request.context;
        context.options = Arc::new(CallOptions {
            max_wait: leader.context.stated_wait().map(|_| leader.context.wait_left()),
            // Each caller keeps its own.
            deadline: Some(Duration::MAX),
            input_tokens: None,
            listener: Some(Listener::new(listener)),
            ..CallOptions::clone(&context.options)
        });
        (context.call, context.open_batch, context.hold) = (call.0.clone(), Some(open_batch), BodyHold::default());
        context.open_hold();
        (Self(call), request)
    }
}

/// One call's part of a whole. The parts of a count add up to it exactly.
#[derive(Clone, Copy)]
pub(crate) struct Portion {
    from: u128,
    to: u128,
    whole: u128,
    calls: usize,
}

impl Portion {
    pub(crate) fn by_weight(weights: impl ExactSizeIterator<Item = u64> + Clone) -> Vec<Self> {
        let (calls, weights) = (weights.len(), weights.map(|weight| u128::from(weight.clamp(1, u32::MAX.into()))));
        let (whole, mut to) = (weights.clone().sum(), 0);
        let portions = weights.map(|weight| {
            to += weight;
            Self { from: to - weight, to, whole, calls }
        });
        portions.collect()
    }

    pub(crate) fn of_count(self, count: u64) -> u64 {
        let up_to = |mark: u128| u128::from(count) * mark / self.whole;
        (up_to(self.to) - up_to(self.from)) as u64
    }

    pub(crate) fn of_amount(self, amount: f64) -> f64 {
        amount * ((self.to - self.from) as f64 / self.whole as f64)
    }
}

/// A call that shares a merged request.
pub(crate) struct Sharer {
    call: Arc<Call>,
    tokens: u64,
    listener: Option<Listener>,
    waits_until: Option<Instant>,
    waiting_since: Option<Instant>,
    /// Any time that the merged call queues beyond this is for a further attempt, and so is shared.
    queued_when_sent: Option<u64>,
    /// Once its inputs are sent, the record waits for their cost, even if the caller does not.
    open: Option<OpenCall>,
}

impl Sharer {
    pub(crate) fn new(request: &Outgoing) -> Self {
        let (context, input, now) = (&request.context, request.input(), Instant::now());
        request.describe(&input);
        Self {
            call: context.call.clone(),
            // The learned correction has a part for each request, which would weigh on short inputs.
            tokens: input.raw,
            listener: context.options.listener.clone(),
            waits_until: now.checked_add(context.wait_left()),
            waiting_since: Some(now),
            queued_when_sent: None,
            open: None,
        }
    }

    pub(crate) fn tokens(&self) -> u64 {
        self.tokens
    }

    pub(crate) fn listener(&self) -> Option<Listener> {
        self.listener.clone()
    }

    pub(crate) fn can_wait(&self, wait: Duration) -> bool {
        self.waits_until.is_none_or(|end| wait < end.saturating_duration_since(Instant::now()))
    }

    pub(crate) fn sent(&mut self, queued_ms: u64) {
        self.stop_waiting();
        self.queued_when_sent.get_or_insert(queued_ms);
        self.open = self.open.take().or_else(|| self.call.hold_if_open());
    }

    pub(crate) fn wait_again(&mut self) {
        self.waiting_since.get_or_insert_with(Instant::now);
        (self.queued_when_sent, self.open) = (None, None);
    }

    fn stop_waiting(&mut self) {
        if let Some(since) = self.waiting_since.take() {
            self.call.add_wait(Wait::Queue, since.elapsed());
        }
    }

    /// The attempts and the cost of a request, which is all that one leaves if it gave this call no answer.
    pub(crate) fn take_attempts(&self, merged: &MergedCall, portion: Portion) {
        let from = merged.0.0.state();
        let Record { cost, cost_estimated, attempt_count, .. } = from.record;
        let attempts = from.record.attempts.clone();
        drop(from);
        let record = &mut self.call.state().record;
        record.attempt_count += attempt_count;
        record.attempts.extend(attempts);
        record.cost = record.cost.into_iter().chain(cost.map(|cost| portion.of_amount(cost))).reduce(|a, b| a + b);
        record.cost_estimated |= cost_estimated;
    }

    /// The record becomes the merged call's, but for who asked, the time spent and the amounts.
    pub(crate) fn take_result(&self, merged: &MergedCall, portion: Portion) {
        self.take_attempts(merged, portion);
        let from = merged.0.0.state();
        let (shared, usage, failure, provider) = (from.record.clone(), from.usage, from.failure, from.provider.clone());
        drop(from);
        let queued_again = self.queued_when_sent.map_or(0, |before| shared.queue_delay_ms.saturating_sub(before));
        self.call.add_wait(Wait::Queue, Duration::from_millis(queued_again));
        if shared.retry_delay_ms > 0 {
            self.call.add_wait(Wait::Backoff, Duration::from_millis(shared.retry_delay_ms));
        }

        let part = |count: Option<u64>| count.map(|count| portion.of_count(count));
        let mut state = self.call.state();
        let own = std::mem::take(&mut state.record);
        state.record = Record {
            request_id: own.request_id,
            started_at_ms: own.started_at_ms,
            tenant: own.tenant,
            workload: own.workload,
            priority: own.priority,
            labels: own.labels,
            sdk_retry_count: own.sdk_retry_count,
            estimated_input_tokens: own.estimated_input_tokens,
            queue_delay_ms: own.queue_delay_ms,
            retry_delay_ms: own.retry_delay_ms,
            cost: own.cost,
            cost_estimated: own.cost_estimated,
            route_requested: own.route_requested.or(shared.route_requested),
            classified_limit: own.classified_limit.or(shared.classified_limit),
            attempt_count: own.attempt_count,
            attempts: own.attempts,
            skipped_routes: [own.skipped_routes, shared.skipped_routes].concat(),
            merged_calls: (portion.calls > 1).then_some(portion.calls as u32),
            reserved_tokens: part(shared.reserved_tokens),
            actual_input_tokens: part(shared.actual_input_tokens),
            cached_input_tokens: part(shared.cached_input_tokens),
            cache_write_tokens: part(shared.cache_write_tokens),
            actual_output_tokens: part(shared.actual_output_tokens),
            ..shared
        };
        (state.failure, state.provider) = (failure, provider);
        state.usage = usage.map(|all| Usage {
            input: part(all.input),
            cached: part(all.cached),
            cache_write: part(all.cache_write),
            output: part(all.output),
            ..all
        });
    }
}

impl Drop for Sharer {
    fn drop(&mut self) {
        self.stop_waiting();
    }
}

impl Outgoing {
    pub(crate) async fn within_deadline<T>(&self, work: impl Future<Output = T>) -> Result<T, Outcome> {
        let done = until(self.context.deadline(), work).await;
        done.ok_or_else(|| Outcome::refused(Refusal::new(RefusalReason::Deadline), self.dialect()))
    }
}

impl Outcome {
    /// The response, with as much of its body as has been read. That is all of it unless the verdict is `Streaming`.
    pub(crate) fn into_whole(self) -> Option<(Parts, Bytes)> {
        let (head, body) = self.reply.ok()?.into_parts();
        let mut gathering = Gathering::new(body);
        gathering.fill(MAX_RESPONSE_BYTES).now_or_never();
        Some((head, gathering.take_bytes()))
    }

    /// The same outcome without end. The inner service's error cannot be cloned, so a 502 stands in after the first.
    pub(crate) fn into_copies(self, dialect: Option<Dialect>) -> impl Iterator<Item = Self> {
        let verdict = self.verdict;
        let (error, whole) = if self.reply.is_err() { (Some(self), None) } else { (None, self.into_whole()) };
        error.into_iter().chain(std::iter::repeat_with(move || match (whole.clone(), verdict) {
            (Some((head, body)), _) => Self { reply: Ok(Response::from_parts(head, Body::from(body))), verdict },
            (None, Verdict::Failed(failed)) => Self::stand_in(failed, RefusalReason::Transport, dialect).marked_final(),
            (None, _) => Self::refused(Refusal::new(RefusalReason::Transport), dialect),
        }))
    }
}
