//! What an attempt owes to the fallback layer: news of its route's health, and of the state that it leaves there.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};

use futures_util::future::{Either, select};
use tokio::time::Instant;

use crate::call::AttemptFailure;
use crate::call::Context;
use crate::call::LimiterRef;
use crate::call::Pricer;
use crate::route::RouteMemory;
use crate::types::{Event, Failure, FailureClass, Refusal};

/// What a fallback layer keeps from one call to the next, and its attempts add to.
#[derive(Default)]
pub(crate) struct RouteState {
    pub(crate) memory: RouteMemory,
    /// A fallback layer that is stacked by hand outside its limiter learns of that from its first attempt.
    limiter: OnceLock<InnerLimiter>,
}

struct InnerLimiter {
    handle: Arc<LimiterRef>,
    pricer: Option<Arc<dyn Pricer>>,
}

impl RouteState {
    pub(in crate::call) fn meet_limiter(&self, context: &Context) {
        if let Some(handle) = context.policy.limiters.first() {
            self.limiter.get_or_init(|| InnerLimiter { handle: handle.clone(), pricer: context.policy.pricer.clone() });
        }
    }

    /// Gives the context the limiter that its attempts will meet further in, if it has none yet.
    pub(crate) fn lend_limiter(&self, context: &mut Context) {
        if let Some(InnerLimiter { handle, pricer }) = self.limiter.get().filter(|_| context.policy.limiters.is_empty())
        {
            let policy = Arc::make_mut(&mut context.policy);
            policy.limiters.push(handle.clone());
            policy.pricer = policy.pricer.take().or_else(|| pricer.clone());
        }
    }

    fn handle<'a>(&'a self, context: &'a Context) -> Option<&'a Arc<LimiterRef>> {
        context.policy.limiters.first().or_else(|| Some(&self.limiter.get()?.handle))
    }

    /// The routes that are known to hold these objects, in this process or else in another.
    pub(crate) async fn holders(&self, context: &Context, ids: &[Arc<str>]) -> Vec<u64> {
        let keys: Vec<u64> = ids.iter().map(|id| RouteMemory::key(id)).collect();
        let known: Vec<_> = keys.iter().filter_map(|key| self.memory.recall(*key)).collect();
        match self.handle(context).filter(|_| known.is_empty()) {
            Some(handle) => handle.limiter.holders(&keys).await,
            None => known,
        }
    }
}

impl Context {
    fn route_name(&self) -> Option<Arc<str>> {
        self.assignment.route.as_ref().map(|route| route.settings().name.clone())
    }

    /// Whether the next route is a better hope than a retry.
    pub(crate) fn better_elsewhere(&self, failed: &AttemptFailure) -> bool {
        self.assignment.backups() > 0
            && (failed.started_slowly
                || failed.failure.in_outage
                || self.call.state().allowance.timeouts > 0
                || self.assignment.health.as_ref().is_some_and(|health| health.is_down()))
    }

    /// Waits for admission, unless the route goes down first and the call has somewhere else to go.
    pub(in crate::call) async fn unless_down<T>(
        &self,
        admitting: Pin<&mut impl Future<Output = T>>,
    ) -> Result<T, Refusal> {
        let Some(health) = self.assignment.health.as_ref().filter(|_| self.assignment.leaves_if_down) else {
            return Ok(admitting.await);
        };
        match select(admitting, Box::pin(health.gone_down())).await {
            Either::Left((admitted, _)) => Ok(admitted),
            Either::Right(_) => Err(Refusal::route_down()),
        }
    }

    /// Counts a failed attempt against its route, and raises the alert that it calls for.
    pub(in crate::call) fn note_failure(&mut self, failure: &Failure, was_answered: bool) {
        let (class, health) = (failure.class, self.assignment.health.take());
        if class == FailureClass::Auth && self.assignment.renews_credentials {
            return;
        }
        let health = health.filter(|_| !(class.needs_a_person() && self.assignment.uses_callers_account));
        let rest_started = health.is_some_and(|health| health.failed(failure, was_answered, Instant::now()));
        if rest_started {
            tracing::warn!(%class, route = self.route_name().as_deref(), "the route is rested, and will be probed");
        }
        // A group hides a member's trouble from callers, so nothing else would show it.
        let is_member = self.assignment.route.as_ref().is_some_and(|route| route.settings().group.is_some());
        let needs_a_person = class.needs_a_person() && (!failure.is_own || rest_started);
        if needs_a_person {
            tracing::warn!(%class, route = self.route_name().as_deref(), "the provider's error needs a person");
        }
        if needs_a_person || rest_started && is_member {
            self.alert(class);
        }
    }

    pub(in crate::call) fn alert(&self, class: FailureClass) {
        self.tell(&Event::Alert { class, route: self.route_name() });
    }

    /// This attempt's route holds these objects.
    pub(crate) fn note_stored(&self, ids: &[Arc<str>]) {
        let Some((route_state, route)) = self.route_state.as_ref().zip(self.route_name()) else { return };
        let route = RouteMemory::key(&route);
        for key in ids.iter().map(|id| RouteMemory::key(id)) {
            route_state.memory.remember(key, route);
            route_state.handle(self).iter().for_each(|handle| handle.limiter.note_holder(key, route));
        }
    }
}
