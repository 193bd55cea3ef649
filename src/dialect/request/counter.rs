//! The two ways to turn a prompt's text into tokens.

use super::json::Text;
use crate::dialect::estimate::{Estimator, Sampler};

pub(super) trait TokenCounter {
    /// Counts `text`, and returns its length in bytes.
    fn add(&mut self, text: Text<'_>) -> u64;
    /// The tokens of all text so far.
    fn tokens(&self) -> u64;
}

impl TokenCounter for Sampler {
    fn add(&mut self, mut text: Text<'_>) -> u64 {
        let (before, mut buffer) = (self.bytes(), Text::RUN_BUFFER);
        self.start_text();
        loop {
            self.pass_over(text.skip(self.gap()));
            let Some(run) = text.take_run(self.wanted(), &mut buffer) else { return self.bytes() - before };
            self.feed(run);
        }
    }

    fn tokens(&self) -> u64 {
        self.estimate()
    }
}

/// Counts with the user's estimator.
pub(super) struct Delegate<'a> {
    pub(super) estimator: &'a dyn Estimator,
    pub(super) model: Option<&'a str>,
    pub(super) tokens: u64,
}

impl TokenCounter for Delegate<'_> {
    fn add(&mut self, text: Text<'_>) -> u64 {
        let bytes = text.decoded();
        self.tokens = self.tokens.saturating_add(self.estimator.count(self.model, &String::from_utf8_lossy(&bytes)));
        bytes.len() as u64
    }

    fn tokens(&self) -> u64 {
        self.tokens
    }
}
