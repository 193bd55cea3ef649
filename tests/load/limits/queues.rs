//! The queue's bounds, and its cost with many calls, tenants and models.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response};
use tokio::task::{JoinSet, coop::unconstrained};
use tower::{Layer, ServiceExt, service_fn};
use tower_llm_limits::{
    Body, CallOptions, Limiter, Limits, LlmLayer, PermitRequest, Provider, RefusalReason, ResponseExt, Usage,
};

use crate::MIB;
use crate::exchange::{CHAT, padded, post};

pub(crate) const DAY: Duration = Duration::from_secs(86_400);

fn ask(tenant: usize, model: usize) -> PermitRequest {
    let options = CallOptions::new().tenant(tenant.to_string()).max_wait(DAY);
    PermitRequest::new(Provider::openai(), &model.to_string()).input_tokens(100).max_output_tokens(50).options(options)
}

pub(crate) async fn slot_is_awaited(ms: usize) -> bool {
    let limiter = Limiter::new(Limits::new().concurrency(1));
    let acquire = || limiter.acquire(PermitRequest::new(Provider::openai(), "m"));
    let first = acquire().await.unwrap();
    let release = tokio::time::sleep(Duration::from_millis(ms as u64)).map(|()| drop(first));
    tokio::join!(acquire(), release).0.is_ok()
}

pub(crate) async fn calls_may_wait(count: usize) -> bool {
    let limiter = Limiter::new(Limits::new().concurrency(1));
    let _running = limiter.acquire(ask(0, 0)).await.unwrap();
    let mut waiting = Vec::new();
    for index in 0..count {
        let mut call = Box::pin(unconstrained(limiter.acquire(ask(index % 100, 0))));
        match (&mut call).now_or_never() {
            Some(verdict) => assert_eq!(verdict.unwrap_err().reason(), RefusalReason::QueueFull),
            None => waiting.push(call),
        }
    }
    let depth = limiter.snapshot().queue_depth();
    fastrand::Rng::with_seed(1).shuffle(&mut waiting);
    drop(waiting);
    assert_eq!(limiter.snapshot().queue_depth(), 0);
    depth == count
}

/// The calls share one body of 1 MiB, and each is counted for all of it.
pub(crate) async fn bodies_may_wait(count: usize) -> bool {
    let text = Bytes::from(padded(r#"{"model":"m","user":""#, "x", "\"}", MIB).collect::<Vec<_>>().concat());
    let layers = LlmLayer::builder().limits(Limits::new().concurrency(1)).build().unwrap();
    let client =
        layers.layer(service_fn(|_: Request<Body>| std::future::pending::<Result<Response<Body>, Infallible>>()));
    let mut open = Vec::new();
    for _ in 0..=count {
        let mut call = Box::pin(unconstrained(client.clone().oneshot(post(CHAT, text.clone()))));
        match (&mut call).now_or_never() {
            Some(Ok(answer)) => assert_eq!(answer.error_for_refusal().unwrap_err().reason(), RefusalReason::QueueFull),
            None => open.push(call),
        }
    }
    layers.limiter().snapshot().queue_depth() == count
}

/// All calls arrive at once, and each runs for a second.
async fn all_are_served(limiter: Limiter, requests: impl Iterator<Item = PermitRequest>) -> bool {
    let calls = requests.map(|request| {
        let limiter = limiter.clone();
        async move {
            let Ok(permit) = limiter.acquire(request).await else { return false };
            tokio::time::sleep(Duration::from_secs(1)).await;
            permit.settle(Usage::new().with_input(100).with_output(20));
            true
        }
    });
    let served = calls.collect::<JoinSet<_>>().join_all().await;
    served.iter().all(|&served| served) && limiter.snapshot().in_flight() == 0
}

pub(crate) async fn drains(calls: usize, tenants: usize, models: usize) -> bool {
    let limiter = Limiter::builder().limits(Limits::new().rpm(3000)).account(Limits::new().concurrency(40));
    let limiter = limiter.every_tenant(Limits::new().tpm(10_000_000)).max_queue_depth(calls).build().unwrap();
    all_are_served(limiter, (0..calls).map(|index| ask(index % tenants, index % models))).await
}

pub(crate) async fn limited_tenants_drain(tenants: usize) -> bool {
    let limiter = Limiter::builder().limits(Limits::new().rpm(60_000));
    let limiter = limiter.every_tenant(Limits::new().rpm(1).concurrency(1)).build().unwrap();
    all_are_served(limiter, (0..tenants * 4).map(|index| ask(index % tenants, 0))).await
}

/// A hundred new tenants a second, none of whom returns.
pub(crate) async fn tenants_pass_through(tenants: usize) -> bool {
    let limiter = Limiter::builder().every_tenant(Limits::new().tpm(10_000)).build().unwrap();
    for tenant in 0..tenants {
        let Ok(permit) = limiter.acquire(ask(tenant, 0)).await else { return false };
        permit.settle(Usage::new().with_input(100).with_output(20));
        tokio::time::advance(Duration::from_millis(10)).await;
    }
    limiter.snapshot().in_flight() == 0
}
