//! Giving up on time: waiting until a moment, and ending a response at the deadline even if nobody is reading it.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body as HttpBody, Frame, SizeHint};
use pin_project_lite::pin_project;
use tokio::task::AbortHandle;
use tokio::task::coop::{Unconstrained, unconstrained};
use tokio::time::{Instant, Sleep, sleep_until};

use crate::call::AttemptFailure;
use crate::call::Body;
use crate::call::BodyError;
use crate::call::Outcome;
use crate::call::attempt::lifecycle::Attempt;
use crate::call::response::stream::Watched;
use crate::types::{Failure, FailureClass, RefusalReason, lock};

struct Expiring {
    body: Arc<Mutex<Watched>>,
    timer: AbortHandle,
}

pub(super) fn body_until(deadline: Option<Instant>, watched: Watched) -> Body {
    let Some(deadline) = deadline else { return Body::erase(watched) };
    let body = Arc::new(Mutex::new(watched));
    let unless_dropped = Arc::downgrade(&body);
    let timer = tokio::spawn(async move {
        sleep_until(deadline).await;
        unless_dropped.upgrade().inspect(|body| lock(body).expire());
    });
    Body::erase(Expiring { body, timer: timer.abort_handle() })
}

impl HttpBody for Expiring {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        Pin::new(&mut *lock(&self.body)).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        lock(&self.body).is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        lock(&self.body).size_hint()
    }
}

impl Drop for Expiring {
    fn drop(&mut self) {
        self.timer.abort();
    }
}

pub(super) fn timeout_reason(attempt: &Attempt) -> RefusalReason {
    let passed = attempt.context.deadline().is_some_and(|deadline| deadline <= Instant::now());
    if passed { RefusalReason::Deadline } else { RefusalReason::Stalled }
}

pub(super) fn timed_out(mut attempt: Box<Attempt>) -> Outcome {
    let (reason, mut failed) = (timeout_reason(&attempt), AttemptFailure::new(Failure::new(FailureClass::Timeout)));
    failed.is_final = reason == RefusalReason::Deadline;
    failed.started_slowly = attempt.output_due().is_some();
    if failed.is_final {
        attempt.abandoned(failed.failure);
    } else {
        (failed.failure, failed.paced) = (attempt.failed(failed.failure), attempt.is_paced());
    }
    Outcome::stand_in(failed, reason, attempt.dialect())
}

/// The sooner of a moment and a time from now. Either may be absent, or too far off to matter.
pub(super) fn earliest(moment: Option<Instant>, from_now: Option<Duration>) -> Option<Instant> {
    moment.into_iter().chain(from_now.and_then(|time| Instant::now().checked_add(time))).min()
}

/// `None` if `give_up` comes first. Work that is ready at once costs no timer.
pub(super) fn until<F: Future>(give_up: Option<Instant>, work: F) -> Until<F> {
    Until { work, timer: LazyTimer { give_up, sleep: None } }
}

pin_project! {
    pub(super) struct Until<F> {
        #[pin]
        work: F,
        timer: LazyTimer,
    }
}

impl<F: Future> Future for Until<F> {
    type Output = Option<F::Output>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        match this.work.poll(cx) {
            Poll::Ready(done) => Poll::Ready(Some(done)),
            Poll::Pending => this.timer.poll(cx).map(|()| None),
        }
    }
}

struct LazyTimer {
    give_up: Option<Instant>,
    /// Unconstrained, or work that uses up the task's budget at every turn would never be cut short.
    sleep: Option<Pin<Box<Unconstrained<Sleep>>>>,
}

impl LazyTimer {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(moment) = self.give_up else { return Poll::Pending };
        self.sleep.get_or_insert_with(|| Box::pin(unconstrained(sleep_until(moment)))).as_mut().poll(cx)
    }
}
