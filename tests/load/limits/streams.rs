//! Limits on streams.

use std::iter::{once, repeat_n};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use tower_llm_limits::{Body, LlmLayer, Provider, Route};

use crate::exchange::{Answer, USAGE, body, call, call_through, chat, paced, padded, post, reply};

const STREAMING: &str = r#""stream":true,"#;
const TEXT: Bytes = Bytes::from_static(b"data: {\"choices\":[{\"index\":0,\"delta\":{\"content\":\"Hi\"}}]}\n\n");
const DONE: Bytes = Bytes::from_static(b"data: [DONE]\n\n");
const FRAMING: usize = "data: \n\n".len();

async fn sse(make: impl Fn() -> Body + Clone + Send + Sync + 'static) -> Answer {
    call(chat(STREAMING), move || reply(200, "text/event-stream", make())).await
}

/// An outline would lose the ninth choice.
pub(crate) async fn event_is_read_whole(size: usize) -> bool {
    let tail = format!(r#"","choices":[{}{{{USAGE}}}]}}{}"#, "{},".repeat(8), "\n\n");
    let event = move || padded(r#"data: {"text":""#, "x", &tail, size + FRAMING);
    sse(move || body(once(TEXT).chain(event()).chain([DONE]))).await.has_usage()
}

/// The stream lacks its end, which we can tell only if we could read the event.
pub(crate) async fn wide_event_is_judged(size: usize) -> bool {
    let event = move || padded("data: {", r#""k":1,"#, "\"choices\":[]}\n\n", size + FRAMING);
    sse(move || body(once(TEXT).chain(event()))).await.is_broken
}

pub(crate) async fn choices_are_told_apart(count: usize) -> bool {
    let event = |index, rest| Bytes::from(format!("data: {{\"choices\":[{{\"index\":{index},{rest}}}]}}\n\n"));
    let begun = (0..count).map(|index| event(index, r#""delta":{"role":"assistant"}"#));
    let all_but_one = (0..count).filter(|&index| index != count - 2);
    let events: Vec<_> = begun.chain(all_but_one.map(|index| event(index, r#""finish_reason":"stop""#))).collect();
    sse(move || body(once(TEXT).chain(events.clone()))).await.is_broken
}

pub(crate) async fn usage_chunk_is_removed(size: usize) -> bool {
    let event = move || padded(r#"data: {"id":""#, "x", &format!("\",\"choices\":[],{USAGE}}}\n\n"), size);
    let layers = LlmLayer::builder().routes([Route::new("r", Provider::generic()).request_stream_usage()]);
    let provide = move || reply(200, "text/event-stream", body(once(TEXT).chain(event()).chain([DONE])));
    let answer = call_through(layers, chat(STREAMING), provide).await;
    let without = TEXT.len() + DONE.len();
    assert!(answer.has_usage() && [without, without + size].contains(&answer.bytes));
    answer.bytes == without
}

/// Only a failure behind a preamble that is still held can be retried.
pub(crate) async fn preamble_is_held(size: usize, ms: usize) -> bool {
    let error = Bytes::from("data: {\"error\":{\"type\":\"server_error\"}}\n\n");
    let preamble = Bytes::from(format!(":{}\n\n", "x".repeat(size - 3)));
    sse(move || paced([(0, preamble.clone()), (ms, error.clone())])).await.record.attempt_count > 1
}

pub(crate) async fn silence_is_borne(ms: usize) -> bool {
    !sse(move || paced([(0, TEXT), (ms, DONE)])).await.is_broken
}

pub(crate) async fn keep_alives_are_borne(seconds: usize) -> bool {
    let pings = move || repeat_n((1000, Bytes::from(": ping\n\n")), seconds);
    !sse(move || paced(once((0, TEXT)).chain(pings()).chain([(0, DONE)]))).await.is_broken
}

pub(crate) async fn events_are_passed(count: usize) -> bool {
    let answer = sse(move || body(repeat_n(TEXT, count).chain([DONE]))).await;
    !answer.is_broken && answer.bytes == count * TEXT.len() + DONE.len()
}

pub(crate) async fn long_name_is_passed(size: usize) -> bool {
    let answer = sse(move || body(once(TEXT).chain(padded("event: ", "x", "\n", size)).chain([TEXT, DONE]))).await;
    !answer.is_broken && answer.bytes > size
}

/// One event from Bedrock, whose headers are padded to `header_bytes` if they are shorter.
async fn bedrock(action: &str, name: &str, header_bytes: usize, payload: &[u8]) -> Answer {
    let mut headers = [b"\x0b:event-type\x07\0", &[name.len() as u8][..], name.as_bytes()].concat();
    // Flags with a name of one byte, or of two.
    while let Some(missing @ 1..) = header_bytes.checked_sub(headers.len()) {
        headers.extend(if missing % 3 == 0 { &b"\x01a\0"[..] } else { b"\x02ab\0" });
    }
    let with_checksum = |bytes: Vec<u8>| {
        let mut crc = flate2::Crc::new();
        crc.update(&bytes);
        [bytes, crc.sum().to_be_bytes().into()].concat()
    };
    let lengths = [16 + headers.len() + payload.len(), headers.len()].map(|length| (length as u32).to_be_bytes());
    let frame = Bytes::from(with_checksum([&with_checksum(lengths.concat()), &headers, payload].concat()));
    let request = post(&format!("https://provider.test/model/m/{action}"), "{}");
    call(request, move || reply(200, "application/vnd.amazon.eventstream", frame.clone())).await
}

pub(crate) async fn frame_headers_are_read(size: usize) -> bool {
    bedrock("converse-stream", "metadata", size, br#"{"usage":{"inputTokens":9,"outputTokens":7}}"#).await.has_usage()
}

pub(crate) async fn invoke_chunk_is_read(size: usize) -> bool {
    let metrics = r#"","amazon-bedrock-invocationMetrics":{"inputTokenCount":9,"outputTokenCount":7}}"#;
    let event = padded(r#"{"generation":""#, "x", metrics, size / 2).collect::<Vec<_>>().concat();
    let head = format!(r#"{{"bytes":"{}","p":""#, BASE64_STANDARD.encode(event));
    let payload = padded(&head, "x", "\"}", size).collect::<Vec<_>>().concat();
    bedrock("invoke-with-response-stream", "chunk", 0, &payload).await.has_usage()
}
