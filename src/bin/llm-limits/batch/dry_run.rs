//! Estimates a run by rehearsing it on a paused clock: the same layers, over a stand-in for the provider.
//!
//! So routes, limits, prices and caps count exactly as they will, and there is no second model of them to keep true.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fmt;
use std::fs::File;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response};
use http_body_util::BodyExt;
use indicatif::ProgressBar;
use jiff::SignedDuration;
use serde_json::{Value, json};
use tokio::time::Instant;
use tower::util::BoxCloneService;
use tower::{Layer, ServiceExt, service_fn};
use tower_llm_limits::{Body, Bound, CallReport, Record, ResponseExt, TokenReservationLayer};

use super::client::Client;
use super::progress::{BatchProgress, Tally};
use super::survey::Survey;
use super::tiers::TierCosts;
use super::{BatchArgs, Fallible, about};

const OUTPUT_WITHOUT_A_CAP: u64 = 1000;

#[derive(Debug, Default)]
pub(super) struct Estimate {
    pub(super) tally: Tally,
    pub(super) input_tokens: u64,
    pub(super) output_tokens: u64,
    pub(super) unpriced: u64,
    pub(super) time: Duration,
    pub(super) tiers: TierCosts,
    /// How many calls each limit held back.
    waits: BTreeMap<Bound, u64>,
    latency: Duration,
}

pub(super) fn run(args: &BatchArgs, bar: &ProgressBar, warn: &mut dyn FnMut(String)) -> Fallible<Estimate> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
    runtime.block_on(async {
        let (output, latency) = (args.assume_output, args.assume_latency);
        let client = &Client::rehearsing(
            args,
            BoxCloneService::new(service_fn(move |request| answer(request, output, latency))),
        )?;
        let results =
            args.results.exists().then(|| File::open(&args.results)).transpose().map_err(about(&args.results))?;
        let Survey { mut pending, tally, .. } = Survey::take(args, results.as_ref(), warn)?;

        let (started, mut progress) = (Instant::now(), BatchProgress::start(bar, tally, warn));
        let mut estimate = Estimate { latency, ..Estimate::default() };
        let calls = stream::iter(std::iter::from_fn(|| pending.next().transpose())).map(|next| async move {
            let (request, _) = next?;
            std::io::Result::Ok((client.send(&request).await, request))
        });
        let mut calls = calls.buffer_unordered(args.window.get());
        while let Some(call) = calls.next().await {
            let (answer, request) = call.map_err(about(&args.requests))?;
            progress.count(&request, &answer);
            if answer.failure.is_none() {
                estimate.add(&answer.record);
                estimate.tiers.add(client, &request, &answer.record).await;
            }
        }
        Ok(Estimate { tally: progress.tally, time: started.elapsed(), ..estimate })
    })
}

/// Reports the prompt's estimate as its usage.
async fn answer(request: Request<Body>, output: Option<u64>, latency: Duration) -> reqwest::Result<Response<Body>> {
    let (mut head, body) = request.into_parts();
    let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let is_embedding = head.uri.path().to_ascii_lowercase().contains("embed");
    let inputs = if is_embedding { count_inputs(&body) } else { 0 };

    head.extensions.clear();
    let nobody = service_fn(|_: Request<Body>| async { Ok::<_, Infallible>(Response::new(Body::from("{}"))) });
    let Ok(read) = TokenReservationLayer::new().layer(nobody).oneshot(Request::from_parts(head, body.into())).await;
    let record = read.call_report().map(CallReport::record).unwrap_or_default();
    let output = match (output, record.max_output_tokens) {
        _ if is_embedding => 0,
        (Some(assumed), Some(cap)) => assumed.min(cap),
        (assumed, cap) => assumed.or(cap).unwrap_or(OUTPUT_WITHOUT_A_CAP),
    };

    tokio::time::sleep(latency).await;
    // Merged calls each need a vector of their own, under OpenAI's key or Gemini's.
    let vectors: Vec<Value> = (0..inputs).map(|index| json!({"index": index})).collect();
    let usage = json!({"prompt_tokens": record.estimated_input_tokens, "completion_tokens": output});
    let mut response =
        Response::new(Body::from(json!({"data": vectors, "embeddings": vectors, "usage": usage}).to_string()));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Ok(response)
}

pub(super) fn count_inputs(body: &[u8]) -> usize {
    let body: Value = serde_json::from_slice(body).unwrap_or_default();
    body["input"].as_array().or(body["requests"].as_array()).map_or(1, Vec::len)
}

impl Estimate {
    /// Whether a stated limit sets the time.
    pub(super) fn is_bound(&self) -> bool {
        !self.waits.is_empty()
    }

    fn add(&mut self, record: &Record) {
        self.input_tokens += record.actual_input_tokens.unwrap_or(0);
        self.output_tokens = self.output_tokens.saturating_add(record.actual_output_tokens.unwrap_or(0));
        self.unpriced += u64::from(record.cost.is_none());
        if let Some(bound) = record.bound.filter(|&bound| bound != Bound::Ramp) {
            *self.waits.entry(bound).or_default() += 1;
        }
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Tally { lines, served, served_before, rejected_before, failed, bad, cost } = self.tally;
        write!(f, "To send        {served} of {lines} lines")?;
        let others = [
            (served_before, "served before"),
            (rejected_before, "rejected before"),
            (failed, "would be refused"),
            (bad, "bad"),
        ];
        for (count, what) in others.into_iter().filter(|&(count, _)| count > 0) {
            write!(f, ", {count} {what}")?;
        }
        writeln!(f, "\nInput tokens   {}\nOutput tokens  {}", self.input_tokens, self.output_tokens)?;
        match (cost, self.unpriced) {
            (Some(cost), 0) => writeln!(f, "Cost           {cost:.4}")?,
            (Some(cost), unpriced) => writeln!(f, "Cost           {cost:.4}, and {unpriced} calls with no price")?,
            (None, _) => writeln!(f, "Cost           unknown without a price in --config")?,
        }
        let time = SignedDuration::from_secs(self.time.as_secs_f64().ceil() as i64);
        write!(f, "Time           {time:#} at {:?} a call, ", self.latency)?;
        match self.waits.iter().max_by_key(|&(_, calls)| calls) {
            Some((bound, _)) => write!(f, "bound by {bound}"),
            None => write!(f, "or more under limits that are not stated"),
        }
    }
}
