//! What a provider charges up front, as documented and as its headers show.

use crate::provider::{ChargeRule, Counting};
use crate::terms::InputEstimate;
use crate::wire::{Dialect, RequestFacts};

/// Stands in for the output of a request with no cap, until real output has been seen.
pub(super) const DEFAULT_OUTPUT: f64 = 1024.0;
/// Counts are cut to this, so that one absurd figure cannot swamp the precision of running totals.
pub(super) const MOST_TOKENS: u64 = 1 << 36;
/// This many measured charges in a row must agree before the formula changes.
const PROOF: u8 = 3;

/// A charge that is fixed on arrival and never refunded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Formula {
    Prompt,
    Larger,
    Sum,
}

impl Formula {
    pub(super) fn documented(rule: ChargeRule) -> Option<Self> {
        match rule {
            ChargeRule::LargerOfPromptAndCap => Some(Self::Larger),
            ChargeRule::PromptPlusCap => Some(Self::Sum),
            ChargeRule::PromptPlusCapThenUsage | ChargeRule::Usage | ChargeRule::InputOnly => None,
        }
    }

    pub(super) fn apply(self, size: Size) -> f64 {
        match self {
            Self::Prompt => size.prompt,
            Self::Larger => size.prompt.max(size.cap.unwrap_or(0.0)),
            Self::Sum => size.prompt + size.cap.unwrap_or(0.0),
        }
    }
}

/// A request as the provider's limiter sees it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Size {
    pub(super) prompt: f64,
    /// The most output of all copies together.
    pub(super) cap: Option<f64>,
}

impl Size {
    pub(super) fn of(counting: &Counting, facts: &RequestFacts, input: &InputEstimate, tokens: u64) -> Self {
        let prompt = if counting.prompt_by_bytes && !input.stated { facts.tokens_by_bytes } else { tokens };
        let cap = if facts.dialect == Some(Dialect::Embeddings) { Some(0) } else { facts.output_cap };
        let cap = cap.map(|cap| cap.saturating_mul(facts.copies.max(1)).min(MOST_TOKENS) as f64);
        Self { prompt: prompt.min(MOST_TOKENS) as f64, cap }
    }
}

/// The tokens that the provider's documented rule charges when the request arrives.
pub(crate) fn nominal_charge(counting: &Counting, facts: &RequestFacts, input: &InputEstimate) -> u64 {
    if !facts.priced {
        return 0;
    }
    let size = Size::of(counting, facts, input, input.tokens());
    let charge = match counting.rule {
        ChargeRule::LargerOfPromptAndCap => Formula::Larger.apply(size),
        ChargeRule::PromptPlusCap | ChargeRule::PromptPlusCapThenUsage => {
            size.prompt + size.cap.unwrap_or(DEFAULT_OUTPUT)
        }
        ChargeRule::Usage | ChargeRule::InputOnly => size.prompt,
    };
    charge as u64
}

/// The formula in force for one endpoint, and the case for another.
#[derive(Clone, Copy, Debug)]
pub(super) struct LearnedFormula {
    pub(super) current: Formula,
    agreed: [u8; 3],
}

impl LearnedFormula {
    pub(super) fn new(current: Formula) -> Self {
        Self { current, agreed: [0; 3] }
    }

    /// The headers showed that a request of this `size` cost `charged`, give or take `noise`.
    pub(super) fn observe(&mut self, size: Size, charged: f64, noise: f64) {
        let tolerance = noise + 0.05 * charged + 8.0;
        let error = |formula: Formula| (formula.apply(size) - charged).abs();
        for (formula, agreed) in [Formula::Prompt, Formula::Larger, Formula::Sum].into_iter().zip(&mut self.agreed) {
            // Another consumer can add to a charge but never take from it, so far too little is evidence by itself.
            let cheaper =
                formula == Formula::Prompt && charged > size.prompt / 2.0 && 2.0 * error(formula) < error(self.current);
            let fits = error(formula) <= tolerance || (cheaper && charged < self.current.apply(size));
            if !fits {
                *agreed = 0;
            } else if error(self.current) > 2.0 * tolerance {
                *agreed += 1;
            }
            if *agreed >= PROOF {
                return *self = Self::new(formula);
            }
        }
    }
}
