//! One call through the layers, with bodies that are made as they are read, so that the memory measured is the layers'.

use std::convert::Infallible;
use std::iter::once;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};
use tower_llm_limits::{Body, Failure, LlmBuilder, LlmLayer, Record, ResponseExt};

pub(crate) const CHAT: &str = "https://provider.test/v1/chat/completions";
pub(crate) const USAGE: &str = r#""usage":{"prompt_tokens":9,"completion_tokens":7}"#;

/// Exactly `size` bytes in chunks of about 1 KiB: `head`, `filler` over and over, spaces to make up the size, `tail`.
pub(crate) fn padded(head: &str, filler: &str, tail: &str, size: usize) -> impl Iterator<Item = Bytes> + use<> {
    let (room, block) = (size - head.len() - tail.len(), Bytes::from(filler.repeat(1000 / filler.len())));
    let rest = room % block.len();
    let end = filler.repeat(rest / filler.len()) + &" ".repeat(rest % filler.len()) + tail;
    let blocks = std::iter::repeat_n(block.clone(), room / block.len());
    once(Bytes::from(head.to_owned())).chain(blocks).chain(once(end.into()))
}

pub(crate) fn body(chunks: impl IntoIterator<Item = Bytes, IntoIter: Send + 'static>) -> Body {
    paced(chunks.into_iter().map(|chunk| (0, chunk)))
}

/// Each chunk comes after its delay in milliseconds.
pub(crate) fn paced(chunks: impl IntoIterator<Item = (usize, Bytes), IntoIter: Send + 'static>) -> Body {
    Body::new(StreamBody::new(stream::iter(chunks).then(|(delay, chunk)| async move {
        if delay > 0 {
            sleep(Duration::from_millis(delay as u64)).await;
        }
        Ok::<_, Infallible>(Frame::data(chunk))
    })))
}

pub(crate) fn post(url: &str, body: impl Into<Body>) -> Request<Body> {
    Request::post(url).header("content-type", "application/json").body(body.into()).unwrap()
}

pub(crate) fn chat(fields: &str) -> Request<Body> {
    post(CHAT, format!(r#"{{{fields}"messages":[{{"role":"user","content":"Hi"}}]}}"#))
}

pub(crate) fn reply(status: u16, media: &str, body: impl Into<Body>) -> Response<Body> {
    Response::builder().status(status).header("content-type", media).body(body.into()).unwrap()
}

pub(crate) fn json(status: u16, body: impl Into<Body>) -> Response<Body> {
    reply(status, "application/json", body)
}

pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) time_to_head: Duration,
    pub(crate) bytes: usize,
    pub(crate) is_broken: bool,
    pub(crate) failure: Option<Failure>,
    pub(crate) record: Record,
}

impl Answer {
    pub(crate) fn has_usage(&self) -> bool {
        self.record.actual_output_tokens == Some(7) && !self.record.usage_estimated
    }
}

pub(crate) trait Provide: Fn() -> Response<Body> + Clone + Send + Sync + 'static {}
impl<F: Fn() -> Response<Body> + Clone + Send + Sync + 'static> Provide for F {}

pub(crate) async fn call(request: Request<Body>, provide: impl Provide) -> Answer {
    call_through(LlmLayer::builder(), request, provide).await
}

pub(crate) async fn call_through(layers: LlmBuilder, request: Request<Body>, provide: impl Provide) -> Answer {
    let provider = service_fn(move |_: Request<Body>| std::future::ready(Ok::<_, Infallible>(provide())));
    let started = Instant::now();
    let Ok(response) = layers.build().unwrap().layer(provider).oneshot(request).await;
    let (time_to_head, status) = (started.elapsed(), response.status().as_u16());
    let report = response.call_report().unwrap().clone();
    let (mut body, mut bytes, mut is_broken) = (response.into_body(), 0, false);
    while let Some(frame) = body.frame().await {
        is_broken |= frame.is_err();
        bytes += frame.ok().and_then(|frame| frame.into_data().ok()).map_or(0, |data| data.len());
    }
    drop(body);
    Answer { status, time_to_head, bytes, is_broken, failure: report.failure(), record: report.record() }
}
