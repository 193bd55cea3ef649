//! Routes and prices for requests that go in a provider's batch job, and so never pass through the layers.

use std::convert::Infallible;
use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{Either, select};
use http::{Request, Response};
use http_body_util::BodyExt;
use tokio::sync::mpsc;
use tower_service::Service;

use super::stack::Stack;
use crate::admit::cost::AdmissionRequest;
use crate::call::{
    Body, BoxFuture, LlmService, Next, Outcome, Outgoing, ResponseExt, Stage, StageSource, Stages, Verdict,
};
use crate::dialect::{RequestFacts, with_model_added, with_model_in_path};
use crate::layer::fallback::FallbackLayer;
use crate::limiter::Limiter;
use crate::provider::Provider;
use crate::types::{Refusal, RefusalReason, Tariff, Usage};

const TIER: &str = "batch";
const LONGEST_WAIT_TO_HOLD: Duration = Duration::from_secs(5);

/// An [`LlmLayer`](crate::LlmLayer)'s routes and prices, for the lines of a job in a provider's batch API.
///
/// It sends nothing and writes no ledger. A job outlives the process that made it, so keeping track
/// of it is yours; `llm-limits batch --provider-batches` does that. Prices are those of the tier `batch`.
///
/// ```
/// use tower_llm_limits::{Body, LlmLayer, Price, Provider, ResponseExt, Route, Tariff};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let tariff = Tariff::new(Price::new(2.0, 8.0)).tier("batch", Price::new(1.0, 4.0));
/// let route = Route::new("main", Provider::openai()).base_url("https://api.openai.com")?.model_price("*", tariff);
/// let batch = LlmLayer::builder().routes([route]).build()?.provider_batch();
/// let request = || http::Request::post("/v1/chat/completions").body(Body::from(r#"{"model":"m","messages":[]}"#));
///
/// let line = batch.prepare(request()?).await?;
/// assert_eq!(line.request().uri(), "https://api.openai.com/v1/chat/completions");
///
/// let result = http::Response::new(r#"{"usage":{"prompt_tokens":0,"completion_tokens":1000}}"#.into());
/// let response = batch.settle(request()?, result).await;
/// assert_eq!(response.call_report().and_then(|report| report.record().cost), Some(0.004));
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct ProviderBatch {
    calls: Option<Arc<dyn Stage>>,
    fallback: Arc<FallbackLayer>,
    reservation: Arc<dyn Stage>,
}

/// A request as its route would get it, and what it could cost in a batch.
pub struct BatchLine {
    request: Request<Bytes>,
    terms: Arc<LineTerms>,
}

struct LineTerms {
    ask: AdmissionRequest,
    route: Option<Arc<str>>,
    model: Option<Arc<str>>,
    input_tokens: u64,
    most_cost: Option<f64>,
    /// The batch price as a share of the standard one.
    share: f64,
}

impl ProviderBatch {
    pub(super) fn of(stack: &Stack) -> Self {
        let calls = stack.calls.clone().map(|calls| Arc::new(calls) as _);
        Self { calls, fallback: Arc::new(stack.fallback.clone()), reservation: Arc::new(stack.reservation.clone()) }
    }

    /// The same with only the route of this name, which is where a job and its results are. `None` if there is none.
    pub fn on_route(&self, name: &str) -> Option<Self> {
        let route = self.fallback.routes().find(|route| route.name() == name)?;
        Some(Self { fallback: Arc::new(FallbackLayer::new([route.clone()])), ..self.clone() })
    }

    /// Gives the request to the first route that may take it.
    ///
    /// # Errors
    ///
    /// If no route may, or the route's credentials cannot be had.
    pub async fn prepare(&self, request: Request<Body>) -> Result<BatchLine, Refusal> {
        let (sender, mut sent) = mpsc::unbounded_channel();
        let unreadable = Refusal::new(RefusalReason::UnreadableBody);
        let (mut head, body) = match select(self.call(request, StandIn::Takes(sender)), pin!(sent.recv())).await {
            Either::Left((refused, _)) => return Err(refused.error_for_refusal().err().unwrap_or(unreadable)),
            Either::Right((request, _)) => request.ok_or(unreadable)?.into_parts(),
        };
        let terms: Arc<LineTerms> = std::mem::take(&mut head.extensions).remove().ok_or(unreadable)?;
        let body = body.collect().await.map_err(|_| unreadable)?.to_bytes();
        // A line has no path of its own in which to name a deployment.
        let in_path = terms.model.as_ref().filter(|model| with_model_in_path(head.uri.path(), model).is_some());
        let body = in_path.and_then(|model| with_model_added(&body, model)).unwrap_or(body);
        Ok(BatchLine { request: Request::from_parts(head, body), terms })
    }

    /// Reads the provider's `result` for a request. The response has a [`CallReport`](crate::CallReport), with the
    /// class of any failure and a record at the batch price.
    pub async fn settle(&self, request: Request<Body>, result: Response<Bytes>) -> Response<Body> {
        self.call(request, StandIn::Answers(result)).await
    }

    fn call(&self, request: Request<Body>, stand_in: StandIn) -> BoxFuture<'static, Response<Body>> {
        let rest: [Arc<dyn Stage>; 3] = [self.fallback.clone(), self.reservation.clone(), Arc::new(BatchPricing)];
        let stages = Stages::of(self.calls.iter().cloned().chain(rest));
        let call = LlmService::new(StageSource::Fixed(stages), stand_in).call(request);
        Box::pin(async move { call.await.unwrap_or_else(|never| match never {}) })
    }
}

impl BatchLine {
    /// With the route's address, credentials and name for the model.
    pub fn request(&self) -> &Request<Bytes> {
        &self.request
    }

    /// The route's name.
    pub fn route(&self) -> Option<&str> {
        self.terms.route.as_deref()
    }

    /// The route's provider, or else the host's.
    pub fn provider(&self) -> &Provider {
        &self.terms.ask.target.provider
    }

    /// The model, as the route names it.
    pub fn model(&self) -> Option<&str> {
        self.terms.model.as_deref()
    }

    /// The prompt's estimate.
    pub fn input_tokens(&self) -> u64 {
        self.terms.input_tokens
    }

    /// The most that it can cost. `None` if its model has no price.
    pub fn most_cost(&self) -> Option<f64> {
        self.terms.most_cost
    }

    /// Its model's prices.
    pub fn tariff(&self) -> Option<&Tariff> {
        self.terms.ask.target.model.tariff.as_deref()
    }

    /// [Holds](Limiter::hold) `amount` for a job of lines like this one, against the caps that this line would meet.
    ///
    /// # Errors
    ///
    /// As for a call: if a cap has less than that left, or the model is not allowed or needs a price. It does not wait
    /// for a cap to reset.
    pub async fn hold(&self, limiter: &Limiter, id: &str, amount: f64) -> Result<(), Refusal> {
        let mut ask = AdmissionRequest { max_wait: LONGEST_WAIT_TO_HOLD, ..self.terms.ask.clone() };
        // A job takes no tokens from the pool. One with no price stays a call to a model, which a cap refuses.
        Arc::make_mut(&mut ask.facts).priced &= self.tariff().is_none();
        limiter.hold_for(id, ask, amount).await
    }
}

impl fmt::Debug for BatchLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchLine").field("route", &self.route()).field("model", &self.model()).finish_non_exhaustive()
    }
}

impl LineTerms {
    fn of(request: &Outgoing) -> Self {
        let ask = request.admission_request();
        let (target, facts, input_tokens) = (&ask.target, request.facts(), ask.input.tokens());
        let largest = Usage::new().with_input(input_tokens).with_output(target.model.most_output(facts));
        let cost = |tier| target.model.tariff.as_ref()?.cost(tier, &largest);
        let share = cost(Some(TIER)).zip(cost(None)).map(|(batch, standard)| batch / standard);
        let share = share.filter(|share| share.is_finite()).unwrap_or(1.0);
        let in_batch = RequestFacts { tier: Some(TIER.into()), ..facts.clone() };
        let most_cost = target.model.range(&in_batch, input_tokens, 0.0).map(|range| range.worst * share);
        let route = request.context.assignment.route.as_ref().map(|route| route.settings().name.clone());
        Self { route, model: facts.model.clone(), input_tokens, most_cost, share, ask }
    }
}

#[derive(Debug)]
struct BatchPricing;

impl Stage for BatchPricing {
    fn run<'a>(&'a self, request: &'a Outgoing, mut next: Next<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            let (terms, mut request) = (Arc::new(LineTerms::of(request)), request.clone());
            request.head.extensions.insert(terms.clone());
            // A job's results say nothing of the route's health now.
            request.context.assignment.health = None;
            // A job is a tier of its own, so a low priority must not put its lines on flex.
            Arc::make_mut(&mut request.context.options).priority = None;
            let outcome = next.once().run(&request).await;

            let mut usage = request.reported_usage();
            // OpenAI's results name the standard tier, though they are billed as a batch.
            usage.iter_mut().for_each(|usage| usage.detail.tier = None);
            let state = &mut *request.context.call.state();
            let cost = |tier| terms.ask.target.model.tariff.as_ref()?.cost(tier, &usage?);
            let estimate = state.record.cost.filter(|_| matches!(outcome.verdict, Verdict::Served));
            let batch = cost(Some(TIER)).or(estimate.map(|it| it * terms.share));
            let record = &mut state.record;
            record.cost = batch;
            record.saved =
                terms.ask.target.model.tariff.as_ref().zip(usage).and_then(|(it, usage)| it.saving(TIER, usage));
            (record.service_tier, record.reserved_tokens, record.model_latency_ms) = (Some(TIER.into()), None, None);
            outcome
        })
    }
}

/// Stands where the HTTP client would.
#[derive(Clone)]
enum StandIn {
    Takes(mpsc::UnboundedSender<Request<Body>>),
    Answers(Response<Bytes>),
}

impl Service<Request<Body>> for StandIn {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut task::Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        match self {
            Self::Takes(sender) => {
                sender.send(request).ok();
                Box::pin(std::future::pending())
            }
            Self::Answers(result) => Box::pin(std::future::ready(Ok(result.clone().map(Body::from)))),
        }
    }
}
