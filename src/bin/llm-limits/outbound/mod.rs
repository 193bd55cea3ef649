//! The HTTP client under the layers, for `gateway` and `batch` alike.

mod masking;
mod redirect;

use std::error::Error;
use std::net::IpAddr;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{Request, Response};
use reqwest::{Client, ClientBuilder, RequestBuilder};
use tower::Service;
use tower_llm_limits::{Body, ReqwestService};

pub(crate) use self::masking::Masked;
use self::masking::Secrets;
use self::redirect::RedirectBase;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Outbound {
    /// Obeys `HTTPS_PROXY` and its like.
    remote: Client,
    /// A proxy cannot reach our loopback, and would see the key.
    local: Client,
}

impl Outbound {
    pub(crate) fn new() -> Result<Self, String> {
        Ok(Self { remote: client(ClientBuilder::new())?, local: client(ClientBuilder::new().no_proxy())? })
    }

    pub(crate) fn client_for(&self, host: Option<&str>) -> &Client {
        if host.is_some_and(is_loopback) { &self.local } else { &self.remote }
    }

    pub(crate) fn send(&self, mut request: Request<Body>) -> <Self as Service<Request<Body>>>::Future {
        let (uri, asked) = (request.uri().clone(), RedirectBase::of(&request));
        let secrets = Secrets::of(request.headers_mut(), uri.query());
        let sent = ReqwestService::new(self.client_for(request.uri().host()).clone()).call(request);
        Box::pin(async move {
            let mut response = sent.await?;
            asked.keep_redirect_at_home(&mut response);
            Ok(secrets.mask(response).await)
        })
    }
}

/// Sends a request that does not go through the layers, and masks its answer in the same way.
pub(crate) async fn send_masked(request: RequestBuilder) -> reqwest::Result<reqwest::Response> {
    let (client, request) = request.build_split();
    let mut request = request?;
    let query = request.url().query().map(str::to_owned);
    let secrets = Secrets::of(request.headers_mut(), query.as_deref());
    Ok(secrets.mask(client.execute(request).await?.into()).await.map(reqwest::Body::wrap).into())
}

fn client(builder: ClientBuilder) -> Result<Client, String> {
    // Over HTTP/2, all calls would share one connection's limit on streams and its flow control. A redirect would carry
    // a key to an origin that is not configured.
    let builder = builder.http1_only().redirect(reqwest::redirect::Policy::none()).connect_timeout(CONNECT_TIMEOUT);
    // Its own retries are for HTTP/2, yet it would copy every request for them.
    let builder = builder.retry(reqwest::retry::never().max_retries_per_request(0));
    builder.build().map_err(|error| {
        let causes = std::iter::successors(error.source(), |&cause| cause.source());
        causes.fold("the HTTP client cannot start".to_owned(), |message, cause| format!("{message}: {cause}"))
    })
}

/// Whether a URL's host can only be this machine.
pub(crate) fn is_loopback(host: &str) -> bool {
    let name = host.trim_end_matches('.').rsplit('.').next().unwrap_or(host);
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    name.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.to_canonical().is_loopback())
}

impl Service<Request<Body>> for Outbound {
    type Response = Response<Masked<reqwest::Body>>;
    type Error = reqwest::Error;
    type Future = BoxFuture<'static, reqwest::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<reqwest::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        self.send(request)
    }
}
