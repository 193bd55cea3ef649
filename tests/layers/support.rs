//! Requests to send, and what came back.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::{Request, Response};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::time::Instant;
use tower::util::BoxCloneSyncService;
use tower::{Layer, Service, ServiceExt};
use tower_llm_limits::{
    Body, BodyError, CallOptions, Entry, Event, LedgerLayer, LlmBuilder, Provider, Record, Refusal, RefusalReason,
    ResponseExt, Route,
};

use crate::provider::Scripted;

pub(crate) type Client = BoxCloneSyncService<Request<Body>, Response<Body>, io::Error>;

pub(crate) const CHAT: &str = "https://a.test/v1/chat/completions";

pub(crate) fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) fn wrap<L, S>(layer: L, inner: S) -> Client
where
    L: Layer<S>,
    L::Service: Service<Request<Body>, Response = Response<Body>, Error = io::Error, Future: Send>,
    L::Service: Clone + Send + Sync + 'static,
{
    Client::new(layer.layer(inner))
}

pub(crate) fn client(builder: LlmBuilder, provider: &Scripted) -> Client {
    wrap(builder.build().unwrap(), provider.clone())
}

pub(crate) fn route(name: &str) -> Route {
    route_of(name, Provider::openai())
}

pub(crate) fn route_of(name: &str, provider: Provider) -> Route {
    Route::new(name, provider).base_url(format!("https://{name}.test")).unwrap().api_key(format!("secret-{name}"))
}

pub(crate) fn post(url: &str, body: &Value) -> Request<Body> {
    Request::post(url).header("content-type", "application/json").body(body.to_string().into()).unwrap()
}

pub(crate) fn chat_with(fields: Value) -> Request<Body> {
    let mut body = json!({"model": "m", "messages": [{"role": "user", "content": "Hi"}]});
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    post(CHAT, &body)
}

pub(crate) fn chat() -> Request<Body> {
    chat_with(json!({}))
}

pub(crate) fn chat_stream() -> Request<Body> {
    chat_with(json!({"stream": true}))
}

pub(crate) fn prompt(words: usize) -> Value {
    json!([{"role": "user", "content": "the cat sat here ".repeat(words / 4)}])
}

pub(crate) fn with(mut request: Request<Body>, options: CallOptions) -> Request<Body> {
    request.extensions_mut().insert(options);
    request
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) head: Response<()>,
    pub(crate) text: String,
    pub(crate) error: Option<BodyError>,
    pub(crate) took: Duration,
}

impl Answer {
    pub(crate) fn status(&self) -> u16 {
        self.head.status().as_u16()
    }

    pub(crate) fn refusal(&self) -> Option<RefusalReason> {
        self.head.extensions().get::<Refusal>().map(Refusal::reason)
    }

    pub(crate) fn record(&self) -> Record {
        self.head.call_report().unwrap().record()
    }
}

pub(crate) async fn send(client: &Client, request: Request<Body>) -> Answer {
    let started = Instant::now();
    let (head, mut body) = client.clone().oneshot(request).await.unwrap().into_parts();
    let (mut bytes, mut error) = (Vec::new(), None);
    while let Some(frame) = body.frame().await {
        match frame {
            Ok(frame) => bytes.extend(frame.into_data().unwrap_or_default()),
            Err(cause) => error = Some(cause),
        }
    }
    let text = String::from_utf8_lossy(&bytes).into_owned();
    Answer { head: Response::from_parts(head, ()), text, error, took: started.elapsed() }
}

pub(crate) async fn send_many(
    client: &Client,
    count: usize,
    gap: Duration,
    make: fn() -> Request<Body>,
) -> Vec<Answer> {
    let mut calls = Vec::new();
    for _ in 0..count {
        let client = client.clone();
        calls.push(tokio::spawn(async move { send(&client, make()).await }));
        tokio::time::sleep(gap).await;
    }
    futures_util::future::try_join_all(calls).await.unwrap()
}

/// Collects whatever a callback is given.
#[derive(Clone)]
pub(crate) struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone + Send + 'static> Log<T> {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    pub(crate) fn writer(&self) -> impl Fn(&T) + Send + Sync + use<T> {
        let log = self.0.clone();
        move |item| log.lock().unwrap().push(item.clone())
    }

    pub(crate) fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }
}

impl Log<Entry> {
    pub(crate) fn layer(&self) -> LedgerLayer {
        LedgerLayer::new(self.writer())
    }

    pub(crate) fn records(&self) -> Vec<Record> {
        self.all()
            .into_iter()
            .filter_map(|entry| if let Entry::Call(record) = entry { Some(record) } else { None })
            .collect()
    }
}

pub(crate) type Events = Log<Event>;
