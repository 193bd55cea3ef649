//! The IETF draft's `RateLimit` and `RateLimit-Policy` fields.

use http::HeaderMap;

use super::{Bucket, MAX_BUCKETS, parse_count};
use crate::provider::time::parse_span;
use crate::terms::{Meter, Reading};

/// One bucket for each policy or level, joined by name.
pub(super) fn buckets(headers: &HeaderMap) -> Vec<Bucket> {
    let (policies, levels) = (items(headers, "ratelimit-policy"), items(headers, "ratelimit"));
    let stated = policies.iter().map(|policy| (*policy, namesake(&levels, policy).unwrap_or_default()));
    let unstated = levels.iter().filter(|level| namesake(&policies, level).is_none()).map(|level| ("", *level));
    stated.chain(unstated).filter_map(|(policy, level)| bucket(policy, level)).collect()
}

fn bucket(policy: &str, level: &str) -> Option<Bucket> {
    let meter = match parameter(policy, "qu") {
        None | Some("requests") => Meter::Requests,
        Some("tokens") => Meter::Tokens,
        Some(_) => return None,
    };
    let reading = Reading {
        meter,
        limit: parameter(policy, "q").and_then(parse_count).filter(|&limit| limit > 0),
        remaining: parameter(level, "r").and_then(parse_count),
        reset: parameter(level, "t").and_then(parse_span),
        window: parameter(policy, "w").and_then(parse_span).filter(|window| !window.is_zero()),
    };
    Some(Bucket { reading, reset_is_wait: true })
}

fn items<'a>(headers: &'a HeaderMap, name: &'static str) -> Vec<&'a str> {
    let lines = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    lines.flat_map(|line| line.split(',')).take(MAX_BUCKETS).collect()
}

fn namesake<'a>(items: &[&'a str], item: &str) -> Option<&'a str> {
    fn name(item: &str) -> Option<&str> {
        item.split(';').next().map(str::trim)
    }
    items.iter().copied().find(|other| name(other) == name(item))
}

fn parameter<'a>(item: &'a str, key: &str) -> Option<&'a str> {
    let mut pairs = item.split(';').skip(1).filter_map(|pair| pair.split_once('='));
    pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case(key)).map(|(_, value)| value.trim().trim_matches('"'))
}
