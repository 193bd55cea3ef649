use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;
use tokio::time::{Instant, sleep};
use tower::ServiceExt;
use tower_llm_limits::sim::{Fault, Report, Simulator, Vendor};

use crate::{MINUTE, chat, message, post, quick, send, streamed, turn};

#[tokio::test(start_paused = true)]
async fn each_vendor_charges_by_its_own_rule() {
    use Vendor::*;
    for (vendor, charge) in
        [(OpenAi, 700), (Azure, 1000), (Anthropic, 300), (Gemini, 300), (Bedrock, 400), (Silent, 400)]
    {
        let simulator = quick(vendor).build();
        send(&simulator, chat(300, 700)).await;
        assert_eq!(simulator.report().tokens_charged(), charge, "{vendor:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn openai_refills_continuously_and_counts_refused_requests() {
    let openai = quick(Vendor::OpenAi).rpm(10).tpm(6000).build();
    let first = send(&openai, chat(10, 5000)).await;
    assert_eq!(first.header("x-ratelimit-remaining-tokens"), "1000");
    assert_eq!(first.header("x-ratelimit-reset-tokens"), "50s");

    let refused = send(&openai, chat(10, 2000)).await;
    assert_eq!((refused.status, refused.header("retry-after")), (429, "10"));
    assert_eq!(refused.header("x-ratelimit-remaining-requests"), "8");
    assert_eq!(refused.json()["error"]["type"], "tokens");
    sleep(Duration::from_secs(10)).await;
    assert_eq!(send(&openai, chat(10, 2000)).await.status, 200);
    assert!(send(&openai, chat(10, 6001)).await.text().contains("Request too large"));
}

#[tokio::test(start_paused = true)]
async fn azure_frees_nothing_until_its_minute_ends() {
    let azure = quick(Vendor::Azure).tpm(1000).build();
    send(&azure, chat(300, 700)).await;
    let wait = Duration::from_millis(send(&azure, chat(10, 1)).await.header("retry-after-ms").parse().unwrap());
    sleep(wait - Duration::from_millis(5)).await;
    assert_eq!(send(&azure, chat(10, 1)).await.status, 429);
    sleep(Duration::from_millis(5)).await;
    assert_eq!(send(&azure, chat(300, 700)).await.status, 200);
    assert_eq!(azure.report().allowance(), Some(2000));
}

#[tokio::test(start_paused = true)]
async fn bursts_of_requests_are_held_below_the_minutes_limit() {
    let cases = [
        (quick(Vendor::Azure).rpm(600), 10),
        (quick(Vendor::Azure).rpm(30), 5),
        (quick(Vendor::OpenAi).rpm(600).request_burst(3), 3),
        (quick(Vendor::OpenAi).concurrency(2), 2),
    ];
    for (builder, served) in cases {
        let simulator = builder.latency(Duration::from_secs(1), 0.0).build();
        join_all((0..20).map(|_| send(&simulator, chat(10, 1)))).await;
        assert_eq!((simulator.report().served(), simulator.report().throttled()), (served, 20 - served));
    }
}

#[tokio::test(start_paused = true)]
async fn gemini_slides_and_states_its_limit_only_when_refusing() {
    let gemini = quick(Vendor::Gemini).tpm(1000).build();
    let body = json!({"contents": [{"parts": [{"text": "word".repeat(500)}]}]});
    let call = || post("/v1beta/models/g:generateContent", &body);
    assert_eq!(send(&gemini, call()).await.headers.len(), 2, "only date and content-type");
    sleep(Duration::from_millis(20_500)).await;
    send(&gemini, call()).await;

    let details = send(&gemini, call()).await.json()["error"]["details"].take();
    assert_eq!(details[0]["violations"][0]["quotaValue"], "1000");
    assert_eq!(details[1]["retryDelay"], "39s");
    sleep(Duration::from_secs(40)).await;
    assert_eq!([send(&gemini, call()).await.status, send(&gemini, call()).await.status], [200, 429]);
}

#[tokio::test(start_paused = true)]
async fn anthropic_charges_output_as_it_is_produced() {
    let anthropic =
        quick(Vendor::Anthropic).tpm(10_000).otpm(600).output_tokens(2000, 0.0).tokens_per_second(100.0).build();
    let long = tokio::spawn(anthropic.clone().oneshot(message(1400, 4000)));
    sleep(Duration::from_secs(1)).await;
    let early = send(&anthropic, message(10, 1)).await;
    assert_eq!((early.status, early.header("anthropic-ratelimit-input-tokens-remaining")), (200, "9000"));
    sleep(Duration::from_secs(8)).await;
    assert!(send(&anthropic, message(10, 1)).await.text().contains("600 output tokens per minute"));
    assert_eq!(long.await.unwrap().unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn anthropic_corrects_its_estimate_of_dense_text() {
    let anthropic = quick(Vendor::Anthropic).bytes_per_token(2.0).build();
    assert_eq!(send(&anthropic, message(102, 1)).await.json()["usage"]["input_tokens"], 202);
    assert_eq!(anthropic.report().tokens_charged(), 202);
}

#[tokio::test(start_paused = true)]
async fn cache_reads_are_free_on_anthropic_for_five_minutes() {
    let anthropic = quick(Vendor::Anthropic).build();
    let mut body = turn(10, 1);
    body["system"] = json!([{"type": "text", "text": "word".repeat(2000), "cache_control": {"type": "ephemeral"}}]);
    let mut seen = Vec::new();
    for minutes in [0, 4, 4, 6] {
        sleep(minutes * MINUTE).await;
        let usage = send(&anthropic, post("/v1/messages", &body)).await.json()["usage"].take();
        seen.push(json!([usage["cache_creation_input_tokens"], usage["cache_read_input_tokens"]]));
    }
    assert_eq!(json!(seen), json!([[2000, 0], [0, 2000], [0, 2000], [2000, 0]]));
    assert_eq!(anthropic.report().tokens_charged(), 2 * 2000 + 4 * 10);
}

#[tokio::test(start_paused = true)]
async fn cache_reads_still_count_on_openai() {
    let openai = quick(Vendor::OpenAi).build();
    send(&openai, chat(2000, 1)).await;
    assert_eq!(send(&openai, chat(2000, 1)).await.json()["usage"]["prompt_tokens_details"]["cached_tokens"], 1920);
    assert_eq!(openai.report().tokens_charged(), 4000);
}

#[tokio::test(start_paused = true)]
async fn bedrock_holds_the_cap_then_settles_with_burndown() {
    let bedrock = quick(Vendor::Bedrock).tpm(5000).latency(Duration::from_secs(1), 0.0).build();
    let call = || post("/model/anthropic.claude-v2%3A1/invoke", &turn(100, 4000));
    let both = join_all([send(&bedrock, call()), send(&bedrock, call())]).await;
    assert_eq!((both[0].status, both[1].status), (200, 429));
    assert!(both[1].header("x-amzn-errortype").starts_with("ThrottlingException:"));
    assert_eq!(bedrock.report().tokens_charged(), 100 + 5 * 100);
    assert_eq!(send(&bedrock, call()).await.status, 200);
}

#[tokio::test(start_paused = true)]
async fn a_silent_provider_gives_nothing_away() {
    let silent = quick(Vendor::Silent).tpm(500).build();
    for (status, answer) in [(200, send(&silent, chat(400, 500)).await), (429, send(&silent, chat(400, 500)).await)] {
        assert_eq!((answer.status, answer.headers.len()), (status, 2));
        assert_eq!(status == 429, !answer.text().contains(|c: char| c.is_ascii_digit()));
    }
}

#[tokio::test(start_paused = true)]
async fn daily_limits_lift_and_spend_caps_do_not() {
    let daily = quick(Vendor::Gemini).daily_requests(1).build();
    let capped = quick(Vendor::Anthropic).spend_cap(110).build();
    for (simulator, marker, next_day) in [(daily, "PerDay", 200), (capped, "enforced_spend_limit_reached", 429)] {
        assert_eq!(send(&simulator, message(10, 500)).await.status, 200);
        assert!(send(&simulator, message(10, 500)).await.text().contains(marker));
        sleep(24 * 60 * MINUTE).await;
        assert_eq!(send(&simulator, message(10, 500)).await.status, next_day);
    }
}

#[tokio::test(start_paused = true)]
async fn traffic_may_grow_by_one_step_a_minute() {
    let anthropic = quick(Vendor::Anthropic).acceleration(1000).build();
    for served in [2, 4, 6] {
        let answers = join_all((0..10).map(|_| send(&anthropic, message(500, 1)))).await;
        assert_eq!(answers.iter().filter(|answer| answer.status == 200).count(), served);
        assert_eq!(answers[9].json()["error"]["details"]["error_code"], "ramp_limit_exceeded");
        sleep(MINUTE).await;
    }
}

#[tokio::test(start_paused = true)]
async fn reported_usage_is_limited_by_the_window_with_a_custom_body() {
    let openai = quick(Vendor::OpenAi).usage_limit(5000, 150, Duration::from_secs(20)).usage_limit_body("{}").build();
    let answers = [send(&openai, chat(10, 500)).await, send(&openai, chat(10, 500)).await];
    assert_eq!(answers.map(|answer| answer.status), [200, 200]);
    let refused = send(&openai, chat(10, 500)).await;
    assert_eq!((refused.status, refused.header("retry-after"), refused.json()), (429, "20", json!({})));
    sleep(Duration::from_secs(20)).await;
    assert_eq!(send(&openai, chat(10, 500)).await.status, 200);
}

#[tokio::test(start_paused = true)]
async fn a_hidden_consumer_takes_its_share_of_the_allowance() {
    let openai = quick(Vendor::OpenAi).tpm(600_000).hidden_consumer(0.4, 0.4, MINUTE).build();
    sleep(99 * MINUTE).await;
    let share = openai.report().allowance().unwrap() as f64 / 60e6;
    assert!((0.58..0.62).contains(&share), "{share}");
}

#[tokio::test(start_paused = true)]
async fn a_greedy_caller_gets_the_allowance_and_no_more() {
    for vendor in [Vendor::OpenAi, Vendor::Azure, Vendor::Anthropic, Vendor::Gemini, Vendor::Bedrock] {
        let (simulator, start) = (quick(vendor).tpm(3000).build(), Instant::now());
        while start.elapsed() < Duration::from_secs(290) {
            if send(&simulator, chat(99, 1)).await.status == 429 {
                sleep(Duration::from_millis(500)).await;
            }
        }
        let used = simulator.report().quota_use().unwrap();
        assert!((0.98..=1.0).contains(&used), "{vendor:?} {used}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_hangs_up_frees_its_slot_but_not_its_tokens() {
    let openai = quick(Vendor::OpenAi).tpm(600).concurrency(1).build();
    let open = openai.clone().oneshot(streamed("/v1/chat/completions")).await.unwrap();
    assert_eq!(openai.report().in_flight(), 1);
    drop(open);
    let report = openai.report();
    assert_eq!((report.in_flight(), report.abandoned(), report.tokens_charged()), (0, 1, 0));
    assert_eq!(send(&openai, chat(10, 10)).await.header("x-ratelimit-remaining-tokens"), "90");
}

#[tokio::test(start_paused = true)]
async fn a_seed_decides_the_whole_run() {
    async fn run(seed: u64) -> Report {
        let builder = Simulator::builder(Vendor::Azure).seed(seed).tpm(9000).hidden_consumer(0.1, 0.6, MINUTE);
        let simulator = builder.throttling(0.2).fault_rate(Fault::Cut, 0.1).build();
        for _ in 0..10 {
            join_all((0..10).map(|size| send(&simulator, chat(10 + size, 100)))).await;
        }
        simulator.report()
    }
    assert_eq!(run(1).await, run(1).await);
    assert_ne!(run(1).await, run(2).await);
}

#[tokio::test(start_paused = true)]
async fn absurd_numbers_are_answered_without_a_panic() {
    for vendor in [Vendor::OpenAi, Vendor::Azure, Vendor::Anthropic, Vendor::Gemini, Vendor::Bedrock, Vendor::Silent] {
        for (limit, status) in [(0, 429), (u64::MAX, 200)] {
            let builder = quick(vendor).rpm(limit).tpm(limit).otpm(limit).daily_tokens(limit).acceleration(limit);
            let simulator = builder.fault_hint(Duration::MAX).throttling(f64::NAN).build();
            assert_eq!(send(&simulator, chat(10, u64::MAX)).await.status, status, "{vendor:?}");
            simulator.outage(Fault::RateTokens, Duration::MAX);
            assert_eq!(send(&simulator, chat(10, 0)).await.status, 429);
        }
    }
}
