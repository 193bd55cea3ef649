//! The simulator as a layer: its limits and faults, with a real server's replies.

use std::error::Error;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use http::header::{ACCEPT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::{Request, Response};
use http_body::Body;
use http_body_util::BodyExt;
use memchr::memmem;
use tower_layer::Layer;
use tower_service::Service;

use super::account::Admitted;
use super::body::SimFrame;
use super::generate::{self, break_off, data};
use super::reply::Reply;
use super::request::{self, SimCall};
use super::ticket::OpenSimCall;
use super::vendor::Input;
use super::{Fault, ResponseFuture, SimBody, SimBodyError, Simulator};

const INPUT_KEYS: [&str; 4] = ["\"prompt_tokens\"", "\"input_tokens\"", "\"promptTokenCount\"", "\"inputTokens\""];
/// These two are counted apart from the input, where they appear at all.
const CACHE_WRITE_KEYS: [&str; 2] = ["\"cache_creation_input_tokens\"", "\"cacheWriteInputTokens\""];
const CACHE_READ_KEYS: [&str; 2] = ["\"cache_read_input_tokens\"", "\"cacheReadInputTokens\""];
const OUTPUT_KEYS: [&str; 4] =
    ["\"completion_tokens\"", "\"output_tokens\"", "\"candidatesTokenCount\"", "\"outputTokens\""];
const TEXT_KEYS: [&str; 7] = [
    "\"content\"",
    "\"text\"",
    "\"delta\"",
    "\"arguments\"",
    "\"partial_json\"",
    "\"thinking\"",
    "\"reasoning_content\"",
];
/// Enough of the last chunk to find a key and its value that the edge split.
const OVERLAP: usize = 64;

/// A real server behind a [`Simulator`]'s limits and faults, made by using the simulator as a layer.
///
/// Admitted calls go to the server, and are settled by the usage that it reports. A request that the simulator cannot
/// read goes there too, and costs one request.
#[derive(Clone, Debug)]
pub struct InFront<S> {
    simulator: Simulator,
    inner: S,
}

impl<S> Layer<S> for Simulator {
    type Service = InFront<S>;

    fn layer(&self, inner: S) -> InFront<S> {
        InFront { simulator: self.clone(), inner }
    }
}

impl<S, B, R> Service<Request<B>> for InFront<S>
where
    S: Service<Request<B>, Response = Response<R>> + Clone + Send + 'static,
    S::Future: Send,
    B: Body + From<Bytes> + Send + 'static,
    R: Body<Data = Bytes> + Send + 'static,
    R::Error: Into<Box<dyn Error + Send + Sync>>,
{
    type Response = Response<SimBody>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (account, mut inner) = (self.simulator.account.clone(), self.inner.clone());
        let erase: fn(R) -> RelayedBody = |body| Box::pin(body.map_err(|error| SimBodyError(Some(error.into()))));
        ResponseFuture(Box::pin(async move {
            let (mut head, body) = request.into_parts();
            let body = request::collect(body, request::MAX_BODY).await;
            let call = body.as_ref().map(|body| SimCall::read(&head, body).unwrap_or_default()).map_err(|why| *why);
            let body = body.unwrap_or_default();
            let mut admitted = match account.receive(request::fingerprint(&head, &body), call).await {
                Ok(admitted) if needs_server(&admitted) => admitted,
                Ok(admitted) => return Ok(generate::respond(admitted).await),
                Err(refusal) => return Ok(*refusal),
            };
            // Usage cannot be read from a compressed reply.
            head.headers.remove(ACCEPT_ENCODING);
            let mut unreached = |_: &S::Error| admitted.ticket.fail(Fault::Unavailable);
            poll_fn(|cx| inner.poll_ready(cx)).await.inspect_err(&mut unreached)?;
            let response = inner.call(Request::from_parts(head, B::from(body))).await.inspect_err(unreached)?;
            Ok(relay(admitted, response.map(erase)))
        }))
    }
}

fn needs_server(admitted: &Admitted) -> bool {
    match admitted.fault {
        None | Some(Fault::Cut | Fault::Stall) => true,
        Some(Fault::ErrorAfterOutput) => admitted.ticket.call.stream,
        Some(_) => false,
    }
}

type RelayedBody = Pin<Box<dyn Body<Data = Bytes, Error = SimBodyError> + Send>>;

struct Relay {
    upstream: RelayedBody,
    ticket: OpenSimCall,
    fault: Option<Fault>,
    sse: bool,
    output_seen: bool,
    tail: Vec<u8>,
}

fn relay(admitted: Admitted, response: Response<RelayedBody>) -> Response<SimBody> {
    let Admitted { mut ticket, headers, fault, .. } = admitted;
    let (mut head, upstream) = response.into_parts();
    head.headers.extend(headers);
    if !head.status.is_success() {
        ticket.fail(if head.status.is_server_error() { Fault::ServerError } else { Fault::InvalidRequest });
        ticket.account.lock().0.report.throttled += u64::from(head.status == 429);
        return Response::from_parts(head, SimBody::timed(http_body_util::BodyStream::new(upstream)));
    }
    if fault.is_some() {
        head.headers.remove(CONTENT_LENGTH);
    }
    let sse = head.headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
    // The server has its own cache, so what the simulated one would have done no longer applies.
    ticket.input = Input { fresh: ticket.input.total(), written: 0, read: 0 };
    let relay = Relay { upstream, ticket, fault, sse, output_seen: false, tail: Vec::new() };
    let pieces = stream::unfold(Some(relay), |relay| async move { relay?.next().await });
    Response::from_parts(head, SimBody::timed(pieces.flatten()))
}

impl Relay {
    async fn next(mut self) -> Option<(BoxStream<'static, SimFrame>, Option<Self>)> {
        let Some(piece) = self.upstream.frame().await else {
            self.ticket.serve();
            return None;
        };
        match piece.as_ref().map(|frame| frame.data_ref()) {
            Ok(Some(chunk)) => {
                if let Some((fault, at)) = self.read(chunk) {
                    return Some((data(chunk.slice(..at)).chain(self.strike(fault)).boxed(), None));
                }
            }
            Ok(None) => {}
            Err(_) => self.ticket.fail(Fault::Cut),
        }
        if self.upstream.is_end_stream() {
            self.ticket.serve();
        }
        let rest = piece.is_ok().then_some(self);
        Some((stream::iter([piece]).boxed(), rest))
    }

    /// Charges the usage in `chunk`, and says where in it a fault strikes.
    fn read(&mut self, chunk: &[u8]) -> Option<(Fault, usize)> {
        let carried = self.tail.len();
        let text = [self.tail.as_slice(), chunk].concat();
        self.tail = text[text.len().saturating_sub(OVERLAP)..].to_vec();
        let Input { fresh, written, read } = &mut self.ticket.input;
        for (count, keys) in [(fresh, &INPUT_KEYS[..]), (written, &CACHE_WRITE_KEYS), (read, &CACHE_READ_KEYS)] {
            *count = largest(&text, keys).unwrap_or(*count);
        }
        self.ticket.produce(largest(&text, &OUTPUT_KEYS).unwrap_or(0).saturating_sub(self.ticket.output));

        let fault = self.fault?;
        if !self.sse {
            return Some((fault, chunk.len() / 2));
        }
        let has_text = |value: &&[u8]| matches!(value, [b'"', first, ..] if *first != b'"');
        let first_output = || values(&text, &TEXT_KEYS).filter(has_text).map(|rest| text.len() - rest.len()).min();
        let from = if self.output_seen { carried.saturating_sub(2) } else { first_output()? };
        self.output_seen = true;
        let ends = ["\n\n", "\n\r\n"].map(|end| Some(from + memmem::find(&text[from..], end.as_bytes())? + end.len()));
        Some((fault, ends.into_iter().flatten().min()?.saturating_sub(carried)))
    }

    fn strike(mut self, fault: Fault) -> BoxStream<'static, SimFrame> {
        if fault != Fault::ErrorAfterOutput || !self.sse {
            return break_off(fault, &mut self.ticket).boxed();
        }
        self.ticket.fail(fault);
        let OpenSimCall { call, id, input, .. } = &self.ticket;
        data(Reply { call, id: *id, created: 0, input: *input, length: 0, script: None }.error(1)).boxed()
    }
}

/// What follows each of these JSON keys. Inside a string the quotes would be escaped, so generated text cannot match.
fn values<'a>(text: &'a [u8], keys: &'a [&str]) -> impl Iterator<Item = &'a [u8]> {
    let ends = keys.iter().flat_map(move |key| memmem::find_iter(text, key.as_bytes()).map(|at| at + key.len()));
    ends.filter_map(|end| Some(text[end..].trim_ascii_start().strip_prefix(b":")?.trim_ascii_start()))
}

fn largest(text: &[u8], keys: &[&str]) -> Option<u64> {
    let number = |rest: &[u8]| {
        let digits = rest.iter().position(|byte| !byte.is_ascii_digit())?;
        std::str::from_utf8(&rest[..digits]).ok()?.parse().ok()
    };
    values(text, keys).filter_map(number).max()
}
