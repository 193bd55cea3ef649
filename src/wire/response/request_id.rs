//! The id that a provider's support will ask for.

use http::{HeaderMap, HeaderName};

/// A provider's own name comes before the common one, which a proxy may have added.
static HEADERS: [HeaderName; 7] = [
    HeaderName::from_static("request-id"),
    HeaderName::from_static("x-amzn-requestid"),
    HeaderName::from_static("mistral-correlation-id"),
    HeaderName::from_static("x-generation-id"),
    HeaderName::from_static("x-ds-trace-id"),
    HeaderName::from_static("x-request-id"),
    HeaderName::from_static("apim-request-id"),
];
const MAX_LEN: usize = 256;

pub(crate) fn provider_request_id(headers: &HeaderMap) -> Option<String> {
    HEADERS.iter().find_map(|name| as_request_id(headers.get(name)?.as_bytes()))
}

/// Only short, printable ASCII is taken for an id, since it goes into logs.
pub(in crate::wire) fn as_request_id(bytes: &[u8]) -> Option<String> {
    let bytes = bytes.trim_ascii();
    let is_id = (1..=MAX_LEN).contains(&bytes.len()) && bytes.iter().all(|byte| (b' '..=b'~').contains(byte));
    is_id.then(|| String::from_utf8_lossy(bytes).into_owned())
}
