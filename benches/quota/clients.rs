//! This crate's layer, and the three things that people use instead.

use std::convert::Infallible;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use http::{Request, Response, StatusCode};
use http_body::Body;
use http_body_util::{BodyExt, Full};
use serde_json::Value;
use tokio::time::{Instant, sleep};
use tower::util::BoxCloneSyncService;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_llm_limits::sim::Simulator;
use tower_llm_limits::{Limits, LlmLayer};

use crate::cases::{Case, RPM, TPM};
use crate::traffic::Departure;

pub(crate) type Call = Request<Full<Bytes>>;
pub(crate) type Client = BoxCloneSyncService<Call, Response<Bytes>, Infallible>;

const MAX_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Stated,
    Learned,
    Sdk,
    Helper,
    Buckets,
}

impl Kind {
    pub(crate) const ALL: [Self; 5] = [Self::Stated, Self::Learned, Self::Sdk, Self::Helper, Self::Buckets];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Stated => "layer-stated",
            Self::Learned => "layer-learned",
            Self::Sdk => "sdk-retries",
            Self::Helper => "retry-helper",
            Self::Buckets => "fixed-buckets",
        }
    }

    pub(crate) fn is_ours(self) -> bool {
        matches!(self, Self::Stated | Self::Learned)
    }

    pub(crate) fn client(self, case: &Case, simulator: &Simulator, seed: u64) -> Client {
        let wire = simulator.clone().map_request(Departure::stamp);
        if self.is_ours() {
            let limits = if self == Self::Stated { case.stated() } else { Limits::new() };
            let layer = LlmLayer::builder().limits(limits.safety_factor(1.0)).max_wait(MAX_WAIT).build().unwrap();
            return collecting(layer.layer(wire));
        }
        let buckets = Mutex::new([Bucket::full(RPM), Bucket::full(TPM)]);
        let rival = Arc::new(Rival { wire: collecting(wire), rng: Mutex::new(Rng::with_seed(seed)), buckets });
        Client::new(service_fn(move |call| {
            let rival = Arc::clone(&rival);
            async move {
                Ok(match self {
                    Self::Helper => rival.retry_helper(call).await,
                    Self::Buckets => rival.fixed_buckets(call).await,
                    _ => rival.sdk_retries(call).await,
                })
            }
        }))
    }
}

fn collecting<S, B>(service: S) -> Client
where
    S: Service<Call, Response = Response<B>, Error = Infallible, Future: Send> + Clone + Send + Sync + 'static,
    B: Body<Data = Bytes, Error: Debug> + Send + 'static,
{
    Client::new(service.and_then(|response: Response<B>| async move {
        let (head, body) = response.into_parts();
        Ok(Response::from_parts(head, body.collect().await.unwrap().to_bytes()))
    }))
}

struct Rival {
    wire: Client,
    rng: Mutex<Rng>,
    buckets: Mutex<[Bucket; 2]>,
}

impl Rival {
    /// OpenAI's and Anthropic's SDKs: two retries, after the header's wait or a lightly jittered backoff.
    async fn sdk_retries(&self, call: Call) -> Response<Bytes> {
        self.retry(call, 3, |answer, backoff, roll| {
            let hint = header_hint(answer).filter(|&hint| hint <= 60.0);
            Some(hint.unwrap_or(backoff * (1.0 - 0.25 * roll)))
        })
        .await
    }

    /// Four attempts within 30 s. Any hint, Gemini's included, is a floor under full jitter.
    async fn retry_helper(&self, call: Call) -> Response<Bytes> {
        let mut left = MAX_WAIT.as_secs_f64();
        self.retry(call, 4, |answer, backoff, roll| {
            let wait = header_hint(answer).or_else(|| body_hint(answer)).unwrap_or(0.0).max(backoff * roll);
            left -= wait;
            (left >= 0.0).then_some(wait)
        })
        .await
    }

    /// A first-come queue on the true request and token limits, at characters ÷ 4, in front of the SDK.
    async fn fixed_buckets(&self, call: Call) -> Response<Bytes> {
        let costs = [1.0, call.body().size_hint().lower() as f64 / 4.0];
        let wait = {
            let mut buckets = self.buckets.lock().unwrap();
            let wait = buckets.iter_mut().zip(costs).map(|(bucket, cost)| bucket.wait(cost)).max().unwrap();
            if wait > MAX_WAIT {
                return Response::builder().status(StatusCode::TOO_MANY_REQUESTS).body(Bytes::new()).unwrap();
            }
            buckets.iter_mut().zip(costs).for_each(|(bucket, cost)| bucket.level -= cost);
            wait
        };
        sleep(wait).await;
        self.sdk_retries(call).await
    }

    async fn retry(
        &self,
        call: Call,
        attempts: u32,
        mut wait: impl FnMut(&Response<Bytes>, f64, f64) -> Option<f64>,
    ) -> Response<Bytes> {
        for attempt in 1..attempts {
            let Ok(answer) = self.wire.clone().oneshot(call.clone()).await;
            let (backoff, roll) = (0.25 * f64::from(1 << attempt), self.rng.lock().unwrap().f64());
            let passing = answer.status() == 429 || answer.status().is_server_error();
            let Some(seconds) = passing.then(|| wait(&answer, backoff, roll)).flatten() else { return answer };
            sleep(Duration::from_secs_f64(seconds)).await;
        }
        let Ok(answer) = self.wire.clone().oneshot(call).await;
        answer
    }
}

fn header_hint(answer: &Response<Bytes>) -> Option<f64> {
    let number = |name| answer.headers().get(name)?.to_str().ok()?.parse::<f64>().ok();
    number("retry-after-ms").map(|millis| millis / 1000.0).or_else(|| number("retry-after"))
}

fn body_hint(answer: &Response<Bytes>) -> Option<f64> {
    let body: Value = serde_json::from_slice(answer.body()).ok()?;
    let delay = body["error"]["details"].as_array()?.iter().find_map(|detail| detail["retryDelay"].as_str())?;
    delay.strip_suffix('s')?.parse().ok()
}

struct Bucket {
    per_minute: f64,
    level: f64,
    at: Instant,
}

impl Bucket {
    fn full(per_minute: u64) -> Self {
        Self { per_minute: per_minute as f64, level: per_minute as f64, at: Instant::now() }
    }

    fn wait(&mut self, cost: f64) -> Duration {
        let rate = self.per_minute / 60.0;
        self.level = self.per_minute.min(self.level + self.at.elapsed().as_secs_f64() * rate);
        self.at = Instant::now();
        Duration::from_secs_f64((cost - self.level).max(0.0) / rate)
    }
}
