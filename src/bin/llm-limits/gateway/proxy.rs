//! What any reverse proxy must do around the layers: check the caller, and keep each connection's headers to itself.

use std::sync::{Arc, PoisonError, RwLock};

use axum::response::{IntoResponse, Redirect, Response};
use axum::{BoxError, Json};
use bytes::Bytes;
use http::header::{
    ACCEPT_ENCODING, ALLOW, CONNECTION, COOKIE, HOST, ORIGIN, SET_COOKIE, UPGRADE, VIA, WWW_AUTHENTICATE,
};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode, Uri, Version};
use serde_json::json;
use tower::ServiceExt;
use tower_llm_limits::{Body, LlmService, ResponseExt};

use super::settings::Settings;
use super::status::{self, Status};
use super::telemetry::Exporter;
use super::upload::Upload;
use super::workers::WorkerClients;
use super::{browsers, results_url};

const HOP_BY_HOP: [&str; 11] = [
    "connection",
    "expect",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authentication-info",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
const ATTEMPTS: HeaderName = HeaderName::from_static("x-llm-limits-attempts");
const REQUEST_ID: HeaderName = HeaderName::from_static("x-llm-limits-request-id");

pub(super) struct Proxy {
    upstream: LlmService<WorkerClients>,
    metrics: Exporter,
    status: Status,
    settings: RwLock<Arc<Settings>>,
}

impl Proxy {
    pub(super) fn new(
        upstream: LlmService<WorkerClients>,
        metrics: Exporter,
        status: Status,
        settings: Settings,
    ) -> Self {
        Self { upstream, metrics, status, settings: RwLock::new(Arc::new(settings)) }
    }

    pub(super) fn settings(&self) -> Arc<Settings> {
        self.settings.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn set_settings(&self, settings: Settings) {
        *self.settings.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(settings);
    }

    pub(super) async fn answer<B>(self: Arc<Self>, request: Request<B>) -> Response
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        let (settings, (head, body)) = (self.settings(), request.into_parts());
        if !settings.keys.guard_calls()
            && let Some(objection) = settings.browsers.objection(&head)
        {
            return error(StatusCode::FORBIDDEN, "permission_error", objection);
        }
        let origin = settings.browsers.listed_origin(&head);
        let preflight = origin.as_ref().and_then(|_| browsers::preflight(&head));
        let mut response = match preflight.or_else(|| self.own_page(&head, &settings)) {
            Some(page) => page,
            None => self.call(head, body, &settings).await,
        };
        browsers::share_with(origin, response.headers_mut());
        response
    }

    async fn call<B>(&self, mut head: Parts, body: B, settings: &Settings) -> Response
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        head.extensions.clear();
        if !settings.keys.admit_call(&mut head) {
            return error(StatusCode::UNAUTHORIZED, "authentication_error", "this gateway needs its caller key");
        }
        // Java's client offers h2c with every request, and does well without it.
        if head.headers.get(UPGRADE).is_some_and(|protocol| !protocol.as_bytes().eq_ignore_ascii_case(b"h2c")) {
            let advice = "this gateway does not carry WebSockets: use plain HTTP";
            return error(StatusCode::UPGRADE_REQUIRED, "invalid_request_error", advice);
        }
        let (upload, has_timed_out) = Upload::new(body, settings.upload_timeout);
        let mut response = self.forward(Request::from_parts(head, Body::new(upload))).await;
        if has_timed_out() {
            *response.status_mut() = StatusCode::REQUEST_TIMEOUT;
        }
        response
    }

    fn own_page(&self, head: &Parts, settings: &Settings) -> Option<Response> {
        let (is_allowed, render): (bool, fn(&Self) -> Response) = match head.uri.path() {
            // These are relative, since a proxy in front may add a prefix.
            "/" => (true, |_| Redirect::temporary("status").into_response()),
            "/status/" => (true, |_| Redirect::temporary("../status").into_response()),
            "/favicon.ico" => (true, |_| StatusCode::NOT_FOUND.into_response()),
            "/health" | "/health/" => (true, |_| "ok\n".into_response()),
            "/metrics" | "/metrics/" => (settings.keys.may_read_metrics(head), |proxy| {
                proxy.metrics.render(&proxy.status.snapshot()).into_response()
            }),
            "/status" => (settings.keys.may_read_status(head), |_| status::page()),
            "/status.json" => (settings.keys.may_read_status(head), |proxy| proxy.status.json()),
            _ => return None,
        };
        Some(if !is_allowed {
            let refusal = error(StatusCode::UNAUTHORIZED, "authentication_error", "this needs the operator's key");
            ([(WWW_AUTHENTICATE, r#"Basic realm="llm-limits", charset="UTF-8""#)], refusal).into_response()
        } else if [Method::GET, Method::HEAD].contains(&head.method) {
            render(self)
        } else {
            (StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "GET,HEAD")]).into_response()
        })
    }

    async fn forward(&self, mut request: Request<Body>) -> Response {
        // TRACE would echo the provider's key, and CONNECT names an origin of its own.
        let path = request.uri().path_and_query().filter(|path| path.path().starts_with('/')).cloned();
        let Some(path) = path.filter(|_| ![Method::TRACE, Method::CONNECT].contains(request.method())) else {
            return error(
                StatusCode::METHOD_NOT_ALLOWED,
                "invalid_request_error",
                "this gateway does not forward that",
            );
        };
        // With no origin of its own, a request can go only to a configured route.
        *request.uri_mut() = Uri::from(path);
        request.headers_mut().remove(HOST);
        drop_hop_by_hop(request.headers_mut());
        // All routes share the gateway's origin, so a cookie would reach whichever served the call, whoever had set it.
        request.headers_mut().remove(COOKIE);
        // The gateway has judged it, and some providers turn away any request that has one.
        request.headers_mut().remove(ORIGIN);
        let via = via(request.version());
        request.headers_mut().append(VIA, via);
        let describes_batches = results_url::may_be_in_answer_to(request.uri().path());
        if describes_batches {
            request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }

        let Ok(mut response) = self.upstream.clone().oneshot(request).await else {
            return error(StatusCode::BAD_GATEWAY, "api_error", "the provider could not be reached");
        };
        drop_hop_by_hop(response.headers_mut());
        response.headers_mut().remove(SET_COOKIE);
        browsers::drop_cors(response.headers_mut());
        if let Some((attempts, id)) = response.call_report().map(|it| (it.attempt_count(), it.request_id())) {
            let headers = response.headers_mut();
            headers.insert(ATTEMPTS, attempts.into());
            headers.extend(id.parse().map(|id| (REQUEST_ID, id)));
        }
        *response.version_mut() = Version::default();
        let response = response.into_response();
        if !describes_batches {
            return response;
        }
        let unreadable = |_| error(StatusCode::BAD_GATEWAY, "api_error", "the provider's answer could not be read");
        Box::pin(results_url::make_relative(response)).await.unwrap_or_else(unreadable)
    }
}

fn via(received: Version) -> HeaderValue {
    HeaderValue::from_static(match received {
        Version::HTTP_10 => "1.0 llm-limits",
        Version::HTTP_2 => "2 llm-limits",
        _ => "1.1 llm-limits",
    })
}

fn drop_hop_by_hop(headers: &mut HeaderMap) {
    let listed = headers.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed = listed.flat_map(|list| list.split(',')).filter_map(|name| HeaderName::try_from(name.trim()).ok());
    let present = headers.keys().filter(|name| is_hop_by_hop(name)).cloned();
    for name in listed.chain(present).collect::<Vec<_>>() {
        headers.remove(name);
    }
}

fn is_hop_by_hop(name: &HeaderName) -> bool {
    HOP_BY_HOP.contains(&name.as_str())
}

/// A shape that both OpenAI's and Anthropic's SDKs read.
fn error(status: StatusCode, kind: &str, message: &str) -> Response {
    (status, Json(json!({"type": "error", "error": {"type": kind, "message": message}}))).into_response()
}
