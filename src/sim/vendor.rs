//! The providers that can be simulated, and what each one charges.

use serde::Deserialize;

use super::request::{Api, SimCall};

/// Whose counting, windows, headers and errors a [`Simulator`](super::Simulator) has.
///
/// The format of a successful reply follows the request's path, whichever vendor is chosen. A vendor deserializes
/// from its name in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Vendor {
    /// Charges the larger of prompt and output cap to a bucket that refills continuously. Never refunds.
    OpenAi,
    /// Charges prompt plus output cap to a counter that restarts each minute. Checks requests over 1 s or 10 s.
    Azure,
    /// Keeps input and output in separate buckets. The output cap and cache reads are free.
    Anthropic,
    /// Counts input over a sliding minute. States its limits only in the body of a 429.
    Gemini,
    /// Holds input plus output cap, then settles at real use, where Claude's output counts five times.
    Bedrock,
    /// Charges input and real output to one bucket. Its headers and errors state no limit, cause or wait.
    Silent,
}

/// A prompt's real size, split by what the cache did with it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Input {
    pub(super) fresh: u64,
    pub(super) written: u64,
    pub(super) read: u64,
}

impl Input {
    pub(super) fn total(self) -> u64 {
        self.uncached().saturating_add(self.read)
    }

    pub(super) fn uncached(self) -> u64 {
        self.fresh.saturating_add(self.written)
    }
}

impl Vendor {
    /// What the token limit is charged when a call arrives.
    pub(super) fn arrival_charge(self, call: &SimCall, input: Input) -> u64 {
        let cap = call.cap.unwrap_or(0).saturating_mul(call.copies);
        match self {
            Self::OpenAi | Self::Azure if call.api == Api::Responses => call.estimate,
            Self::OpenAi => call.estimate.max(cap),
            Self::Azure => call.estimate.saturating_add(cap),
            Self::Anthropic => (call.estimate + call.tool_bytes / 4).saturating_sub(input.read),
            Self::Gemini | Self::Silent => input.total(),
            Self::Bedrock => input.total().saturating_add(cap),
        }
    }

    /// What the charge should stand at so far, where the vendor revises it while a call runs.
    pub(super) fn running_charge(self, input: Input, output: u64) -> Option<u64> {
        match self {
            Self::Anthropic => Some(input.uncached()),
            Self::Silent => Some(input.total().saturating_add(output)),
            _ => None,
        }
    }

    /// What the charge becomes when a call ends, where the vendor settles then.
    pub(super) fn final_charge(self, model: &str, input: Input, output: u64) -> Option<u64> {
        let burndown = if model.contains("claude") { 5 } else { 1 };
        (self == Self::Bedrock).then(|| input.uncached().saturating_add(output.saturating_mul(burndown)))
    }

    /// Tokens that the vendor's own tool instructions add to a prompt with tools.
    pub(super) fn tool_overhead(self) -> u64 {
        match self {
            Self::Anthropic => 470,
            Self::Azure => 100,
            _ => 0,
        }
    }

    pub(super) fn counts_refused_requests(self) -> bool {
        matches!(self, Self::OpenAi | Self::Azure)
    }

    /// Whether prompts are cached without the request marking where.
    pub(super) fn caches_unasked(self) -> bool {
        matches!(self, Self::OpenAi | Self::Azure | Self::Gemini)
    }
}
