//! What callers are told about their waits, and what a share that is set aside does to them.

use std::sync::Mutex;

use fastrand::Rng;

use super::*;
use crate::LimiterBuilder;
use crate::types::{Event, Listener};

/// One kind of caller: how often it calls, or how many calls it brings at once every 100 s.
#[derive(Clone)]
struct Source {
    ask: AdmissionRequest,
    per_second: f64,
    burst: usize,
}

fn steady(ask: AdmissionRequest, per_second: f64) -> Source {
    Source { ask, per_second, burst: 0 }
}

fn bursts(ask: AdmissionRequest, burst: usize) -> Source {
    Source { ask, per_second: 0.0, burst }
}

struct Outcome {
    source: usize,
    waited: f64,
    /// When each estimate was given, and what it was.
    told: Vec<(f64, Option<f64>)>,
}

/// Prompts, answers and durations all vary by a factor of three.
async fn one_call(limiter: Limiter, source: usize, mut ask: AdmissionRequest, listens: bool, mut rng: Rng) -> Outcome {
    let (asked, told) = (Instant::now(), Arc::new(Mutex::new(Vec::new())));
    let log = told.clone();
    ask.listener = Some(Listener::new(move |event| {
        if let Event::Waiting { estimated_start, .. } = event {
            log.lock().unwrap().push((asked.elapsed().as_secs_f64(), estimated_start.map(|wait| wait.as_secs_f64())));
        }
    }))
    .filter(|_| listens);
    let (input, length) = ((ask.input.raw as f64 * (0.5 + rng.f64())) as u64, 0.5 + rng.f64());
    ask.input.raw = input;
    let mut grant = limiter.admit(ask).await.unwrap();
    let waited = asked.elapsed().as_secs_f64();
    grant.answered(&[], None);
    sleep(secs(4.0 * length)).await;
    grant.settle(used(input, (200.0 * length) as u64), 0);
    Outcome { source, waited, told: std::mem::take(&mut told.lock().unwrap()) }
}

async fn run(builder: LimiterBuilder, sources: &[Source], listens: bool, seed: u64) -> Vec<Outcome> {
    let (limiter, mut rng, mut calls) = (builder.build().unwrap(), Rng::with_seed(seed), Vec::new());
    let mut scored = 0;
    // Traffic goes on after the calls that are scored, since nothing could foretell its end.
    for tick in 0..4500 {
        for (at, source) in sources.iter().enumerate() {
            let count =
                usize::from(rng.f64() < source.per_second / 10.0) + if tick % 1000 == 300 { source.burst } else { 0 };
            calls.extend(
                (0..count)
                    .map(|_| tokio::spawn(one_call(limiter.clone(), at, source.ask.clone(), listens, rng.fork()))),
            );
        }
        if tick < 3000 {
            scored = calls.len();
        }
        sleep(secs(0.1)).await;
    }
    calls.drain(scored..).for_each(|call| call.abort());
    futures_util::future::try_join_all(calls).await.unwrap()
}

fn limited(limits: Limits) -> LimiterBuilder {
    Limiter::builder().limits(limits.safety_factor(1.0))
}

#[tokio::test(start_paused = true)]
async fn nine_in_ten_first_estimates_are_within_a_quarter_or_a_second() {
    let (new, ask) = (Limits::new, || call(Provider::anthropic(), 1000, 2000));
    let tenants = ["a", "b", "c"].map(|name| ask().of(name));
    let cases = [
        ("tokens", limited(new().itpm(60_000)), vec![steady(ask(), 0.5), bursts(ask(), 90)]),
        ("overload", limited(new().itpm(60_000)), vec![steady(ask(), 1.5)]),
        ("output", limited(new().otpm(12_000)), vec![steady(ask(), 0.5), bursts(ask(), 90)]),
        ("slots", limited(new().concurrency(8)), vec![steady(ask(), 1.0), bursts(ask(), 90)]),
        ("window", limited(new().tpm(60_000)), vec![steady(call(Provider::gemini(), 1000, 2000), 1.4)]),
        ("priorities", limited(new().itpm(60_000)), vec![steady(ask().at(Priority::High), 0.4), bursts(ask(), 100)]),
        (
            "tenants",
            limited(new().itpm(60_000)).tenant_weight("a", 2.0),
            vec![bursts(tenants[0].clone(), 70), steady(tenants[1].clone(), 0.5), steady(tenants[2].clone(), 0.1)],
        ),
        (
            "a tenant's limits",
            Limiter::builder().tenant("a", new().itpm(30_000)).tenant("b", new().concurrency(4)),
            vec![bursts(tenants[0].clone(), 60), bursts(tenants[1].clone(), 40), steady(tenants[2].clone(), 1.0)],
        ),
        (
            "an account's limit",
            Limiter::builder().account(new().itpm(60_000)),
            vec![bursts(ask(), 70), bursts(ask().on("n"), 40)],
        ),
    ];
    let mut all = [0.0; 4];
    for (nth, (name, builder, sources)) in cases.into_iter().enumerate() {
        // Good ones and all, of the first estimates and of every estimate. One that gives no time is not good.
        let mut counts = [0.0; 4];
        for seed in [0, 100, 200] {
            for Outcome { waited, told, .. } in run(builder.clone(), &sources, true, seed + nth as u64).await {
                for (nth, (at, estimate)) in told.into_iter().enumerate() {
                    let (left, first) = (waited - at, f64::from(nth == 0));
                    let good =
                        f64::from(estimate.is_some_and(|estimate| (estimate - left).abs() <= (0.25 * left).max(1.0)));
                    counts = [counts[0] + first * good, counts[1] + first, counts[2] + good, counts[3] + 1.0];
                }
            }
        }
        println!("{name}: {:.2} of first estimates, {:.2} of all", counts[0] / counts[1], counts[2] / counts[3]);
        // Calls that overtake at random, and a burst in another pool a moment later, cannot be foretold.
        assert!(counts[1] >= 300.0 && counts[0] >= 0.55 * counts[1], "{name}: {counts:?}");
        all = std::array::from_fn(|at| all[at] + counts[at]);
    }
    println!("together: {:.3} of first estimates, {:.3} of all", all[0] / all[1], all[2] / all[3]);
    assert!(all[0] >= 0.9 * all[1] && all[2] >= 0.85 * all[3], "{all:?}");
}

#[tokio::test(start_paused = true)]
async fn a_caller_hears_again_when_its_wait_changes_much_and_only_then() {
    let limiter = limiter(Limits::new().tpm(6000));
    drop(limiter.open(costing(6000)));
    let waiter = tokio::spawn(one_call(limiter.clone(), 0, costing(2000), true, Rng::with_seed(0)));
    sleep(secs(6.0)).await;
    limiter.start(costing(3000).at(Priority::High), 0.0);
    let Outcome { waited, told, .. } = waiter.await.unwrap();
    let [(_, Some(first)), (at, Some(second))] = told[..] else { panic!("{told:?}") };
    assert_near(first, 20.0 + TRANSIT, 0.1);
    assert_near(at + second, waited, 0.1);
    assert_near(waited, 50.0 + TRANSIT, 0.1);
}

#[tokio::test(start_paused = true)]
async fn a_share_that_is_set_aside_shortens_its_workloads_waits_and_costs_a_high_priority_nothing() {
    let ask = || call(Provider::anthropic(), 1000, 2000);
    let (chat, batch) = (|| ask().doing("chat"), steady(ask().doing("batch"), 1.3));
    let limits = [Limits::new().itpm(60_000), Limits::new().rpm(60), Limits::new().concurrency(4)];
    for (seed, limits) in limits.into_iter().enumerate() {
        for priority in [Priority::Normal, Priority::High] {
            for chat in [steady(chat().at(priority), 0.2), bursts(chat().at(priority), 25)] {
                let (is_steady, sources, mut means) = (chat.burst == 0, [chat, batch.clone()], Vec::new());
                for builder in [limited(limits.clone()), limited(limits.clone()).set_aside("chat", 0.3)] {
                    let calls = run(builder, &sources, false, seed as u64).await;
                    let waits: Vec<_> = calls.iter().filter(|call| call.source == 0).map(|call| call.waited).collect();
                    means.push(waits.iter().sum::<f64>() / waits.len() as f64);
                }
                println!("limit {seed}, {priority:?}, steady: {is_steady}, mean waits without and with: {means:.2?}");
                let gain = if priority == Priority::Normal { 0.5 } else { 1.05 };
                assert!(means[1] <= gain * means[0], "limit {seed}, {priority:?}, steady: {is_steady}: {means:?}");
            }
        }
    }
}
