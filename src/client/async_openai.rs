use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use async_openai::error::OpenAIError;
use async_openai::middleware::HttpRequestFactory;
use tower_service::Service;

use super::reqwest::from_http;
use crate::call::BoxFuture;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A stack of layers as the service that async-openai's `Client::with_http_service` takes.
///
/// It replaces that client's own retry, so attempts do not multiply. A refusal arrives as `OpenAIError::ApiError`.
///
/// ```
/// use tower::Layer;
/// use tower_llm_limits::{AsyncOpenAiService, LlmLayer, ReqwestService};
///
/// let stack = LlmLayer::new().layer(ReqwestService::new(reqwest::Client::new()));
/// let client = async_openai::Client::new().with_http_service(AsyncOpenAiService::new(stack));
/// ```
#[derive(Clone, Debug)]
pub struct AsyncOpenAiService<S>(S);

impl<S> AsyncOpenAiService<S> {
    /// Sends through this service, which may be any over `http` requests and responses.
    pub fn new(inner: S) -> Self {
        Self(inner)
    }
}

impl<S, B> Service<HttpRequestFactory> for AsyncOpenAiService<S>
where
    S: Service<http::Request<reqwest::Body>, Response = http::Response<B>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
    B: Into<reqwest::Body>,
{
    type Response = reqwest::Response;
    type Error = OpenAIError;
    type Future = AsyncOpenAiFuture;

    /// A clone is readied once the request is built, which for an upload means reading a file.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), OpenAIError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, factory: HttpRequestFactory) -> AsyncOpenAiFuture {
        let mut inner = self.0.clone();
        AsyncOpenAiFuture(Box::pin(async move {
            let request = factory.build().await?;
            let url = request.url().clone();
            let request = request.try_into()?;
            poll_fn(|cx| inner.poll_ready(cx)).await.map_err(into_openai_error)?;
            let response = inner.call(request).await.map_err(into_openai_error)?;
            Ok(from_http(response, url))
        }))
    }
}

/// Code that matches on `OpenAIError::Reqwest` keeps working.
fn into_openai_error(error: impl Into<BoxError>) -> OpenAIError {
    error.into().downcast().map_or_else(OpenAIError::Boxed, |error| OpenAIError::Reqwest(*error))
}

/// The future of an [`AsyncOpenAiService`].
#[must_use = "futures do nothing unless polled"]
pub struct AsyncOpenAiFuture(BoxFuture<'static, Result<reqwest::Response, OpenAIError>>);

impl Future for AsyncOpenAiFuture {
    type Output = Result<reqwest::Response, OpenAIError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(cx)
    }
}

impl fmt::Debug for AsyncOpenAiFuture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsyncOpenAiFuture").finish_non_exhaustive()
    }
}
