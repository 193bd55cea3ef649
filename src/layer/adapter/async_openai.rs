use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use async_openai::error::{ApiErrorResponse, OpenAIError};
use async_openai::middleware::HttpRequestFactory;
use tower_service::Service;

use super::reqwest::from_http;
use crate::call::{BoxError, BoxFuture};
use crate::types::Refusal;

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
            unread_refusal(&response).map_or_else(|| Ok(from_http(response, url)), Err)
        }))
    }
}

/// async-openai does not parse the body of a 5xx, and so would lose the reason.
fn unread_refusal<B>(response: &http::Response<B>) -> Option<OpenAIError> {
    let refusal = response.extensions().get::<Refusal>().filter(|_| response.status().is_server_error())?;
    // `ApiError` gains fields between releases, so it is built as its own client builds it: from JSON.
    let error =
        serde_json::json!({"message": refusal.to_string(), "type": "server_error", "code": refusal.reason.as_str()});
    let api_error = serde_json::from_value(error).ok()?;
    Some(OpenAIError::ApiError(ApiErrorResponse { status_code: response.status(), api_error }))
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

#[cfg(test)]
mod tests {
    use tower::Layer;

    use super::*;
    use crate::{Body, CallLayer};

    #[tokio::test]
    async fn a_refusal_with_a_server_status_keeps_its_reason() {
        let unreachable = tower::service_fn(async |_: http::Request<reqwest::Body>| {
            Err::<http::Response<Body>, _>(std::io::Error::other("reset"))
        });
        let stack = CallLayer::new().errors_as_responses().layer(unreachable);
        let request = || async { Ok(reqwest::Request::new(http::Method::GET, "http://a.test/".parse().unwrap())) };
        let answer = AsyncOpenAiService::new(stack).call(HttpRequestFactory::new(request)).await;
        let Err(OpenAIError::ApiError(error)) = answer else { panic!("{answer:?}") };
        assert_eq!((error.status_code.as_u16(), error.api_error.code.as_deref()), (502, Some("transport")));
    }
}
