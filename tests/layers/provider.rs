//! A scripted provider that remembers what it was sent.

use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http::{HeaderMap, Request, Response, Uri};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::time::{Instant, sleep};
use tower_llm_limits::Body;

pub(crate) const ROLE: &str = "data: {\"choices\":[{\"index\":0,\"delta\":{\"role\":\"assistant\"}}]}\n\n";
pub(crate) const FINISH: &str = "data: {\"choices\":[{\"index\":0,\"delta\":{},\"finish_reason\":\"stop\"}]}\n\n";
pub(crate) const USAGE: &str = "data: {\"choices\":[],\"usage\":{\"prompt_tokens\":9,\"completion_tokens\":3}}\n\n";
pub(crate) const DONE: &str = "data: [DONE]\n\n";
pub(crate) const ERROR_EVENT: &str = "data: {\"error\":{\"type\":\"server_error\",\"message\":\"busy\"}}\n\n";
pub(crate) const KEEP_ALIVE: &str = ": ping\n\n";

pub(crate) fn delta(text: &str) -> String {
    format!("data: {{\"choices\":[{{\"index\":0,\"delta\":{{\"content\":\"{text}\"}}}}]}}\n\n")
}

#[derive(Clone, Debug)]
pub(crate) enum Step {
    Data(Bytes),
    Wait(Duration),
    Cut,
}

pub(crate) fn data(text: impl Into<String>) -> Step {
    Step::Data(text.into().into())
}

pub(crate) fn wait(seconds: u64) -> Step {
    Step::Wait(Duration::from_secs(seconds))
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Reply {
    status: u16,
    headers: Vec<(&'static str, String)>,
    steps: Vec<Step>,
    delay: Duration,
    error: Option<io::ErrorKind>,
}

impl Reply {
    pub(crate) fn new(status: u16, content_type: &str, steps: impl IntoIterator<Item = Step>) -> Self {
        Self { status, steps: steps.into_iter().collect(), ..Self::default() }.header("content-type", content_type)
    }

    pub(crate) fn json(status: u16, body: impl Into<String>) -> Self {
        Self::new(status, "application/json", [data(body)])
    }

    pub(crate) fn used(input: u64, output: u64) -> Self {
        let usage = format!(r#""usage":{{"prompt_tokens":{input},"completion_tokens":{output}}}"#);
        Self::json(200, format!(r#"{{"choices":[{{"message":{{"content":"Hello."}}}}],"error":null,{usage}}}"#))
    }

    pub(crate) fn ok() -> Self {
        Self::used(9, 3)
    }

    pub(crate) fn failure(status: u16, code: &str, message: &str) -> Self {
        Self::json(status, format!(r#"{{"error":{{"code":"{code}","type":"{code}","message":"{message}"}}}}"#))
    }

    pub(crate) fn down() -> Self {
        Self::failure(503, "server_error", "The server is overloaded.")
    }

    pub(crate) fn throttle(seconds: impl ToString) -> Self {
        Self::failure(429, "rate_limit_exceeded", "Rate limit reached on requests per min.")
            .header("retry-after", seconds)
    }

    pub(crate) fn events(steps: impl IntoIterator<Item = Step>) -> Self {
        Self::new(200, "text/event-stream", steps)
    }

    pub(crate) fn stream(text: &str) -> Self {
        Self::events([data(ROLE), data(delta(text)), data(FINISH), data(DONE)])
    }

    pub(crate) fn broken(kind: io::ErrorKind) -> Self {
        Self { error: Some(kind), ..Self::default() }
    }

    pub(crate) fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    pub(crate) fn after(self, seconds: u64) -> Self {
        Self { delay: Duration::from_secs(seconds), ..self }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Seen {
    pub(crate) at: Duration,
    pub(crate) uri: Uri,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
}

impl Seen {
    pub(crate) fn host(&self) -> &str {
        self.uri.host().unwrap_or("")
    }

    pub(crate) fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

type Script = dyn Fn(&Seen, usize) -> Reply + Send + Sync;

#[derive(Clone)]
pub(crate) struct Scripted {
    script: Arc<Script>,
    started: Instant,
    seen: Arc<Mutex<Vec<Seen>>>,
    open: Arc<AtomicUsize>,
}

struct Open(Arc<AtomicUsize>);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}

impl Scripted {
    /// The script also gets the number of earlier attempts on the same host.
    pub(crate) fn new(script: impl Fn(&Seen, usize) -> Reply + Send + Sync + 'static) -> Self {
        Self { script: Arc::new(script), started: Instant::now(), seen: Arc::default(), open: Arc::default() }
    }

    /// The last reply repeats.
    pub(crate) fn in_turn<const N: usize>(replies: [Reply; N]) -> Self {
        Self::new(move |_, earlier| replies[earlier.min(N - 1)].clone())
    }

    /// Host `a.test` gives `reply`, and every other host serves.
    pub(crate) fn first_route_gives(reply: Reply) -> Self {
        Self::new(move |seen, _| if seen.host() == "a.test" { reply.clone() } else { Reply::ok() })
    }

    pub(crate) fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    /// The first letter of each attempt's host.
    pub(crate) fn hosts(&self) -> String {
        self.seen().iter().map(|seen| &seen.host()[..1]).collect()
    }

    pub(crate) fn count(&self) -> usize {
        self.seen.lock().unwrap().len()
    }

    /// Exchanges that have been neither finished nor dropped.
    pub(crate) fn open(&self) -> usize {
        self.open.load(Ordering::SeqCst)
    }

    async fn answer(self, request: Request<Body>) -> io::Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
        let seen = Seen { at: self.started.elapsed(), uri: head.uri, headers: head.headers, body };
        let earlier = self.seen.lock().unwrap().iter().filter(|other| other.host() == seen.host()).count();
        let reply = (self.script)(&seen, earlier);
        self.seen.lock().unwrap().push(seen);
        self.open.fetch_add(1, Ordering::SeqCst);
        let open = Open(self.open.clone());
        if !reply.delay.is_zero() {
            sleep(reply.delay).await;
        }
        if let Some(kind) = reply.error {
            return Err(kind.into());
        }
        let frames = stream::unfold((reply.steps.into_iter(), open), async |(mut steps, open)| {
            loop {
                match steps.next()? {
                    Step::Wait(time) => sleep(time).await,
                    Step::Data(bytes) => return Some((Ok(Frame::data(bytes)), (steps, open))),
                    Step::Cut => return Some((Err(io::Error::from(io::ErrorKind::ConnectionReset)), (steps, open))),
                }
            }
        });
        let builder = Response::builder().status(reply.status);
        let builder = reply.headers.into_iter().fold(builder, |builder, (name, value)| builder.header(name, value));
        Ok(builder.body(Body::new(StreamBody::new(frames))).unwrap())
    }
}

impl tower::Service<Request<Body>> for Scripted {
    type Response = Response<Body>;
    type Error = io::Error;
    type Future = Pin<Box<dyn Future<Output = io::Result<Response<Body>>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        Box::pin(self.clone().answer(request))
    }
}
