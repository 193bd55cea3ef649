//! The ways in which providers write a wait.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::HeaderMap;
use http::header::DATE;

pub(super) const SECOND: Duration = Duration::from_secs(1);
pub(super) const MINUTE: Duration = Duration::from_secs(60);
pub(super) const HOUR: Duration = Duration::from_secs(3600);
pub(super) const DAY: Duration = Duration::from_secs(86_400);
/// Longer waits saturate here, so that adding one to an `Instant` cannot overflow.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(366 * 86_400);

/// Digits alone, as nearly every count is. These take a tenth of the time of any other number.
pub(super) fn whole_number(text: &str) -> Option<u64> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

/// A number that is neither negative nor one of the words that Rust would take for one, such as `inf`.
pub(super) fn parse_number(text: &str) -> Option<f64> {
    if let Some(whole) = whole_number(text) {
        return Some(whole as f64);
    }
    let (text, is_numeral) = (text.trim_ascii(), |c: char| c.is_ascii_digit() || c == '.');
    (text.starts_with(is_numeral) && text.ends_with(is_numeral)).then(|| text.parse().ok()).flatten()
}

pub(super) fn seconds(count: f64) -> Duration {
    Duration::try_from_secs_f64(count).map_or(LONGEST_WAIT, |span| span.min(LONGEST_WAIT))
}

/// Reads a number of seconds, or a span with units.
pub(crate) fn parse_span(text: &str) -> Option<Duration> {
    parse_number(text).map(seconds).or_else(|| leading_span(text))
}

/// Reads the span that `text` starts with, such as `1m4.2s`, `80ms` or `7 seconds`.
pub(super) fn leading_span(mut text: &str) -> Option<Duration> {
    let mut total = None;
    while let Some((part, rest)) = Some(text).filter(|text| !text.is_empty()).and_then(leading_part) {
        total = Some(total.unwrap_or(0.0) + part);
        text = rest;
    }
    total.map(seconds)
}

fn leading_part(text: &str) -> Option<(f64, &str)> {
    let (number, rest) = split_while(text.trim_ascii_start(), |c| c.is_ascii_digit() || c == '.');
    let (unit, rest) = split_while(rest.trim_ascii_start(), char::is_alphabetic);
    let unit = if unit.bytes().any(|byte| byte.is_ascii_uppercase()) { &unit.to_ascii_lowercase() } else { unit };
    let scale = match unit {
        "ns" => 1e-9,
        "us" | "µs" => 1e-6,
        "ms" | "millisecond" | "milliseconds" => 1e-3,
        "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
        "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
        "h" | "hr" | "hrs" | "hour" | "hours" => 3600.0,
        "d" | "day" | "days" => 86_400.0,
        _ => return None,
    };
    Some((parse_number(number)? * scale, rest))
}

pub(super) fn split_while(text: &str, keep: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !keep(c)).unwrap_or(text.len()))
}

/// Reads a header that gives a span, a date or a Unix time, as the wait from the response. A past time is zero.
pub(super) fn parse_wait(text: &str, headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    // No provider asks for a wait of thirty years, so numbers of these sizes are Unix times.
    let since_epoch = match parse_number(text) {
        Some(count) if (1e9..1e10).contains(&count) => Duration::try_from_secs_f64(count).ok()?,
        Some(count) if (1e12..1e13).contains(&count) => Duration::from_millis(count as u64),
        Some(count) => return Some(seconds(count)),
        None => match leading_span(text) {
            Some(span) => return Some(span),
            None => parse_date(text.trim())?,
        },
    };
    // The provider's own clock is the one that its dates agree with.
    let sent = headers.get(DATE).and_then(|date| parse_date(date.to_str().ok()?));
    let sent = sent.or_else(|| now.duration_since(UNIX_EPOCH).ok())?;
    Some(since_epoch.saturating_sub(sent).min(LONGEST_WAIT))
}

fn parse_date(text: &str) -> Option<Duration> {
    if text.starts_with(|c: char| c.is_ascii_digit()) {
        text.parse::<jiff::Timestamp>().ok()?.as_duration().try_into().ok()
    } else {
        httpdate::parse_http_date(text).ok()?.duration_since(UNIX_EPOCH).ok()
    }
}
