//! The limiter on paused time.

mod learning;
mod limits;
mod properties;
mod queue;
#[cfg(feature = "sim")]
mod simulated;
mod threads;
mod undocumented;
mod waits;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use super::{Grant, Limiter, PermitRequest};
use crate::admit::cost::AdmissionRequest;
use crate::admit::limits::Limits;
use crate::provider::Provider;
use crate::types::units::NEAR;
use crate::types::{Bound, Failure, FailureClass, Meter, Priority, Reading, Refusal, Usage};

const MINUTE: Duration = Duration::from_secs(60);

/// How long after the first call a provider's full bucket is taken to begin to refill.
const TRANSIT: f64 = NEAR;

fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

fn limiter(limits: Limits) -> Limiter {
    Limiter::new(limits.safety_factor(1.0))
}

/// A call to model `m` that waits as long as it takes.
fn call(provider: Provider, input: u64, cap: u64) -> AdmissionRequest {
    let options = crate::CallOptions::new().max_wait(Duration::MAX);
    PermitRequest::new(provider, "m").input_tokens(input).max_output_tokens(cap).options(options).into_ask()
}

/// A call that is charged exactly `tokens`, for good.
fn costing(tokens: u64) -> AdmissionRequest {
    call(Provider::openai(), 1, tokens)
}

impl AdmissionRequest {
    fn within(self, seconds: f64) -> Self {
        Self { max_wait: secs(seconds), ..self }
    }

    fn of(self, tenant: &str) -> Self {
        Self { tenant: Some(tenant.into()), ..self }
    }

    fn doing(self, workload: &str) -> Self {
        Self { workload: Some(workload.into()), ..self }
    }

    fn at(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    fn on(mut self, model: &str) -> Self {
        Arc::make_mut(&mut self.facts).model = Some(model.into());
        self
    }
}

fn used(input: u64, output: u64) -> Option<Usage> {
    Some(Usage::new().with_input(input).with_output(output))
}

fn tokens_left(limit: u64, remaining: u64) -> [Reading; 1] {
    [Reading {
        meter: Meter::Tokens,
        limit: Some(limit),
        remaining: Some(remaining),
        reset: None,
        window: Some(MINUTE),
    }]
}

fn hinted(class: FailureClass, seconds: f64) -> Failure {
    Failure { hint: Some(secs(seconds)), ..Failure::new(class) }
}

impl Limiter {
    fn at_once(&self, ask: AdmissionRequest) -> Result<Grant, Refusal> {
        self.admit(ask.within(0.0)).now_or_never().expect("a call that cannot wait is decided at once")
    }

    /// Admits a call that must fit at once, and leaves it open with its headers in.
    fn open(&self, ask: AdmissionRequest) -> Grant {
        let mut grant = self.at_once(ask).expect("there is room");
        grant.answered(&[], None);
        grant
    }

    /// Queues a call, which succeeds `takes` seconds after its admission. Yields the seconds that it waited.
    fn start(&self, ask: AdmissionRequest, takes: f64) -> JoinHandle<Result<f64, Refusal>> {
        let (limiter, asked) = (self.clone(), Instant::now());
        tokio::spawn(async move {
            let mut grant = limiter.admit(ask).await?;
            let waited = asked.elapsed().as_secs_f64();
            grant.answered(&[], None);
            sleep(secs(takes)).await;
            Ok(waited)
        })
    }

    async fn wait_of(&self, ask: AdmissionRequest) -> f64 {
        self.start(ask, 0.0).await.unwrap().unwrap()
    }

    fn available(&self, bound: Bound) -> f64 {
        self.snapshot().pools()[0].limit(bound).expect("the pool has that limit").available()
    }
}

async fn waits(calls: Vec<JoinHandle<Result<f64, Refusal>>>) -> Vec<f64> {
    let mut waits = Vec::new();
    for call in calls {
        waits.push(call.await.unwrap().unwrap());
    }
    waits
}

#[track_caller]
fn assert_near(actual: f64, expected: f64, tolerance: f64) {
    assert!((actual - expected).abs() <= tolerance, "{actual} is not within {tolerance} of {expected}");
}
