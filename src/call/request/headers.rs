//! What the request's headers mean to us.

use std::sync::Once;
use std::time::Duration;

use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::dialect::READABLE_ENCODINGS;
use crate::route::{CREDENTIAL_HEADERS, QUOTA_HEADERS, RouteSettings};
use crate::types::{CallOptions, bounded_name, log_safely, pick_headers};

/// Signatures, JWTs and cloud access tokens change within hours, while the quota behind them stays the same.
const SHORT_LIVED: [&str; 5] = ["AWS4-", "eyJ", "ya29.", "bedrock-api-key-", "sk-ant-oat"];
const BEARER: &str = "bearer ";

fn text(value: &HeaderValue) -> Option<&str> {
    str::from_utf8(value.as_bytes().trim_ascii()).ok().filter(|text| !text.is_empty())
}

/// Options in the request's extensions win over headers. Junk is ignored.
pub(in crate::call) fn take_options(headers: &mut HeaderMap, options: &mut CallOptions) {
    let [tenant, workload, priority, wait] =
        ["x-tenant", "x-workload", "x-priority", "x-max-wait-ms"].map(|name| headers.remove(name));
    let [tenant, workload, priority, wait] = [&tenant, &workload, &priority, &wait].map(|v| v.as_ref().and_then(text));
    options.tenant = options.tenant.take().or(tenant.map(bounded_name));
    options.workload = options.workload.take().or(workload.map(bounded_name));
    options.priority = options.priority.or_else(|| {
        let rank = priority?.parse().ok();
        static WARNED: Once = Once::new();
        rank.or_else(|| ignore(&WARNED, "x-priority", "high, normal or low"))
    });
    options.max_wait = options.max_wait.or_else(|| {
        let millis = wait?.parse::<f64>().ok().filter(|millis| millis.is_finite() && *millis >= 0.0);
        static WARNED: Once = Once::new();
        let millis = millis.or_else(|| ignore(&WARNED, "x-max-wait-ms", "a number of milliseconds"))?;
        Some(Duration::try_from_secs_f64(millis / 1000.0).unwrap_or(Duration::MAX))
    });
}

/// Only the first time is a warning, since callers decide how often it happens.
fn ignore<T>(warned: &Once, header: &str, expected: &str) -> Option<T> {
    if warned.is_completed() {
        tracing::debug!("ignored a call's {header}, which must be {expected}");
    }
    warned.call_once(|| log_safely(|| tracing::warn!("ignored a call's {header}, which must be {expected}")));
    None
}

pub(in crate::call) fn sdk_retry_count(headers: &HeaderMap) -> Option<u32> {
    static NAME: HeaderName = HeaderName::from_static("x-stainless-retry-count");
    text(headers.get(&NAME)?)?.parse().ok()
}

pub(in crate::call) fn declared_length(headers: &HeaderMap) -> Option<u64> {
    text(headers.get(CONTENT_LENGTH)?)?.parse().ok()
}

pub(in crate::call) fn media_type(headers: &HeaderMap) -> Option<&str> {
    text(headers.get(CONTENT_TYPE)?)?.split(';').next().map(str::trim)
}

pub(in crate::call) fn is_json(headers: &HeaderMap) -> bool {
    if headers.get(CONTENT_TYPE).is_some_and(|value| value == "application/json") {
        return true;
    }
    let subtype = media_type(headers).and_then(|media| media.rsplit(['/', '+']).next());
    subtype.is_some_and(|subtype| subtype.eq_ignore_ascii_case("json"))
}

pub(in crate::call) fn is_compressed(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_ENCODING).and_then(text).is_some_and(|coding| !coding.eq_ignore_ascii_case("identity"))
}

/// Tells one account's quota from another's without keeping the key. Zero if nothing lasting names the account.
pub(in crate::call) fn key_hash(head: &Parts) -> u64 {
    let mut hash = 0;
    let mut add = |name: &str| hash = xxh3_64_with_seed(name.as_bytes(), hash);
    let mut add_key = |key: &str| {
        let key = key.trim_ascii();
        if !SHORT_LIVED.iter().any(|prefix| key.starts_with(prefix)) {
            add(key);
        }
    };
    let keys = pick_headers(&head.headers, CREDENTIAL_HEADERS.each_ref().map(HeaderName::as_str));
    for value in keys.iter().filter_map(|value| text((*value)?)) {
        let token = value.split_at_checked(BEARER.len()).filter(|(scheme, _)| scheme.eq_ignore_ascii_case(BEARER));
        add_key(token.map_or(value, |(_, key)| key));
    }
    if let Some(query) = head.uri.query() {
        query.split('&').filter_map(|pair| pair.strip_prefix("key=")).for_each(add_key);
    }
    pick_headers(&head.headers, QUOTA_HEADERS).iter().filter_map(|value| text((*value)?)).for_each(&mut add);
    google_project(head.uri.path()).into_iter().for_each(add);
    hash
}

/// The hash of the account that the caller chooses. `None` if the route has only one.
pub(in crate::call) fn account_on(route: &RouteSettings, head: &Parts) -> Option<u64> {
    if !route.has_own_key() && !CREDENTIAL_HEADERS.iter().any(|name| route.headers.contains_key(name)) {
        return Some(key_hash(head));
    }
    let names_its_project = || route.base.as_ref().is_some_and(|base| base.path().contains("/projects/"));
    google_project(head.uri.path())
        .filter(|_| !names_its_project())
        .map(|project| xxh3_64_with_seed(project.as_bytes(), 0))
}

/// Vertex meters each project apart, whoever's token it is.
fn google_project(path: &str) -> Option<&str> {
    const COLLECTION: &[u8] = b"/projects/";
    let at = path.as_bytes().windows(COLLECTION.len()).position(|part| part == COLLECTION)?;
    let (project, rest) = path.get(at + COLLECTION.len()..)?.split_once('/')?;
    rest.starts_with("locations/").then_some(project)
}

/// Asks only for codings that we can read, and for none on a stream.
pub(in crate::call) fn narrow_accept_encoding(headers: &mut HeaderMap, stream: bool) {
    if !headers.contains_key(ACCEPT_ENCODING) {
        return;
    }
    let offers = headers.get_all(ACCEPT_ENCODING).iter().filter_map(text).flat_map(|list| list.split(','));
    let readable = offers.map(str::trim).filter(|offer| {
        let coding = offer.split(';').next().unwrap_or(offer).trim();
        !stream && READABLE_ENCODINGS.iter().any(|known| coding.eq_ignore_ascii_case(known))
    });
    let kept = HeaderValue::try_from(readable.collect::<Vec<_>>().join(", ")).ok().filter(|kept| !kept.is_empty());
    headers.insert(ACCEPT_ENCODING, kept.unwrap_or(HeaderValue::from_static("identity")));
}
