//! The tower service that every layer makes. It erases the inner service's types.

pub(super) mod drive;
mod misconfigured;
pub(super) mod stage;

use std::fmt;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, PoisonError, RwLock};
use std::task::{self, Poll};

use bytes::Bytes;
use futures_util::FutureExt;
use http::request::Parts;
use http::{Request, Response};
use http_body::{Body as HttpBody, SizeHint};
use tower_service::Service;

use crate::call::AnyError;
use crate::call::Body;
use crate::call::BoxError;
use crate::call::BoxFuture;
use crate::call::Stage;
use crate::call::Stages;
use crate::call::Transport;
use crate::call::drive;
use crate::call::request::handoff;
use crate::call::response::refusal;
use crate::types::{Refusal, RefusalReason};

/// The stages that the next call will pass. A call keeps those that it began with.
#[derive(Clone, Debug)]
pub(crate) enum StageSource {
    Fixed(Arc<Stages>),
    Replaceable(Arc<RwLock<Arc<Stages>>>),
}

impl StageSource {
    pub(crate) fn of(stage: impl Stage) -> Self {
        Self::Fixed(misconfigured::checked(Arc::new(stage)))
    }

    pub(crate) fn current(&self) -> Arc<Stages> {
        match self {
            Self::Fixed(stages) => stages.clone(),
            Self::Replaceable(stages) => stages.read().unwrap_or_else(PoisonError::into_inner).clone(),
        }
    }
}

/// Makes a public layer of a type that is a `Stage`, or of one that holds a list of them.
macro_rules! stage_layer {
    ($layer:ty) => {
        $crate::call::stage_layer!($layer, |layer| $crate::call::StageSource::of(layer.clone()));
    };
    ($layer:ty, |$this:ident| $stages:expr) => {
        impl $layer {
            pub(crate) fn stages(&self) -> $crate::call::StageSource {
                let $this = self;
                $stages
            }
        }

        impl<S: Clone + Send + 'static> tower_layer::Layer<S> for $layer {
            type Service = $crate::call::LlmService<S>;

            fn layer(&self, inner: S) -> Self::Service {
                $crate::call::LlmService::new(self.stages(), inner)
            }
        }
    };
}
pub(crate) use stage_layer;

/// The service that each of this crate's layers makes.
///
/// It is always ready, because `poll_ready` cannot see what a request costs. It readies a clone of the inner service
/// for each attempt, after admission. The inner service's error comes back unchanged.
///
/// # If it does not compile
///
/// | The inner service | Remedy |
/// |---|---|
/// | Is not `Clone`, as tower's `RateLimit` is not | Put `tower::buffer` around it |
/// | Is a `reqwest::Client`, which takes no `http::Request` | Wrap it in `ReqwestService` |
/// | Takes a body that is no [`RequestBody`], such as `String` or hyper's `Incoming` | Take [`Body`] |
///
/// The first fails where the layer is applied. For the others, a method call such as `.oneshot(request)` only says
/// that trait bounds were not satisfied. `ServiceExt::oneshot(service, request)` names the cause.
///
/// ```compile_fail,E0277
/// use tower::Layer;
///
/// struct NotClone;
/// tower_llm_limits::LlmLayer::new().layer(NotClone);
/// ```
#[derive(Clone, Debug)]
pub struct LlmService<S> {
    stages: StageSource,
    inner: S,
    id: usize,
}

impl<S> LlmService<S> {
    pub(crate) fn new(stages: StageSource, inner: S) -> Self {
        static NEXT_ID: AtomicUsize = AtomicUsize::new(0);
        Self { stages, inner, id: NEXT_ID.fetch_add(1, Ordering::Relaxed) }
    }

    /// The inner service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// Unwraps the inner service.
    pub fn into_inner(self) -> S {
        self.inner
    }
}

/// A request body that the layers can read, and build again for each attempt.
///
/// [`Body`], `Full<Bytes>` and the bodies of axum and reqwest are such.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a request's body here, because the layers must build it again for each attempt",
    label = "needs `http_body::Body<Data = Bytes> + From<Bytes>`",
    note = "convert it with `request.map(tower_llm_limits::Body::new)`, and let the inner service take that `Body`"
)]
pub trait RequestBody: HttpBody<Data = Bytes, Error: Into<BoxError>> + From<Bytes> + Send + 'static {}

#[diagnostic::do_not_recommend]
impl<B: HttpBody<Data = Bytes, Error: Into<BoxError>> + From<Bytes> + Send + 'static> RequestBody for B {}

impl<S, B, R> Service<Request<B>> for LlmService<S>
where
    S: Service<Request<B>, Response = Response<R>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send + 'static,
    B: RequestBody,
    R: HttpBody + Send + 'static,
    R::Error: Into<BoxError>,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Error>;

    fn poll_ready(&mut self, _: &mut task::Context<'_>) -> Poll<Result<(), S::Error>> {
        handoff::note_readied();
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (head, body) = request.into_parts();
        let transport = Inner { service: self.inner.clone(), id: self.id, body: Some(body) };
        ResponseFuture { call: drive(self.stages.current(), head, transport), error: std::marker::PhantomData }
    }
}

/// The future of an [`LlmService`]. Dropping it cancels the call and frees whatever it held.
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<E> {
    call: BoxFuture<'static, Result<Response<Body>, AnyError>>,
    error: std::marker::PhantomData<fn() -> E>,
}

impl<E: 'static> Future for ResponseFuture<E> {
    type Output = Result<Response<Body>, E>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        self.call.as_mut().poll(cx).map(|reply| reply.or_else(restore_error))
    }
}

impl<E> fmt::Debug for ResponseFuture<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}

/// Only the transport makes an `AnyError`, and always from an `E`. The 502 merely stands in for a panic.
pub(crate) fn restore_error<E: 'static>(error: AnyError) -> Result<Response<Body>, E> {
    match error.downcast() {
        Ok(error) => Err(*error),
        Err(_) => Ok(refusal::response(Refusal::new(RefusalReason::Transport), None)),
    }
}

struct Inner<S, B> {
    service: S,
    id: usize,
    body: Option<B>,
}

impl<S, B, R> Transport for Inner<S, B>
where
    S: Service<Request<B>, Response = Response<R>, Future: Send, Error: Send + 'static> + Clone + Send + 'static,
    B: HttpBody<Error: Into<BoxError>> + From<Bytes> + Send + 'static,
    R: HttpBody<Error: Into<BoxError>> + Send + 'static,
{
    fn body_size(&self) -> SizeHint {
        self.body.as_ref().map(B::size_hint).unwrap_or_default()
    }

    fn service_id(&self) -> usize {
        self.id
    }

    fn detach(&self) -> Option<Box<dyn Transport>> {
        Some(Box::new(Self { service: self.service.clone(), id: self.id, body: None }))
    }

    fn take_body(&mut self) -> Body {
        self.body.take().map(Body::new).unwrap_or_default()
    }

    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), AnyError>> {
        self.service.poll_ready(cx).map_err(|error| Box::new(error) as _)
    }

    fn send(&mut self, head: Parts, body: Option<Bytes>) -> BoxFuture<'_, Result<Response<Body>, AnyError>> {
        let body = self.body.take().unwrap_or_else(|| body.unwrap_or_default().into());
        let reply = self.service.call(Request::from_parts(head, body));
        Box::pin(reply.map(|reply| reply.map(|response| response.map(Body::new)).map_err(|error| Box::new(error) as _)))
    }
}
