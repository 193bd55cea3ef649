//! Fleets of 1, 4 and 16 limiters on one Redis: the quota that they use, and how fast they admit.
//!
//! `cargo bench --bench fleet` takes about three minutes. Add `-- quota` or `-- speed` for one half.

#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../tests/fleet/server.rs"]
mod server;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use http::Request;
use server::Server;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tower::{Layer, ServiceExt};
use tower_llm_limits::sim::{Simulator, Vendor};
use tower_llm_limits::{
    Body, Bound, Limiter, Limits, LlmLayer, OutagePolicy, PermitRequest, Provider, StoreState, Usage,
};

const SIZES: [usize; 3] = [1, 4, 16];
const RPM: u64 = 30_000;
const TPM: u64 = 3_000_000;
const CALLERS: usize = 192;
/// Measuring starts this long after the minute's worth that a bucket starts with is spent, as that would flatter it.
const SETTLING: Duration = Duration::from_secs(15);
const MEASURED: Duration = Duration::from_secs(60);
const SPRINT: Duration = Duration::from_millis(700);
const SPRINTS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Case {
    Stated,
    Learned,
    Outsider,
}

/// Closed, so that an outage cannot pass for speed.
fn limiters(server: &Server, prefix: &str, size: usize, limits: Limits) -> Vec<Limiter> {
    let builder = Limiter::builder().limits(limits.safety_factor(1.0)).redis(&server.url()).redis_prefix(prefix);
    let builder = builder.redis_timeout(Duration::from_secs(10)).redis_outage(OutagePolicy::Closed);
    (0..size).map(|_| builder.clone().build().unwrap()).collect()
}

fn chat(cap: u64) -> Request<Body> {
    let body = serde_json::json!({"model": "m", "max_tokens": cap, "messages": [{"role": "user", "content": "Hi"}]});
    let head = Request::post("https://api.openai.com/v1/chat/completions").header("content-type", "application/json");
    head.body(body.to_string().into()).unwrap()
}

async fn quota(server: &Server, case: Case, size: usize) -> String {
    let provider = Simulator::builder(Vendor::OpenAi).rpm(RPM).tpm(TPM).output_tokens(40, 0.5);
    let provider = provider.latency(Duration::from_millis(300), 0.5).tokens_per_second(200.0);
    let provider = match case {
        Case::Outsider => provider.hidden_consumer(0.1, 0.4, Duration::from_secs(20)).build(),
        _ => provider.build(),
    };
    let limits = if case == Case::Stated { Limits::new().rpm(RPM).tpm(TPM) } else { Limits::new() };
    let limiters = limiters(server, &format!("{case:?}{size}"), size, limits);
    let mut callers = JoinSet::new();
    for caller in 0..CALLERS {
        // The first limiter has over half of the callers.
        let limiter = limiters[if caller % 2 == 0 { 0 } else { caller / 2 % size }].clone();
        let layer = LlmLayer::builder().max_wait(Duration::MAX).rate_limit(limiter).build().unwrap();
        let (client, mut sizes) = (layer.layer(provider.clone()), fastrand::Rng::with_seed(caller as u64));
        callers.spawn(async move {
            loop {
                _ = client.clone().oneshot(chat(sizes.u64(500..4_500))).await;
            }
        });
    }
    let tokens_left = || Some(limiters[0].snapshot().pools().first()?.limit(Bound::Tokens)?.available());
    while tokens_left().is_none_or(|left| left > TPM as f64 / 10.0) {
        sleep(Duration::from_millis(250)).await;
    }
    sleep(SETTLING).await;
    let before = provider.report();
    sleep(MEASURED).await;
    let after = provider.report();
    assert!(limiters.iter().all(|limiter| limiter.snapshot().store() == Some(StoreState::Joined)));
    let allowed = after.allowance().unwrap() - before.allowance().unwrap();
    let used = 100.0 * (after.tokens_charged() - before.tokens_charged()) as f64 / allowed as f64;
    let (attempts, throttled) = (after.attempts(), after.throttled());
    let share = 100.0 * throttled as f64 / attempts as f64;
    format!("| {case:?} | {size} | {used:.1}% | {throttled} of {attempts} ({share:.2}%) |")
}

/// Has every caller repeat its step for a while. Returns the steps done and the time taken.
async fn sprint<F: Future<Output = ()> + Send>(steps: Vec<impl Fn() -> F + Send + 'static>) -> (f64, f64) {
    let (done, began) = (Arc::new(AtomicU64::new(0)), Instant::now());
    let callers = steps.into_iter().map(|step| {
        let done = done.clone();
        async move {
            while began.elapsed() < SPRINT {
                step().await;
                done.fetch_add(1, Ordering::Relaxed);
            }
        }
    });
    callers.collect::<JoinSet<()>>().join_all().await;
    (done.load(Ordering::Relaxed) as f64, began.elapsed().as_secs_f64())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

async fn speed(server: &Server, size: usize, callers: usize) -> String {
    let limiters = limiters(server, &format!("speed{size}-{callers}"), size, Limits::new().rpm(1 << 40).tpm(1 << 50));
    let client = redis::Client::open(server.url()).unwrap();
    let connections = join_all((0..size).map(|_| client.get_multiplexed_async_connection())).await;
    let script = Arc::new(redis::Script::new("return 1"));
    let bare = |caller: usize| {
        let (connection, script) = (connections[caller % size].clone().unwrap(), script.clone());
        move || {
            let (mut connection, script) = (connection.clone(), script.clone());
            async move { assert_eq!(script.invoke_async::<_, u8>(&mut connection).await.unwrap(), 1) }
        }
    };
    let admit = |caller: usize| {
        let limiter = limiters[caller % size].clone();
        let request = PermitRequest::new(Provider::anthropic(), "m").input_tokens(1_000).max_output_tokens(500);
        move || {
            let (limiter, request) = (limiter.clone(), request.clone());
            async move { limiter.acquire(request).await.unwrap().settle(Usage::new().with_input(900).with_output(80)) }
        }
    };
    let mut columns: [Vec<f64>; 5] = Default::default();
    for _ in 0..SPRINTS {
        let (calls, seconds) = sprint((0..size * callers).map(bare).collect()).await;
        let (bare_rate, before) = (calls / seconds, server.scripts());
        let (calls, seconds) = sprint((0..size * callers).map(admit).collect()).await;
        let after = server.scripts();
        let (rate, trips) = (calls / seconds, after.0 - before.0);
        let row = [rate, bare_rate, rate / bare_rate, trips / calls, (after.1 - before.1) / trips];
        columns.iter_mut().zip(row).for_each(|(column, value)| column.push(value));
    }
    let [rate, bare_rate, ratio, trips, micros] = columns.map(median);
    format!("| {size} | {callers} | {rate:.0} | {bare_rate:.0} | {ratio:.2} | {trips:.2} | {micros:.0} µs |")
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let Some(server) = Server::start() else { return };
    let skips = |other: &str| std::env::args().any(|argument| argument == other);
    if !skips("quota") {
        println!(
            "| Limiters | Callers each | Admissions/s | Bare scripts/s | Ratio | Trips a call | Redis time a trip |"
        );
        println!("|---|---|---|---|---|---|---|");
        for (callers, size) in [64, 8, 1].into_iter().flat_map(|callers| SIZES.map(|size| (callers, size))) {
            println!("{}", speed(&server, size, callers).await);
        }
    }
    if !skips("speed") {
        println!("\n| Limits | Limiters | Quota use | 429s |\n|---|---|---|---|");
        let cases = [Case::Stated, Case::Learned, Case::Outsider];
        let runs = cases.into_iter().flat_map(|case| SIZES.map(|size| quota(&server, case, size)));
        join_all(runs).await.iter().for_each(|row| println!("{row}"));
    }
}
