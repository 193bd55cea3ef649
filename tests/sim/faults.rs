use std::time::Duration;

use tokio::time::{Instant, sleep};
use tower_llm_limits::sim::{Fault, Vendor};

use crate::{MINUTE, chat, message, quick, send, streamed};

#[tokio::test(start_paused = true)]
async fn vendors_word_faults_their_own_way() {
    let cases = [
        (Vendor::OpenAi, Fault::Billing, 429, "insufficient_quota"),
        (Vendor::OpenAi, Fault::Acceleration, 429, "slow_down"),
        (Vendor::OpenAi, Fault::DailyRequests, 429, "per day (RPD)"),
        (Vendor::OpenAi, Fault::Overloaded, 503, "server_is_overloaded"),
        (Vendor::Azure, Fault::DailyTokens, 429, "retry after 86400 seconds"),
        (Vendor::Azure, Fault::Overloaded, 429, "high demand"),
        (Vendor::Anthropic, Fault::Billing, 400, "credit balance is too low"),
        (Vendor::Anthropic, Fault::Concurrency, 429, "concurrent connections"),
        (Vendor::Anthropic, Fault::Overloaded, 529, "overloaded_error"),
        (Vendor::Gemini, Fault::Billing, 429, "prepayment credits"),
        (Vendor::Gemini, Fault::Auth, 400, "API_KEY_INVALID"),
        (Vendor::Bedrock, Fault::DailyTokens, 429, "Too many tokens per day"),
        (Vendor::Bedrock, Fault::ServerError, 500, "error"),
    ];
    for (vendor, fault, status, marker) in cases {
        let simulator = quick(vendor).build();
        simulator.script([None, Some(fault)]);
        assert_eq!(send(&simulator, chat(10, 10)).await.status, 200);
        let answer = send(&simulator, chat(10, 10)).await;
        assert!(answer.status == status && answer.text().contains(marker), "{vendor:?} {fault:?}: {}", answer.text());
        assert_eq!(send(&simulator, chat(10, 10)).await.status, 200);
        assert_eq!(simulator.report().failures(fault), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn stream_faults_strike_on_the_right_side_of_the_first_output() {
    // Output seen, error event, broken connection, stalled.
    let cases = [
        (Fault::ErrorBeforeOutput, [false, true, false, false]),
        (Fault::ErrorAfterOutput, [true, true, false, false]),
        (Fault::Cut, [true, false, true, false]),
        (Fault::StallBeforeOutput, [false, false, true, true]),
        (Fault::Stall, [true, false, true, true]),
    ];
    let paths = [
        "/v1/chat/completions",
        "/v1/responses",
        "/v1/messages",
        "/v1beta/models/g:streamGenerateContent?alt=sse",
        "/v1beta/models/g:streamGenerateContent",
        "/model/m/converse-stream",
    ];
    for (path, (fault, expected)) in paths.into_iter().flat_map(|path| cases.map(|case| (path, case))) {
        let (simulator, start) = (quick(Vendor::OpenAi).stall(MINUTE).build(), Instant::now());
        simulator.script([fault]);
        let answer = send(&simulator, streamed(path)).await;
        let error = ["server_error", "overloaded", "Exception"].iter().any(|marker| answer.text().contains(marker));
        let seen = [answer.text().contains("the sky"), error, answer.broken, start.elapsed() >= MINUTE];
        assert_eq!((answer.status, seen), (200, expected), "{path} {fault:?}");
        let report = simulator.report();
        assert_eq!((report.served(), report.in_flight(), report.failures(fault)), (0, 0, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn stream_faults_also_fail_calls_that_are_not_streamed() {
    let anthropic = quick(Vendor::Anthropic).build();
    anthropic.script([Fault::ErrorBeforeOutput, Fault::ErrorAfterOutput, Fault::Cut, Fault::StallBeforeOutput]);
    for expected in [(529, false), (500, false), (200, true), (200, true), (200, false)] {
        let answer = send(&anthropic, message(10, 10)).await;
        assert_eq!((answer.status, answer.broken), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn the_throttling_preset_fails_its_share() {
    let anthropic = quick(Vendor::Anthropic).throttling(0.3).build();
    for _ in 0..1000 {
        send(&anthropic, message(10, 1)).await;
    }
    let report = anthropic.report();
    assert!((650..750).contains(&report.served()), "{report:?}");
    assert!(report.failures(Fault::Overloaded) > 30);
    assert_eq!(report.served() + report.throttled() + report.failures(Fault::Overloaded), 1000);
}

#[tokio::test(start_paused = true)]
async fn an_outage_ends_on_time() {
    let openai = quick(Vendor::OpenAi).build();
    openai.outage(Fault::Unavailable, MINUTE);
    for status in [503, 503, 200] {
        assert_eq!(send(&openai, chat(10, 1)).await.status, status);
        sleep(Duration::from_secs(31)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_request_that_comes_back_too_soon_is_an_early_retry() {
    let anthropic = quick(Vendor::Anthropic).fault_hint(Duration::from_secs(5)).build();
    anthropic.script([Fault::Overloaded, Fault::RateTokens]);
    send(&anthropic, message(10, 1)).await;
    sleep(Duration::from_secs(2)).await;
    send(&anthropic, message(10, 1)).await;
    send(&anthropic, message(11, 1)).await;
    sleep(Duration::from_secs(5)).await;
    send(&anthropic, message(10, 1)).await;

    let report = anthropic.report();
    let early: Vec<_> = report.early_retries().map(|retry| (retry.call(), retry.status(), retry.early_by())).collect();
    assert_eq!(early, [(2, 529, Duration::from_secs(3))]);
    assert_eq!(report.calls_during_hints(), 2);
}

#[tokio::test(start_paused = true)]
async fn the_list_of_early_retries_stops_growing() {
    let openai = quick(Vendor::OpenAi).fault_rate(Fault::RateRequests, 1.0).build();
    for _ in 0..1101 {
        send(&openai, chat(10, 1)).await;
    }
    assert_eq!((openai.report().early_retry_count(), openai.report().early_retries().count()), (1100, 1000));
}
