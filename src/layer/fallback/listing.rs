//! Answers a request for the list of models with what all routes serve, less what the caller may not use.

use std::time::Duration;

use futures_util::future::join_all;
use http::header::{ACCEPT_ENCODING, CONTENT_TYPE};
use http::{HeaderValue, Method, Response, Uri};

use super::FallbackLayer;
use super::failover::Failover;
use crate::admit::limits::Limits;
use crate::call::{Detached, Next, Outcome, Outgoing, Verdict};
use crate::dialect::{Dialect, Listed, ModelList};
use crate::route::{Rewritten, RouteEntry, RouteSettings, rewrite, sdk_family};
use crate::types::{FailureClass, Price};

/// A route that takes longer adds only the names that it states.
const PATIENCE: Duration = Duration::from_secs(10);
const PATHS: [&str; 5] = ["/v1/models", "/models", "/v1beta/models", "/v1alpha/models", "/openai/v1/models"];

/// A request that names an origin asks for that provider's own list.
pub(super) fn is_asked_for(request: &Outgoing) -> bool {
    let (method, uri) = (&request.head.method, &request.head.uri);
    method == Method::GET
        && uri.host().is_none()
        && PATHS.contains(&uri.path().trim_end_matches('/'))
        && !request.context.observes()
}

pub(super) async fn answer(layer: &FallbackLayer, home: &RouteEntry, original: &Outgoing, next: Next<'_>) -> Outcome {
    let family = sdk_family(original);
    let keeps_contract = |route| layer.contract.broken_by(route, || Some(Price::new(0.0, 0.0))).is_none();
    let in_order = std::iter::once(home).chain(layer.entries.iter().filter(|entry| !entry.is(home)));
    let entries: Vec<_> =
        in_order.filter(|entry| entry.settings().takes_calls_of(family) && keeps_contract(entry.settings())).collect();
    let asking =
        entries.iter().map(|entry| Some(ask(request_for(entry, home, original, entries.len() > 1)?, next.detach()?)));
    let Some(asking) = asking.collect::<Option<Vec<_>>>() else {
        return Failover::run(layer, home, original, next).await;
    };
    let outcomes = join_all(asking).await;

    let mut list = ModelList::new(family.first().copied().unwrap_or(Dialect::Chat));
    let mut any_has_answered = false;
    for (entry, outcome) in entries.iter().zip(&outcomes) {
        let listed = outcome.as_ref().and_then(models_in);
        any_has_answered |= listed.is_some();
        let (route, listed, rules) = (entry.settings(), listed.unwrap_or_default(), rules(original, entry.settings()));
        for (name, sent) in route.models.offered(listed.iter().map(|model| model.name.as_str())) {
            if rules.iter().all(|limits| limits.allows(Some(name))) {
                list.add(name, listed.iter().find(|model| model.name == sent), route.provider.name());
            }
        }
    }
    // Programs ask for the list to try a key, so an error must not turn into a list. A server that has none is no error.
    let has_no_list = |outcome: &Outcome| matches!(outcome.verdict, Verdict::Failed(why) if why.failure.class == FailureClass::NotFound);
    let first = outcomes.into_iter().flatten().find(|outcome| list.is_empty() || !has_no_list(outcome));
    if let Some(outcome) = first.filter(|_| !any_has_answered) {
        return outcome.marked_final();
    }
    let mut response = Response::new(list.into_bytes().into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Outcome { reply: Ok(response), verdict: Verdict::Served }
}

fn request_for(entry: &RouteEntry, home: &RouteEntry, original: &Outgoing, has_others: bool) -> Option<Outgoing> {
    let (mut asked, route) = (original.clone(), entry.settings());
    asked.head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    // These two give their lists in pages. With a path of its own, Google's address is that of its OpenAI endpoint.
    match route.provider.built_in_name() {
        "anthropic" => {
            asked.head.uri = Uri::from_static("/v1/models?limit=1000");
            asked.head.headers.entry("anthropic-version").or_insert(HeaderValue::from_static("2023-06-01"));
        }
        "gemini" if route.base.as_ref().is_none_or(|base| base.path().is_empty()) => {
            asked.head.uri = Uri::from_static("/v1beta/models?pageSize=1000");
        }
        _ => {}
    }
    let mut request = asked.clone();
    let Rewritten { assignment, .. } = rewrite(&asked, &mut request.head, &entry.route, &home.route)?;
    request.context.assignment = assignment;
    request.context.assignment.wait_limit = has_others.then_some(Duration::from_secs(1));
    Some(request)
}

async fn ask(request: Outgoing, mut rest: Detached) -> Option<Outcome> {
    let patience = if request.context.assignment.wait_limit.is_some() { PATIENCE } else { Duration::MAX };
    tokio::time::timeout(patience, rest.next().run(&request)).await.ok()
}

fn models_in(outcome: &Outcome) -> Option<Vec<Listed>> {
    let response = outcome.reply.as_ref().ok().filter(|_| matches!(outcome.verdict, Verdict::Served))?;
    Listed::all_in(response.body().as_whole()?)
}

/// Every set of limits that this caller's calls on the route would meet.
fn rules(request: &Outgoing, route: &RouteSettings) -> Vec<Limits> {
    let options = &request.context.options;
    let of_limiter = request.context.policy.limiters.iter().flat_map(|handle| {
        handle.limiter.read_settings(|settings| {
            let own = settings.routes.get(&route.name).or(route.limits.as_deref());
            [
                Some(own.map_or_else(|| settings.defaults.clone(), |own| own.over(&settings.defaults))),
                settings.account.clone(),
                options.tenant.as_ref().and_then(|name| settings.tenant(name)),
                options.workload.as_ref().and_then(|name| settings.workloads.get(name).cloned()),
            ]
        })
    });
    of_limiter.flatten().collect()
}
