//! What a ledger says about the calls to plan for.

use std::sync::Arc;
use std::time::Duration;

use super::size::CallSize;
use crate::types::{FinalStatus, Record};

pub(super) const MAX_SAMPLE: usize = 10_000;

#[derive(Clone, Debug, Default)]
pub(super) struct RecordedCalls {
    /// Whether any record was offered, usable or not.
    pub(super) offered: bool,
    /// A uniform sample, the same for the same records.
    pub(super) sizes: Vec<CallSize>,
    pub(super) longest_output: f64,
    pub(super) provider: Agreed,
    pub(super) model: Agreed,
    seen: u64,
    timed: u64,
    total_latency_ms: f64,
}

/// A name that all records should share.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Agreed {
    #[default]
    Unknown,
    One(Arc<str>),
    Several,
}

impl Agreed {
    fn hear(&mut self, name: Option<&Arc<str>>) {
        match (&*self, name) {
            (Self::Unknown, Some(name)) => *self = Self::One(Arc::clone(name)),
            (Self::One(known), Some(name)) if known != name => *self = Self::Several,
            _ => {}
        }
    }
}

impl RecordedCalls {
    pub(super) fn add(&mut self, call: &Record) {
        self.offered = true;
        let (FinalStatus::Success, Some(input)) = (call.final_status, call.actual_input_tokens) else { return };
        let [cached, output, cap] = [call.cached_input_tokens, call.actual_output_tokens, call.max_output_tokens]
            .map(|tokens| tokens.unwrap_or(0) as f64);
        let size = CallSize { input: input as f64, cached, output, cap };

        self.seen += 1;
        if self.sizes.len() < MAX_SAMPLE {
            self.sizes.push(size);
        } else if let Ok(slot) = usize::try_from(xxhash_rust::xxh3::xxh3_64(&self.seen.to_le_bytes()) % self.seen)
            && let Some(replaced) = self.sizes.get_mut(slot)
        {
            *replaced = size;
        }
        self.longest_output = self.longest_output.max(output);
        self.provider.hear(call.provider.as_ref());
        self.model.hear(call.model.as_ref());
        if let Some(millis) = call.model_latency_ms {
            self.timed += 1;
            self.total_latency_ms += millis as f64;
        }
    }

    /// The mean, which is what Little's law asks for.
    pub(super) fn latency(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.total_latency_ms / 1000.0 / self.timed as f64).ok()
    }
}
