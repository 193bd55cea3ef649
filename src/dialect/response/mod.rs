//! Judges a whole response, and holds the readers that streams share with it.
//!
//! Its JSON reader takes a body that is cut short or is not UTF-8, in bounded memory, which serde_json does not. No limit
//! on reading changes the bytes that reach the caller. One good choice makes a whole response good.

pub(super) mod abridge;
mod answer;
pub(super) mod envelope;
pub(super) mod fields;
pub(super) mod inflate;
pub(super) mod json;
pub(super) mod nesting;
pub(super) mod request_id;
pub(super) mod stop;
pub(super) mod stored;
#[cfg(test)]
pub(super) mod tests;
pub(super) mod usage;

use std::sync::Arc;
use std::time::SystemTime;

use http::{HeaderMap, StatusCode};

use self::abridge::Abridged;
use self::answer::failure_in_success;
use self::envelope::read_error;
use self::fields::ResponseFields;
use self::inflate::Encoding;
pub use self::inflate::decompress;
pub(crate) use self::inflate::{READABLE_ENCODINGS, decompress_while};
use self::json::Json;
use self::request_id::as_request_id;
pub(crate) use self::request_id::provider_request_id;
use self::usage::Counts;
use super::{Dialect, Endpoint, Work};
use crate::provider::{ErrorView, Provider};
use crate::types::{Failure, Usage};

/// What a whole response says.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Judgement {
    pub(crate) failure: Option<Failure>,
    pub(crate) usage: Option<Usage>,
    pub(crate) job_result: Option<Box<JobResult>>,
    /// From the body. One in the headers comes first.
    pub(crate) request_id: Option<String>,
    /// The ids of the answer or object, and of the files and containers that it made.
    pub(crate) stored_ids: Vec<Arc<str>>,
}

/// What a stored answer that has ended says of itself. The call that started it may not have seen that.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct JobResult {
    pub(crate) usage: Usage,
    pub(crate) model: Option<Arc<str>>,
}

/// Reads a response whose body may be empty, cut short or compressed. The status decides what the body cannot.
pub(crate) fn judge_response(
    provider: &Provider,
    endpoint: impl Into<Endpoint>,
    status: StatusCode,
    headers: &HeaderMap,
    body: &[u8],
    now: SystemTime,
) -> Judgement {
    let endpoint = endpoint.into();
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
    let root = if document.is_array() { document.items().last().unwrap_or_default() } else { document };
    let mut stored_ids = Vec::new();
    let fields = ResponseFields::visiting(root, |key, value| stored::note_id(key, value, &mut stored_ids));
    let usage = endpoint.usage_is_new().then(|| usage_of(endpoint, headers, &fields)).flatten();
    let failure = match status.as_u16() {
        400.. => {
            let error = read_error(status, headers, body, b"");
            Some(Failure { bare: is_bare(&error, &fields), ..provider.failure(&error, now) })
        }
        200..300 => failure_in_success(provider, endpoint, &fields, usage),
        _ => None,
    };
    if failure.is_some() {
        stored_ids.clear();
    }
    let request_id = as_request_id(fields.request_id.raw());
    let has_ended = matches!(fields.status.raw(), b"completed" | b"incomplete" | b"failed" | b"cancelled");
    let job_usage = (has_ended && !endpoint.usage_is_new()).then(|| usage_of(endpoint, headers, &fields)).flatten();
    let job_result =
        job_usage.map(|usage| Box::new(JobResult { usage, model: root.get("model").text(256).map(Arc::from) }));
    Judgement { failure, usage, job_result, request_id, stored_ids }
}

fn usage_of(endpoint: Endpoint, headers: &HeaderMap, fields: &ResponseFields<'_>) -> Option<Usage> {
    let mut counts = Counts::default();
    if endpoint.dialect == Some(Dialect::BedrockInvoke) {
        counts.read_bedrock_headers(headers);
    }
    fields.add_usage_to(&mut counts);
    if endpoint.work == Work::Embeds {
        counts.settle_as_embedding();
    }
    counts.usage()
}

/// Proxies send text, a page or a lone `message`. A provider may also wrap the words of the proxy behind it.
fn is_bare(error: &ErrorView<'_>, fields: &ResponseFields<'_>) -> bool {
    let message = error.message.to_ascii_lowercase();
    error.codes.is_empty() && !fields.holds_error()
        || ["upstream connect error", "reset before headers"].iter().any(|words| message.contains(words))
}

/// Classifies an error inside a 200 or a stream. The headers were written for a success, so they are not consulted.
pub(super) fn failure_inside(provider: &Provider, error: &[u8], label: &[u8]) -> Failure {
    // Only dates in headers need a clock.
    provider.failure(&read_error(StatusCode::OK, &HeaderMap::new(), error, label), SystemTime::UNIX_EPOCH)
}
