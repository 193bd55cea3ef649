//! The layer only leaves its limiter in the call. `call/attempt/admission.rs` asks it before each attempt, and `admit`
//! decides.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;

use super::Oversized;
use crate::admit::limits::Limits;
use crate::call::{Context, InnerPricer, LimiterRef, Outgoing, Policy, Stage, StageSource, stage_layer};
use crate::limiter::Limiter;
use crate::types::{ConfigError, Refusal};

/// Queues each attempt until requests, tokens and a concurrency slot all fit.
///
/// Stated limits are ceilings. What they leave out is learned from the provider's headers, or from its 429s. A slot
/// is held until the response body ends. A call that cannot start within its `max_wait` gets a [`Refusal`], and at
/// once where that is certain.
///
/// Outside a [`FallbackLayer`](crate::FallbackLayer) it still admits every attempt, but a call must first pass its
/// default limits, before any route is known.
///
/// Every clone, and every service made from one, shares the same [`Limiter`].
///
/// ```
/// use tower_llm_limits::{Limits, RateLimitLayer};
///
/// let layer = RateLimitLayer::new(Limits::new().rpm(500).tpm(30_000).concurrency(16));
/// assert_eq!(layer.limiter().snapshot().queue_depth(), 0);
/// ```
#[derive(Clone)]
pub struct RateLimitLayer(Arc<LimiterRef>);

impl RateLimitLayer {
    /// Applies these limits to each pool, which is usually one model at one provider.
    pub fn new(limits: Limits) -> Self {
        Limiter::new(limits).into()
    }

    /// The limiter, for snapshots, permits and changing limits while running.
    pub fn limiter(&self) -> &Limiter {
        &self.0.limiter
    }

    /// Lets `hook` offer a smaller body for a request that a token limit is about to refuse.
    ///
    /// The change shows as [`Event::Shrunk`](crate::Event::Shrunk) and in the call's record.
    #[must_use]
    pub fn shrink_with(self, hook: impl Fn(&Oversized<'_>) -> Option<Bytes> + Send + Sync + 'static) -> Self {
        let shrink = move |request: &Outgoing, refusal: &Refusal| hook(&Oversized { request, refusal });
        Self(Arc::new(LimiterRef { shrink: Some(Arc::new(shrink)), ..LimiterRef::clone(&self.0) }))
    }

    /// A shrink hook that lowers the output cap by as much as it takes to fit, but never below `floor`.
    #[must_use]
    pub fn lower_output_cap(self, floor: u64) -> Self {
        self.shrink_with(move |request| request.with_cap_that_fits(floor))
    }

    /// Takes the hook of `earlier`, if it has none.
    pub(crate) fn or_hook_of(&self, earlier: &Self) -> Self {
        let shrink = self.0.shrink.clone().or(earlier.0.shrink.clone());
        Self(Arc::new(LimiterRef { shrink, ..LimiterRef::clone(&self.0) }))
    }
}

impl Default for RateLimitLayer {
    fn default() -> Self {
        Self::new(Limits::new())
    }
}

impl From<Limiter> for RateLimitLayer {
    fn from(limiter: Limiter) -> Self {
        let max_queue_bytes = limiter.read_settings(|settings| settings.max_queue_bytes);
        Self(Arc::new(LimiterRef { limiter, max_queue_bytes, shrink: None }))
    }
}

impl fmt::Debug for RateLimitLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitLayer").field("limiter", &self.0.limiter).finish_non_exhaustive()
    }
}

impl Stage for RateLimitLayer {
    fn add_to(&self, policy: &mut Policy) {
        if !policy.limiters.iter().any(|handle| handle.limiter.same_as(&self.0.limiter)) {
            policy.limiters.push(self.0.clone());
        }
    }

    fn enter(&self, context: &mut Context, _: &mut Parts) {
        context.call.counters.get_or_init(|| self.0.limiter.calls.clone());
    }
}

/// The layer as one service has it, when it is stacked by hand.
struct ByHand(RateLimitLayer, InnerPricer);

impl fmt::Debug for ByHand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Stage for ByHand {
    fn check(&self) -> Result<(), ConfigError> {
        self.0.limiter().read_settings(|settings| settings.defaults.check()).map_err(|error| error.within("limits"))
    }

    fn add_to(&self, policy: &mut Policy) {
        self.0.add_to(policy);
    }

    fn enter(&self, context: &mut Context, head: &mut Parts) {
        self.0.enter(context, head);
        if context.policy.pricer.is_some() {
            return;
        }
        match self.1.0.get() {
            Some(pricer) => Arc::make_mut(&mut context.policy).pricer = Some(pricer.clone()),
            None => _ = head.extensions.get_or_insert_with(|| self.1.clone()),
        }
    }
}

stage_layer!(RateLimitLayer, |layer| StageSource::of(ByHand(layer.clone(), InnerPricer::default())));
