use std::fmt;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use super::stack::Stack;
use super::{Config, LlmBuilder, ProviderBatch};
use crate::call::{CallLayer, StageSource, Stages, stage_layer};
use crate::limiter::Limiter;
use crate::types::snapshot::Snapshot;
use crate::types::{ConfigError, lock};

/// Fallback, retry, token reservation, rate limit and stream guard, in that order.
///
/// It needs no configuration: providers are recognised by host, and limits are learned from their answers. Every
/// clone, and every service made from one, shares the same limits and budgets.
///
/// ```
/// use tower::{Layer, ServiceExt, service_fn};
/// use tower_llm_limits::{Body, Limits, LlmLayer, RefusalReason, ResponseExt};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let provider = service_fn(|_: http::Request<Body>| async { http::Response::builder().body(Body::from("{}")) });
/// let client = LlmLayer::builder().limits(Limits::new().tpm(1_000)).build()?.layer(provider);
///
/// let body = Body::from(r#"{"model":"gpt-4.1","max_tokens":5000,"messages":[]}"#);
/// let request = http::Request::post("https://api.openai.com/v1/chat/completions").body(body)?;
/// let refusal = client.oneshot(request).await?.error_for_refusal().unwrap_err();
/// assert_eq!(refusal.reason(), RefusalReason::ExceedsLimit);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct LlmLayer {
    stages: Arc<RwLock<Arc<Stages>>>,
    /// What the stages were made from.
    stack: Arc<Mutex<Stack>>,
    limiter: Limiter,
}

impl LlmLayer {
    /// All five layers with their defaults.
    pub fn new() -> Self {
        Self::of(Stack::default())
    }

    /// Starts from the defaults.
    pub fn builder() -> LlmBuilder {
        LlmBuilder::default()
    }

    pub(super) fn of(stack: Stack) -> Self {
        let (stages, limiter) = (Arc::new(RwLock::new(stack.assemble())), stack.rate_limit.limiter().clone());
        Self { stages, stack: Arc::new(Mutex::new(stack)), limiter }
    }

    /// The limiter, for snapshots, permits and changing limits while running.
    pub fn limiter(&self) -> &Limiter {
        &self.limiter
    }

    /// The limiter's [snapshot](Limiter::snapshot), with the mode and each route's health.
    pub fn snapshot(&self) -> Snapshot {
        let stack = lock(&self.stack);
        let (mode, routes) = (stack.calls.as_ref().map(CallLayer::mode_in_force), stack.fallback.health());
        drop(stack);
        Snapshot { mode: Some(mode.unwrap_or_default()), routes, ..self.limiter.snapshot() }
    }

    /// The routes and prices as they are now, for work that goes through a provider's batch API.
    pub fn provider_batch(&self) -> ProviderBatch {
        ProviderBatch::of(&lock(&self.stack))
    }

    /// Puts `config` in force, for every clone and every service made from one.
    ///
    /// It replaces each setting that a [`Config`] has a key for, the routes included, and a key that it lacks goes back
    /// to its default. What only code can set stays: the ledger, listeners, hooks, the estimator, `trust_headers`,
    /// `errors_as_responses` and `require_prices`. So do counts, queues, what was learned, and what the
    /// [`Limiter`]'s setters set, which goes over `config`. A call that has begun keeps
    /// its routes and its times, but follows the new limits while it waits.
    ///
    /// It blocks while it reads the catalog and key files.
    ///
    /// ```
    /// use tower_llm_limits::{Config, LlmLayer};
    ///
    /// let layer = LlmLayer::new();
    /// layer.reconfigure(toml::from_str::<Config>("tenants.acme = { tpm = 20000 }")?)?;
    /// assert_eq!(layer.snapshot().scopes()[0].name(), Some("acme"));
    ///
    /// let error = layer.reconfigure(toml::from_str("state = 'counts.json'")?).unwrap_err();
    /// assert_eq!(error.key(), "state");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Names a key that is wrong, or that cannot change while running: `state`, the `redis` keys, and how the provider
    /// of a route counts. Nothing has changed then.
    pub fn reconfigure(&self, config: Config) -> Result<(), ConfigError> {
        self.reconfigure_with(config.into_builder()?)
    }

    /// Like [`reconfigure`](Self::reconfigure), with settings from code.
    ///
    /// What only code can set stays, unless `builder` has its own. The limiter stays too: if `builder` was given
    /// another, only that one's settings are taken.
    ///
    /// # Errors
    ///
    /// Names a setting that is wrong, or that cannot change while running. Nothing has changed then.
    pub fn reconfigure_with(&self, builder: LlmBuilder) -> Result<(), ConfigError> {
        let mut running = lock(&self.stack);
        *running = running.successor(builder)?;
        let stages = running.assemble();
        *self.stages.write().unwrap_or_else(PoisonError::into_inner) = stages;
        Ok(())
    }
}

impl Default for LlmLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for LlmLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LlmLayer").field("stages", &self.stages().current()).finish_non_exhaustive()
    }
}

stage_layer!(LlmLayer, |layer| StageSource::Replaceable(layer.stages.clone()));
