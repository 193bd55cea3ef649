//! Calls reach a host late and out of order.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::Request;
use serde_json::json;
use tokio::time::sleep;
use tower::{ServiceExt, service_fn};
use tower_llm_limits::sim::{Simulator, Vendor};
use tower_llm_limits::{Body, Limits, LlmLayer};

use crate::provider::{Reply, Scripted};
use crate::support::*;
use crate::throttles::{counted, patient, served, slowest};

const LIMIT: usize = 120;

fn proxy() -> Scripted {
    proxy_with_window(secs(60))
}

/// Takes `LIMIT` calls in a window that begins with its first call, and shows what is left but no reset.
fn proxy_with_window(window: Duration) -> Scripted {
    counted(LIMIT as u32, window, |left| {
        let reply = if left.is_some() { Reply::ok() } else { Reply::throttle(60) };
        reply.header("x-ratelimit-limit-requests", LIMIT).header("x-ratelimit-remaining-requests", left.unwrap_or(0))
    })
}

/// Once ten calls are open, each further one takes up to `delay` seconds to arrive.
fn client_of(provider: &Scripted, delay: f64) -> Client {
    let (host, open) = (provider.clone(), Arc::new(AtomicUsize::new(0)));
    let network = service_fn(move |request: Request<Body>| {
        let (host, open) = (host.clone(), open.clone());
        async move {
            let delay = if open.fetch_add(1, Relaxed) >= 10 { delay * fastrand::f64() } else { 0.0 };
            sleep(Duration::from_secs_f64(delay)).await;
            let response = host.oneshot(request).await?;
            let latency = if response.status() == 200 { 0.3 + 1.7 * fastrand::f64() } else { 0.0 };
            sleep(Duration::from_secs_f64(latency)).await;
            open.fetch_sub(1, Relaxed);
            Ok(response)
        }
    });
    wrap(LlmLayer::builder().limits(Limits::new().safety_factor(1.0)).build().unwrap(), network)
}

/// The refusals and the time of the last send, when nearly four windows' calls come at 1.8 times the limit.
async fn overload(seed: u64, delay: f64) -> (usize, Duration) {
    fastrand::seed(seed);
    let provider = proxy();
    let answers = send_many(&client_of(&provider, delay), 4 * LIMIT - 20, Duration::from_millis(280), patient).await;
    assert!(answers.iter().all(|answer| answer.status() == 200));
    (provider.count() - answers.len(), provider.seen().last().unwrap().at)
}

#[tokio::test(start_paused = true)]
async fn a_whole_window_hint_after_a_stall_does_not_cost_a_window() {
    let (refused, last) = overload(0, 0.0).await;
    assert!(refused < 20 && last < secs(185), "{refused} refusals, {last:?}");
}

#[tokio::test(start_paused = true)]
async fn a_reading_that_overtook_other_calls_does_not_give_their_room_away() {
    let mut refusals = Vec::new();
    for seed in 0..6 {
        refusals.push(overload(seed, 3.0).await.0);
    }
    assert!(refusals.iter().sum::<usize>() < 6 * 20, "{refusals:?}");
}

#[tokio::test(start_paused = true)]
async fn a_reading_that_was_overtaken_does_not_count_later_calls_twice() {
    let mut waits = Vec::new();
    for seed in 0..12 {
        fastrand::seed(seed);
        let client = client_of(&proxy(), 3.0);
        send_many(&client, 5, secs(1), patient).await;
        send_many(&client, 90, Duration::from_millis(20), patient).await;
        let answers = send_many(&client, 10, Duration::ZERO, patient).await;
        waits.push(answers.iter().map(|answer| answer.took.as_secs()).max().unwrap());
    }
    assert!(waits.iter().all(|wait| *wait < 5), "{waits:?}");
}

#[tokio::test(start_paused = true)]
async fn a_refusal_just_after_a_window_should_have_ended_does_not_cost_the_next() {
    let mut slow = Vec::new();
    for (seed, late) in (0..6).map(|seed| (seed, Duration::from_millis(300 + 200 * seed))) {
        fastrand::seed(seed);
        let provider = proxy_with_window(secs(60) + late);
        send_many(&client_of(&provider, 0.0), 3 * LIMIT - 20, Duration::from_millis(200), patient).await;
        let last = provider.seen().last().unwrap().at;
        slow.extend((last > secs(135)).then_some((seed, last)));
    }
    assert!(slow.is_empty(), "{slow:?}");
}

/// The 429s and the seconds that 200 calls take on a stated quota, of which 150 fit at once. A connection takes 40 ms,
/// and those of the first burst beyond `backlog` take `late` more.
async fn cold_burst(backlog: usize, late: Duration) -> (u64, f64) {
    let (simulator, sent) = (Simulator::builder(Vendor::OpenAi).tpm(600_000).build(), Arc::new(AtomicUsize::new(0)));
    let host = simulator.clone();
    let network = service_fn(move |request: Request<Body>| {
        let (host, nth) = (host.clone(), sent.fetch_add(1, Relaxed));
        async move {
            sleep(if nth < 150 { Duration::from_millis(40) } else { Duration::ZERO }).await;
            sleep(if (backlog..150).contains(&nth) { late } else { Duration::ZERO }).await;
            host.oneshot(request).await.map(|response| response.map(Body::new)).map_err(std::io::Error::other)
        }
    });
    let client = wrap(LlmLayer::builder().limits(Limits::new().tpm(600_000)).build().unwrap(), network);
    let call = || {
        let body = json!({"model": "m", "max_tokens": 4000, "messages": prompt(400)});
        post("https://api.openai.com/v1/chat/completions", &body)
    };
    let answers = send_many(&client, 200, Duration::ZERO, call).await;
    assert_eq!(served(&answers), 200);
    (simulator.report().throttled(), slowest(&answers))
}

#[tokio::test(start_paused = true)]
async fn a_stated_bucket_does_not_refill_before_the_first_call_has_arrived() {
    assert_eq!(cold_burst(150, Duration::ZERO).await.0, 0);
}

#[tokio::test(start_paused = true)]
async fn a_burst_that_arrives_late_does_not_make_calls_look_cheaper() {
    let (_, in_order) = cold_burst(150, Duration::ZERO).await;
    let mut outcomes = Vec::new();
    for (backlog, late) in [100, 50, 5].into_iter().flat_map(|backlog| [500, 1000, 2000].map(|late| (backlog, late))) {
        outcomes.push(cold_burst(backlog, Duration::from_millis(late)).await);
    }
    assert!(outcomes.iter().all(|(refused, took)| *refused <= 2 && *took < in_order + 2.0), "{in_order} {outcomes:?}");
}
