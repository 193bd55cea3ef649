//! A quick part of the benchmark against an oracle, and checks of the benchmark itself.

#[path = "../../benches/oracle/sweep/mod.rs"]
mod sweep;

use sweep::{Outcome, Shortfall, Totals, Traffic};
use tower_llm_limits::{Limits, LlmLayer};

const SEED: u64 = 1;

fn run_with(name: &str, layer: fn() -> LlmLayer) -> Outcome {
    let traffic = Traffic::composed(SEED);
    sweep::cases(&traffic).iter().find(|case| case.name() == name).unwrap().run(SEED, layer)
}

fn run(name: &str) -> Outcome {
    run_with(name, LlmLayer::new)
}

/// A case that is near the oracle also does no harm.
fn assert_near(names: &[&str]) {
    let short = names.iter().map(|name| run(name)).filter(|outcome| !outcome.shortfalls.is_empty());
    let rows: Vec<_> = short.map(|outcome| outcome.to_string()).collect();
    assert!(rows.is_empty(), "{}\n{}", Outcome::heading(), rows.join("\n"));
}

/// The seed picks the cases, so none can be swapped for an easier one. Only traffic of few calls is quick enough.
#[test]
fn a_sample_of_every_host_keeps_its_totals() {
    let mut traffic = Traffic::composed(SEED);
    traffic.retain(|traffic| traffic.calls.len() <= 200);
    let (cases, mut rng, mut totals) = (sweep::cases(&traffic), fastrand::Rng::with_seed(SEED), Totals::default());
    for of_host in cases.chunk_by(|a, b| a.host.name == b.host.name) {
        let case = &of_host[rng.u32(..of_host.len() as u32) as usize];
        totals.add(case, &case.run(SEED, LlmLayer::new));
    }
    let (cases, ours) = (totals.all.cases, &totals.all.ours);
    assert!(
        cases - ours.near <= 3 && ours.harmed == 0 && ours.work() >= 98.5 && ours.throttled() <= 10.0,
        "\n{totals}"
    );
}

#[test]
fn callers_who_make_one_call_after_another_do_not_time_out_on_a_counted_minute() {
    assert_near(&["gemini/callers/tight"]);
}

#[test]
fn such_callers_are_spread_over_the_minute_if_they_wait_only_half_of_it() {
    let hasty = || LlmLayer::builder().max_wait(std::time::Duration::from_secs(30)).build().unwrap();
    let Outcome { ours, .. } = run_with("gemini/callers/tight", hasty);
    // A quarter fail, since a caller who is refused asks again each second. Without spreading, over 40% do.
    assert!(ours.failed * 10 < ours.calls * 3, "{ours:?}");
}

#[test]
fn a_host_that_shuts_calls_out_after_a_refusal_is_probed_seldom() {
    let Outcome { ours, oracle, .. } = run("blocking/batch/over");
    assert!(ours.failed == 0 && oracle.last_sent > 0.85 * ours.last_sent, "{ours:?} against {oracle:?}");
}

#[test]
fn a_slow_bucket_is_found_though_each_refusal_costs_a_block() {
    let Outcome { ours, oracle, .. } = run("blocking/slow/over");
    assert!(ours.work > 0.75 * oracle.work, "{ours:?} against {oracle:?}");
}

#[test]
fn a_shortened_queue_grows_again_once_quota_goes_unused_between_bursts() {
    assert_near(&["ietf/bursty/over"]);
}

#[test]
fn a_quota_with_room_is_not_held_back() {
    assert_near(&["openai/fanout/light", "azure/trickle/light", "bedrock/fanout/light"]);
}

#[test]
fn limit_headers_bring_the_layers_near_the_oracle() {
    assert_near(&["openai/bursty/over", "anthropic/fanout/over", "ietf/trickle/over"]);
}

#[test]
fn evidence_overrules_a_documented_rule() {
    assert_near(&["anthropic-window/trickle/over", "azure-bucket/trickle/over", "azure-bucket/callers/over"]);
}

#[test]
fn refusals_alone_bring_the_layers_near_the_oracle() {
    assert_near(&["bedrock/trickle/tight", "bedrock/bursty/tight", "slots/fanout/tight", "error-text/trickle/over"]);
}

#[test]
fn a_slow_bucket_does_not_stand_in_for_a_spent_window() {
    assert_near(&["weighted/slow/over"]);
}

#[test]
fn a_client_that_uses_a_third_of_the_quota_is_judged_to_fall_short() {
    let outcome = run_with("openai/trickle/tight", || {
        LlmLayer::builder().limits(Limits::new().safety_factor(0.3)).build().unwrap()
    });
    assert!(
        outcome.shortfalls.contains(&Shortfall::Lost) && outcome.shortfalls.contains(&Shortfall::Harm),
        "{outcome}"
    );
}

#[test]
fn a_seed_decides_the_whole_outcome() {
    let outcome = run("slots/trickle/over");
    assert!(outcome.ours.throttled > 0 && outcome.sdk.throttled > 0, "{outcome}");
    assert_eq!(outcome, run("slots/trickle/over"));
}

#[test]
fn the_oracle_ends_a_batch_when_arithmetic_says() {
    // 800 calls at a load of 0.9 over 240 s make 38 a window. The 22nd window opens 200 to 210 s after the start.
    let outcome = run("ietf/batch/tight");
    let oracle = &outcome.oracle;
    assert_eq!((oracle.served_in_first_second % 38, oracle.failed, oracle.throttled), (0, 0, 0));
    assert!((200.0..=210.0).contains(&oracle.last_sent), "{outcome}");
}

#[test]
fn the_oracle_gets_no_window_that_opens_just_as_patience_ends() {
    // The first window admits 63 of the 200 calls, and the second opens after exactly 30 s.
    assert_eq!(run("legacy/fanout/over").oracle.failed, 137);
}

#[test]
fn a_trace_reads_the_same_however_it_is_written() {
    let calls = |text| Traffic::from_csv("trace", text).unwrap().calls;
    let clean = calls("0,100,10\n1.5,200,20\n");
    let read: Vec<_> = clean.iter().map(|call| (call.at, call.input, call.output)).collect();
    assert_eq!(read, [(0.0, 100, 10), (1.5, 200, 20)]);
    assert_eq!(calls("\u{feff}Seconds, Input, Output\r\n\r\n1001.5, 200, 20\r\n\"1000\",\"100\",\"10\""), clean);
}

#[test]
fn a_bad_line_of_a_trace_is_named() {
    for (text, expected) in [
        ("at,in,out\n0,1,1\n\n2,1\n", "line 4: expected seconds"),
        ("0,many,1\n", "line 1: \"many\" is not a whole number"),
        ("0,1,1\nat,in,out\n", "line 2: \"at\" is not a number"),
        ("NaN,1,1\n", "line 1: \"NaN\" is not a number"),
        ("0,1,-1\n", "line 1: \"-1\""),
        ("0,2000001,1\n", "line 1: \"2000001\""),
        ("0,1,1\n86401,1,1\n", "line 2: comes more than"),
        ("at,in,out\n", "there are no calls"),
    ] {
        let error = Traffic::from_csv("trace", text).unwrap_err();
        assert!(error.starts_with(expected), "{error}");
    }
}
