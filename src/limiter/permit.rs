//! Permits, for SDKs that have no HTTP hook.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::{HeaderMap, StatusCode};

use super::spare_runtime::in_a_runtime;
use super::{Grant, Limiter};
use crate::admit::cost::{AdmissionRequest, ModelTerms, Patience, Target};
use crate::dialect::{Dialect, RequestFacts, judge_response};
use crate::provider::Provider;
use crate::types::units::{DEFAULT_WAIT, OUTAGE_WAIT, duration};
use crate::types::{CallOptions, Failure, InputEstimate, Price, Refusal, Usage, bounded_name};

/// Describes a call to [`Limiter::acquire`].
#[derive(Clone, Debug)]
#[must_use]
pub struct PermitRequest {
    provider: Provider,
    model: Arc<str>,
    route: Option<Arc<str>>,
    dialect: Option<Dialect>,
    input_tokens: u64,
    output_cap: Option<u64>,
    price: Option<Price>,
    options: CallOptions,
}

impl PermitRequest {
    /// A call to `model`, charged by the rule of `provider`.
    pub fn new(provider: Provider, model: &str) -> Self {
        let (model, options) = (bounded_name(model), CallOptions::new());
        Self { provider, model, route: None, dialect: None, input_tokens: 0, output_cap: None, price: None, options }
    }

    /// Names the quota, in place of the provider's name. Use a name for each account with the same provider.
    pub fn route(self, name: &str) -> Self {
        Self { route: Some(name.into()), ..self }
    }

    /// The format of the response, so that [`Permit::observe`] can read usage from it.
    pub fn dialect(self, dialect: Dialect) -> Self {
        Self { dialect: Some(dialect), ..self }
    }

    /// Your estimate of the prompt's tokens.
    pub fn input_tokens(self, tokens: u64) -> Self {
        Self { input_tokens: tokens, ..self }
    }

    /// The request's output cap.
    pub fn max_output_tokens(self, tokens: u64) -> Self {
        Self { output_cap: Some(tokens), ..self }
    }

    /// The price, for limits on spend.
    pub fn price(self, price: Price) -> Self {
        Self { price: Some(price), ..self }
    }

    /// The tenant, workload, priority, waiting time (65 s by default) and listener.
    pub fn options(self, options: CallOptions) -> Self {
        Self { options, ..self }
    }

    pub(crate) fn into_ask(self) -> AdmissionRequest {
        let Self { provider, model, route, dialect, input_tokens, output_cap, price, options } = self;
        let input_tokens = options.input_tokens.unwrap_or(input_tokens);
        let owner = route.unwrap_or_else(|| provider.name().into());
        let terms = ModelTerms { tariff: price.map(|price| Arc::new(price.into())), ..ModelTerms::default() };
        let model = Some(model);
        let facts =
            RequestFacts { dialect, priced: true, model, output_cap, copies: 1, input_tokens, ..Default::default() };
        AdmissionRequest {
            target: Arc::new(Target {
                owner,
                key_hash: 0,
                access: None,
                is_one_of_several: false,
                provider,
                limits: None,
                model: terms,
                is_llm: true,
            }),
            facts: Arc::new(facts),
            input: InputEstimate { raw: input_tokens, correction: None, stated: true },
            tenant: options.tenant,
            workload: options.workload,
            priority: options.priority.unwrap_or_default(),
            max_wait: options.max_wait.unwrap_or(DEFAULT_WAIT).min(options.deadline.unwrap_or(Duration::MAX)),
            patience: Patience {
                is_stated: options.max_wait.is_some(),
                brief_wait: options.max_wait.is_none().then(|| duration(OUTAGE_WAIT)),
                has_failed: false,
            },
            has_alternative: false,
            body_bytes: 0,
            ticket: None,
            listener: options.listener,
        }
    }
}

impl Limiter {
    /// Waits until the call fits every limit. Dropping the future gives up its place in the queue.
    ///
    /// It works on any executor. Outside Tokio, one thread of the process keeps the timers.
    ///
    /// # Errors
    /// If the call cannot start within its waiting time, can never fit, is not allowed its model, or finds the queue
    /// full.
    pub async fn acquire(&self, request: PermitRequest) -> Result<Permit, Refusal> {
        let ask = request.into_ask();
        let (target, facts) = (ask.target.clone(), ask.facts.clone());
        let mut grant = in_a_runtime(self.admit(ask)).await?;
        grant.sent();
        Ok(Permit { grant: Some(grant), target, facts, usage: None })
    }
}

/// The right to make one call, at once. Hold it until the response has ended.
///
/// Dropping it frees its slot. The tokens that it reserved stay spent, unless [`Self::observe`] has seen real usage.
///
/// ```
/// use http::{HeaderMap, StatusCode};
/// use tower_llm_limits::{Bound, Limiter, PermitRequest, Provider};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let limiter = Limiter::default();
/// let mut permit = limiter.acquire(PermitRequest::new(Provider::openai(), "gpt-4.1").input_tokens(900)).await?;
///
/// let mut headers = HeaderMap::new();
/// headers.insert("retry-after", "20".parse()?);
/// let failure = permit.observe(StatusCode::TOO_MANY_REQUESTS, &headers, b"");
/// assert!(failure.is_some_and(|failure| failure.is_retryable()));
/// assert_eq!(limiter.snapshot().pools()[0].binding_limit().map(|binding| binding.bound()), Some(Bound::Pause));
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
#[must_use = "dropping a permit ends its call"]
pub struct Permit {
    grant: Option<Grant>,
    target: Arc<Target>,
    facts: Arc<RequestFacts>,
    usage: Option<Usage>,
}

impl Permit {
    /// The tokens that were taken from the pool's limit on tokens a minute.
    pub fn reserved_tokens(&self) -> u64 {
        self.grant.as_ref().map_or(0, Grant::reserved_tokens)
    }

    /// Shows the limiter the response, so that it learns limits and heeds a throttle. Returns the failure, if it is one.
    ///
    /// Pass whatever the SDK exposes: the headers or the body may be empty.
    pub fn observe(&mut self, status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Option<Failure> {
        let now = SystemTime::now();
        let judgement = judge_response(&self.target.provider, self.facts.dialect, status, headers, body, now);
        self.usage = judgement.usage.or(self.usage);
        self.grant.as_mut()?.answered(&self.target.provider.readings(headers, now), judgement.failure.as_ref());
        judgement.failure
    }

    /// Ends the call, and corrects the reservation as the provider would. A count that is unknown stays as reserved.
    pub fn settle(mut self, usage: Usage) {
        self.usage = Some(usage);
    }

    /// Gives everything back, for a call that never reached the provider.
    pub fn refund(mut self) {
        if let Some(grant) = self.grant.take() {
            grant.unsent();
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(grant) = self.grant.take() {
            // The caller may have given no estimate of its prompt.
            self.usage.iter_mut().for_each(|usage| _ = self.target.model.clamp(&self.facts, None, usage));
            grant.settle(self.usage, 0);
        }
    }
}
