//! One record and one span for each call.

use std::io::Write;
use std::sync::{Arc, Mutex};

use serde_json::json;
use tokio::time::timeout;
use tower::ServiceBuilder;
use tower_llm_limits::{
    CallOptions, ClassifiedRetryLayer, Entry, FailureClass, FinalStatus, Limits, LlmLayer, Price, ResponseExt,
};
use tracing_subscriber::fmt::format::FmtSpan;

use crate::provider::*;
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_record_explains_the_call() {
    let provider = Scripted::new(|seen, earlier| match (seen.host(), earlier) {
        ("a.test", 0) => Reply::throttle(2).after(1),
        ("a.test", _) => Reply::throttle(500),
        _ => Reply::used(3014, 622).after(4),
    });
    let ledger = Log::<Entry>::new();
    let routes = [route("a"), route("b").model("big").price(Price::new(2.0, 10.0))];
    let client = client(LlmLayer::builder().routes(routes).ledger(ledger.layer().environment("test")), &provider);
    let options = CallOptions::new().request_id("r1").tenant("ws\n42").workload("support").label("owner", "search");
    let answer = send(&client, with(chat_with(json!({"max_tokens": 900})), options)).await;

    let [record] = &ledger.records()[..] else { panic!() };
    let line = serde_json::to_value(record).unwrap();
    let expected = json!({
        "request_id": "r1", "tenant": "ws\n42", "workload": "support", "environment": "test", "model": "big",
        "route_requested": "a", "route_final": "b", "max_output_tokens": 900, "reserved_tokens": 900,
        "actual_input_tokens": 3014, "actual_output_tokens": 622, "cached_input_tokens": null, "attempt_count": 3,
        "model_latency_ms": 4000, "final_status": "success", "classified_limit": "rate_requests", "cost": 0.012248,
        "labels": {"owner": "search"},
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&line[key], value, "{key}");
    }
    assert_eq!(record.total_ms, 1000 + record.queue_delay_ms + record.retry_delay_ms + 4000);
    let attempts: Vec<_> =
        record.attempts.iter().map(|a| (a.route.as_deref().unwrap(), a.hint_ms, a.delay_ms)).collect();
    assert_eq!(
        attempts,
        [("a", Some(2000), Some(record.retry_delay_ms)), ("a", Some(500_000), None), ("b", None, None)]
    );

    answer.head.call_report().unwrap().mark_rejected();
    let mark = serde_json::to_value(&ledger.all()[1]).unwrap();
    assert_eq!([&mark["request_id"], &mark["model"], &mark["environment"]], ["r1", "big", "test"]);
}

#[tokio::test(start_paused = true)]
async fn every_ending_has_exactly_one_record() {
    for (reply, cap, status) in [
        (Reply::stream("a"), 1, FinalStatus::Success),
        (Reply::down(), 1, FinalStatus::Failed),
        (Reply::ok(), 9000, FinalStatus::Refused),
        (Reply::events([data(delta("a")), Step::Cut]), 1, FinalStatus::Interrupted),
        (Reply::events([data(delta("a")), wait(100)]), 1, FinalStatus::Cancelled),
        (Reply::ok().after(100), 1, FinalStatus::Cancelled),
    ] {
        let (provider, ledger) = (Scripted::in_turn([reply]), Log::<Entry>::new());
        let llm = LlmLayer::builder().routes([route("a")]).limits(Limits::new().tpm(6000)).build().unwrap();
        let client = wrap(ServiceBuilder::new().layer(ledger.layer()).layer(llm), provider.clone());
        drop(timeout(secs(60), send(&client, chat_with(json!({"stream": true, "max_tokens": cap})))).await);
        let records: Vec<_> = ledger.records().iter().map(|r| (r.final_status, r.attempt_count as usize)).collect();
        assert_eq!(records, [(status, provider.count())]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_ledger_inside_a_retry_still_writes_once() {
    let ledger = Log::<Entry>::new();
    let layers = ServiceBuilder::new().layer(ClassifiedRetryLayer::new()).layer(ledger.layer());
    send(&wrap(layers, Scripted::in_turn([Reply::down(), Reply::ok()])), chat()).await;
    let records: Vec<_> = ledger.records().iter().map(|r| (r.attempt_count, r.classified_limit)).collect();
    assert_eq!(records, [(2, Some(FailureClass::Overloaded))]);
}

#[derive(Clone, Default)]
struct Printed(Arc<Mutex<Vec<u8>>>);

impl Write for Printed {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn spans_follow_the_genai_conventions_and_hold_no_secret() {
    let printed = Printed::default();
    let writer = printed.clone();
    let logs = tracing_subscriber::fmt().with_ansi(false).with_max_level(tracing::Level::TRACE);
    // With a single subscriber, tracing would cache the interest of whichever test thread reaches a span first.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let _guard = tracing::subscriber::set_default(
        logs.with_span_events(FmtSpan::CLOSE).with_writer(move || writer.clone()).finish(),
    );

    let provider = Scripted::in_turn([Reply::down(), Reply::used(30, 7)]);
    let request = chat_with(json!({"messages": [{"role": "user", "content": "confidential"}]}));
    let _kept = send(&client(LlmLayer::builder().routes([route("a")]), &provider), request).await;

    let printed = String::from_utf8(printed.0.lock().unwrap().clone()).unwrap();
    for field in [
        r#"otel.name="chat m""#,
        r#"gen_ai.provider.name="openai""#,
        "gen_ai.usage.input_tokens=30",
        "gen_ai.usage.output_tokens=7",
        "http.request.resend_count=1",
    ] {
        assert!(printed.contains(field), "{field} in {printed}");
    }
    assert!(!printed.contains("confidential") && !printed.contains("secret-a"));
}
