//! What all the attempts of a call share.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, SystemTime};

use tokio::time::Instant;
use tracing::Span;

use crate::admit::queue::Ticket;
use crate::call::attempt::allowance::Allowance;
use crate::call::span;
use crate::provider::Provider;
use crate::types::snapshot::CallCounters;
use crate::types::{Failure, Record, Usage, lock};

/// Hears of each call once it has ended.
pub(crate) trait Observer: Send + Sync {
    fn finished(&self, record: Record);

    fn marked(&self, record: &Record, accepted: bool);
}

#[derive(Clone, Copy)]
pub(crate) enum Wait {
    Queue,
    Backoff,
}

pub(crate) struct Call {
    pub(super) started: Instant,
    /// The call ends when its future and its last attempt have both let go.
    holders: AtomicUsize,
    state: Mutex<CallState>,
    /// Those of the first limiter that the call meets.
    pub(crate) counters: OnceLock<Arc<CallCounters>>,
}

#[derive(Default)]
pub(crate) struct CallState {
    pub(crate) record: Record,
    pub(crate) allowance: Allowance,
    /// The waits that routes have asked for, and when.
    pub(crate) hints: Vec<(Arc<str>, Instant, Duration)>,
    pub(super) failure: Option<Failure>,
    pub(super) usage: Option<Usage>,
    pub(super) provider: Option<Provider>,
    /// A retry's place in the queue of this group, route or origin.
    pub(super) ticket: Option<(Arc<str>, Ticket)>,
    pub(super) observers: Vec<Arc<dyn Observer>>,
    /// Taken at the end, so that a report which the caller keeps does not keep the span open.
    pub(super) span: Option<Span>,
    queued: Duration,
    backed_off: Duration,
    /// The part of those that `max_wait` does not count.
    pub(super) uncounted_wait: Duration,
}

impl Call {
    pub(super) fn start() -> OpenCall {
        Self::start_in(Some(span::open()))
    }

    pub(super) fn start_in(span: Option<Span>) -> OpenCall {
        let since_epoch = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let (started, holders) = (Instant::now(), AtomicUsize::new(1));
        let call = Arc::new(Self { started, holders, state: Mutex::default(), counters: OnceLock::new() });
        // The state is a kilobyte, so it is filled in where it lies.
        let mut state = call.state();
        (state.record.request_id, state.record.started_at_ms, state.span) = (random_id(), millis(since_epoch), span);
        drop(state);
        OpenCall(call)
    }

    pub(super) fn hold_open(self: &Arc<Self>) -> OpenCall {
        self.holders.fetch_add(1, Ordering::Relaxed);
        OpenCall(self.clone())
    }

    pub(super) fn hold_if_open(self: &Arc<Self>) -> Option<OpenCall> {
        let one_more = |holders: usize| (holders > 0).then_some(holders + 1);
        self.holders.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more).ok().map(|_| OpenCall(self.clone()))
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, CallState> {
        lock(&self.state)
    }

    /// A layer inside a retry enters once for each attempt, but must hear of the call once.
    pub(crate) fn observe(&self, observer: &Arc<dyn Observer>) {
        let mut state = self.state();
        if !state.observers.iter().any(|known| Arc::ptr_eq(known, observer)) {
            state.observers.push(observer.clone());
        }
    }

    /// Counts the time until the guard is dropped against `max_wait`.
    pub(crate) fn waiting(&self, kind: Wait) -> Waiting<'_> {
        Waiting { call: self, kind, since: Instant::now() }
    }

    pub(super) fn add_wait(&self, kind: Wait, time: Duration) {
        let mut state = self.state();
        match kind {
            Wait::Queue => state.queued += time,
            Wait::Backoff => {
                state.backed_off += time;
                if let Some(attempt) = state.record.attempts.last_mut() {
                    attempt.delay_ms = Some(millis(time));
                }
            }
        }
        (state.record.queue_delay_ms, state.record.retry_delay_ms) = (millis(state.queued), millis(state.backed_off));
    }

    pub(crate) fn waited(&self) -> Duration {
        let state = self.state();
        (state.queued + state.backed_off).saturating_sub(state.uncounted_wait)
    }

    pub(crate) fn attempts_left(&self) -> u32 {
        let state = self.state();
        state.allowance.left_after(state.record.attempt_count)
    }

    /// Whether it has a retry layer that leaves the attempts in an outage uncounted.
    pub(crate) fn waits_out_outages(&self) -> bool {
        let allowance = self.state().allowance;
        allowance.cap.is_some() && !allowance.is_stated
    }

    fn finish(&self) {
        let mut state = self.state();
        state.record.total_ms = millis(self.started.elapsed());
        if let Some(counters) = self.counters.get() {
            counters.count(&state.record, state.failure.map(|failure| failure.class));
        }
        let span = state.span.take().unwrap_or_else(Span::none);
        if state.observers.is_empty() && span.is_disabled() {
            return;
        }
        let (record, observers) = (state.record.clone(), state.observers.clone());
        let (provider, failure) = (state.provider.clone(), state.failure);
        drop(state);
        span::close(&span, &record, provider.as_ref(), failure);
        let records = std::iter::repeat_n(record, observers.len());
        observers.iter().zip(records).for_each(|(observer, record)| observer.finished(record));
    }
}

/// Keeps a call from ending.
pub(super) struct OpenCall(pub(super) Arc<Call>);

impl Drop for OpenCall {
    fn drop(&mut self) {
        if self.0.holders.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.0.finish();
        }
    }
}

pub(crate) struct Waiting<'a> {
    call: &'a Call,
    kind: Wait,
    since: Instant,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.call.add_wait(self.kind, self.since.elapsed());
    }
}

pub(super) fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}

fn random_id() -> Arc<str> {
    let bits = fastrand::u128(..);
    let digits: [u8; 32] = std::array::from_fn(|at| b"0123456789abcdef"[(bits >> (4 * at)) as usize & 15]);
    str::from_utf8(&digits).unwrap_or_default().into()
}
