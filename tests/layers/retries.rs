//! What is sent again, and when.

use std::io::ErrorKind;
use std::time::Duration;

use serde_json::json;
use tower::{Layer, ServiceExt};
use tower_llm_limits::{
    Backoff, CallLayer, CallOptions, ClassifiedRetryLayer, Delivery, Event, FailureClass, LlmLayer, Provider,
    RefusalReason, ResponseExt,
};

use crate::provider::{DONE, Reply, Scripted, data, wait};
use crate::support::*;

fn class_of(answer: &Answer) -> Option<FailureClass> {
    answer.head.call_report().unwrap().failure().map(|failure| failure.class())
}

#[tokio::test(start_paused = true)]
async fn what_waiting_will_not_clear_is_sent_once() {
    let spent = r#"{"error":{"type":"usage_limit_reached","resets_in_seconds":5400}}"#;
    let too_large =
        "Request too large on tokens per minute (TPM): Limit 8000, Used 0, Requested 11500. Try again in 26s.";
    for (reply, class) in [
        (Reply::json(429, spent), FailureClass::DailyQuota),
        (Reply::failure(429, "credit_balance_exhausted", "").header("retry-after", 1), FailureClass::Billing),
        (Reply::failure(429, "rate_limit_exceeded", too_large), FailureClass::RequestTooLarge),
        (Reply::failure(401, "invalid_api_key", ""), FailureClass::Auth),
        (Reply::failure(400, "invalid_request_error", "req_a429f has 14290 tokens"), FailureClass::InvalidRequest),
    ] {
        let provider = Scripted::in_turn([reply, Reply::ok()]);
        let answer = send(&client(LlmLayer::builder().routes([route("a")]), &provider), chat()).await;
        assert_eq!((provider.count(), class_of(&answer), answer.refusal()), (1, Some(class), None));
        assert_eq!(answer.head.headers()["x-should-retry"], "false");
    }
}

#[tokio::test(start_paused = true)]
async fn the_providers_request_id_in_a_header_wins_over_one_in_the_body() {
    let answer = r#"{"responseId":"in_body","choices":[{"delta":{"content":"Hi"},"finish_reason":"stop"}]}"#;
    let streamed = Reply::events([data(format!("data: {answer}\n\n")), data(DONE)]);
    for (reply, request) in [(Reply::json(200, answer), chat as fn() -> _), (streamed, chat_stream)] {
        let provider = Scripted::in_turn([reply.clone().header("x-request-id", "in_header"), reply]);
        let client = client(LlmLayer::builder(), &provider);
        for expected in ["in_header", "in_body"] {
            assert_eq!(send(&client, request()).await.record().provider_request_id.as_deref(), Some(expected));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_caller_gets_the_hint_and_the_providers_request_id() {
    let provider = Scripted::in_turn([Reply::throttle(86_400).header("x-request-id", "req_1"), Reply::ok()]);
    let client = client(LlmLayer::builder().max_wait(secs(60)), &provider);
    let answer = send(&client, chat()).await;
    assert_eq!((answer.status(), answer.took, provider.count()), (429, Duration::ZERO, 1));
    assert_eq!(answer.head.call_report().unwrap().failure().unwrap().hint(), Some(secs(86_400)));
    assert_eq!(answer.record().provider_request_id.as_deref(), Some("req_1"));

    // The hint may have concerned that request alone, so the pool is not closed for a day.
    tokio::time::sleep(secs(600)).await;
    assert_eq!(send(&client, chat()).await.status(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_users_provider_can_read_the_same_error_differently() {
    let passing = Provider::generic().classify(|error| (error.status() == 429).then_some(FailureClass::RateTokens));
    for (provider, status) in [(Provider::openai(), 429), (passing, 200)] {
        let upstream = Scripted::in_turn([Reply::failure(429, "insufficient_quota", ""), Reply::ok()]);
        let client = client(LlmLayer::builder().routes([route_of("a", provider)]), &upstream);
        assert_eq!(send(&client, chat()).await.status(), status);
    }
}

#[tokio::test(start_paused = true)]
async fn the_status_decides_when_the_body_is_unreadable_or_never_ends() {
    let html = Reply::new(504, "text/html", [data("<h1>Gateway"), wait(100_000)]);
    let provider = Scripted::in_turn([html, Reply::new(429, "text/plain", []), Reply::ok()]);
    let answer = send(&wrap(ClassifiedRetryLayer::new(), provider.clone()), chat()).await;
    assert_eq!((answer.status(), provider.count()), (200, 3));
    assert!(answer.took < secs(10));
}

#[tokio::test(start_paused = true)]
async fn an_error_inside_a_200_is_retried() {
    let provider = Scripted::in_turn([Reply::json(200, r#"{"error":{"code":429,"message":"busy"}}"#), Reply::ok()]);
    let answer = send(&client(LlmLayer::builder(), &provider), chat()).await;
    assert!(answer.text.contains("Hello.") && provider.count() == 2);
}

#[tokio::test(start_paused = true)]
async fn junk_or_elapsed_hints_leave_the_backoff_in_place() {
    for hint in ["0", "-12", "NaN", "Wed, 21 Oct 2015 07:28:00 GMT"] {
        let provider = Scripted::in_turn([Reply::throttle(hint)]);
        let request = with(chat(), CallOptions::new().max_wait(secs(30)));
        let answer = send(&wrap(ClassifiedRetryLayer::new().max_attempts(10), provider.clone()), request).await;
        assert!(provider.count() > 4 && answer.took > secs(1) && answer.took <= secs(31), "{hint}: {answer:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_not_amplified() {
    let provider = Scripted::in_turn([Reply::down()]);
    let answers = send_many(&client(LlmLayer::builder(), &provider), 300, Duration::from_millis(20), chat).await;
    assert!(
        answers.iter().all(|answer| answer.status() == 503),
        "{:?}",
        answers.iter().find(|answer| answer.status() != 503)
    );
    assert!((301..=345).contains(&provider.count()), "{}", provider.count());
}

#[tokio::test(start_paused = true)]
async fn attempts_are_capped_across_routes_and_each_route_gets_one() {
    let provider = Scripted::in_turn([Reply::down()]);
    let builder = LlmLayer::builder().retry(ClassifiedRetryLayer::new().max_total_attempts(5));
    let answer = send(&client(builder.routes(["a", "b", "c"].map(route)), &provider), chat()).await;
    assert_eq!((provider.hosts().as_str(), answer.record().attempt_count), ("aaabc", 5));
}

#[tokio::test(start_paused = true)]
async fn an_sdks_own_retry_is_not_multiplied() {
    let provider = Scripted::in_turn([Reply::down()]);
    let mut request = chat();
    request.headers_mut().insert("x-stainless-retry-count", 1.into());
    let answer = send(&client(LlmLayer::builder(), &provider), request).await;
    assert_eq!((provider.count(), answer.record().sdk_retry_count), (1, Some(1)));
}

#[tokio::test(start_paused = true)]
async fn policies_differ_by_class() {
    let layer = ClassifiedRetryLayer::new().backoff_for(FailureClass::Overloaded, Backoff::new().max_attempts(2));
    for (reply, attempts) in [(Reply::down(), 2), (Reply::failure(500, "server_error", "It broke."), 4)] {
        let provider = Scripted::in_turn([reply]);
        send(&wrap(layer.clone(), provider.clone()), chat()).await;
        assert_eq!(provider.count(), attempts);
    }
}

#[tokio::test(start_paused = true)]
async fn side_effects_go_again_only_if_they_did_not_run() {
    let body = json!({"model": "m", "input": "Send it.", "tools": [{"type": "mcp", "server_label": "mail"}]});
    for (first, options, attempts) in [
        (Reply::broken(ErrorKind::ConnectionReset), CallOptions::new(), 1),
        (Reply::failure(500, "server_error", ""), CallOptions::new(), 1),
        (Reply::broken(ErrorKind::ConnectionReset), CallOptions::new().repeatable(true), 2),
        (Reply::broken(ErrorKind::ConnectionRefused), CallOptions::new(), 2),
        (Reply::down(), CallOptions::new(), 2),
    ] {
        let provider = Scripted::in_turn([first.clone(), Reply::ok()]);
        let client = client(LlmLayer::builder().routes(["a", "b"].map(route)).errors_as_responses(), &provider);
        send(&client, with(post("https://a.test/v1/responses", &body), options)).await;
        assert_eq!(provider.count(), attempts, "{first:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_inner_error_comes_back_unchanged_and_a_hook_can_call_it_fatal() {
    let fatal = CallLayer::new().classify_error(|_: &std::io::Error| Delivery::Fatal);
    for (calls, attempts) in [(CallLayer::new(), 4), (fatal, 1)] {
        let provider = Scripted::in_turn([Reply::broken(ErrorKind::BrokenPipe)]);
        let service = LlmLayer::builder().calls(calls).build().unwrap().layer(provider.clone());
        assert_eq!(service.oneshot(chat()).await.unwrap_err().kind(), ErrorKind::BrokenPipe);
        assert_eq!(provider.count(), attempts);
    }
}

#[tokio::test(start_paused = true)]
async fn a_deadline_covers_attempts_and_backoff() {
    let provider = Scripted::in_turn([Reply::throttle(3), Reply::ok().after(40)]);
    let events = Events::new();
    let options = CallOptions::new().deadline(secs(10)).on_event(events.writer());
    let answer = send(&client(LlmLayer::builder(), &provider), with(chat(), options)).await;
    assert_eq!((answer.status(), answer.refusal(), answer.took), (504, Some(RefusalReason::Deadline), secs(10)));
    assert!(matches!(events.all()[0], Event::Retrying { delay, .. } if delay >= secs(3)));
    assert_eq!(provider.open(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_200_whose_json_stops_short_is_retried() {
    for body in ["", "\n \n", r#"{"id":"x","choi"#] {
        let provider = Scripted::in_turn([Reply::json(200, body), Reply::ok()]);
        assert!(send(&client(LlmLayer::builder(), &provider), chat()).await.text.contains("Hello."));
    }
}

#[tokio::test(start_paused = true)]
async fn a_redirect_is_passed_on_as_a_failure() {
    let provider = Scripted::in_turn([Reply::new(308, "text/html", [])]);
    let answer = send(&client(LlmLayer::builder(), &provider), chat()).await;
    assert_eq!((answer.status(), class_of(&answer), provider.count()), (308, Some(FailureClass::NotFound), 1));
}

#[tokio::test(start_paused = true)]
async fn settings_outside_the_whole_stack_apply_to_it() {
    let inner = client(LlmLayer::builder(), &Scripted::in_turn([Reply::ok().after(40)]));
    assert_eq!(send(&wrap(CallLayer::new().deadline(secs(5)), inner), chat()).await.took, secs(5));
}
