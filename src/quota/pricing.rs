//! What a call is expected to cost in one pool, and what it did cost.

use std::collections::HashMap;

use super::budget::Budget;
use super::charge::{DEFAULT_OUTPUT, Formula, LearnedFormula, MOST_TOKENS, Size};
use super::cost::{Cost, Unit};
use super::samples::Samples;
use super::{Ask, Secs};
use crate::provider::{ChargeRule, Counting};
use crate::terms::{Price, Usage};
use crate::wire::{Dialect, RequestFacts};

const CACHE_LIFE: Secs = 300.0;
const MOST_PREFIXES: usize = 4096;
const LONG_OUTPUT: f64 = 4096.0;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Quote {
    /// What is taken on admission.
    pub(super) reserve: Cost,
    /// The lowest likely cost, for predicting waits.
    pub(super) likely: Cost,
    /// What the call costs even if it produces nothing.
    pub(super) least: Cost,
    pub(super) size: Size,
    /// The estimate of input, and the part of it that is expected to be read from the cache.
    input: f64,
    cached: f64,
}

#[derive(Debug)]
pub(super) struct Pricing {
    pub(super) counting: Counting,
    /// For Responses, and for every other endpoint. Recordings show that they are charged differently.
    formulas: Option<[LearnedFormula; 2]>,
    pub(super) samples: Samples,
    /// When each prefix leaves the provider's cache.
    prefixes: HashMap<u64, Secs>,
}

fn endpoint(facts: &RequestFacts) -> usize {
    usize::from(facts.dialect == Some(Dialect::Responses))
}

fn money(price: Option<Price>, usage: Usage) -> f64 {
    price.filter(Price::is_valid).and_then(|price| price.cost(&usage)).map_or(0.0, |cost| cost.min(1e15))
}

fn usage(input: f64, cached: f64, output: f64) -> Usage {
    Usage::new().with_input(input as u64).with_cached(cached as u64).with_output(output as u64)
}

impl Pricing {
    pub(super) fn new(counting: Counting) -> Self {
        let formulas = Formula::documented(counting.rule).map(|formula| [LearnedFormula::new(formula); 2]);
        Self { counting, formulas, samples: Samples::default(), prefixes: HashMap::new() }
    }

    pub(super) fn formula(&mut self, facts: &RequestFacts) -> Option<&mut LearnedFormula> {
        Some(&mut self.formulas.as_mut()?[endpoint(facts)])
    }

    fn weight(&self, facts: &RequestFacts) -> f64 {
        (self.counting.output_weight)(facts.model.as_deref().unwrap_or_default()) as f64
    }

    fn counted(&self, input: f64, cached: f64) -> f64 {
        if self.counting.cache_reads_are_free { (input - cached).max(0.0) } else { input }
    }

    pub(super) fn quote(&self, now: Secs, ask: &Ask, budget: &Budget) -> Quote {
        let facts = &*ask.facts;
        if !facts.priced {
            return Quote { reserve: Cost::REQUEST, likely: Cost::REQUEST, least: Cost::REQUEST, ..Quote::default() };
        }
        let tokens = ask.input.tokens().min(MOST_TOKENS);
        let (input, size) = (tokens as f64, Size::of(&self.counting, facts, &ask.input, tokens));
        let part = |prefix: u64| input * (prefix as f64 / facts.input_tokens.max(1) as f64).min(1.0);
        let warm = |hash: &u64| self.prefixes.get(hash).is_some_and(|until| *until > now);
        let cached = facts.cache_prefixes.iter().rfind(|prefix| warm(&prefix.hash)).map_or(0.0, |hit| part(hit.tokens));
        let cacheable = facts.cache_prefixes.last().map_or(0.0, |prefix| part(prefix.tokens));

        let copies = facts.copies.max(1) as f64;
        let capped = |output: f64| (output * copies).min(size.cap.unwrap_or(f64::INFINITY));
        let (median, high) = match self.samples.typical(&ask.workload, &facts.model) {
            Some(typical) => {
                // Short answers end first, so early samples run low while many calls are still under way.
                let doubt = (1.0 - typical.calls / (budget.in_flight as f64 + typical.calls)).powi(2);
                (capped(typical.median), capped((typical.high + doubt * LONG_OUTPUT).round().max(1.0)))
            }
            None => (capped(1.0), size.cap.unwrap_or(DEFAULT_OUTPUT * copies).min(budget.output_limit())),
        };
        let cost = |cached: f64, output: f64, settled: bool| {
            let counted = self.counted(size.prompt, cached);
            let tokens = match (&self.formulas, self.counting.rule) {
                (Some(formulas), _) => match formulas[endpoint(facts)].current {
                    Formula::Sum => size.prompt + size.cap.unwrap_or(output),
                    formula => formula.apply(size),
                },
                (_, ChargeRule::InputOnly) => counted,
                (_, ChargeRule::PromptPlusCapThenUsage) if !settled => size.prompt + size.cap.unwrap_or(output),
                _ => counted + output * self.weight(facts),
            };
            Cost::of_call(tokens, counted, output, money(ask.target.price, usage(input, cached, output)))
        };
        let reserve = cost(cached, high, false);
        let likely = cost(cacheable, median, true).zip(reserve, f64::min);
        Quote { reserve, likely, least: cost(cacheable, 0.0, false), size, input, cached }
    }

    /// What the provider kept. Whatever was not reported stays as it was reserved.
    pub(super) fn settle(&self, ask: &Ask, quote: &Quote, reported: Usage, output_seen: u64) -> Cost {
        let count = |tokens: u64| tokens.min(MOST_TOKENS) as f64;
        let (input, cached) = match reported.input {
            Some(input) => (count(input), count(reported.cached.unwrap_or(0))),
            None => (quote.input, quote.cached),
        };
        let counted = reported.input.map_or(quote.reserve[Unit::Input], |_| self.counted(input, cached));
        let output = reported.output.map_or(quote.reserve[Unit::Output].max(count(output_seen)), count);
        let reserved = quote.reserve[Unit::Tokens];
        let tokens = match self.counting.rule {
            ChargeRule::LargerOfPromptAndCap | ChargeRule::PromptPlusCap => reserved,
            ChargeRule::InputOnly => counted,
            ChargeRule::PromptPlusCapThenUsage if reported.output.is_none() => {
                reserved.max(counted + count(output_seen) * self.weight(&ask.facts))
            }
            ChargeRule::PromptPlusCapThenUsage | ChargeRule::Usage => counted + output * self.weight(&ask.facts),
        };
        let billed = Usage { cache_write: reported.cache_write, ..usage(input, cached, output) };
        Cost::of_call(tokens, counted, output, money(ask.target.price, billed))
    }

    /// The provider has read this prompt, so its prefixes are cached, unless usage shows that nothing was.
    pub(super) fn note_cache(&mut self, now: Secs, facts: &RequestFacts, cached: bool) {
        if self.prefixes.len() >= MOST_PREFIXES {
            let mut ends: Vec<Secs> = self.prefixes.values().copied().collect();
            let middle = *ends.select_nth_unstable_by(MOST_PREFIXES / 2, f64::total_cmp).1;
            self.prefixes.retain(|_, until| *until > middle);
        }
        for prefix in &facts.cache_prefixes {
            if cached {
                self.prefixes.insert(prefix.hash, now + CACHE_LIFE);
            } else {
                self.prefixes.remove(&prefix.hash);
            }
        }
    }
}
