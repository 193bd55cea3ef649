//! Estimates a prompt before it is sent, and corrects the estimate from reported usage.
//!
//! The layer only leaves a `Pricer` in the call. `call/attempt/admission.rs` reserves with it, and `lifecycle.rs` beside it
//! settles.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use http::request::Parts;

use crate::admit::cost::ModelHistory;
use crate::call::{Context, InnerPricer, Mergeable, Policy, Pricer, Read, Stage, stage_layer};
use crate::dialect::{Estimator, RequestFacts, count_input};
use crate::types::{Capability, Correction, InputEstimate, lock};

/// Callers choose model names, so the corrections kept for them are bounded.
const MOST_MODELS: usize = 1024;

/// Prices each request as its provider will, and settles once against the usage that it reports.
///
/// It reads the model, the prompt's size and the output cap. A [`RateLimitLayer`](crate::RateLimitLayer) reserves from
/// that, and the reservation is settled when the response ends or is dropped. Reported usage corrects later
/// estimates for each model. Without a limiter, estimate and usage are still in the [`CallReport`](crate::CallReport).
///
/// ```
/// use tower_llm_limits::{Estimator, TokenReservationLayer};
///
/// struct Words;
///
/// impl Estimator for Words {
///     fn count(&self, _model: Option<&str>, text: &str) -> u64 {
///         text.split_whitespace().count() as u64
///     }
/// }
///
/// let layer = TokenReservationLayer::new().estimator(Words);
/// ```
#[derive(Clone, Default)]
pub struct TokenReservationLayer(Arc<Estimates>);

#[derive(Default)]
struct Estimates {
    estimator: Option<Arc<dyn Estimator>>,
    by_model: Mutex<HashMap<Option<Arc<str>>, Corrections>>,
}

/// Kept apart, because tools add hundreds of tokens on some providers.
#[derive(Default)]
struct Corrections {
    plain: Arc<Correction>,
    with_tools: Arc<Correction>,
    history: Arc<ModelHistory>,
}

impl TokenReservationLayer {
    /// Uses the default estimate: one pass over the prompt, with no tokenizer.
    pub fn new() -> Self {
        Self::default()
    }

    /// Counts the prompt's text with this instead. It runs on the caller's task, once for each call.
    #[must_use]
    pub fn estimator(self, estimator: impl Estimator) -> Self {
        Self(Arc::new(Estimates { estimator: Some(Arc::new(estimator)), ..Estimates::default() }))
    }

    /// Goes on with what `running` has learned, unless the estimator is another one.
    pub(crate) fn succeeding(self, running: &Self) -> Self {
        let is_running = |new: &Arc<_>| running.0.estimator.as_ref().is_some_and(|old| Arc::ptr_eq(old, new));
        if self.0.estimator.as_ref().is_none_or(is_running) { running.clone() } else { self }
    }
}

impl Mergeable for TokenReservationLayer {
    fn and(&self, later: &Self) -> Self {
        let estimator = later.0.estimator.clone().or(self.0.estimator.clone());
        Self(Arc::new(Estimates { estimator, by_model: Mutex::default() }))
    }
}

impl Pricer for Estimates {
    fn estimate(&self, read: &Read) -> InputEstimate {
        let facts = &read.facts;
        let raw = match self.estimator.as_deref().zip(read.body.as_deref()) {
            Some((estimator, body)) => *read.counted.get_or_init(|| count_input(facts, body, estimator)),
            None => facts.input_tokens,
        };
        let has_tools = facts.needs.contains(Capability::Tools);
        let correction = self.of_model(facts, |known| if has_tools { &known.with_tools } else { &known.plain });
        InputEstimate { raw, correction: Some(correction), stated: false }
    }

    fn history(&self, facts: &RequestFacts) -> Arc<ModelHistory> {
        self.of_model(facts, |known| &known.history)
    }
}

impl Estimates {
    fn of_model<T>(&self, facts: &RequestFacts, pick: impl FnOnce(&Corrections) -> &Arc<T>) -> Arc<T> {
        let mut corrections = lock(&self.by_model);
        if corrections.len() >= MOST_MODELS && !corrections.contains_key(&facts.model) {
            corrections.clear();
        }
        pick(corrections.entry(facts.model.clone()).or_default()).clone()
    }
}

impl fmt::Debug for TokenReservationLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TokenReservationLayer").finish_non_exhaustive()
    }
}

impl Stage for TokenReservationLayer {
    fn add_to(&self, policy: &mut Policy) {
        policy.pricer = Some(self.0.clone());
    }

    fn enter(&self, _: &mut Context, head: &mut Parts) {
        if let Some(InnerPricer(wanted)) = head.extensions.remove() {
            wanted.get_or_init(|| self.0.clone());
        }
    }
}

stage_layer!(TokenReservationLayer);
