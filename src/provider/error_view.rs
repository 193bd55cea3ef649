//! An error, with the differences between providers' envelopes taken out.

use std::fmt;
use std::time::Duration;

use http::{HeaderMap, StatusCode};

/// A provider's error, as shown to a rule given to [`Provider::classify`](super::Provider::classify).
///
/// It looks the same whether the error came with an error status, inside a 200 or in a stream.
pub struct ErrorView<'a> {
    pub(crate) status: StatusCode,
    pub(crate) headers: &'a HeaderMap,
    pub(crate) body: &'a [u8],
    /// The most specific comes first.
    pub(crate) codes: Vec<String>,
    pub(crate) message: String,
    pub(crate) quotas: Vec<Quota>,
    /// The longest wait given in a field of the body.
    pub(crate) delay: Option<Duration>,
}

/// A quota that a Google API says was exceeded.
pub(crate) struct Quota {
    pub(crate) id: String,
    pub(crate) value: Option<u64>,
}

impl ErrorView<'_> {
    /// The HTTP status. For an error inside a 200 or a stream, it is the status that the error names, or else 200.
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// The response's headers. They are empty for an error inside a 200 or a stream, which they do not describe.
    pub fn headers(&self) -> &HeaderMap {
        self.headers
    }

    /// The body or event that held the error, decompressed. A long one is abridged.
    pub fn body(&self) -> &[u8] {
        self.body
    }

    /// Whether the error's code, type, reason or exception name is `code`. Case and punctuation do not matter.
    pub fn has_code(&self, code: &str) -> bool {
        self.codes.iter().any(|own| same_code(own, code))
    }

    /// The start of the error's prose, or of the body if that is not JSON.
    pub fn message(&self) -> &str {
        &self.message
    }
}

// The provider's text can quote the prompt or the key.
impl fmt::Debug for ErrorView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ErrorView").field("status", &self.status).finish_non_exhaustive()
    }
}

/// Compares by letters and digits alone, so that `NoCapacity` is `no_capacity`.
pub(super) fn same_code(left: &str, right: &str) -> bool {
    fn essence(text: &str) -> impl Iterator<Item = char> {
        text.chars().filter(|c| c.is_alphanumeric()).map(|c| c.to_ascii_lowercase())
    }
    essence(left).eq(essence(right))
}
