//! Which routes a request may use, and in what order.

use std::sync::Arc;

use tokio::time::Instant;

use crate::call::{Outgoing, Setback, is_signed};
use crate::provider::Provider;
use crate::route::{Contract, Health, Route, RouteSettings};
use crate::terms::{FailureClass, SkippedRoute};
use crate::wire::Dialect;

#[derive(Clone, Debug)]
pub(super) struct Stop {
    pub(super) route: Route,
    pub(super) health: Arc<Health>,
}

/// The route that the request was meant for. `None` if it is addressed elsewhere, so that no route applies.
pub(super) fn home<'a>(stops: &'a [Stop], request: &Outgoing) -> Option<&'a Stop> {
    let uri = &request.head.uri;
    let Some(host) = uri.host() else {
        return stops.iter().find(|stop| stop.route.settings().speaks(request.dialect())).or(stops.first());
    };
    let base = |stop: &&'a Stop| stop.route.settings().base.as_ref();
    let at_origin = || stops.iter().filter(|stop| base(stop).is_some_and(|base| base.is_origin_of(uri)));
    let same_provider = |stop: &&Stop| stop.route.settings().provider.name() == Provider::of_host(host).name();
    at_origin()
        .find(|stop| base(stop).is_some_and(|base| base.neutral_path(uri.path()).is_some()))
        .or_else(|| at_origin().next())
        .or_else(|| stops.iter().filter(|stop| base(stop).is_none()).find(same_provider))
}

/// The eligible routes, `home` first. The others go into the record, each with its reason.
pub(super) fn plan<'a>(stops: &'a [Stop], home: &'a Stop, contract: &Contract, request: &Outgoing) -> Vec<&'a Stop> {
    let has_window = stops.iter().any(|stop| stop.route.settings().context_window.is_some());
    let input = if has_window { request.input().tokens() } else { 0 };
    let cap = request.facts().output_cap.unwrap_or(0);
    let judge = |input: u64| {
        let in_order = std::iter::once(home).chain(stops.iter().filter(|&stop| !std::ptr::eq(stop, home)));
        let judged = in_order.map(|stop| {
            let too_small = stop.route.settings().context_window.is_some_and(|most| input.saturating_add(cap) > most);
            (stop, objection(stop, home, contract, request).or(too_small.then_some("context_window")))
        });
        judged.collect::<Vec<_>>()
    };
    let mut judged = judge(input);
    if judged.iter().all(|(_, objection)| objection.is_some()) {
        // The estimate may be a fifth too high. Rather than refuse on that alone, let the provider count.
        judged = judge(input - input / 5);
    }
    let eligible = judged.into_iter().filter_map(|(stop, objection)| {
        objection.inspect(|reason| skip(request, stop, reason)).is_none().then_some(stop)
    });
    eligible.collect()
}

fn objection(stop: &Stop, home: &Stop, contract: &Contract, request: &Outgoing) -> Option<&'static str> {
    let (route, facts) = (stop.route.settings(), request.facts());
    if !std::ptr::eq(stop, home) {
        let other_provider = route.provider.name() != home.route.settings().provider.name();
        let reasons = [
            ("pinned", facts.pinned || may_concern_stored_state(request)),
            ("signed", is_signed(&request.head)),
            ("embedding_model", is_embedding(request) && route.renames(facts.model.as_deref()).is_some()),
            ("no_base_url", route.base.is_none() && other_provider && request.head.uri.host().is_some()),
        ];
        if let Some((reason, _)) = reasons.into_iter().find(|&(_, applies)| applies) {
            return Some(reason);
        }
    }
    let own_contract = request.head.extensions.get::<Contract>();
    route.lacks(facts).or_else(|| contract.broken_by(route)).or_else(|| own_contract?.broken_by(route))
}

/// Embeddings also have endpoints that we do not read, such as Gemini's `embedContent` and Bedrock's Titan.
pub(super) fn is_embedding(request: &Outgoing) -> bool {
    match request.dialect() {
        None | Some(Dialect::BedrockInvoke) => request.head.uri.path().to_ascii_lowercase().contains("embed"),
        dialect => dialect == Some(Dialect::Embeddings),
    }
}

/// Files, batches and stored responses exist at one provider only. Of the other endpoints, these keep nothing.
fn may_concern_stored_state(request: &Outgoing) -> bool {
    let is_stateless = |segment| matches!(segment, "audio" | "images" | "models" | "moderations");
    request.dialect().is_none() && !request.facts().priced && !request.head.uri.path().split('/').any(is_stateless)
}

/// A retry layer further out plans the same call again, so each reason is written once.
pub(super) fn skip(request: &Outgoing, stop: &Stop, reason: &str) {
    let skipped = SkippedRoute { route: stop.route.settings().name.clone(), reason: reason.into() };
    let list = &mut request.context.call.state().record.skipped_routes;
    if !list.contains(&skipped) {
        list.push(skipped);
    }
}

/// Why what has happened in this call so far rules the route out.
pub(super) fn ruled_out(request: &Outgoing, stop: &Stop, failed: Option<(&Stop, Setback)>) -> Option<&'static str> {
    let route = stop.route.settings();
    if failed.is_some_and(|(tried, setback)| !has_more_room(route, tried.route.settings(), &setback)) {
        return Some("no_more_room");
    }
    let state = request.context.call.state();
    state.hints.iter().any(|(name, since, hint)| *name == route.name && since.elapsed() < *hint).then_some("hint")
}

/// A retry layer further out hears only the last route's hint, and must not cut an earlier route's short.
pub(super) fn remember_hint(request: &Outgoing, stop: &Stop, setback: &Setback) {
    if let Some(hint) = setback.failure.hint.filter(|_| !setback.failure.hint_is_upper_bound) {
        request.context.call.state().hints.push((stop.route.settings().name.clone(), Instant::now(), hint));
    }
}

/// Whether `next` might take a request that was too large for `tried`. True after any other failure.
fn has_more_room(next: &RouteSettings, tried: &RouteSettings, setback: &Setback) -> bool {
    let token_limit = |route: &RouteSettings| route.limits.as_ref().and_then(|limits| limits.tpm.or(limits.itpm));
    let (offered, exceeded) = match setback.failure.class {
        FailureClass::ContextLength => (next.context_window, tried.context_window),
        FailureClass::RequestTooLarge => {
            (token_limit(next), setback.failure.stated.and_then(|stated| stated.limit).or(token_limit(tried)))
        }
        _ => return true,
    };
    match (offered, exceeded) {
        (Some(offered), Some(exceeded)) => offered > exceeded,
        // With one size unknown it is worth an attempt. With both unknown, nothing suggests more room.
        (offered, exceeded) => offered.or(exceeded).is_some(),
    }
}
