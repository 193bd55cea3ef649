//! Each place where users put the layers, over real sockets and inside `tokio::spawn`.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::routing::post as on_post;
use bytes::Bytes;
use http::{Extensions, Request};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client as HyperClient;
use hyper_util::rt::TokioExecutor;
use reqwest_middleware::{ClientBuilder, Middleware, Next};
use serde_json::json;
use tokio::net::TcpListener;
use tower::{ServiceBuilder, ServiceExt};
use tower_llm_limits::{
    Body, BodyError, CallOptions, ClassifiedRetryLayer, Limits, LlmLayer, Provider, RateLimitLayer, RefusalReason,
    ReqwestService, ResponseExt, Route, StreamGuardLayer,
};

use crate::provider::*;

const HELLO: &str = r#"{"model":"m","messages":[{"role":"user","content":"Hi"}]}"#;

async fn serve(app: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    url
}

async fn serve_script(provider: &Scripted) -> String {
    let provider = provider.clone();
    let answer = async |request: axum::extract::Request| provider.oneshot(request.map(Body::new)).await.unwrap();
    serve(Router::new().fallback(answer)).await
}

fn throttled_once(then: Reply) -> Scripted {
    Scripted::in_turn([Reply::throttle("0.05"), then])
}

#[tokio::test]
async fn over_hyper_util_with_a_dead_first_route() {
    // A socket that is bound but not listening refuses connections, and keeps its port from other tests.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let provider = throttled_once(Reply::ok());
    let (dead, alive) = (format!("http://{}", closed.local_addr().unwrap()), serve_script(&provider).await);
    let route = |name, url: &str| Route::new(name, Provider::openai()).base_url(url).unwrap();
    let layer = LlmLayer::builder()
        .routes([route("a", &dead), route("b", &alive).model("backup-model-large")])
        .retry(ClassifiedRetryLayer::interactive());
    let http = HyperClient::builder(TokioExecutor::new()).build_http();
    let client = ServiceBuilder::new().layer(layer.build().unwrap()).service(http);

    let request = Request::post(format!("{dead}/v1/chat/completions")).header("content-length", HELLO.len());
    let request = request.extension(CallOptions::new().repeatable(false)).body(Full::<Bytes>::from(HELLO)).unwrap();
    let body = tokio::spawn(async { client.oneshot(request).await.unwrap().collect().await.unwrap().to_bytes() });
    assert!(body.await.unwrap().starts_with(b"{\"choices\""));
    let seen = &provider.seen()[1];
    assert_eq!(seen.json()["model"], "backup-model-large");
    assert_eq!(seen.headers["host"], alive["http://".len()..]);
}

#[tokio::test]
async fn over_a_reqwest_client() {
    let provider = throttled_once(Reply::stream("Hello."));
    let url = format!("{}/v1/chat/completions", serve_script(&provider).await);
    let client = ServiceBuilder::new().layer(LlmLayer::new()).service(ReqwestService::new(reqwest::Client::new()));
    let request = Request::post(url).body(reqwest::Body::from(HELLO)).unwrap();
    let body = tokio::spawn(async { client.oneshot(request).await.unwrap().collect().await.unwrap().to_bytes() });
    assert_eq!(body.await.unwrap(), [ROLE, &delta("Hello."), FINISH, DONE].concat());
    assert_eq!(provider.count(), 2);
}

#[tokio::test]
async fn in_front_of_an_axum_handler() {
    let layer = LlmLayer::builder().limits(Limits::new().tpm(1000)).build().unwrap();
    let url = serve(Router::new().route("/v1/messages", on_post(async |body: String| body)).layer(layer)).await;
    let send = |body: serde_json::Value| reqwest::Client::new().post(format!("{url}/v1/messages")).json(&body).send();

    let served = tokio::spawn(send(json!({"model": "m"}))).await.unwrap().unwrap();
    assert_eq!(served.text().await.unwrap(), r#"{"model":"m"}"#);
    let refused = send(json!({"model": "m", "messages": crate::support::prompt(9000)})).await.unwrap();
    assert_eq!(refused.status(), 413);
    assert_eq!(refused.json::<serde_json::Value>().await.unwrap()["type"], "error");
}

struct Note(&'static str, Arc<Mutex<Vec<&'static str>>>);

#[async_trait::async_trait]
impl Middleware for Note {
    async fn handle(
        &self,
        request: reqwest::Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        self.1.lock().unwrap().push(self.0);
        tokio::task::yield_now().await;
        next.run(request, extensions).await
    }
}

#[tokio::test]
async fn between_other_reqwest_middleware() {
    let provider =
        throttled_once(Reply::events([data(delta("half")), Step::Wait(std::time::Duration::from_millis(20))]));
    let (url, notes) = (format!("{}/v1/chat/completions", serve_script(&provider).await), Arc::default());
    let http = ClientBuilder::new(reqwest::Client::new())
        .with(Note("before", Arc::clone(&notes)))
        .with(LlmLayer::new().into_middleware())
        .with(Note("after", Arc::clone(&notes)))
        .build();

    let response = tokio::spawn(http.post(&url).body(HELLO).with_extension(CallOptions::new().tenant("t")).send());
    let response = response.await.unwrap().unwrap().error_for_refusal().unwrap();
    assert_eq!(*notes.lock().unwrap(), ["before", "after", "after"]);
    assert_eq!(response.url().as_str(), url);
    assert_eq!(response.call_report().unwrap().record().tenant.as_deref(), Some("t"));
    assert!(BodyError::find(&response.text().await.unwrap_err()).unwrap().delivered().text());
}

#[tokio::test]
async fn as_separate_reqwest_middleware() {
    let provider = throttled_once(Reply::ok());
    let url = format!("{}/v1/chat/completions", serve_script(&provider).await);
    let http = ClientBuilder::new(reqwest::Client::new())
        .with(RateLimitLayer::new(Limits::new().tpm(1000).concurrency(1)).into_middleware())
        .with(Note("between", Arc::default()))
        .with(ClassifiedRetryLayer::new().into_middleware())
        .with(StreamGuardLayer::new().into_middleware())
        .build();

    let served = http.post(&url).body(HELLO).send().await.unwrap();
    assert_eq!((served.status().as_u16(), served.call_report().unwrap().record().attempt_count), (200, 2));
    let refused = http.post(&url).json(&json!({"messages": crate::support::prompt(9000)})).send().await.unwrap();
    assert_eq!(refused.url().as_str(), url);
    assert_eq!(refused.error_for_refusal().unwrap_err().reason(), RefusalReason::ExceedsLimit);
}
