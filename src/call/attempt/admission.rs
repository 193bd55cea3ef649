//! Gets an attempt past every limiter that the call has met.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::uri::Authority;

use crate::admit::cost::{AdmissionRequest, ModelHistory, Patience, Target};
use crate::call::Context;
use crate::call::Outgoing;
use crate::call::Read;
use crate::call::Wait;
use crate::call::request::headers;
use crate::dialect::{RequestFacts, read_request};
use crate::limiter::{Grant, Limiter};
use crate::provider::Provider;
use crate::route::{Route, RouteSettings, is_signed};
use crate::types::{Event, InputEstimate, Refusal, Usage};

/// Estimates prompts, and learns from what providers report.
pub(crate) trait Pricer: Send + Sync {
    fn estimate(&self, read: &Read) -> InputEstimate;

    fn history(&self, facts: &RequestFacts) -> Arc<ModelHistory>;
}

/// Where a reservation layer leaves its pricer for a limiter further out, which then uses it from the next call on.
#[derive(Clone, Default)]
pub(crate) struct InnerPricer(pub(crate) Arc<OnceLock<Arc<dyn Pricer>>>);

pub(crate) type Shrinker = dyn Fn(&Outgoing, &Refusal) -> Option<Bytes> + Send + Sync;

/// A limiter's handle in the call. Each attempt asks it again, wherever the limiter's layer sits.
#[derive(Clone)]
pub(crate) struct LimiterRef {
    pub(crate) limiter: Limiter,
    pub(crate) max_queue_bytes: usize,
    pub(crate) shrink: Option<Arc<Shrinker>>,
}

/// A permit, and what it was given for.
pub(crate) struct AttemptPermit {
    grant: Option<Grant>,
    target: Arc<Target>,
    facts: Arc<RequestFacts>,
    pricer: Option<Arc<dyn Pricer>>,
    told_sent: bool,
}

impl AttemptPermit {
    pub(in crate::call) fn new(grant: Grant, target: Arc<Target>, request: &Outgoing) -> Self {
        let (facts, pricer) = (request.read.facts.clone(), request.context.policy.pricer.clone());
        Self { grant: Some(grant), target, facts, pricer, told_sent: false }
    }

    /// `changed` costs what `original` does, so a permit for that is good for it too.
    pub(in crate::call) fn extend_to(&mut self, original: &Outgoing, changed: &Outgoing) {
        if Arc::ptr_eq(&self.facts, &original.read.facts) {
            self.facts = changed.read.facts.clone();
        }
    }

    fn is_from(&self, handle: &LimiterRef) -> bool {
        self.grant.as_ref().is_some_and(|grant| grant.is_from(&handle.limiter))
    }

    fn covers(&self, target: &Target, request: &Outgoing) -> bool {
        let address = |pricer: &Option<Arc<dyn Pricer>>| pricer.as_ref().map(|pricer| Arc::as_ptr(pricer).addr());
        Arc::ptr_eq(&self.facts, &request.read.facts)
            && address(&self.pricer) == address(&request.context.policy.pricer)
            && (&self.target.owner, self.target.key_hash) == (&target.owner, target.key_hash)
    }

    pub(in crate::call) fn grant(&mut self) -> Option<&mut Grant> {
        self.grant.as_mut()
    }

    pub(in crate::call) fn mark_sent(&mut self) {
        if let (Some(grant), false) = (&mut self.grant, std::mem::replace(&mut self.told_sent, true)) {
            grant.sent();
        }
    }

    pub(in crate::call) fn settle(mut self, usage: Option<Usage>, output_seen: u64, cost: f64) -> Vec<Event> {
        self.grant.take().map(|grant| grant.settle_at(Some(cost), usage, output_seen)).unwrap_or_default()
    }
}

impl Drop for AttemptPermit {
    /// An attempt that reached the provider is settled, so this one never did.
    fn drop(&mut self) {
        if let Some(grant) = self.grant.take() {
            grant.unsent();
        }
    }
}

/// Whose meter the request will meet.
pub(in crate::call) fn target(request: &Outgoing) -> Arc<Target> {
    target_on(request, request.context.assignment.route.as_ref().map(Route::settings), request.facts())
}

/// `facts` are those of the request as `route` would get it.
pub(in crate::call) fn target_on(
    request: &Outgoing,
    route: Option<&RouteSettings>,
    facts: &RequestFacts,
) -> Arc<Target> {
    let (context, uri) = (&request.context, &request.head.uri);
    let (host, authority) = (uri.host(), uri.authority().map_or("", Authority::as_str));
    let account = route.and_then(|route| headers::account_on(route, &request.head));
    let (owner, key_hash, provider) = match route {
        Some(route) => (route.name.clone(), account.unwrap_or(0), route.provider.clone()),
        None => (
            // The user information that an authority may hold stays out of the name.
            authority.rsplit_once('@').map_or(authority, |(_, origin)| origin).into(),
            // Without an origin we guard a server, whose callers must not get a new quota with each new key.
            if uri.authority().is_some() { headers::key_hash(&request.head) } else { 0 },
            context.policy.settings.provider.clone().unwrap_or_else(|| Provider::of_host(host.unwrap_or(""))),
        ),
    };
    let model = context.model_terms(route, &provider, host, facts);
    let is_llm = facts.has_llm_shape
        || route.is_some()
        || context.policy.settings.provider.is_some()
        || provider.name() != Provider::generic().name()
        || context.policy.settings.mapped_dialect(&request.head).is_some();
    Arc::new(Target {
        owner,
        key_hash,
        access: route.and_then(RouteSettings::access),
        is_one_of_several: account.is_some(),
        provider,
        limits: route.and_then(|route| route.limits.clone()),
        model,
        is_llm,
    })
}

/// Fills `held` with one permit for each limiter. Returns the request as shrunk, if it had to be.
pub(in crate::call) async fn admit(
    original: &Outgoing,
    target: &Arc<Target>,
    input: &mut InputEstimate,
    held: &mut Vec<AttemptPermit>,
) -> Result<Option<Box<Outgoing>>, Refusal> {
    let context = &original.context;
    context.route_state.iter().for_each(|route_state| route_state.meet_limiter(context));
    let mut shrunk: Option<Box<Outgoing>> = None;
    loop {
        let request = shrunk.as_deref().unwrap_or(original);
        let is_foreign = held.iter().zip(&context.policy.limiters).any(|(permit, handle)| !permit.is_from(handle));
        if is_foreign || !held.iter().all(|permit| permit.covers(target, request)) {
            held.clear();
        }
        let Some(handle) = context.policy.limiters.get(held.len()) else { return Ok(shrunk) };
        if context.observes() {
            let (grant, dry_run) = handle.limiter.observe(ask(request, target, input, false));
            context.note_dry_run(dry_run);
            held.push(AttemptPermit::new(grant, target.clone(), request));
            continue;
        }
        let waiting = context.call.waiting(Wait::Queue);
        let admitted = {
            let admitting = std::pin::pin!(handle.limiter.admit(ask(request, target, input, held.is_empty())));
            let admitting = std::pin::pin!(context.unless_down(admitting));
            context.hold.unless_shed(admitting).await.and_then(|admitted| admitted?)
        };
        drop(waiting);
        match admitted {
            Ok(grant) => {
                let mut state = context.call.state();
                if let Some((bound, scope)) = grant.waited_for() {
                    (state.record.bound, state.record.bound_scope) = (Some(bound), Some(scope));
                }
                if held.is_empty() {
                    state.ticket = Some((queue_name(context, target), grant.ticket()));
                }
                held.push(AttemptPermit::new(grant, target.clone(), request));
            }
            Err(refusal) if refusal == Refusal::route_down() => return Err(refusal),
            Err(refusal) => {
                let mut state = context.call.state();
                (state.record.bound, state.record.bound_scope) = (refusal.bound, refusal.scope);
                drop(state);
                let smaller = shrunk.is_none().then(|| shrink(handle, request, &refusal)).flatten();
                *input = shrunk.insert(smaller.ok_or(refusal)?).input();
            }
        }
    }
}

/// A call keeps its place at all members of a group.
pub(in crate::call) fn queue_name(context: &Context, target: &Target) -> Arc<str> {
    context.assignment.route.as_ref().and_then(|route| route.settings().group.as_ref()).unwrap_or(&target.owner).clone()
}

pub(in crate::call) fn ask(
    request: &Outgoing,
    target: &Arc<Target>,
    input: &InputEstimate,
    is_outermost: bool,
) -> AdmissionRequest {
    let (context, options) = (&request.context, &request.context.options);
    let mut state = context.call.state();
    let (ticket, failure) =
        (state.ticket.take_if(|(queue, _)| is_outermost && *queue == queue_name(context, target)), state.failure);
    drop(state);
    // A probe that failed goes to the back, since the fault may be its own and the next call's probe may be served.
    let ticket = ticket.filter(|_| !failure.is_some_and(|failure| failure.in_outage));
    let patience = Patience {
        is_stated: context.stated_wait().is_some(),
        brief_wait: context.brief_wait_left(),
        has_failed: failure.is_some(),
    };
    AdmissionRequest {
        target: target.clone(),
        facts: request.read.facts.clone(),
        input: input.clone(),
        tenant: options.tenant.clone(),
        workload: options.workload.clone(),
        priority: options.priority.unwrap_or_default(),
        max_wait: context.wait_left(),
        patience,
        has_alternative: context.assignment.routes_left > 0,
        body_bytes: request.read.body.as_ref().map_or(0, Bytes::len),
        ticket: ticket.map(|(_, ticket)| ticket),
        listener: context.listener(),
    }
}

fn shrink(handle: &LimiterRef, request: &Outgoing, refusal: &Refusal) -> Option<Box<Outgoing>> {
    let tokens_bind = refusal.bound.is_some_and(|bound| bound.counts_tokens());
    let hook = handle.shrink.as_ref().filter(|_| tokens_bind && !is_signed(&request.head))?;
    let body = hook(request, refusal)?;
    let facts = read_request(request.facts().endpoint, request.head.uri.path(), &body);
    let mut smaller = Box::new(request.clone());
    smaller.replace(Some(body), facts);
    smaller.context.tell(&Event::Shrunk { output_cap: smaller.facts().output_cap });
    smaller.context.call.state().record.shrunk = true;
    Some(smaller)
}
