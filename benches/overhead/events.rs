//! Each event of a stream after its first output, against eventsource-stream with a `Value` of each.

use std::convert::Infallible;
use std::hint::black_box;
use std::time::{Duration, Instant};

use bytes::Bytes;
use eventsource_stream::Eventsource;
use futures_util::{Stream, StreamExt, stream};
use http::Response;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use serde_json::Value;
use tower::{ServiceBuilder, ServiceExt};
use tower_llm_limits::LlmLayer;

const EVENTS: u32 = 5000;
const DELTA: &str = concat!(
    r#"data: {"id":"chatcmpl-B9MBs8CjcvOU2jLn4n570S5qMJKcT","object":"chat.completion.chunk","created":1700000000,"#,
    r#""model":"gpt-4.1-2025-04-14","service_tier":"default","system_fingerprint":"fp_44709d6fcb","#,
    r#""choices":[{"index":0,"delta":{"content":" revenue"},"logprobs":null,"finish_reason":null}],"usage":null}"#,
    "\n\n"
);

/// One event in each chunk, as providers send them.
fn chunks() -> impl Stream<Item = Result<Bytes, Infallible>> {
    let events = std::iter::repeat_n(DELTA, EVENTS as usize).chain(["data: [DONE]\n\n"]);
    stream::iter(events.map(|event| Ok(Bytes::from_static(event.as_bytes()))))
}

async fn ours() -> Duration {
    let service = ServiceBuilder::new().layer(LlmLayer::new()).service_fn(async |_| {
        let body = StreamBody::new(chunks().map(|chunk| chunk.map(Frame::data)));
        Response::builder().header("content-type", "text/event-stream").body(body)
    });
    let request = crate::calls::chat_request(r#"{"model":"gpt-4.1","stream":true,"messages":[]}"#.into());
    let mut body = service.oneshot(request).await.expect("a response").into_body();
    let started = Instant::now();
    while let Some(frame) = body.frame().await {
        black_box(frame.expect("a whole stream"));
    }
    started.elapsed() / EVENTS
}

async fn baseline() -> Duration {
    let (mut events, started) = (chunks().eventsource(), Instant::now());
    while let Some(event) = events.next().await {
        black_box(serde_json::from_str::<Value>(&event.expect("an event").data).ok());
    }
    started.elapsed() / EVENTS
}

pub(crate) fn run() {
    let runtime = crate::runtime();
    crate::compare(
        "an SSE event after first output",
        0.1,
        || runtime.block_on(ours()),
        || runtime.block_on(baseline()),
    );
}
