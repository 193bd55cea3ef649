//! Makes a response fit to pass on. A stream is kept alive, and its failure is told in its own dialect.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http_body::{Body as HttpBody, Frame};
use tokio::time::{Instant, Sleep, sleep};

use crate::call::request::headers;
use crate::call::{Body, BodyError, BodyErrorKind, Outcome, Outgoing, Verdict};
use crate::dialect::Dialect;

/// Load balancers drop a connection after 30 or 60 s of silence.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// A longer line goes on unfinished.
const MAX_HELD_BYTES: usize = 64 << 10;
/// A connection's buffer takes an answer of this size at once.
const LARGEST_UNCOUNTED: usize = 32 << 10;

#[derive(Clone, Copy, PartialEq)]
enum StreamFormat {
    Events,
    JsonLines,
    /// Nothing can be added to it.
    Opaque,
}

/// Where the bytes that have been passed on stop.
#[derive(Clone, Copy, PartialEq)]
enum Position {
    BetweenEvents,
    BetweenLines,
    InALine,
}

struct Relayed {
    /// `None` once it has ended.
    inner: Option<Body>,
    dialect: Option<Dialect>,
    format: StreamFormat,
    /// The start of a line. If the stream is cut there, the caller must not see it.
    held: Vec<u8>,
    position: Position,
    after_cr: bool,
    quiet_since: Instant,
    timer: Pin<Box<Sleep>>,
    /// What follows the last data: trailers, or the error that breaks the connection.
    last: Option<Result<Frame<Bytes>, BodyError>>,
    has_let_flush: bool,
}

pub(in crate::call) fn prepare(request: &Outgoing, outcome: &mut Outcome) {
    let (true, Ok(response)) = (request.context.policy.settings.relays, &mut outcome.reply) else { return };
    if let Verdict::Streaming = outcome.verdict {
        if !request.context.observes() {
            stream(response, request.dialect());
        }
    } else if response.body().as_whole().is_some_and(|bytes| bytes.len() > LARGEST_UNCOUNTED) {
        let counted = |bytes| request.context.hold.for_answer().until_dropped(bytes).into();
        *response.body_mut() = std::mem::take(response.body_mut()).into_whole().map_or_else(|body| body, counted);
    }
}

fn stream(response: &mut Response<Body>, dialect: Option<Dialect>) {
    let is = |name: &str| headers::media_type(response.headers()).is_some_and(|media| media.eq_ignore_ascii_case(name));
    let format = match dialect {
        // Its length is a promise.
        _ if response.body().size_hint().exact().is_some() => return,
        _ if headers::is_compressed(response.headers()) => StreamFormat::Opaque,
        _ if is("text/event-stream") => StreamFormat::Events,
        Some(Dialect::Ollama) if is("application/x-ndjson") => StreamFormat::JsonLines,
        _ => StreamFormat::Opaque,
    };
    if format != StreamFormat::Opaque {
        response.headers_mut().remove(http::header::CONTENT_LENGTH);
    }
    *response.body_mut() = Body::erase(Relayed {
        inner: Some(std::mem::take(response.body_mut())),
        dialect,
        format,
        held: Vec::new(),
        position: Position::BetweenEvents,
        after_cr: false,
        quiet_since: Instant::now(),
        timer: Box::pin(sleep(KEEP_ALIVE)),
        last: None,
        has_let_flush: false,
    });
}

impl Relayed {
    /// The part of `data` that can go on now.
    fn whole_lines(&mut self, mut data: Bytes) -> Bytes {
        if self.format == StreamFormat::Opaque {
            return data;
        }
        let end = memchr::memrchr2(b'\n', b'\r', &data).map_or(0, |at| at + 1);
        let unfinished = data.len() - end + if end == 0 { self.held.len() } else { 0 };
        let goes_whole = unfinished > MAX_HELD_BYTES || end == 0 && self.position == Position::InALine;
        let rest = data.split_off(if goes_whole { data.len() } else { end });
        if !data.is_empty() && !self.held.is_empty() {
            data = [&std::mem::take(&mut self.held)[..], &data].concat().into();
        }
        self.held.extend_from_slice(&rest);
        // Only what follows the last letter decides where the stream stands.
        let tail = data.iter().rposition(|byte| !matches!(byte, b'\n' | b'\r')).unwrap_or(0);
        for &byte in data.iter().skip(tail) {
            self.position = match (byte, self.position) {
                (b'\n', position) if self.after_cr => position,
                (b'\n' | b'\r', Position::InALine) => Position::BetweenLines,
                (b'\n' | b'\r', _) => Position::BetweenEvents,
                _ => Position::InALine,
            };
            self.after_cr = byte == b'\r';
        }
        data
    }

    /// The last data, after the inner body has ended in this way.
    fn end(&mut self, ending: Option<Result<Frame<Bytes>, BodyError>>) -> Bytes {
        let (held, error) = match (std::mem::take(&mut self.held), ending) {
            // The provider has told the caller itself, and a broken connection would hide that.
            (held, Some(Err(error))) if error.kind() == BodyErrorKind::Provider => (held, None),
            (_, Some(Err(error))) => (Vec::new(), Some(error)),
            (held, trailers) => {
                self.last = trailers;
                (held, None)
            }
        };
        self.inner = None;
        let Some(error) = error else { return held.into() };
        let can_tell = self.format != StreamFormat::Opaque && self.position != Position::InALine;
        let told = self.dialect.filter(|_| can_tell).and_then(|dialect| dialect.error_event(&error.to_string()));
        let has_open_event = self.format == StreamFormat::Events && self.position == Position::BetweenLines;
        let closing = if !has_open_event {
            ""
        } else if self.after_cr {
            "\r"
        } else {
            "\n"
        };
        // Some of Google's SDKs pass over an error event, and would take the stream for complete.
        if told.is_none() || self.dialect == Some(Dialect::Gemini) {
            self.last = Some(Err(error));
        }
        told.map(|event| format!("{closing}{event}").into()).unwrap_or_default()
    }

    fn poll_keep_alive(&mut self, cx: &mut Context<'_>) -> Poll<Bytes> {
        if self.format != StreamFormat::Events || self.position != Position::BetweenEvents {
            return Poll::Pending;
        }
        // The timer is moved only when it fires, so a busy stream pays nothing for it.
        while self.quiet_since.elapsed() < KEEP_ALIVE {
            ready!(self.timer.as_mut().poll(cx));
            self.timer.as_mut().reset(self.quiet_since + KEEP_ALIVE);
        }
        // Google's SDKs take a comment for an error.
        Poll::Ready(if self.dialect == Some(Dialect::Gemini) { "\n\n" } else { ": keep-alive\n\n" }.into())
    }
}

impl HttpBody for Relayed {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let this = self.get_mut();
        while let Some(inner) = &mut this.inner {
            let data = match Pin::new(inner).poll_frame(cx) {
                Poll::Ready(Some(Ok(frame))) if frame.is_data() => {
                    this.whole_lines(frame.into_data().unwrap_or_default())
                }
                Poll::Ready(ending) => this.end(ending),
                Poll::Pending => ready!(this.poll_keep_alive(cx)),
            };
            if !data.is_empty() {
                this.quiet_since = Instant::now();
                return Poll::Ready(Some(Ok(Frame::data(data))));
            }
        }
        // A server that meets an error drops what it has not flushed, so give it one turn to flush first.
        if matches!(this.last, Some(Err(_))) && !std::mem::replace(&mut this.has_let_flush, true) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(this.last.take())
    }

    fn is_end_stream(&self) -> bool {
        self.last.is_none() && self.held.is_empty() && self.inner.as_ref().is_none_or(Body::is_end_stream)
    }
}
