use std::collections::VecDeque;
use std::sync::Arc;

use tokio::time::Instant;

use super::itinerary::{self, Stop};
use super::rewrite::rewrite;
use crate::call::{BoxFuture, Next, Outcome, Outgoing, Setback, Stage, Verdict, stage_layer};
use crate::route::{Contract, Route};
use crate::terms::{ConfigError, Event, FailureClass, Refusal, RefusalReason};

/// Moves a call to the next route when one is down, full or out of quota.
///
/// Each attempt is built from the original request, with the route's origin, key and model, and goes to the same
/// inner service. Only a short list of harmless headers crosses to another origin. Routes apply to requests that have
/// no origin or the origin of a route; others pass through.
///
/// A route is skipped if it breaks the [`Contract`] or lacks what the request needs. After five outages in a row it
/// is skipped too, and probed until it is back, unless it is the last one left.
///
/// ```
/// use tower_llm_limits::{FallbackLayer, Provider, Route};
///
/// let primary = Route::new("primary", Provider::openai()).base_url("https://api.openai.com")?;
/// let backup = Route::new("backup", Provider::groq()).base_url("https://api.groq.com/openai/v1")?;
/// let layer = FallbackLayer::new([primary, backup.api_key("another key").model("llama-3.3-70b-versatile")]);
/// # Ok::<(), tower_llm_limits::ConfigError>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct FallbackLayer {
    stops: Arc<[Stop]>,
    contract: Contract,
    passes_account_errors: bool,
}

impl FallbackLayer {
    /// Tries the routes in order, starting with the one that the request is addressed to.
    pub fn new(routes: impl IntoIterator<Item = Route>) -> Self {
        Self::default().with_routes(routes)
    }

    pub(crate) fn with_routes(self, routes: impl IntoIterator<Item = Route>) -> Self {
        Self { stops: routes.into_iter().map(|route| Stop { route, health: Arc::default() }).collect(), ..self }
    }

    /// Uses only routes that keep this contract.
    #[must_use]
    pub fn contract(self, contract: Contract) -> Self {
        Self { contract, ..self }
    }

    /// Also moves on after a billing, auth or permission error, which can hide a problem and spend money elsewhere.
    #[must_use]
    pub fn on_account_errors(self) -> Self {
        Self { passes_account_errors: true, ..self }
    }

    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        self.stops.iter().enumerate().try_for_each(|(index, stop)| {
            let repeated = self.stops.iter().take(index).any(|earlier| earlier.route.name() == stop.route.name());
            let checked = if repeated { Err(ConfigError::new("name", "is used twice")) } else { stop.route.check() };
            checked.map_err(|error| error.within(format_args!("routes[{index}]")))
        })
    }

    fn moves_on_after(&self, class: FailureClass) -> bool {
        use FailureClass::{ContextLength, DailyQuota, RequestTooLarge};
        class.is_throttle()
            || class.is_outage()
            || matches!(class, DailyQuota | RequestTooLarge | ContextLength)
            || class.needs_a_person() && self.passes_account_errors
    }

    async fn travel(&self, home: &Stop, original: &Outgoing, mut next: Next<'_>) -> Outcome {
        let context = &original.context;
        context.call.state().record.route_requested = Some(home.route.settings().name.clone());
        let mut plan = VecDeque::from(itinerary::plan(&self.stops, home, &self.contract, original));
        let mut answer: Option<Outcome> = None;
        let mut last_failed: Option<(&Stop, Setback)> = None;
        // Tried after all, if no healthy route will take the call.
        let mut last_resort: Option<&Stop> = None;
        let mut left = home;

        while let Some(stop) = plan.pop_front().or_else(|| last_resort.take().filter(|_| last_failed.is_none())) {
            if let Some(reason) = itinerary::ruled_out(original, stop, last_failed) {
                itinerary::skip(original, stop, reason);
                continue;
            }
            let probe = stop.health.probe(Instant::now());
            let leaves_if_down = probe.is_none() && !plan.is_empty();
            if leaves_if_down && stop.health.is_down() {
                itinerary::skip(original, stop, "unhealthy");
                last_resort = last_resort.or(Some(stop));
                continue;
            }
            let Some(mut request) = rewrite(original, &stop.route, &home.route) else {
                itinerary::skip(original, stop, "invalid_uri");
                continue;
            };
            request.context.health = Some(stop.health.clone());
            request.context.routes_left = plan.len() as u32;
            request.context.leaves_if_down = leaves_if_down && original.read.body.is_some();
            if !std::ptr::eq(stop, left) {
                let [from, to] = [left, stop].map(|stop| stop.route.settings().name.clone());
                context.tell(&Event::FallingBack { from, to });
            }
            left = stop;

            let outcome = next.once().run(&request).await;
            match outcome.verdict {
                Verdict::Failed(why) if self.moves_on_after(why.failure.class) && original.may_follow(&why) => {
                    itinerary::remember_hint(original, stop, &why);
                    (answer, last_failed) = (Some(outcome), Some((stop, why)));
                }
                Verdict::Refused(refusal) if refusal.reason == RefusalReason::NoEligibleRoute && leaves_if_down => {
                    itinerary::skip(original, stop, "unhealthy");
                    last_resort = last_resort.or(Some(stop));
                }
                Verdict::Refused(refusal) if original.read.body.is_some() => {
                    itinerary::skip(original, stop, refusal.reason.as_str());
                    answer = answer.filter(|earlier| outranks(earlier, &refusal)).or(Some(outcome));
                }
                _ => return outcome.marked_final(),
            }
        }
        answer.map(Outcome::marked_final).unwrap_or_else(|| {
            original.describe(&original.input());
            Outcome::refused(Refusal::new(RefusalReason::NoEligibleRoute), original.dialect())
        })
    }
}

/// The provider's answer tells the caller most. Among refusals, the one that clears soonest does.
fn outranks(earlier: &Outcome, later: &Refusal) -> bool {
    let rank = |refusal: &Refusal| (!refusal.reason.is_temporary(), refusal.retry_after);
    !matches!(&earlier.verdict, Verdict::Refused(refusal) if rank(later) < rank(refusal))
}

impl Stage for FallbackLayer {
    fn run<'a>(&'a self, request: &'a Outgoing, next: Next<'a>) -> BoxFuture<'a, Outcome> {
        match itinerary::home(&self.stops, request) {
            Some(home) => Box::pin(self.travel(home, request, next)),
            None => next.run(request),
        }
    }
}

stage_layer!(FallbackLayer);
