use std::task::{Context, Poll};

use bytes::Bytes;
use http::Extensions;
use http::request::Parts;
use http_body::{Body as _, SizeHint};
use reqwest_middleware::{Error, Middleware, Next};

use super::reqwest::{from_http, into_http};
use crate::call::{AnyError, AttemptInfo, Body, BoxFuture, CallLayer, StageSource, Transport, drive, restore_error};
use crate::layer::fallback::FallbackLayer;
use crate::layer::guard::StreamGuardLayer;
use crate::layer::ledger::LedgerLayer;
use crate::layer::limit::RateLimitLayer;
use crate::layer::llm::LlmLayer;
use crate::layer::merge::MergeEmbeddingsLayer;
use crate::layer::reserve::TokenReservationLayer;
use crate::layer::retry::ClassifiedRetryLayer;
use crate::route::{Contract, Route};
use crate::types::CallOptions;

/// One of this crate's layers as reqwest middleware.
///
/// Middleware that is added later runs once for each attempt. Pass [`CallOptions`] and a [`Contract`] with
/// `with_extension`.
///
/// With routes, give each key to its [`Route`]. A key in the client's default headers, or one that later middleware
/// adds, goes to every route, a fallback on another origin included.
///
/// ```
/// use reqwest_middleware::ClientBuilder;
/// use tower_llm_limits::LlmLayer;
///
/// let http = ClientBuilder::new(reqwest::Client::new()).with(LlmLayer::new().into_middleware()).build();
/// ```
#[derive(Clone, Debug)]
pub struct LlmMiddleware(StageSource);

macro_rules! into_middleware {
    ($($layer:ty),*) => {$(
        impl $layer {
            /// Makes this layer fit `reqwest_middleware::ClientBuilder::with`.
            pub fn into_middleware(self) -> LlmMiddleware {
                LlmMiddleware(self.stages())
            }
        }
    )*};
}

into_middleware!(LlmLayer, CallLayer, LedgerLayer, FallbackLayer, ClassifiedRetryLayer);
into_middleware!(TokenReservationLayer, RateLimitLayer, StreamGuardLayer, MergeEmbeddingsLayer);

#[async_trait::async_trait]
impl Middleware for LlmMiddleware {
    async fn handle(
        &self,
        request: reqwest::Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<reqwest::Response, Error> {
        let (url, has_body) = (request.url().clone(), request.body().is_some());
        let (mut head, body) = http::Request::try_from(request)?.into_parts();
        if head.extensions.get::<OptionsTaken>().is_none() {
            copy::<CallOptions>(extensions, &mut head.extensions);
            copy::<Contract>(extensions, &mut head.extensions);
            copy::<Route>(extensions, &mut head.extensions);
            head.extensions.insert(OptionsTaken);
        }
        let rest = RestOfChain { middleware: self, next, extensions, body: Some(body), has_body };
        let response = drive(self.0.current(), head, rest).await.or_else(restore_error::<Error>)?;
        Ok(from_http(response, url))
    }
}

/// An earlier middleware of ours has taken the caller's options, and may have built on them.
#[derive(Clone)]
struct OptionsTaken;

fn copy<T: Clone + Send + Sync + 'static>(from: &Extensions, to: &mut Extensions) {
    if let Some(value) = from.get::<T>() {
        to.insert(value.clone());
    }
}

/// The rest of the middleware chain.
struct RestOfChain<'a> {
    middleware: &'a LlmMiddleware,
    next: Next<'a>,
    extensions: &'a mut Extensions,
    body: Option<reqwest::Body>,
    has_body: bool,
}

impl Transport for RestOfChain<'_> {
    fn body_size(&self) -> SizeHint {
        self.body.as_ref().map(reqwest::Body::size_hint).unwrap_or_default()
    }

    fn service_id(&self) -> usize {
        std::ptr::from_ref(self.middleware).addr()
    }

    fn take_body(&mut self) -> Body {
        self.body.take().map(Body::new).unwrap_or_default()
    }

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), AnyError>> {
        Poll::Ready(Ok(()))
    }

    fn send(&mut self, head: Parts, body: Option<Bytes>) -> BoxFuture<'_, Result<http::Response<Body>, AnyError>> {
        let body = self.body.take().unwrap_or_else(|| body.unwrap_or_default().into());
        copy::<Route>(&head.extensions, self.extensions);
        copy::<AttemptInfo>(&head.extensions, self.extensions);
        Box::pin(async move {
            let erase = |error: Error| Box::new(error) as AnyError;
            let request = reqwest::Request::try_from(http::Request::from_parts(head, body));
            let mut request = request.map_err(|error| erase(error.into()))?;
            request.body_mut().take_if(|_| !self.has_body);
            let response = self.next.clone().run(request, self.extensions).await.map_err(erase)?;
            Ok(into_http(response).map(Body::new))
        })
    }
}
