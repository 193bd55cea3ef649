//! Stated limits: what is charged, refunded and refused.

use super::*;
use crate::admit::cost::nominal_charge;
use crate::admit::limits::Ramp;
use crate::dialect::{CachePrefix, RequestFacts};
use crate::types::{RefusalReason, Scope};

#[tokio::test(start_paused = true)]
async fn each_provider_is_charged_and_refunded_by_its_own_rule() {
    let claude = "anthropic.claude-sonnet-4-5";
    let cases = [
        (Provider::openai(), 16_000, 16_000.0),
        (Provider::azure(), 16_500, 16_500.0),
        (Provider::bedrock(), 16_500, 1000.0),
        (Provider::anthropic(), 16_500, 600.0),
        (Provider::gemini(), 500, 500.0),
    ];
    for (provider, held, kept) in cases {
        let limiter = limiter(Limits::new().tpm(100_000));
        let model = if provider.name() == "bedrock" { claude } else { "m" };
        let grant = limiter.open(call(provider, 500, 16_000).on(model));
        assert_eq!(grant.reserved_tokens(), held);
        let before = limiter.available(Bound::Tokens);
        grant.settle(used(500, 100), 0);
        assert_near(held as f64 - (limiter.available(Bound::Tokens) - before), kept, 0.01);
    }
}

#[test]
fn the_nominal_charge_follows_the_documents_and_needs_no_cap() {
    let charge = |provider: Provider, output_cap| {
        let ask = call(provider, 500, 0);
        let facts = RequestFacts { output_cap, copies: 2, ..(*ask.facts).clone() };
        nominal_charge(ask.target.provider.counting(), &facts, &ask.input)
    };
    assert_eq!([charge(Provider::openai(), Some(400)), charge(Provider::openai(), None)], [800, 500]);
    assert_eq!([charge(Provider::azure(), Some(400)), charge(Provider::azure(), None)], [1300, 1524]);
    assert_eq!(charge(Provider::anthropic(), Some(400)), 500);
}

#[tokio::test(start_paused = true)]
async fn check_and_charge_are_one_step_over_all_limits() {
    let limiter = limiter(Limits::new().tpm(5000).rpd(100));
    let admitted =
        (0..20).filter_map(|_| limiter.at_once(costing(1000)).ok()).map(|mut grant| grant.answered(&[], None));
    assert_eq!(admitted.count(), 5);
    assert_eq!(limiter.available(Bound::DailyRequests), 95.0);
}

#[tokio::test(start_paused = true)]
async fn a_safety_factor_scales_rates_but_not_slots() {
    let limiter = Limiter::new(Limits::new().tpm(6000).concurrency(2).safety_factor(0.9));
    let open = [limiter.open(costing(2700)), limiter.open(costing(2700))];
    assert_eq!(
        limiter.at_once(AdmissionRequest { facts: Arc::default(), ..costing(1) }.on("m")).unwrap_err().bound(),
        Some(Bound::Concurrency)
    );
    drop(open);
    assert_near(limiter.wait_of(costing(900)).await, 10.0 + TRANSIT, 0.01);
}

#[tokio::test(start_paused = true)]
async fn only_what_was_never_sent_is_refunded() {
    let limiter = limiter(Limits::new().itpm(50_000).otpm(5000));
    let ask = || call(Provider::anthropic(), 20_000, 1000);
    drop(limiter.at_once(ask()));
    limiter.open(ask()).unsent();
    assert_eq!([limiter.available(Bound::InputTokens), limiter.available(Bound::OutputTokens)], [50_000.0, 5000.0]);
    drop(limiter.open(ask()));
    assert_eq!([limiter.available(Bound::InputTokens), limiter.available(Bound::OutputTokens)], [30_000.0, 4000.0]);
    // The stream was cut, so the usage of its first event is all that was reported.
    limiter.open(ask()).settle(used(20_000, 1), 300);
    assert_eq!([limiter.available(Bound::InputTokens), limiter.available(Bound::OutputTokens)], [10_000.0, 3000.0]);
}

#[tokio::test(start_paused = true)]
async fn a_late_refund_creates_no_capacity_and_overuse_is_debt() {
    let limiter = limiter(Limits::new().tpm(10_000));
    let early = limiter.open(call(Provider::generic(), 100, 7900));
    sleep(secs(89.0)).await;
    let late = limiter.open(call(Provider::generic(), 9000, 1000));
    early.settle(used(100, 400), 0);
    assert_near(limiter.available(Bound::Tokens), 0.0, 0.01);
    late.settle(used(12_000, 1000), 0);
    assert_near(limiter.available(Bound::Tokens), -3000.0, 0.01);
}

#[tokio::test(start_paused = true)]
async fn never_is_told_apart_from_later() {
    let limiter = Limiter::new(Limits::new().tpm(6000).safety_factor(0.9));
    let never = limiter.admit(costing(9000)).await.unwrap_err();
    assert_eq!((never.reason, never.limit, never.excess_tokens), (RefusalReason::ExceedsLimit, Some(6000), Some(3000)));
    assert_eq!(never.retry_after, None);

    // Above what the safety factor allows, so it goes on debt.
    drop(limiter.open(costing(6000)));
    let later = limiter.admit(costing(3000).within(5.0)).now_or_never().unwrap().unwrap_err();
    assert_eq!(
        (later.reason, later.bound, later.scope),
        (RefusalReason::WaitTooLong, Some(Bound::Tokens), Some(Scope::Pool))
    );
    assert_near(later.retry_after.unwrap().as_secs_f64(), 40.0 + TRANSIT, 0.01);
    assert_eq!(later.excess_tokens, Some(3159));
}

#[tokio::test(start_paused = true)]
async fn waiters_follow_limits_that_change() {
    let limiter = limiter(Limits::new().tpm(6000));
    drop(limiter.open(costing(6000)));
    let (large, small) = (limiter.start(costing(5000), 0.0), limiter.start(costing(50), 0.0));
    sleep(secs(1.0)).await;
    limiter.set_limits(Limits::new().tpm(4000)).unwrap();
    assert_eq!(large.await.unwrap().unwrap_err().reason, RefusalReason::ExceedsLimit);
    assert_near(small.await.unwrap().unwrap(), 1.0, 0.01);

    let stuck = limiter.start(costing(3000), 0.0);
    sleep(secs(1.0)).await;
    limiter.set_route_limits("openai", Limits::new().tpm(60_000)).unwrap();
    assert_near(stuck.await.unwrap().unwrap(), 1.0, 0.01);
}

#[tokio::test(start_paused = true)]
async fn a_route_overrides_the_defaults_field_by_field() {
    let limiter = limiter(Limits::new().tpm(6000).rpd(10));
    let mut ask = costing(1000);
    Arc::make_mut(&mut ask.target).limits = Some(Arc::new(Limits::new().tpm(9000)));
    drop(limiter.open(ask));
    assert_eq!([limiter.available(Bound::Tokens), limiter.available(Bound::DailyRequests)], [8000.0, 9.0]);
}

#[tokio::test(start_paused = true)]
async fn a_day_ends_at_the_providers_midnight() {
    let limiter = limiter(Limits::new().rpd(1));
    drop(limiter.open(call(Provider::gemini(), 1, 1)));
    let refusal = limiter.at_once(call(Provider::gemini(), 1, 1)).unwrap_err();
    assert_eq!(refusal.bound, Some(Bound::DailyRequests));
    let wait = refusal.budget.unwrap().resets_at as f64 - limiter.shared.now();
    let reset = jiff::Timestamp::from_second((limiter.shared.now() + wait).round() as i64).unwrap();
    assert_eq!(reset.in_tz("America/Los_Angeles").unwrap().time(), jiff::civil::Time::midnight());
    assert_near(limiter.wait_of(call(Provider::gemini(), 1, 1)).await, wait, 0.01);
}

#[tokio::test(start_paused = true)]
async fn models_can_be_merged_and_forbidden() {
    let builder = Limiter::builder().limits(Limits::new().concurrency(1)).merge_models("small", ["a-1", "a-2"]);
    let limiter = builder.tenant("free", Limits::new().allowed_models(["a-*", "*-mini"])).build().unwrap();
    let _open = limiter.open(costing(1).on("a-1").of("free"));
    assert_eq!(limiter.at_once(costing(1).on("a-2")).unwrap_err().bound, Some(Bound::Concurrency));
    let refusal = limiter.at_once(costing(1).on("b").of("free")).unwrap_err();
    assert_eq!((refusal.reason, refusal.scope), (RefusalReason::ModelNotAllowed, Some(Scope::Tenant)));
    assert!(limiter.at_once(costing(1).on("b")).is_ok());
    assert!(limiter.at_once(costing(1).on("b-mini").of("free")).is_ok());
}

#[tokio::test(start_paused = true)]
async fn output_is_reserved_from_what_each_workload_produces() {
    let limiter = Limiter::default();
    let ask = |workload| call(Provider::anthropic(), 0, 8000).doing(workload);
    (1..=20).for_each(|nth| limiter.open(ask("tags")).settle(used(7, 10 * nth), 0));
    assert_eq!(limiter.open(ask("tags")).reserved_tokens(), 180);
    assert_eq!(limiter.open(ask("essays")).reserved_tokens(), 8000);
    let snapshot = limiter.snapshot();
    let [usage] = snapshot.pools()[0].usage() else { panic!("one workload reported usage") };
    assert_eq!((usage.workload(), usage.output().p50(), usage.output().p95()), (Some("tags"), 100, 190));
    assert_eq!((usage.input().max(), usage.total().max()), (7, 207));
}

#[tokio::test(start_paused = true)]
async fn a_cached_prefix_is_free_while_it_stays_cached() {
    let limiter = Limiter::default();
    let mut ask = call(Provider::anthropic(), 10_000, 0);
    Arc::make_mut(&mut ask.facts).cache_prefixes = vec![CachePrefix { hash: 1, tokens: 9000 }];
    limiter.open(ask.clone()).settle(used(10_000, 0).map(|usage| usage.with_cache_write(9000)), 0);
    assert_eq!(limiter.at_once(ask.clone()).unwrap().reserved_tokens(), 1000);
    sleep(6 * MINUTE).await;
    assert_eq!(limiter.at_once(ask).unwrap().reserved_tokens(), 10_000);
}

#[tokio::test(start_paused = true)]
async fn a_ramp_grows_only_as_fast_as_its_rule() {
    let limiter = limiter(Limits::new().ramp(Ramp::new(60_000, 0.5, 15 * MINUTE)));
    let started = Instant::now();
    while started.elapsed() < 15 * MINUTE + secs(5.0) {
        limiter.wait_of(call(Provider::openai(), 1500, 1)).await;
    }
    assert_near(limiter.wait_of(call(Provider::openai(), 1500, 1)).await, 1.0, 0.04);
    sleep(60 * MINUTE).await;
    drop(limiter.open(call(Provider::openai(), 10_000, 1)));
    assert_near(limiter.wait_of(call(Provider::openai(), 1500, 1)).await, 1.5, 0.01);
}

#[tokio::test(start_paused = true)]
async fn a_reservation_that_is_never_settled_expires() {
    let builder = Limiter::builder().limits(Limits::new().concurrency(1)).reservation_ttl(2 * MINUTE);
    let limiter = builder.build().unwrap();
    let forgotten = limiter.open(costing(1));
    let _next = limiter.admit(costing(1).within(151.0)).await.unwrap();
    drop(forgotten);
    assert_eq!(limiter.snapshot().in_flight(), 1);
}

#[tokio::test(start_paused = true)]
async fn idle_state_is_evicted_and_busy_state_is_kept() {
    let limiter = Limiter::builder().every_tenant(Limits::new().tpm(60_000)).build().unwrap();
    limiter.at_once(costing(1).on("paused")).unwrap().answered(&[], Some(&hinted(FailureClass::RateUnknown, 60.0)));
    drop(limiter.open(costing(60_000).of("spent")));
    for nth in 0..20_000 {
        drop(limiter.open(costing(1).on(&nth.to_string()).of(&nth.to_string())));
        if nth % 100 == 0 {
            sleep(secs(0.01)).await;
        }
    }
    assert!(limiter.shared.with(|engine, _| engine.tracked()) < 4000);
    assert_eq!(limiter.at_once(costing(1).on("paused")).unwrap_err().bound, Some(Bound::Pause));
    assert_eq!(limiter.at_once(costing(50_000).of("spent")).unwrap_err().scope, Some(Scope::Tenant));
    sleep(20 * MINUTE).await;
    assert!(limiter.at_once(costing(1)).is_ok());
    assert_eq!(limiter.shared.with(|engine, _| engine.tracked()), 1);
}

#[tokio::test(start_paused = true)]
async fn bad_limits_are_named_when_checked_and_harmless_when_not() {
    let new = Limits::new;
    let cases = [
        ("rpm", new().rpm(0)),
        ("tpm", new().tpm(0)),
        ("rpd", new().rpd(0)),
        ("concurrency", new().concurrency(0)),
        ("safety_factor", new().rpm(60).safety_factor(f64::NAN)),
        ("safety_factor", new().tpm(60).safety_factor(-1.0)),
        ("spend_per_day", new().spend_per_day(f64::NAN)),
        ("ramp.growth", new().ramp(Ramp::new(1, f64::INFINITY, MINUTE))),
    ];
    for (key, limits) in cases {
        assert_eq!(limits.check().unwrap_err().key(), key);
        for provider in [Provider::openai(), Provider::azure()] {
            let verdict = Limiter::new(limits.clone()).admit(call(provider, 1, 1)).now_or_never().unwrap();
            let is_by_limit = |reason| matches!(reason, RefusalReason::ExceedsLimit | RefusalReason::BudgetSpent);
            assert!(verdict.err().is_none_or(|refusal| is_by_limit(refusal.reason)));
        }
    }
    let huge = limiter(new().rpm(u64::MAX).tpm(u64::MAX));
    huge.open(call(Provider::generic(), u64::MAX, u64::MAX)).settle(used(u64::MAX, u64::MAX), u64::MAX);
    assert!(huge.at_once(call(Provider::generic(), 1, 1)).is_ok());
}

#[test]
fn limits_are_read_from_configuration() {
    let read = toml::from_str::<Limits>;
    assert_eq!(read("rpm = 5\nramp = 'openai'").unwrap(), Limits::new().rpm(5).ramp(Ramp::openai()));
    let ramp = "ramp = { from_itpm = 1000, growth = 0.2, every_seconds = 60 }";
    assert_eq!(read(ramp).unwrap(), Limits::new().ramp(Ramp::new(1000, 0.2, MINUTE)));
    assert!(read("rmp = 5").unwrap_err().to_string().contains("rmp"));
}

#[tokio::test(start_paused = true)]
async fn a_cap_far_above_the_limit_does_not_hold_the_pool_for_long() {
    let limiter = limiter(Limits::new().otpm(8000));
    let ask = || call(Provider::anthropic(), 0, 64_000);
    limiter.open(ask()).settle(None, 400);
    assert_eq!(limiter.available(Bound::OutputTokens), 0.0);
    assert_near(limiter.wait_of(ask()).await, 3.0 + TRANSIT, 0.01);
}
