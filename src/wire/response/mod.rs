//! Judges a whole response, and holds the readers that streams share with it.

pub(super) mod abridge;
pub(super) mod envelope;
pub(super) mod fields;
pub(super) mod inflate;
pub(super) mod json;
pub(super) mod request_id;
#[cfg(test)]
pub(super) mod tests;
pub(super) mod usage;

use std::time::SystemTime;

use http::{HeaderMap, StatusCode};

use self::abridge::Abridged;
use self::envelope::read_error;
use self::fields::{Fields, Stop, is_error};
use self::inflate::Encoding;
pub(crate) use self::inflate::READABLE_ENCODINGS;
use self::json::Json;
use self::request_id::as_request_id;
pub(crate) use self::request_id::provider_request_id;
use self::usage::Counts;
use super::Dialect;
use crate::provider::Provider;
use crate::terms::{Failure, FailureClass, Usage};

/// What a whole response says.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Judgement {
    pub(crate) failure: Option<Failure>,
    pub(crate) usage: Option<Usage>,
    pub(crate) request_id: Option<String>,
}

/// Reads a response whose body may be empty, cut short or compressed. The status decides what the body cannot.
pub(crate) fn judge_response(
    provider: &Provider,
    dialect: Option<Dialect>,
    status: StatusCode,
    headers: &HeaderMap,
    body: &[u8],
    now: SystemTime,
) -> Judgement {
    let mut inflated = Abridged::default();
    let body = match Encoding::of(headers) {
        Encoding::Identity => body,
        Encoding::Unreadable => &[],
        Encoding::Compressed(mut inflater) => {
            // What came out before a fault is still worth reading.
            inflater.push(body, |plain| inflated.push(plain)).ok();
            inflated.bytes()
        }
    };
    let body = body.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(body);
    let document = Json::new(body);
    // Gemini wraps errors in an array, and the last element of an answer holds its usage.
    let fields = Fields::of(if document.is_array() { document.items().last().unwrap_or_default() } else { document });
    let failure = match status.as_u16() {
        400.. => Some(provider.failure(&read_error(status, headers, body, b""), now)),
        200..300 => failure_in_success(provider, dialect, &fields),
        _ => None,
    };
    let mut counts = Counts::default();
    if dialect == Some(Dialect::BedrockInvoke) {
        counts.read_bedrock_headers(headers);
    }
    fields.add_usage_to(&mut counts);
    if dialect == Some(Dialect::Embeddings) {
        counts.settle_as_embedding();
    }
    let request_id = provider_request_id(headers).or_else(|| as_request_id(fields.request_id.raw()));
    Judgement { failure, usage: counts.usage(), request_id }
}

fn failure_in_success(provider: &Provider, dialect: Option<Dialect>, fields: &Fields<'_>) -> Option<Failure> {
    // On an unknown path this is a stored job or response. Its failure is not that of the call that fetched it.
    if dialect.is_none() && fields.id.exists() && !fields.choices.exists() {
        return None;
    }
    let (mut failed, mut refused, mut answered) = (false, false, false);
    let mut note = |stop| match stop {
        Some(Stop::Failed) => failed = true,
        Some(Stop::Refused) => refused = true,
        Some(Stop::Finished) => answered = true,
        None => {}
    };
    note(Stop::of(fields.stop_reason));
    if fields.status == b"incomplete" {
        note(Stop::of(fields.root.get("incomplete_details").get("reason")));
    }
    for (key, value) in fields.choices.items().chain(fields.candidates.items()).flat_map(Json::fields) {
        match key {
            b"finish_reason" | b"finishReason" => note(Stop::of(value)),
            b"error" if is_error(value) => note(Some(Stop::Failed)),
            _ => {}
        }
    }
    if fields.holds_error() || fields.status == b"failed" || failed && !answered {
        return Some(failure_inside(provider, fields.root.bytes(), b""));
    }
    (fields.prompt_is_blocked() || refused && !answered).then(|| Failure::new(FailureClass::ContentPolicy))
}

/// Classifies an error inside a 200 or a stream. The headers were written for a success, so they are not consulted.
pub(super) fn failure_inside(provider: &Provider, error: &[u8], label: &[u8]) -> Failure {
    // Only dates in headers need a clock.
    provider.failure(&read_error(StatusCode::OK, &HeaderMap::new(), error, label), SystemTime::UNIX_EPOCH)
}
