//! What an attempt may cost in money, before it is sent.

use std::sync::Arc;

use super::ModelHistory;
use super::history::Expected;
use crate::dialect::{Dialect, InnerCalls, RequestFacts};
use crate::types::{ModelKey, Tariff, Usage};

/// Stands in for a model's longest answer where neither the route nor a catalog gives it.
pub(super) const ASSUMED_MAX_OUTPUT: u64 = 128_000;
/// The same for its context window.
const ASSUMED_MAX_INPUT: u64 = 1_000_000;
/// More input than any one call reads, even over many turns with tools.
const ANY_INPUT: u64 = 50_000_000;
/// In the worst case, a prompt counts this many times its estimate.
const PROMPT_MARGIN: f64 = 1.5;
/// In the worst case, a call that may search the web does so this often.
const MOST_SEARCHES: u32 = 20;

/// What is known of the model that an attempt goes to.
#[derive(Clone, Debug, Default)]
pub(crate) struct ModelTerms {
    pub(crate) tariff: Option<Arc<Tariff>>,
    /// Prices are given model by model, so a model without one was overlooked and is not simply free.
    pub(crate) priced_by_model: bool,
    /// The request also names a model that has no price.
    pub(crate) names_unpriced: bool,
    pub(crate) max_input: Option<u64>,
    pub(crate) max_output: Option<u64>,
    /// For each of the request's inner calls, in their order.
    pub(crate) inner: Vec<InnerTerms>,
    /// Kept only for a model with a price. A waiter gains from what it learns meanwhile.
    pub(crate) history: Option<Arc<ModelHistory>>,
    /// The user has said what the work costs.
    pub(crate) fixed_cost: Option<f64>,
}

#[derive(Clone, Debug)]
pub(crate) struct InnerTerms {
    pub(crate) model: ModelKey,
    pub(crate) tariff: Option<Arc<Tariff>>,
    pub(crate) max_input: Option<u64>,
    pub(crate) max_output: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct CostRange {
    pub(crate) least: f64,
    pub(crate) likely: f64,
    pub(crate) worst: f64,
}

impl ModelTerms {
    pub(crate) fn has_price(&self) -> bool {
        self.tariff.is_some() || self.fixed_cost.is_some() || self.inner.iter().any(|inner| inner.tariff.is_some())
    }

    /// The most output that the request can cause, in all its copies.
    pub(crate) fn most_output(&self, facts: &RequestFacts) -> u64 {
        let asked = if facts.dialect == Some(Dialect::Embeddings) { Some(0) } else { facts.output_cap };
        let each = asked.unwrap_or(u64::MAX).min(self.max_output.unwrap_or(ASSUMED_MAX_OUTPUT));
        each.saturating_mul(facts.copies.max(1))
    }

    /// Cuts `usage` to the worst case if this request cannot have caused it, and says whether it did.
    ///
    /// The tests are wide, since providers add prompts of their own, and some do not count reasoning against a cap.
    pub(crate) fn clamp(&self, facts: &RequestFacts, estimate: Option<u64>, usage: &mut Usage) -> bool {
        let prompt = estimate.filter(|_| facts.priced && !facts.hidden_input && facts.media_tokens == 0);
        let credible_input = prompt.map_or(ANY_INPUT, |tokens| tokens.saturating_mul(8).saturating_add(200_000));
        let longest = self.max_output.unwrap_or(ASSUMED_MAX_OUTPUT).saturating_mul(facts.copies.max(1));
        let credible_output = longest.saturating_mul(if facts.hidden_input { 32 } else { 4 });
        let absurd_input = usage.input.max(usage.cached).max(usage.cache_write) > Some(credible_input);
        let absurd_output = usage.output > Some(credible_output);
        let is_absurd = |other: Usage| other.input > Some(ANY_INPUT) || other.output > Some(32 * ASSUMED_MAX_OUTPUT);
        let others = usage.detail.others.iter_mut();
        let absurd_others = others.filter_map(|other| other.take_if(|other| is_absurd(other.usage()))).count() > 0;
        if !(absurd_input || absurd_output || absurd_others) {
            return false;
        }
        let (model, input, output) = (facts.model.as_deref(), usage.input, usage.output);
        tracing::warn!(model, input, output, "the provider reported usage that the request cannot have caused");
        let cut = |counts: &mut [&mut Option<u64>], most: u64| {
            counts.iter_mut().for_each(|count| **count = count.map(|count| count.min(most)));
        };
        if absurd_input {
            cut(&mut [&mut usage.input, &mut usage.cached, &mut usage.cache_write], with_margin(estimate.unwrap_or(0)));
        }
        if absurd_output {
            cut(&mut [&mut usage.output, &mut usage.reasoning], self.most_output(facts));
        }
        true
    }

    pub(super) fn expected(&self, facts: &RequestFacts) -> Expected {
        let window = self.max_input.unwrap_or(ASSUMED_MAX_INPUT);
        self.history.as_ref().map_or_else(|| Expected::at_first(facts, window), |known| known.expected(facts, window))
    }

    /// What a call may cost, given the estimates of its prompt and its output. `None` if it has no price.
    pub(crate) fn range(&self, facts: &RequestFacts, input: u64, likely_output: f64) -> Option<CostRange> {
        let whole = self.fixed_cost.or_else(|| facts.costs.is_inline_batch.then(|| self.inner_worst(facts, 0)));
        if let Some(amount) = whole {
            // Nothing corrects it before it has all been spent, so all of it must fit.
            return Some(CostRange { least: amount, likely: amount, worst: amount });
        }
        let (tariff, expected) = (self.tariff.as_ref().filter(|_| facts.runs_a_model())?, self.expected(facts));
        let (tier, most_output) = (facts.tier.as_deref(), self.most_output(facts));
        let most_input = with_margin(input.saturating_add(expected.known_input)).saturating_add(expected.most_added);
        let output = if facts.priced { likely_output as u64 } else { expected.whole_answer };
        let likely =
            Usage::new().with_input(input.saturating_add(expected.added())).with_output(output.min(most_output));
        // A provider may serve a call at the standard tier whatever it asks for, or at the one that the project is set to.
        let tiers =
            [tier, None, expected.default_tier.as_ref().and_then(|tier| tier.name()).filter(|_| tier.is_none())];
        let own_worst = tiers.map(|tier| most(tariff, tier, most_input, most_output)).into_iter().fold(0.0, f64::max);
        let fees = tariff.fee(if facts.costs.may_search { MOST_SEARCHES } else { 0 });
        let worst = own_worst + fees + self.inner_worst(facts, most_input.saturating_add(most_output));
        let least = Usage::new().with_input(input).with_cached(input).with_output(0);
        let (least, likely) = (self.price_usage(facts, least)?.amount, self.price_usage(facts, likely)?.amount);
        Some(CostRange { least: least.min(likely), likely, worst: worst.min(1e15).max(likely) })
    }

    /// The most that the inner calls can cost, where the request's own prompt has grown to `transcript`.
    fn inner_worst(&self, facts: &RequestFacts, transcript: u64) -> f64 {
        let worst = |(calls, terms): (&InnerCalls, &InnerTerms)| {
            let added = if calls.hidden_input { terms.max_input.unwrap_or(ASSUMED_MAX_INPUT) } else { 0 };
            let input = calls.input_tokens.map_or(transcript, with_margin).saturating_add(added);
            let output = calls.output_cap.unwrap_or(u64::MAX).min(terms.max_output.unwrap_or(ASSUMED_MAX_OUTPUT));
            Some(calls.calls as f64 * most(terms.tariff.as_ref()?, calls.tier.as_deref(), input, output))
        };
        facts.costs.inner.iter().zip(&self.inner).filter_map(worst).sum::<f64>().min(1e15)
    }
}

fn with_margin(tokens: u64) -> u64 {
    (tokens as f64 * PROMPT_MARGIN) as u64
}

fn most(tariff: &Tariff, tier: Option<&str>, input: u64, output: u64) -> f64 {
    tariff.price(tier, input).most(input, output) * tariff.us_factor.unwrap_or(1.0).max(1.0)
}
