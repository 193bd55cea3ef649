//! The layers that a builder makes, with their state.

use std::sync::Arc;

use super::LlmBuilder;
use super::config::StoreConfig;
use crate::admit::limits::Limits;
use crate::call::{CallLayer, Mergeable, Stage, Stages};
use crate::layer::fallback::FallbackLayer;
use crate::layer::guard::StreamGuardLayer;
use crate::layer::ledger::LedgerLayer;
use crate::layer::limit::RateLimitLayer;
use crate::layer::merge::MergeEmbeddingsLayer;
use crate::layer::reserve::TokenReservationLayer;
use crate::layer::retry::ClassifiedRetryLayer;
use crate::limiter::{Limiter, LimiterBuilder};
use crate::route::{Route, RouteSettings};
use crate::types::ConfigError;

#[derive(Default)]
pub(super) struct Stack {
    pub(super) calls: Option<CallLayer>,
    ledger: Option<LedgerLayer>,
    merge: Option<MergeEmbeddingsLayer>,
    pub(super) fallback: FallbackLayer,
    retry: ClassifiedRetryLayer,
    pub(super) reservation: TokenReservationLayer,
    pub(super) rate_limit: RateLimitLayer,
    guard: StreamGuardLayer,
    requires_prices: bool,
    expects_confined: bool,
    store: StoreConfig,
    output_floor: Option<u64>,
}

impl Stack {
    /// Touches no limiter and no store until all else is known to be right.
    pub(super) fn start(builder: LlmBuilder) -> Result<Self, ConfigError> {
        let (mut stack, settings) = (Self::without_limiter(&builder)?, limiter_settings(&builder));
        stack.check_prices(&settings)?;
        let Some(given) = builder.rate_limit else {
            let needs_state = stack.needs_state(&settings);
            let limiter = stack.store.open(settings, needs_state)?;
            stack.open_owners(&limiter)?;
            return Ok(Self { rate_limit: limiter.into(), ..stack });
        };
        if let Some(key) = stack.store.difference(&StoreConfig::default()) {
            return Err(ConfigError::new(key, "cannot apply to the limiter that `rate_limit` was given"));
        }
        builder.limits.iter().try_for_each(|limits| given.limiter().check_layer_limits(limits))?;
        stack.open_owners(given.limiter())?;
        if builder.limits.is_some() || builder.file.is_some() {
            given.limiter().replace_settings(settings.into_settings()?, builder.limits);
        }
        Ok(Self { rate_limit: on_limiter(given.limiter(), &given), ..stack })
    }

    /// Takes over all that this stack has counted and learned, and what only code can set if `builder` lacks it.
    pub(super) fn successor(&self, builder: LlmBuilder) -> Result<Self, ConfigError> {
        let (next, settings) = (Self::without_limiter(&builder)?, limiter_settings(&builder));
        let next = Self { requires_prices: next.requires_prices || self.requires_prices, ..next };
        next.check_prices(&settings)?;
        let limiter = self.rate_limit.limiter();
        let given = builder.rate_limit.unwrap_or_else(|| self.rate_limit.clone());
        let has_other_store = !given.limiter().same_as(limiter) && given.limiter().has_store();
        let moved = builder.file.and(next.store.difference(&self.store)).or(has_other_store.then_some("rate_limit"));
        if let Some(key) = moved {
            return Err(ConfigError::new(key, "cannot change while running, so it needs a restart"));
        }
        if next.needs_state(&settings) {
            self.store.check_is_kept()?;
        }
        next.open_owners(limiter)?;
        check_counting(&next.fallback, &self.fallback)?;
        let mut settings = settings.into_settings()?;

        // These beat the limits that calls under way bring with their routes, even where the new route states none.
        let routes = next.fallback.routes().map(Route::settings);
        settings.routes =
            routes.map(|route| (route.name.clone(), route.limits.as_deref().cloned().unwrap_or_default())).collect();
        limiter.replace_settings(settings, builder.limits);
        let calls = next.calls.or(self.calls.as_ref().map(|_| CallLayer::new()));
        Ok(Self {
            calls: calls.map(|calls| self.calls.iter().fold(calls, CallLayer::succeeding)),
            ledger: next.ledger.or(self.ledger.clone()),
            fallback: next.fallback.succeeding(&self.fallback),
            retry: next.retry.succeeding(&self.retry),
            reservation: next.reservation.succeeding(&self.reservation),
            rate_limit: on_limiter(limiter, &given).or_hook_of(&self.rate_limit),
            store: self.store.clone(),
            ..next
        })
    }

    fn without_limiter(builder: &LlmBuilder) -> Result<Self, ConfigError> {
        let stack = Self {
            calls: builder.calls.as_ref().map(CallLayer::afresh),
            ledger: builder.ledger.clone(),
            merge: builder.merge.as_ref().map(MergeEmbeddingsLayer::afresh),
            fallback: fallback(builder)?,
            retry: builder.retry.afresh(),
            reservation: builder.reservation.afresh(),
            rate_limit: RateLimitLayer::default(),
            guard: builder.guard.clone(),
            requires_prices: builder.requires_prices,
            expects_confined: builder.expects_confined,
            store: builder.file.as_ref().map(|file| file.store()).unwrap_or_default(),
            output_floor: builder.file.as_ref().and_then(|file| file.lower_output_cap),
        };
        stack.fallback.check()?;
        stack
            .merge
            .iter()
            .try_for_each(MergeEmbeddingsLayer::check)
            .map_err(|error| error.within("merge_embeddings"))?;
        stack.retry.check().map_err(|error| error.within("retry"))?;
        stack.guard.check().map_err(|error| error.within("stream"))?;
        Ok(stack)
    }

    fn open_owners(&self, _limiter: &Limiter) -> Result<(), ConfigError> {
        #[cfg(feature = "confine")]
        if self.expects_confined {
            _limiter.owners().open()?;
        }
        Ok(())
    }

    /// Whether a restart without a state file would reopen a budget, or lose the owners of objects.
    fn needs_state(&self, limiter: &LimiterBuilder) -> bool {
        let of_routes = self.fallback.routes().filter_map(|route| route.settings().limits.as_deref());
        self.expects_confined
            || limiter.settings().stated().map(|(_, limits)| limits).chain(of_routes).any(Limits::has_budget)
    }

    fn check_prices(&self, limiter: &LimiterBuilder) -> Result<(), ConfigError> {
        let shared_cap = limiter.settings().spend_cap();
        let has_catalog = self.calls.as_ref().is_some_and(CallLayer::has_catalog);
        let routes = || self.fallback.routes().map(Route::settings);
        let is_priced =
            |route: &RouteSettings| has_catalog || route.prices.has_patterns() || route.prices.otherwise.is_some();
        let own =
            routes().position(|route| route.limits.as_deref().is_some_and(Limits::caps_spend) && !is_priced(route));
        let shared = shared_cap.filter(|_| !has_catalog && !routes().any(is_priced));
        let Some(key) = own.map(|index| format!("routes[{index}].limits")).or(shared) else { return Ok(()) };
        let problem = "caps spend, but nothing has a price, so it would never apply: \
                       give a route `price` or `prices`, or set `catalog`";
        let error = ConfigError::new(key, problem);
        if self.requires_prices {
            return Err(error);
        }
        tracing::warn!("{error}");
        Ok(())
    }

    /// Tells the limiter of the routes, and puts the layers in order.
    pub(super) fn assemble(&self) -> Arc<Stages> {
        for route in self.fallback.routes().map(Route::settings) {
            self.rate_limit.limiter().declare_route(&route.name, route.limits.as_ref());
        }
        let rate_limit = self.output_floor.into_iter().fold(self.rate_limit.clone(), RateLimitLayer::lower_output_cap);
        let five: [Arc<dyn Stage>; 5] = [
            Arc::new(self.fallback.clone()),
            Arc::new(self.retry.clone()),
            Arc::new(self.reservation.clone()),
            Arc::new(rate_limit),
            Arc::new(self.guard.clone()),
        ];
        let ledger = self.ledger.clone().map(|ledger| Arc::new(ledger) as Arc<dyn Stage>);
        let calls = self.calls.clone().map(|calls| Arc::new(calls) as Arc<dyn Stage>);
        let merge = self.merge.clone().map(|merge| Arc::new(merge) as Arc<dyn Stage>);
        Stages::of(ledger.into_iter().chain(calls).chain(merge).chain(five))
    }
}

fn fallback(builder: &LlmBuilder) -> Result<FallbackLayer, ConfigError> {
    let short_cuts =
        builder.contract.clone().into_iter().fold(builder.routes.clone().unwrap_or_default(), FallbackLayer::contract);
    let both = [&short_cuts, &builder.fallback];
    let twice = [
        ("routes", both.iter().all(|layer| layer.routes().next().is_some())),
        ("contract", both.iter().all(|layer| layer.has_contract())),
    ];
    match twice.into_iter().find(|(_, is_twice)| *is_twice) {
        Some((key, _)) => Err(ConfigError::new(key, "is given twice, once in the layer that `fallback` was given")),
        None => Ok(short_cuts.and(&builder.fallback)),
    }
}

/// Those of the limiter that was handed over, then the file's, then the short cut's.
fn limiter_settings(builder: &LlmBuilder) -> LimiterBuilder {
    let given = builder.rate_limit.as_ref().map(|layer| layer.limiter().as_built()).unwrap_or_default();
    let settings = builder.file.iter().fold(given, |settings, file| file.add_to_limiter(settings));
    let Some(limits) = &builder.limits else { return settings };
    let limits = limits.over(&settings.settings().defaults);
    settings.limits(limits)
}

/// A layer reads its limiter's bound on the queue when it is made.
fn on_limiter(limiter: &Limiter, with_hook: &RateLimitLayer) -> RateLimitLayer {
    RateLimitLayer::from(limiter.clone()).or_hook_of(with_hook)
}

fn check_counting(next: &FallbackLayer, running: &FallbackLayer) -> Result<(), ConfigError> {
    for (index, route) in next.routes().enumerate() {
        let before = running.routes().find(|before| before.name() == route.name());
        if let Some(key) = before.and_then(|before| difference_in_counting(before, route)) {
            let problem = "cannot change while running, since the route's counts rest on it: give the route a new name";
            return Err(ConfigError::new(format!("routes[{index}].{key}"), problem));
        }
    }
    Ok(())
}

fn difference_in_counting(before: &Route, after: &Route) -> Option<&'static str> {
    let providers = [before, after].map(|route| &route.settings().provider);
    let [before, after] = providers.map(|provider| provider.counting_for(None));
    let keys = [
        ("provider", providers[0].built_in_name() != providers[1].built_in_name()),
        ("charge_rule", before.rule != after.rule),
        ("refill", before.refill != after.refill),
        ("output_weight", before.output_weight("") != after.output_weight("")),
    ];
    keys.into_iter().find_map(|(key, differs)| differs.then_some(key))
}
