use std::time::Duration;

use super::observed::{MAX_SAMPLE, RecordedCalls};
use super::*;
use crate::types::{Bound, FinalStatus, Record};

const DAY: f64 = 86_400.0;

fn quota() -> Planner {
    Planner::new().rpm(1000.0).tpm(2_000_000.0).safety(0.8)
}

fn on(provider: &str) -> Planner {
    Planner::new().provider(provider.parse().unwrap()).safety(1.0)
}

fn request_on(provider: &str) -> Planner {
    on(provider).tpm(600_000.0).input(1000.0).cached(200.0).output(400.0).max_tokens(4000.0)
}

fn served(input: u64, output: u64) -> Record {
    Record {
        final_status: FinalStatus::Success,
        provider: Some("openai".into()),
        model: Some("m".into()),
        actual_input_tokens: Some(input),
        actual_output_tokens: Some(output),
        max_output_tokens: Some(2000),
        model_latency_ms: Some(output * 10),
        ..Record::default()
    }
}

fn observing(mut planner: Planner, calls: impl IntoIterator<Item = Record>) -> Planner {
    calls.into_iter().for_each(|call| planner.observe(&call));
    planner
}

#[test]
fn the_smaller_ceiling_binds_and_concurrency_rounds_up() {
    for (tokens, rate, binding, concurrency) in [
        (4000.0, 400.0, Bound::Tokens, 20),
        (2000.0, 800.0, Bound::Requests, 40),
        (100.0, 800.0, Bound::Requests, 40),
        (64_000.0, 25.0, Bound::Tokens, 2),
    ] {
        let plan = quota().tokens(tokens).latency(Duration::from_secs(3)).plan().unwrap();
        assert_eq!((plan.safe_requests_per_minute, plan.binding, plan.concurrency), (rate, binding, Some(concurrency)));
    }
}

#[test]
fn binary_noise_does_not_add_a_slot() {
    let plan = Planner::new().rpm(6000.0).safety(0.55).latency(Duration::from_secs(1)).plan().unwrap();
    assert_eq!((plan.request_ceiling, plan.token_ceiling, plan.concurrency), (Some(3300.0), None, Some(55)));
}

#[test]
fn each_provider_charges_by_its_own_rule_and_gains_accordingly() {
    for (provider, charged, with_lower_cap, with_caching) in [
        ("openai", 4000.0, 1000.0, 4000.0),
        ("azure", 5000.0, 1500.0, 5000.0),
        ("groq", 4800.0, 1300.0, 4200.0),
        ("anthropic", 1200.0, 1200.0, 600.0),
        ("gemini", 1000.0, 1000.0, 1000.0),
    ] {
        let plan = request_on(provider).plan().unwrap();
        let tokens_at = |gain: Option<Gain>| (600_000.0 / gain.unwrap().safe_requests_per_minute).round();
        let found = (plan.tokens_per_request, tokens_at(plan.lower_max_tokens), tokens_at(plan.caching));
        assert_eq!(found, (Some(charged), with_lower_cap, with_caching), "{provider}");
    }
}

#[test]
fn bedrock_weighs_output_and_holds_the_cap_while_a_call_runs() {
    let claude = request_on("bedrock").model("anthropic.claude-sonnet-4-20250514-v1:0").cached(0.0);
    assert_eq!(claude.plan().unwrap().safe_requests_per_minute, 200.0);
    let plan = claude.latency(Duration::from_secs(30)).plan().unwrap();
    assert_eq!((plan.tokens_per_request, plan.safe_requests_per_minute), (Some(3000.0), 150.0));
    assert_eq!(plan.lower_max_tokens.unwrap().safe_requests_per_minute, 200.0);
}

#[test]
fn a_gain_stops_at_the_next_limit() {
    let plan = on("anthropic").itpm(100_000.0).otpm(60_000.0).input(1000.0).output(400.0).plan().unwrap();
    assert_eq!((plan.safe_requests_per_minute, plan.binding), (100.0, Bound::InputTokens));
    let gain = plan.caching.unwrap();
    assert_eq!((gain.tokens, gain.safe_requests_per_minute, gain.binding), (800.0, 150.0, Bound::OutputTokens));
    assert_eq!(plan.lower_max_tokens, None);
}

#[test]
fn calls_wait_for_each_new_day() {
    let limited = |provider| on(provider).rpm(100.0).rpd(1000.0);
    let seconds = |planner: Planner, calls| planner.calls(calls).plan().unwrap().duration_seconds.unwrap();
    assert_eq!(seconds(limited("gemini"), 1000), 600.0);
    assert_eq!(seconds(limited("gemini").latency(Duration::from_secs(2)), 2500), 2.0 * DAY + 302.0);
    assert_eq!(seconds(limited("groq"), 2500), 1.5 * DAY);
    assert_eq!(seconds(limited("gemini").rpm(0.5), 2500), 300_000.0);

    let plan = limited("gemini").tpd(500_000.0).tokens(1000.0).plan().unwrap();
    assert_eq!((plan.requests_per_day, plan.daily_binding, plan.binding), (500.0, Bound::DailyTokens, Bound::Requests));
    let plan = on("gemini").rpd(2880.0).plan().unwrap();
    assert_eq!((plan.safe_requests_per_minute, plan.binding), (2.0, Bound::DailyRequests));
}

#[test]
fn a_ledger_is_charged_call_by_call() {
    let failed = Record { final_status: FinalStatus::Failed, ..served(90_000, 0) };
    let planner = observing(quota(), [served(1000, 200), served(3000, 400), failed]);
    let plan = planner.plan().unwrap();
    assert_eq!((plan.tokens_per_request, plan.concurrency), (Some(2500.0), Some(32)));
    assert_eq!(plan.lower_max_tokens.unwrap().tokens, 500.0);

    let moved = planner.provider("azure".parse().unwrap()).max_tokens(1000.0).plan().unwrap();
    assert_eq!(moved.tokens_per_request, Some(3000.0));
}

#[test]
fn a_long_ledger_is_sampled_evenly() {
    let mut observed = RecordedCalls::default();
    (0..100_000).for_each(|input| observed.add(&served(input, 1)));
    assert_eq!(observed.sizes.len(), MAX_SAMPLE);
    let mean = observed.sizes.iter().map(|size| size.input).sum::<f64>() / MAX_SAMPLE as f64;
    assert!((49_000.0..51_000.0).contains(&mean), "{mean}");
}

#[test]
fn a_bad_or_missing_input_is_named() {
    let good = || quota().tokens(4000.0);
    let other_model = Record { model: Some("n".into()), ..served(1, 1) };
    let own_provider = Record { provider: Some("in-house".into()), ..served(1, 1) };
    for (planner, key) in [
        (Planner::new(), "rpm"),
        (good().rpm(0.0), "rpm"),
        (good().tpm(-1.0), "tpm"),
        (good().tpd(f64::INFINITY), "tpd"),
        (good().tokens(f64::NAN), "tokens"),
        (good().safety(0.0), "safety"),
        (good().safety(80.0), "safety"),
        (good().latency(Duration::ZERO), "latency"),
        (good().calls(0), "calls"),
        (good().tpm(3999.0), "tpm"),
        (good().input(10.0), "tokens"),
        (good().itpm(10.0), "input"),
        (quota(), "tokens"),
        (quota().output(10.0), "input"),
        (quota().input(10.0), "output"),
        (request_on("azure").output(-1.0), "output"),
        (request_on("azure").output(4001.0), "output"),
        (request_on("azure").cached(1001.0), "cached"),
        (observing(quota(), [Record::default()]), "input"),
        (observing(quota(), [served(1, 1), other_model]), "model"),
        (observing(quota(), [own_provider.clone()]), "provider"),
        (observing(quota(), [served(1, 1), own_provider]), "provider"),
    ] {
        assert_eq!(planner.plan().unwrap_err().key(), key, "{planner:?}");
    }
}
