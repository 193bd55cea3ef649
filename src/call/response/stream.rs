//! A response body on its way to the caller: scanned, timed, and settled when it ends.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body as HttpBody, Frame, SizeHint};
use tokio::time::{Instant, Sleep, sleep_until};

use crate::call::Body;
use crate::call::BodyError;
use crate::call::BodyErrorKind;
use crate::call::Read;
use crate::call::attempt::lifecycle::Attempt;
use crate::dialect::{Scanner, StreamState, UsageChunkFilter};
use crate::types::{Delivered, Failure, FinalStatus};

#[derive(Clone, Copy, Debug)]
pub(crate) struct StreamPolicy {
    pub(crate) max_hold: Duration,
    pub(crate) max_hold_bytes: usize,
    pub(crate) idle_timeout: Duration,
    pub(crate) progress_timeout: Duration,
    pub(crate) first_output_timeout: Option<Duration>,
}

/// Counts only the time spent waiting on the provider, so that a slow reader is never taken for a stall.
struct Watchdog {
    policy: Option<Arc<StreamPolicy>>,
    deadline: Option<Instant>,
    no_bytes_since: Option<Instant>,
    /// Earlier waits since the last output.
    waited_for_output: Duration,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Watchdog {
    /// Call this only when the inner body has nothing.
    fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<BodyErrorKind> {
        let mut limits = [(self.deadline, BodyErrorKind::Deadline); 3];
        if let Some(policy) = &self.policy {
            let quiet = *self.no_bytes_since.get_or_insert_with(Instant::now);
            let patience = policy.progress_timeout.saturating_sub(self.waited_for_output);
            limits[1] = (quiet.checked_add(policy.idle_timeout), BodyErrorKind::Idle);
            limits[2] = (quiet.checked_add(patience), BodyErrorKind::NoProgress);
        }
        let soonest = limits.into_iter().filter_map(|(moment, kind)| Some((moment?, kind))).min_by_key(|limit| limit.0);
        let Some((moment, kind)) = soonest else { return Poll::Pending };
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(moment)));
        if timer.deadline() != moment {
            timer.as_mut().reset(moment);
        }
        timer.as_mut().poll(cx).map(|()| kind)
    }
}

pub(in crate::call) struct Watched {
    /// `None` once nothing more will be read, which closes the connection.
    inner: Option<Body>,
    /// `None` once it is settled.
    attempt: Option<Box<Attempt>>,
    scanner: Option<Scanner>,
    filter: Option<UsageChunkFilter>,
    /// Kept back until the filter has let go of its last bytes, since no data may follow them.
    trailers: Option<Frame<Bytes>>,
    watchdog: Watchdog,
    /// The response has left for the caller.
    committed: bool,
    /// Why the stream failed, and the same as an error until the caller has been given it.
    failure: Option<(BodyErrorKind, Failure)>,
    error: Option<BodyError>,
    paused_before_error: bool,
}

impl Watched {
    pub(in crate::call) fn new(attempt: Box<Attempt>, inner: Body, scanner: Option<Scanner>) -> Self {
        let context = &attempt.context;
        let (policy, deadline) = (context.policy.stream_policy.clone(), context.deadline());
        Self {
            inner: Some(inner),
            filter: (context.hides_usage_chunk && scanner.is_some()).then(UsageChunkFilter::default),
            watchdog: Watchdog {
                policy,
                deadline,
                no_bytes_since: None,
                waited_for_output: Duration::ZERO,
                timer: None,
            },
            trailers: None,
            attempt: Some(attempt),
            scanner,
            committed: false,
            failure: None,
            error: None,
            paused_before_error: false,
        }
    }

    pub(in crate::call) fn is_scanned(&self) -> bool {
        self.scanner.is_some()
    }

    fn delivered(&self) -> Delivered {
        self.scanner.as_ref().map(Scanner::delivered).unwrap_or_default()
    }

    fn state(&self) -> &StreamState {
        self.scanner.as_ref().map_or(&StreamState::Unjudged, Scanner::state)
    }

    pub(in crate::call) fn is_in_preamble(&self) -> bool {
        self.attempt.is_some()
            && matches!(self.state(), StreamState::Open | StreamState::Finishing)
            && !self.delivered().any()
    }

    pub(in crate::call) fn failure_before_output(&self) -> Option<(BodyErrorKind, Failure)> {
        self.failure.filter(|_| !self.delivered().any())
    }

    pub(in crate::call) fn commit(&mut self) {
        self.committed = true;
        if let Some(attempt) = &mut self.attempt {
            attempt.serving();
            // The request can never be sent again, and the stream may last for minutes.
            let facts = attempt.read.facts.clone();
            attempt.read = Arc::new(Read { body: None, compressed: None, facts, counted: Default::default() });
            attempt.context.hold = Default::default();
        }
        // A consumer never polls a body that says it has ended.
        if self.inner.as_ref().is_some_and(Body::is_end_stream) && self.filter.is_none() {
            self.end(None);
        }
    }

    fn settle(&mut self, error: Option<BodyError>) {
        let Some(mut attempt) = self.attempt.take() else { return };
        self.copy_counts(&mut attempt);
        let mut failure = None;
        match &error {
            Some(error) if error.kind() == BodyErrorKind::Deadline => attempt.abandoned(error.failure()),
            Some(error) => failure = Some(attempt.failed(error.failure())),
            None => attempt.serving(),
        }
        self.failure = error.as_ref().map(|error| (error.kind(), failure.unwrap_or(error.failure())));
        match self.failure {
            None => attempt.end_call(FinalStatus::Success),
            Some(_) if self.committed || self.delivered().any() => attempt.end_call(FinalStatus::Interrupted),
            Some(_) => {}
        }
        // Only a guard adds errors of its own to what the provider sent.
        let is_ours = |error: &BodyError| matches!(error.kind(), BodyErrorKind::Provider | BodyErrorKind::Truncated);
        let told = error.filter(|error| self.watchdog.policy.is_some() || !is_ours(error));
        self.error = told.map(|error| error.after(self.delivered(), attempt.usage));
        if self.error.is_some() {
            self.inner = None;
        }
    }

    fn copy_counts(&self, attempt: &mut Attempt) {
        if let Some(scanner) = &self.scanner {
            (attempt.usage, attempt.output_seen) = (scanner.usage(), scanner.output_estimate());
            attempt.cut = matches!(scanner.state(), StreamState::Open | StreamState::Truncated);
            let in_stream = || scanner.request_id().map(str::to_owned);
            attempt.provider_request_id = attempt.provider_request_id.take().or_else(in_stream);
        }
    }

    fn scan(&mut self, data: &[u8]) {
        if let Some(since) = self.watchdog.no_bytes_since.take_if(|_| !data.is_empty()) {
            self.watchdog.waited_for_output += since.elapsed();
        }
        let Some(scanner) = self.scanner.as_mut().filter(|_| self.attempt.is_some()) else {
            self.watchdog.waited_for_output = Duration::ZERO;
            return;
        };
        let (before, ids_known) = (scanner.delivered().output_events, scanner.stored_ids().len());
        scanner.feed(data);
        if let Some((attempt, ids @ [_, ..])) = self.attempt.as_ref().zip(scanner.stored_ids().get(ids_known..)) {
            attempt.note_stored(ids);
        }
        if scanner.delivered().output_events != before || matches!(scanner.state(), StreamState::Unjudged) {
            self.watchdog.waited_for_output = Duration::ZERO;
        }
        match *scanner.state() {
            StreamState::Complete => self.settle(None),
            StreamState::Failed(failure) => self.settle(Some(BodyError::provider(failure))),
            _ => {}
        }
    }

    /// The first output is overdue.
    pub(in crate::call) fn give_up(&mut self) {
        self.end(Some(BodyError::new(BodyErrorKind::NoProgress)));
    }

    /// The call's deadline has passed.
    pub(in crate::call) fn expire(&mut self) {
        self.end(Some(BodyError::new(BodyErrorKind::Deadline)));
    }

    /// No more will be read, because of `cause` or because the body is over.
    fn end(&mut self, cause: Option<BodyError>) {
        self.inner = None;
        if let Some(scanner) = self.scanner.as_mut().filter(|_| self.attempt.is_some()) {
            scanner.finish();
        }
        let error = match *self.state() {
            StreamState::Complete | StreamState::Finishing => None,
            StreamState::Failed(failure) => Some(BodyError::provider(failure)),
            StreamState::Unjudged => cause,
            StreamState::Open | StreamState::Truncated => {
                cause.or_else(|| Some(BodyError::new(BodyErrorKind::Truncated)))
            }
        };
        self.settle(error);
    }

    /// A server that meets an error drops what it has not flushed, so give it one turn to flush first.
    fn poll_error(&mut self, cx: &mut Context<'_>) -> Poll<Option<BodyError>> {
        if self.error.is_some() && self.committed && !std::mem::replace(&mut self.paused_before_error, true) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(if self.committed { self.error.take() } else { None })
    }
}

impl HttpBody for Watched {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let this = self.get_mut();
        while let Some(inner) = &mut this.inner {
            if this.watchdog.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                this.expire();
                break;
            }
            match Pin::new(&mut *inner).poll_frame(cx) {
                Poll::Ready(Some(Ok(frame))) => {
                    let is_last = inner.is_end_stream();
                    let data = match frame.into_data() {
                        Ok(data) => data,
                        Err(trailers) => {
                            this.end(None);
                            this.trailers = this.error.is_none().then_some(trailers);
                            break;
                        }
                    };
                    this.scan(&data);
                    if is_last {
                        this.end(None);
                    }
                    let data = match &mut this.filter {
                        Some(filter) => filter.push(data),
                        None => data,
                    };
                    if !data.is_empty() {
                        return Poll::Ready(Some(Ok(Frame::data(data))));
                    }
                }
                Poll::Ready(Some(Err(error))) => this.end(Some(error)),
                Poll::Ready(None) => this.end(None),
                Poll::Pending => {
                    let kind = ready!(this.watchdog.poll_expired(cx));
                    this.end(Some(BodyError::new(kind)));
                }
            }
        }
        let rest = this.filter.take().map(|mut filter| filter.finish()).filter(|rest| !rest.is_empty());
        match rest.map(Frame::data).or_else(|| this.trailers.take()) {
            Some(frame) => Poll::Ready(Some(Ok(frame))),
            None => this.poll_error(cx).map(|error| error.map(Err)),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_none() && self.filter.is_none() && self.trailers.is_none() && self.error.is_none()
    }

    /// A scanned stream claims no length, since a server that reaches a known length never sees the error after it.
    fn size_hint(&self) -> SizeHint {
        match (&self.scanner, &self.inner) {
            (None, Some(inner)) => inner.size_hint(),
            _ => SizeHint::default(),
        }
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        if matches!(self.state(), StreamState::Finishing) {
            self.settle(None);
        }
        if let Some(mut attempt) = self.attempt.take() {
            self.copy_counts(&mut attempt);
        }
    }
}
