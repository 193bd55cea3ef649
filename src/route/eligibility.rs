//! Which routes a request may use, and in what order.

use std::sync::Arc;

use super::path::is_azure;
use super::rewrite::loses_guardrail;
use super::{Contract, Routable, Route, RouteHealth, RouteMemory, RouteSettings, is_signed};
use crate::dialect::{Dialect, Work};
use crate::provider::Provider;
use crate::types::{Failure, FailureClass};

/// A route, and what the layer knows of its health.
#[derive(Clone, Debug)]
pub(crate) struct RouteEntry {
    pub(crate) route: Route,
    pub(crate) health: Arc<RouteHealth>,
}

impl RouteEntry {
    pub(crate) fn settings(&self) -> &RouteSettings {
        self.route.settings()
    }

    /// Stands for the route where much is remembered.
    pub(crate) fn key(&self) -> u64 {
        RouteMemory::key(self.route.name())
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }

    /// Whether the two are one route, or members of one group.
    pub(crate) fn equals(&self, other: &Self) -> bool {
        self.is(other) || self.settings().group.is_some() && self.settings().group == other.settings().group
    }

    fn takes(&self, request: &impl Routable) -> bool {
        self.settings().speaks(request.facts()) && self.serves(request)
    }

    fn translates(&self, request: &impl Routable) -> bool {
        self.settings().translation(request.facts()).is_some() && self.serves(request)
    }

    pub(crate) fn serves(&self, request: &impl Routable) -> bool {
        self.settings().models.serves(request.facts().model.as_deref())
    }
}

/// The route that the request was written for. `None` if it is addressed elsewhere, so that no route applies.
pub(crate) fn home<'a>(entries: &'a [RouteEntry], request: &impl Routable) -> Option<&'a RouteEntry> {
    let (first, uri) = (entries.first()?, &request.head().uri);
    let Some(host) = uri.host() else {
        let suited = entries.iter().find(|entry| entry.takes(request) && suits_the_sdk(entry, request));
        return suited.or_else(|| first_taker(entries, request)).or(Some(first));
    };
    let base = |entry: &&'a RouteEntry| entry.settings().base.as_ref();
    let at_origin = || entries.iter().filter(|entry| base(entry).is_some_and(|base| base.is_origin_of(uri)));
    let same_provider = |entry: &&RouteEntry| entry.settings().provider.name() == Provider::of_host(host).name();
    at_origin()
        .find(|entry| base(entry).is_some_and(|base| base.neutral_path(uri.path()).is_some()))
        .or_else(|| at_origin().next())
        .or_else(|| entries.iter().filter(|entry| base(entry).is_none()).find(same_provider))
}

/// The first route that speaks the request's dialect, or else translates it, or else does not rule it out.
fn first_taker<'a>(entries: &'a [RouteEntry], request: &impl Routable) -> Option<&'a RouteEntry> {
    let translators = || entries.iter().filter(|entry| entry.translates(request));
    let speaker = entries.iter().find(|entry| entry.takes(request));
    speaker
        .or_else(|| translators().find(|entry| entry.settings().models.covers(request.facts().model.as_deref())))
        .or_else(|| translators().next())
        .or_else(|| entries.iter().find(|entry| entry.settings().dialects.is_none() && entry.serves(request)))
}

/// Several providers have `/v1/files`. With no model to go by, the SDK's habits tell whose is meant.
pub(crate) fn sdk_family(request: &impl Routable) -> &'static [Dialect] {
    let head = request.head();
    let is_googles = || head.uri.path().contains("/v1beta/") || head.headers.contains_key("x-goog-api-client");
    match request.facts().endpoint.family {
        [] if head.headers.contains_key("anthropic-version") => &[Dialect::Messages],
        [] if is_googles() => &[Dialect::Gemini],
        [] => &[Dialect::Chat, Dialect::Responses, Dialect::Completions, Dialect::Embeddings],
        family => family,
    }
}

fn suits_the_sdk(entry: &RouteEntry, request: &impl Routable) -> bool {
    let (route, facts) = (entry.settings(), request.facts());
    if facts.model.is_some() {
        return true;
    }
    let family = sdk_family(request);
    let makers = [("anthropic", Dialect::Messages), ("gemini", Dialect::Gemini)];
    let is_makers =
        |(name, dialect): &(&str, Dialect)| (route.provider.built_in_name() == *name) == (family == [*dialect]);
    route.speaks_any(family, facts) && (!route.is_divided_by_model_alone() || makers.iter().all(is_makers))
}

/// The routes for one call.
pub(crate) struct EligibleRoutes<'a> {
    /// Where the request belongs, whether or not it may go there.
    pub(crate) first: &'a RouteEntry,
    /// In the order to try them.
    pub(crate) eligible: Vec<&'a RouteEntry>,
    /// Those that are left out, with the reason.
    pub(crate) skipped: Vec<(&'a RouteEntry, &'static str)>,
}

/// `holder` has the state that the request refers to.
pub(crate) fn eligible_routes<'a>(
    entries: &'a [RouteEntry],
    (home, holder): (&'a RouteEntry, Option<&'a RouteEntry>),
    contract: &Contract,
    request: &impl Routable,
) -> EligibleRoutes<'a> {
    let by_model = || (!home.serves(request)).then(|| first_taker(entries, request))?;
    // A translation refers to no state, so a route that gets one holds none.
    let first = holder.filter(|holder| !holder.translates(request)).or_else(by_model).unwrap_or(home);
    let has_window = entries.iter().any(|entry| entry.settings().context_window.is_some());
    let input = if has_window { request.input_tokens() } else { 0 };
    let cap = request.facts().output_cap.unwrap_or(0);
    let judge = |input: u64| {
        let in_order = std::iter::once(first).chain(entries.iter().filter(|entry| !entry.is(first)));
        let judged = in_order.map(|entry| {
            let too_small = entry.settings().context_window.is_some_and(|most| input.saturating_add(cap) > most);
            let objection =
                objection(entry, entries, (home, first), contract, request).or(too_small.then_some("context_window"));
            (
                    entry,
                    objection
                        .or((!entry.is(first) && is_pinned(request, entry) && !entry.translates(request))
                            .then_some(PINNED)),
                )
        });
        judged.collect::<Vec<_>>()
    };
    let mut judged = judge(input);
    if judged.iter().all(|(_, objection)| objection.is_some()) {
        // The estimate may be a fifth too high. Rather than refuse on that alone, let the provider count.
        judged = judge(input - input / 5);
    }
    // A catalog may be out of date, so its windows choose among the routes and never rule out the last one.
    let is_listed_as_smaller = |entry: &RouteEntry| {
        let window = request.listed_window(entry.settings());
        window.is_some_and(|most| request.input_tokens() > most)
    };
    if judged.iter().any(|(entry, objection)| objection.is_none() && !is_listed_as_smaller(entry)) {
        for (entry, objection) in &mut judged {
            *objection = objection.or_else(|| is_listed_as_smaller(entry).then_some("context_window"));
        }
    }
    let mut plan = EligibleRoutes { first, eligible: Vec::new(), skipped: Vec::new() };
    for (entry, objection) in judged {
        match objection {
            Some(reason) => plan.skipped.push((entry, reason)),
            None => plan.eligible.push(entry),
        }
    }
    plan
}

pub(crate) const PINNED: &str = "pinned";

fn objection(
    entry: &RouteEntry,
    entries: &[RouteEntry],
    (home, first): (&RouteEntry, &RouteEntry),
    contract: &Contract,
    request: &impl Routable,
) -> Option<&'static str> {
    let (route, facts, moves) = (entry.settings(), request.facts(), !entry.is(home));
    let other_provider = || route.provider.name() != home.settings().provider.name();
    let is_translated = route.translation(facts).is_some();
    let is_a_backup =
        || !entry.is(first) && (!first.translates(request) || first.settings().models.covers(facts.model.as_deref()));
    let reasons = [
        (
            "model",
            !entry.serves(request) || is_translated && !route.models.covers(facts.model.as_deref()) && is_a_backup(),
        ),
        ("signed", (moves || is_translated) && is_signed(request.head())),
        ("embedding_model", facts.endpoint.work == Work::Embeds && changes_embedding(entry, first, request)),
        ("no_base_url", moves && route.base.is_none() && other_provider() && request.head().uri.host().is_some()),
        ("guardrail", moves && loses_guardrail(request, route, home.settings())),
        ("dialect", !is_translated && !route.speaks(facts) && !may_know_dialect(entry, entries, home, request)),
    ];
    let own_contract = request.head().extensions.get::<Contract>();
    let price = || request.price_on(route);
    let reason = reasons.into_iter().find_map(|(reason, applies)| applies.then_some(reason));
    reason
        .or_else(|| route.lacks(facts))
        .or_else(|| contract.broken_by(route, price))
        .or_else(|| own_contract?.broken_by(route, price))
}

/// A provider may serve more than we know of. That is worth a try where the caller has chosen it, or nothing else is.
fn may_know_dialect(entry: &RouteEntry, entries: &[RouteEntry], home: &RouteEntry, request: &impl Routable) -> bool {
    let (route, facts) = (entry.settings(), request.facts());
    if route.dialects.is_some() {
        return entry.is(home) && facts.dialect.is_none();
    }
    let is_as_chosen = home.settings().provider.name() == route.provider.name()
        && home.settings().dialects.is_none()
        && home.serves(request)
        && !home.takes(request)
        && !home.translates(request);
    is_as_chosen || !entries.iter().any(|other| other.takes(request) || other.translates(request))
}

/// Vectors from two models cannot be compared. Azure's names are those of deployments, and so tell nothing.
fn changes_embedding(entry: &RouteEntry, first: &RouteEntry, request: &impl Routable) -> bool {
    let (route, facts) = (entry.settings(), request.facts());
    let sent = route.models.sent(facts);
    let is_renamed = sent != facts.model.as_ref() && sent != first.settings().models.sent(facts);
    let differs = is_renamed && !is_azure(route) && !is_azure(first.settings());
    !entry.equals(first) && (differs || route.models.would_replace(facts.model.as_deref()))
}

/// Files, batches and stored responses exist at one account only. An unknown endpoint may keep things too.
fn is_pinned(request: &impl Routable, entry: &RouteEntry) -> bool {
    let (facts, endpoint) = (request.facts(), request.facts().endpoint);
    let is_unknown = endpoint.work == Work::Unknown || endpoint.work == Work::Reads && endpoint.pool.is_none();
    let may_move = facts.pinned_only_by_thinking && entry.settings().accepts_signed_thinking;
    facts.pinned && !may_move || endpoint.is_stored || is_unknown && !facts.priced
}

/// Whether `next` might take a request that was too large for `tried`. True after any other failure.
pub(crate) fn has_more_room(
    request: &impl Routable,
    next: &RouteSettings,
    tried: &RouteSettings,
    failed: &Failure,
) -> bool {
    let token_limit = |route: &RouteSettings| route.limits.as_ref().and_then(|limits| limits.tpm.or(limits.itpm));
    let window = |route: &RouteSettings| route.context_window.or_else(|| request.listed_window(route));
    let (offered, exceeded) = match failed.class {
        FailureClass::ContextLength => (window(next), window(tried)),
        FailureClass::RequestTooLarge => {
            (token_limit(next), failed.stated.and_then(|stated| stated.limit).or(token_limit(tried)))
        }
        _ => return true,
    };
    match (offered, exceeded) {
        (Some(offered), Some(exceeded)) => offered > exceeded,
        // With one size unknown it is worth an attempt. With both unknown, nothing suggests more room.
        (offered, exceeded) => offered.or(exceeded).is_some(),
    }
}
