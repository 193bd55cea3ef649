//! The simulator as a tower service.

use std::convert::Infallible;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body::Body;
use tower_service::Service;

use super::account::Account;
use super::request::{self, SimCall};
use super::settings::SimSettings;
use super::{Fault, Report, ScriptedReply, SimBody, SimulatorBuilder, Vendor, batches, generate};

/// One account at a simulated provider. Its clones, and all models and keys, share its limits.
///
/// As a service it makes up the replies. As a layer it gets them from the service that it wraps.
///
/// ```
/// use tower::ServiceExt;
/// use tower_llm_limits::sim::{Fault, Simulator, Vendor};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let anthropic = Simulator::builder(Vendor::Anthropic).build();
/// anthropic.script([Fault::Overloaded]);
/// let message = r#"{"model":"claude","max_tokens":50,"messages":[{"role":"user","content":"Hi"}]}"#;
/// let call = || http::Request::post("https://api.anthropic.com/v1/messages").body(message.to_owned());
///
/// assert_eq!(anthropic.clone().oneshot(call()?).await?.status(), 529);
/// assert_eq!(anthropic.clone().oneshot(call()?).await?.status(), 200);
/// assert_eq!(anthropic.report().early_retry_count(), 1); // it did not wait for `retry-after`
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Simulator {
    pub(super) account: Arc<Account>,
}

impl Simulator {
    /// Starts setting up a simulator of `vendor`.
    pub fn builder(vendor: Vendor) -> SimulatorBuilder {
        SimulatorBuilder::new(vendor)
    }

    pub(super) fn start(settings: SimSettings) -> Self {
        Self { account: Arc::new(Account::new(settings)) }
    }

    /// Gives the next calls these faults, one each, after any scripted earlier. `None` spares a call.
    pub fn script<F: Into<Option<Fault>>>(&self, faults: impl IntoIterator<Item = F>) {
        let faults: Vec<_> = faults.into_iter().map(Into::into).collect();
        self.account.lock().0.schedule.script.extend(faults);
    }

    /// Gives the next calls these replies, one each and whatever their output cap, after any scripted earlier.
    ///
    /// A call that is throttled, has a fault or asks for embeddings takes none. As a layer, the simulator sends none.
    pub fn script_replies(&self, replies: impl IntoIterator<Item = ScriptedReply>) {
        let replies = Vec::from_iter(replies);
        self.account.lock().0.replies.extend(replies);
    }

    /// Gives `fault` to every call from now until `length` has passed, in place of any outage under way.
    pub fn outage(&self, fault: Fault, length: Duration) {
        let (mut state, now) = self.account.lock();
        state.schedule.outage = Some((fault, now + length.as_secs_f64()));
    }

    /// What has happened so far.
    pub fn report(&self) -> Report {
        self.account.report()
    }
}

impl fmt::Debug for Simulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulator").field("vendor", &self.account.settings.vendor).finish_non_exhaustive()
    }
}

impl<B: Body + Send + 'static> Service<Request<B>> for Simulator {
    type Response = Response<SimBody>;
    type Error = Infallible;
    type Future = ResponseFuture<Infallible>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let account = Arc::clone(&self.account);
        ResponseFuture(Box::pin(async move {
            let (head, body) = request.into_parts();
            if !batches::segments(&head).is_empty() {
                let body = request::collect(body, batches::MAX_UPLOAD).await;
                return Ok(batches::respond(&account, &head, body));
            }
            let (fingerprint, call) = match request::collect(body, request::MAX_BODY).await {
                Ok(body) => (request::fingerprint(&head, &body), SimCall::read(&head, &body)),
                Err(unreadable) => (0, Err(unreadable)),
            };
            Ok(match account.receive(fingerprint, call).await {
                Ok(admitted) => generate::respond(admitted).await,
                Err(refusal) => *refusal,
            })
        }))
    }
}

/// The response of a [`Simulator`] or an [`InFront`](super::InFront), once its headers are ready.
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<E>(pub(super) BoxFuture<'static, Result<Response<SimBody>, E>>);

impl<E> Future for ResponseFuture<E> {
    type Output = Result<Response<SimBody>, E>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(cx)
    }
}

impl<E> fmt::Debug for ResponseFuture<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
