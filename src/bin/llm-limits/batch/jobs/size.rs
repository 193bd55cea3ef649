//! The measures by which lines are split into jobs.

use std::ops::Add;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct JobSize {
    pub(super) lines: u64,
    /// As the provider counts them, where each input of an embedding is one.
    pub(super) requests: u64,
    pub(super) bytes: u64,
    pub(super) tokens: u64,
    /// The most that they can cost.
    pub(super) cost: f64,
}

impl JobSize {
    pub(super) const ANY: Self =
        Self { lines: u64::MAX, requests: u64::MAX, bytes: u64::MAX, tokens: u64::MAX, cost: f64::INFINITY };

    pub(super) fn fits(self, most: Self) -> bool {
        self.lines <= most.lines
            && self.requests <= most.requests
            && self.bytes <= most.bytes
            && self.tokens <= most.tokens
            && self.cost <= most.cost
    }

    /// A bound that splits these lines in two.
    pub(super) fn half(self) -> Self {
        Self { lines: self.lines.div_ceil(2), ..Self::ANY }
    }
}

impl Add for JobSize {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            lines: self.lines + other.lines,
            requests: self.requests + other.requests,
            bytes: self.bytes + other.bytes,
            tokens: self.tokens.saturating_add(other.tokens),
            cost: self.cost + other.cost,
        }
    }
}
