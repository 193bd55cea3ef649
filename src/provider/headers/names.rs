//! What the name of a limit header says.

use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use crate::provider::time::{DAY, HOUR, MINUTE, SECOND};
use crate::types::Meter;

/// Tells one limit's headers from another's.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Label {
    pub(super) family: HeaderFamily,
    pub(super) meter: Meter,
    pub(super) window: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum HeaderFamily {
    /// `x-ratelimit-limit-tokens` and its like.
    Metered,
    /// OpenAI's second bucket, `x-ratelimit-limit-project-tokens`.
    Project,
    Anthropic,
    /// LiteLLM's `x-ratelimit-api_key-limit-tokens`, with a hash of whose limit it is.
    Scoped(u64),
    /// `x-ratelimit-limit` and `ratelimit-limit`, which name no meter.
    Bare,
}

pub(super) enum HeaderField {
    Limit,
    Remaining,
    Reset,
    Period,
}

pub(super) fn parse(name: &str) -> Option<(Label, HeaderField)> {
    if let Some(rest) = name.strip_prefix("anthropic-ratelimit-") {
        let (meter, field) = rest.rsplit_once('-')?;
        let label = Label { family: HeaderFamily::Anthropic, meter: parse_meter(meter)?, window: Some(MINUTE) };
        return Some((label, parse_field(field)?));
    }
    let rest = name.strip_prefix("x-ratelimit-").or_else(|| name.strip_prefix("ratelimit-"))?;
    let Some((field, rest)) = rest.split_once('-') else {
        return Some((Label { family: HeaderFamily::Bare, meter: Meter::Requests, window: None }, parse_field(rest)?));
    };
    if parse_field(field).is_none() {
        let (family, (field, meter)) = (HeaderFamily::Scoped(xxh3_64(field.as_bytes())), rest.split_once('-')?);
        return Some((Label { family, meter: parse_meter(meter)?, window: None }, parse_field(field)?));
    }
    // Kong names only the window, as in `x-ratelimit-limit-minute`.
    if let Some(meter) = parse_meter(rest) {
        return Some((Label { family: HeaderFamily::Metered, meter, window: None }, parse_field(field)?));
    }
    if let Some(window) = parse_window(rest) {
        return Some((
            Label { family: HeaderFamily::Bare, meter: Meter::Requests, window: Some(window) },
            parse_field(field)?,
        ));
    }
    let (family, rest) =
        rest.strip_prefix("project-").map_or((HeaderFamily::Metered, rest), |rest| (HeaderFamily::Project, rest));
    let (meter, window) = match parse_meter(rest) {
        Some(meter) => (meter, None),
        None => {
            let (meter, window) = rest.split_once('-')?;
            (parse_meter(meter)?, Some(parse_window(window)?))
        }
    };
    Some((Label { family, meter, window }, parse_field(field)?))
}

fn parse_field(name: &str) -> Option<HeaderField> {
    match name {
        "limit" => Some(HeaderField::Limit),
        "remaining" => Some(HeaderField::Remaining),
        "reset" => Some(HeaderField::Reset),
        "renewalperiod" => Some(HeaderField::Period),
        _ => None,
    }
}

fn parse_meter(name: &str) -> Option<Meter> {
    match name {
        "requests" | "req" => Some(Meter::Requests),
        "tokens" => Some(Meter::Tokens),
        "input-tokens" | "tokens-prompt" => Some(Meter::InputTokens),
        "output-tokens" | "tokens-generated" => Some(Meter::OutputTokens),
        _ => None,
    }
}

/// Reads `minute`, `per-minute` or `10-second`.
fn parse_window(name: &str) -> Option<Duration> {
    let name = name.strip_prefix("per-").unwrap_or(name);
    let (count, unit) = name.split_once('-').unwrap_or(("1", name));
    let unit = match unit {
        "second" => SECOND,
        "minute" => MINUTE,
        "hour" => HOUR,
        "day" => DAY,
        "month" => DAY * 30,
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}
