//! Limiters, calls and waiting, in real time.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use http::{HeaderMap, Request, StatusCode};
use tower_llm_limits::{
    Body, CallOptions, Event, Limiter, LimiterBuilder, Limits, Permit, PermitRequest, Provider, Refusal, StoreState,
};

use crate::server::Server;

pub(crate) fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

pub(crate) async fn sleep(seconds: f64) {
    tokio::time::sleep(secs(seconds)).await;
}

pub(crate) async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let polling = async {
        while !holds() {
            sleep(0.01).await;
        }
    };
    tokio::time::timeout(secs(30.0), polling).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"));
}

pub(crate) fn limited(limits: Limits) -> LimiterBuilder {
    Limiter::builder().limits(limits.safety_factor(1.0))
}

/// Limiters that have all joined. The long timeout keeps a busy machine from passing for an outage.
pub(crate) async fn fleet<const N: usize>(server: &Server, builder: LimiterBuilder) -> [Limiter; N] {
    joined(server, builder.redis_timeout(secs(5.0))).await
}

pub(crate) async fn joined<const N: usize>(server: &Server, builder: LimiterBuilder) -> [Limiter; N] {
    let limiters = [(); N].map(|()| builder.clone().redis(&server.url()).build().unwrap());
    all_are(StoreState::Joined, &limiters).await;
    until("the roll call", || limiters.iter().all(|limiter| limiter.snapshot().processes() as usize >= N)).await;
    limiters
}

pub(crate) async fn all_are(state: StoreState, limiters: &[Limiter]) {
    until(&format!("{state:?}"), || limiters.iter().all(|limiter| limiter.snapshot().store() == Some(state))).await;
}

/// Long enough for every limiter to have reported what is not urgent, and for the others to have heard.
pub(crate) async fn roll_calls() {
    sleep(2.5).await;
}

pub(crate) fn waiting(seconds: f64) -> CallOptions {
    CallOptions::new().max_wait(secs(seconds))
}

/// A call whose input is refunded down to what it used.
pub(crate) fn call(tokens: u64, options: CallOptions) -> PermitRequest {
    PermitRequest::new(Provider::anthropic(), "m").input_tokens(tokens).max_output_tokens(1).options(options)
}

pub(crate) async fn now(limiter: &Limiter, tokens: u64) -> Result<Permit, Refusal> {
    limiter.acquire(call(tokens, waiting(0.0))).await
}

/// How many of `count` calls, spread over the limiters and started together, are admitted. Each ends at once.
pub(crate) async fn admitted(limiters: &[Limiter], count: usize, request: PermitRequest) -> usize {
    let calls = limiters.iter().cycle().take(count).map(|limiter| async {
        let Ok(mut permit) = limiter.acquire(request.clone()).await else { return 0 };
        permit.observe(StatusCode::OK, &HeaderMap::new(), b"");
        1
    });
    join_all(calls).await.into_iter().sum()
}

pub(crate) fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
    pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

pub(crate) fn chat(cap: u64, stream: bool) -> Request<Body> {
    let messages = [serde_json::json!({"role": "user", "content": "Hi"})];
    let body = serde_json::json!({"model": "m", "max_tokens": cap, "stream": stream, "messages": messages});
    let head = Request::post("https://api.openai.com/v1/chat/completions").header("content-type", "application/json");
    head.header("authorization", "Bearer sk-secret").body(body.to_string().into()).unwrap()
}

#[derive(Clone, Default)]
pub(crate) struct Events(Arc<Mutex<Vec<Event>>>);

impl Events {
    pub(crate) fn listener(&self) -> impl Fn(&Event) + Send + Sync + 'static {
        let events = self.0.clone();
        move |event| events.lock().unwrap().push(event.clone())
    }

    pub(crate) fn seen(&self) -> Vec<Event> {
        self.0.lock().unwrap().clone()
    }
}
