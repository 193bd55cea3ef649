//! The service under the layers. It counts the attempts in flight, and can be closed to new ones.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http::header::RETRY_AFTER;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::BodyExt;
use tower::util::BoxCloneService;
use tower::{Service, ServiceExt};
use tower_llm_limits::Body;

use crate::outbound::{Masked, Outbound};

const LONG_WAIT_SECONDS: f64 = 3600.0;

/// Gives each response whole.
pub(super) type ProviderService = BoxCloneService<Request<Body>, Response<Body>, reqwest::Error>;

pub(super) fn over_http(outbound: Outbound) -> ProviderService {
    BoxCloneService::new(outbound.and_then(|response: Response<Masked<reqwest::Body>>| async {
        let (head, body) = response.into_parts();
        Ok(Response::from_parts(head, Body::from(body.collect().await?.to_bytes())))
    }))
}

#[derive(Clone)]
pub(super) struct Upstream {
    provider: ProviderService,
    closed: Arc<AtomicBool>,
    gives_up_on_500s: Arc<AtomicBool>,
    gives_up_on_long_waits: Arc<AtomicBool>,
    in_flight: Arc<AtomicUsize>,
}

impl Upstream {
    pub(super) fn new(provider: ProviderService) -> Self {
        Self {
            provider,
            closed: Arc::default(),
            gives_up_on_500s: Arc::default(),
            gives_up_on_long_waits: Arc::default(),
            in_flight: Arc::default(),
        }
    }

    /// From now on, attempts wait unsent until they are dropped.
    pub(super) fn close(&self) {
        self.closed.store(true, Ordering::Relaxed);
    }

    /// While this is set, a 500 is a call's last attempt. Other statuses speak of an outage, which is waited out.
    pub(super) fn give_up_on_500s(&self, gives_up: bool) {
        self.gives_up_on_500s.store(gives_up, Ordering::Relaxed);
    }

    /// While this is set, so is an answer that asks for a wait of hours, as some give to an oversized request.
    pub(super) fn give_up_on_long_waits(&self, gives_up: bool) {
        self.gives_up_on_long_waits.store(gives_up, Ordering::Relaxed);
    }

    pub(super) fn in_flight(&self) -> usize {
        self.in_flight.load(Ordering::Relaxed)
    }
}

impl Service<Request<Body>> for Upstream {
    type Response = Response<Body>;
    type Error = reqwest::Error;
    type Future = BoxFuture<'static, reqwest::Result<Response<Body>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<reqwest::Result<()>> {
        if self.closed.load(Ordering::Relaxed) { Poll::Pending } else { self.provider.poll_ready(cx) }
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        self.in_flight.fetch_add(1, Ordering::Relaxed);
        let (counted, response) = (OpenAttempt(self.in_flight.clone()), self.provider.call(request));
        let (on_500s, on_long_waits) = (self.gives_up_on_500s.clone(), self.gives_up_on_long_waits.clone());
        Box::pin(async move {
            let _counted = counted;
            let mut response = response.await?;
            let hint = response.headers().get(RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse().ok());
            if response.status() == StatusCode::INTERNAL_SERVER_ERROR && on_500s.load(Ordering::Relaxed)
                || hint > Some(LONG_WAIT_SECONDS) && on_long_waits.load(Ordering::Relaxed)
            {
                response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
            }
            Ok(response)
        })
    }
}

struct OpenAttempt(Arc<AtomicUsize>);

impl Drop for OpenAttempt {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
