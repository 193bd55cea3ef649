//! Who waits, and for how long.

use std::sync::Mutex;

use super::*;
use crate::types::{Event, Listener, RefusalReason, Scope};

/// A limiter that admits 100 tokens a second, and has none left.
fn spent(builder: crate::LimiterBuilder) -> Limiter {
    let limiter = builder.limits(Limits::new().tpm(6000).safety_factor(1.0)).build().unwrap();
    drop(limiter.open(costing(6000)));
    limiter
}

fn crowd(limiter: &Limiter, ask: &AdmissionRequest, size: usize) -> Vec<JoinHandle<Result<f64, Refusal>>> {
    (0..size).map(|_| limiter.start(ask.clone(), 0.0)).collect()
}

fn served_by(waits: &[f64], seconds: f64) -> f64 {
    waits.iter().filter(|wait| **wait <= seconds + 0.01).count() as f64
}

#[tokio::test(start_paused = true)]
async fn low_priority_gets_a_twentieth_and_no_more() {
    let limiter = spent(Limiter::builder());
    let low = crowd(&limiter, &costing(100).at(Priority::Low), 200);
    let high = crowd(&limiter, &costing(100).at(Priority::High), 200);
    assert_near(served_by(&waits(low).await, 200.0), 10.0, 1.0);
    assert_near(waits(high).await[0], 1.0 + TRANSIT, 0.01);
}

#[tokio::test(start_paused = true)]
async fn tenants_share_tokens_by_weight_whatever_the_size_of_their_calls() {
    let limiter = spent(Limiter::builder().tenant_weight("gold", 2.0));
    let large = crowd(&limiter, &costing(500).of("large"), 100);
    let small = crowd(&limiter, &costing(50).of("small"), 400);
    let gold = crowd(&limiter, &costing(100).of("gold"), 400);
    assert_near(500.0 * served_by(&waits(large).await, 400.0), 10_000.0, 500.0);
    assert_near(50.0 * served_by(&waits(small).await, 400.0), 10_000.0, 500.0);
    assert_near(100.0 * served_by(&waits(gold).await, 400.0), 20_000.0, 500.0);
}

#[tokio::test(start_paused = true)]
async fn a_stream_of_new_tenants_does_not_starve_an_old_one() {
    let limiter = spent(Limiter::builder());
    let old = crowd(&limiter, &costing(100).of("old"), 3);
    for nth in 0..400 {
        limiter.start(costing(100).of(&nth.to_string()), 0.0);
        sleep(secs(0.9)).await;
    }
    assert!(waits(old).await[2] < 20.0);
}

#[tokio::test(start_paused = true)]
async fn small_calls_do_not_starve_a_large_one_in_any_scope() {
    let nested = Limiter::builder().account(Limits::new().tpm(6000)).build().unwrap();
    for (limiter, other_model, transit) in [(limiter(Limits::new().tpm(6000)), "m", TRANSIT), (nested, "other", 0.0)] {
        drop(limiter.open(costing(6000)));
        let large = limiter.start(costing(3000), 0.0);
        for _ in 0..100 {
            sleep(secs(0.5)).await;
            limiter.start(costing(50).on(other_model), 0.0);
        }
        assert_near(large.await.unwrap().unwrap(), 30.0 + transit, 0.01);
    }
}

#[tokio::test(start_paused = true)]
async fn a_tenant_at_its_own_limit_holds_up_no_other() {
    let limiter = Limiter::builder().tenant("capped", Limits::new().tpm(600)).build().unwrap();
    let capped = crowd(&limiter, &costing(600).of("capped").at(Priority::High), 3);
    sleep(secs(1.0)).await;
    let binding = limiter.snapshot().pools()[0].binding_limit().map(|binding| (binding.bound(), binding.scope()));
    assert_eq!(binding, Some((Bound::Tokens, Scope::Tenant)));
    assert_eq!(limiter.wait_of(costing(600).of("free")).await, 0.0);
    assert_eq!(waits(capped).await.iter().map(|wait| wait.round()).collect::<Vec<_>>(), [0.0, 60.0, 120.0]);
}

#[tokio::test(start_paused = true)]
async fn priority_and_fairness_hold_at_a_nested_limit() {
    let limiter = Limiter::builder().account(Limits::new().concurrency(1)).build().unwrap();
    let _loud: Vec<_> = (0..50).map(|_| limiter.start(costing(1).of("loud"), 1.0)).collect();
    sleep(secs(0.5)).await;
    let quiet = limiter.start(costing(1).of("quiet"), 1.0);
    assert_near(limiter.start(costing(1).at(Priority::High), 1.0).await.unwrap().unwrap(), 0.5, 0.01);
    assert!(quiet.await.unwrap().unwrap() < 2.6);
}

#[tokio::test(start_paused = true)]
async fn a_batch_cannot_take_what_is_set_aside() {
    let builder = Limiter::builder().limits(Limits::new().tpm(6000).safety_factor(1.0)).set_aside("chat", 0.25);
    let limiter = builder.clone().build().unwrap();
    let batch = crowd(&limiter, &costing(100).doing("batch"), 200);
    sleep(secs(100.0)).await;
    assert_eq!(limiter.wait_of(costing(1500).doing("chat")).await, 0.0);
    assert_near(served_by(&waits(batch).await, 100.0), 45.0 + 75.0, 1.0);

    let chat = crowd(&builder.build().unwrap(), &costing(100).doing("chat"), 200);
    assert_near(served_by(&waits(chat).await, 100.0), 60.0 + 100.0, 2.0);
}

#[tokio::test(start_paused = true)]
async fn a_retry_keeps_its_place() {
    let limiter = limiter(Limits::new().concurrency(1));
    let first = limiter.open(costing(1));
    let _others: Vec<_> = (0..5).map(|_| limiter.start(costing(1), 1.0)).collect();
    sleep(secs(0.1)).await;
    let retry = AdmissionRequest { ticket: Some(first.ticket()), ..costing(1) };
    drop(first);
    assert_near(limiter.wait_of(retry).await, 1.0, 0.01);
}

#[tokio::test(start_paused = true)]
async fn a_wait_is_predicted_from_the_queue_and_cut_at_its_limit() {
    let limiter = spent(Limiter::builder());
    let _ahead = crowd(&limiter, &costing(1000), 3);
    tokio::task::yield_now().await;
    let refusal = limiter.admit(costing(100).within(20.0)).now_or_never().unwrap().unwrap_err();
    assert_near(refusal.retry_after.unwrap().as_secs_f64(), 31.0 + TRANSIT, 0.01);
    assert_near(limiter.wait_of(costing(100).within(20.0).at(Priority::High)).await, 1.0 + TRANSIT, 0.01);

    let slots = super::limiter(Limits::new().concurrency(1));
    let (_open, asked) = (slots.open(costing(1)), Instant::now());
    assert_eq!(slots.admit(costing(1).within(5.0)).await.unwrap_err().bound, Some(Bound::Concurrency));
    assert_near(asked.elapsed().as_secs_f64(), 5.0, 0.002);
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_sheds_the_newest_of_the_lowest_priority() {
    for builder in [Limiter::builder().max_queue_depth(2), Limiter::builder().max_queue_bytes(2000)] {
        let limiter = spent(builder);
        let start = |priority| limiter.start(AdmissionRequest { body_bytes: 1000, ..costing(100).at(priority) }, 0.0);
        let mut refused = Vec::new();
        for call in [Priority::Low, Priority::Low, Priority::High, Priority::Low].map(start) {
            refused.push(call.await.unwrap().err().map(|refusal| refusal.reason));
        }
        assert_eq!(refused, [None, Some(RefusalReason::QueueFull), None, Some(RefusalReason::QueueFull)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_waiter_leaves_nothing_behind() {
    let limiter = spent(Limiter::builder());
    let (head, next) = (limiter.start(costing(5000), 0.0), limiter.start(costing(100), 0.0));
    sleep(secs(2.0)).await;
    head.abort();
    assert_near(next.await.unwrap().unwrap(), 2.0, 0.01);

    // Admitted while nobody polled it, and then dropped.
    let mut unwatched = Box::pin(limiter.admit(costing(500)));
    assert!((&mut unwatched).now_or_never().is_none());
    sleep(secs(5.0)).await;
    assert_eq!(limiter.snapshot().in_flight(), 1);
    drop(unwatched);
    assert_eq!(limiter.snapshot().in_flight(), 0);
    assert_near(limiter.available(Bound::Tokens), 100.0 * (6.0 - TRANSIT), 1.0);
}

#[tokio::test(start_paused = true)]
async fn listeners_hear_why_and_how_long_and_may_take_a_snapshot() {
    let limiter = spent(Limiter::builder());
    let (heard, observer) = (Arc::new(Mutex::new(Vec::new())), limiter.clone());
    let log = heard.clone();
    let listener =
        Listener::new(move |event| log.lock().unwrap().push((event.clone(), observer.snapshot().queue_depth())));
    let waiter = limiter.start(AdmissionRequest { listener: Some(listener), ..costing(400) }, 0.0);
    sleep(secs(3.0)).await;
    assert_eq!(limiter.snapshot().oldest_age(), Some(secs(3.0)));
    waiter.await.unwrap().unwrap();
    let heard = heard.lock().unwrap();
    let [(Event::Waiting { bound, scope, estimated_start }, 1), (Event::Admitted { waited }, 0)] = heard[..] else {
        panic!("{heard:?}")
    };
    assert_eq!((bound, scope, estimated_start), (Bound::Tokens, Scope::Pool, Some(waited)));
    assert_near(waited.as_secs_f64(), 4.0 + TRANSIT, 0.001);
}

#[test]
fn waiters_outlive_the_runtime_that_started_the_timer() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let limiter = limiter(Limits::new().tpm(600_000));
    drop(limiter.open(costing(600_000)));
    let mut waiter = Box::pin(limiter.admit(costing(500)));
    assert!(runtime().block_on(async { (&mut waiter).now_or_never() }).is_none());
    let verdict = runtime().block_on(async { tokio::time::timeout(secs(20.0), waiter).await });
    assert!(verdict.is_ok_and(|verdict| verdict.is_ok()));
}
