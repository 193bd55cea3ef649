//! Builds a route's request from the caller's original.

use http::header::HOST;
use http::{HeaderMap, HeaderName, Uri, Version};

use super::itinerary::is_embedding;
use crate::call::{CREDENTIAL_HEADERS, Outgoing, is_signed};
use crate::route::{Route, RouteSettings};
use crate::wire::{Dialect, RequestFacts, with_model_in_body, with_model_in_path, with_usage_requested};

/// Only these cross to another origin. Any other header may be a secret.
const PORTABLE_HEADERS: [&str; 11] = [
    "accept",
    "accept-encoding",
    "anthropic-beta",
    "anthropic-version",
    "content-encoding",
    "content-length",
    "content-type",
    "openai-beta",
    "traceparent",
    "tracestate",
    "user-agent",
];
const PORTABLE_PARAMETERS: [&str; 3] = ["alt", "api-version", "beta"];
/// These name the account of the caller's key, so they go when another route's key replaces it.
const ACCOUNT_HEADERS: [&str; 2] = ["openai-organization", "openai-project"];

/// `None` if the result is not a valid URI.
pub(super) fn rewrite(original: &Outgoing, route: &Route, home: &Route) -> Option<Box<Outgoing>> {
    let (settings, home_settings) = (route.settings(), home.settings());
    let is_home = std::ptr::eq(settings, home_settings);
    let mut request = Box::new(original.clone());
    request.head.extensions.insert(route.clone());
    request.context.route = Some(route.clone());
    let uri = &original.head.uri;
    if is_signed(&original.head) {
        request.head.uri = address(uri, settings, uri.path(), uri.query().into_iter())?;
        return Some(request);
    }

    let crosses = match (&settings.base, &home_settings.base) {
        (Some(base), Some(home)) => !base.shares_origin_with(home),
        (Some(base), None) => !base.is_origin_of(uri),
        (None, _) => !is_home && settings.provider.name() != home_settings.provider.name(),
    };
    set_headers(&mut request.head.headers, settings, original.dialect(), crosses, is_home);
    if settings.base.as_ref().is_some_and(|base| !base.is_origin_of(uri)) {
        request.head.headers.remove(HOST);
        request.head.version = Version::default();
    }

    let mut path = match &settings.base {
        Some(base) if !is_home || uri.host().is_none() => {
            let neutral = home_settings.base.as_ref().filter(|_| uri.host().is_some());
            base.own_path(neutral.and_then(|home| home.neutral_path(uri.path())).as_deref().unwrap_or(uri.path()))
        }
        _ => uri.path().to_owned(),
    };
    set_body(&mut request, settings, &mut path);

    let own_query = settings.base.as_ref().and_then(|base| base.query.as_deref());
    let kept = pairs(uri.query()).filter(|&pair| {
        let name = parameter(pair);
        let replaced = name == "key" && settings.key.is_some() || pairs(own_query).any(|own| parameter(own) == name);
        !replaced && (!crosses || PORTABLE_PARAMETERS.contains(&name))
    });
    request.head.uri = address(uri, settings, &path, kept.chain(own_query))?;
    Some(request)
}

fn pairs(query: Option<&str>) -> impl Iterator<Item = &str> {
    query.into_iter().flat_map(|query| query.split('&'))
}

fn parameter(pair: &str) -> &str {
    pair.split('=').next().unwrap_or(pair)
}

fn address<'a>(uri: &Uri, route: &RouteSettings, path: &str, query: impl Iterator<Item = &'a str>) -> Option<Uri> {
    let (mut parts, query) = (uri.clone().into_parts(), query.collect::<Vec<_>>().join("&"));
    if let Some(base) = &route.base {
        (parts.scheme, parts.authority) = (Some(base.scheme.clone()), Some(base.authority.clone()));
    }
    parts.path_and_query = Some(if query.is_empty() { path.parse() } else { format!("{path}?{query}").parse() }.ok()?);
    Uri::from_parts(parts).ok()
}

fn set_headers(headers: &mut HeaderMap, route: &RouteSettings, dialect: Option<Dialect>, crosses: bool, is_home: bool) {
    let is_dropped = |name: &&HeaderName| {
        let names_account = CREDENTIAL_HEADERS.contains(name) || !is_home && ACCOUNT_HEADERS.contains(&name.as_str());
        crosses && !PORTABLE_HEADERS.contains(&name.as_str()) || route.key.is_some() && names_account
    };
    for name in headers.keys().filter(is_dropped).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
    if let Some((name, value)) = route.key.as_ref().and_then(|key| route.provider.credential(dialect, key)) {
        headers.insert(name, value);
    }
    headers.extend(route.headers.clone());
}

fn set_body(request: &mut Outgoing, route: &RouteSettings, path: &mut String) {
    let facts = request.facts();
    let can_rename = facts.model.is_some() || facts.dialect.is_some();
    let renamed = route.renames(facts.model.as_deref());
    if let Some(model) = renamed.filter(|_| can_rename && !is_embedding(request)) {
        let in_path = with_model_in_path(path, model);
        let in_body = request.read.body.as_ref().and_then(|body| with_model_in_body(body, model));
        if in_path.is_some() || in_body.is_some() {
            let facts = RequestFacts { model: Some(model.clone()), ..facts.clone() };
            request.replace(in_body.or_else(|| request.read.body.clone()), facts);
            *path = in_path.unwrap_or_else(|| std::mem::take(path));
        }
    }
    let facts = request.facts();
    let unasked = facts.dialect == Some(Dialect::Chat) && facts.stream && facts.include_usage.is_none();
    let body = request.read.body.as_ref().filter(|_| route.asks_for_usage && unasked);
    if let Some(body) = body.and_then(|body| with_usage_requested(body)) {
        request.replace(Some(body), RequestFacts { include_usage: Some(true), ..facts.clone() });
        request.context.hides_usage_chunk = true;
    }
}
