//! Limits on whole responses and errors.

use std::io::Write;
use std::time::Duration;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use tower_llm_limits::{ErrorView, FailureClass, Limiter, LlmLayer, Provider, Route};

use crate::exchange::{USAGE, body, call, call_through, chat, json, paced, padded};
use crate::{KIB, MIB};

pub(crate) async fn usage_is_read(size: usize) -> bool {
    let provide = move || json(200, body(padded(r#"{"text":""#, "x", &format!("\",{USAGE}}}"), size)));
    let answer = call(chat(""), provide).await;
    assert_eq!(answer.bytes, size);
    answer.has_usage()
}

pub(crate) async fn nesting_is_passed(levels: usize) -> bool {
    let text = Bytes::from(format!(r#"{{"deep":{}{},{USAGE}}}"#, "[".repeat(levels), "]".repeat(levels)));
    call(chat(""), move || json(200, text.clone())).await.has_usage()
}

pub(crate) async fn error_is_awaited(size: usize) -> bool {
    let chunks = move || padded("", "x", "", size).map(|chunk| (0, chunk)).chain([(1000, Bytes::new())]);
    let answer = call(chat(""), move || json(400, paced(chunks()))).await;
    assert_eq!((answer.status, answer.bytes), (400, size));
    answer.time_to_head >= Duration::from_secs(1)
}

pub(crate) async fn slow_error_arrives(ms: usize) -> bool {
    let answer = call(chat(""), move || json(400, paced([(ms, Bytes::from("{}"))]))).await;
    assert_eq!(answer.status, 400);
    answer.bytes == 2
}

/// Whether a provider's own rule finds what it looks for in the error.
async fn rule_sees(error: String, look: impl Fn(&ErrorView<'_>) -> bool + Send + Sync + 'static) -> bool {
    let provider = Provider::generic().classify(move |view| look(view).then_some(FailureClass::Billing));
    let (layers, size) = (LlmLayer::builder().routes([Route::new("r", provider)]), error.len());
    let answer = call_through(layers, chat(""), move || json(400, error.clone())).await;
    assert_eq!(answer.bytes, size);
    answer.failure.unwrap().class() == FailureClass::Billing
}

pub(crate) async fn error_body_is_seen(size: usize) -> bool {
    rule_sees("x".repeat(size), move |view| view.body().len() == size).await
}

pub(crate) async fn error_message_is_seen(size: usize) -> bool {
    let error = format!(r#"{{"error":{{"message":"{}"}}}}"#, "x".repeat(size));
    rule_sees(error, move |view| view.message().len() == size).await
}

pub(crate) async fn error_code_is_seen(size: usize) -> bool {
    let code = "x".repeat(size);
    rule_sees(format!(r#"{{"error":{{"code":"{code}"}}}}"#), move |view| view.has_code(&code)).await
}

pub(crate) async fn last_detail_is_read(count: usize) -> bool {
    let wait = r#"{"@type":"type.googleapis.com/google.rpc.RetryInfo","retryDelay":"77s"}"#;
    let error = format!(r#"{{"error":{{"code":429,"details":[{}{wait}]}}}}"#, "{},".repeat(count - 1));
    call(chat(""), move || json(429, error.clone())).await.record.attempts[0].hint_ms == Some(77_000)
}

pub(crate) async fn last_policy_is_learned(count: usize) -> bool {
    let others: String = (1..count).map(|index| format!("\"p{index}\";q=9000;w=60, ")).collect();
    let provide = move || {
        let mut response = json(200, "{}");
        response.headers_mut().insert("ratelimit-policy", format!("{others}\"z\";q=70;w=86400").parse().unwrap());
        response
    };
    let limiter = Limiter::default();
    call_through(LlmLayer::builder().rate_limit(limiter.clone()), chat(""), provide).await;
    limiter.snapshot().pools()[0].limits().iter().any(|limit| limit.limit() <= 70.0)
}

pub(crate) async fn request_id_is_kept(size: usize) -> bool {
    let provide = move || {
        let mut response = json(200, "{}");
        response.headers_mut().insert("x-request-id", "x".repeat(size).parse().unwrap());
        response
    };
    call(chat(""), provide).await.record.provider_request_id.is_some()
}

fn gzip(text: &str, level: Compression) -> Bytes {
    let mut encoder = GzEncoder::new(Vec::new(), level);
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap().into()
}

/// The body is a series of gzip members. Those that are merely stored bring the ratio down to `ratio`.
pub(crate) async fn is_inflated(size: usize, ratio: usize) -> bool {
    let block = if size.is_multiple_of(MIB) { MIB } else { 64 * KIB };
    let stored = (block / ratio).saturating_sub(gzip(&"x".repeat(block), Compression::best()).len());
    let pair = [(stored, Compression::none()), (block - stored, Compression::best())];
    let pair = pair.map(|(length, level)| gzip(&"x".repeat(length), level));
    let [head, tail] = [r#"{"text":""#, &format!("\",{USAGE}}}")].map(|text| gzip(text, Compression::none()));
    let members: Vec<Bytes> = [head].into_iter().chain(vec![pair; size / block].concat()).chain([tail]).collect();
    let sent: usize = members.iter().map(Bytes::len).sum();
    let provide = move || {
        let mut response = json(200, body(members.clone()));
        response.headers_mut().insert("content-encoding", "gzip".parse().unwrap());
        response
    };
    let answer = call(chat(""), provide).await;
    assert_eq!(answer.bytes, sent);
    answer.has_usage()
}
