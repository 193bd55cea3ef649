//! The ways in which a provider may charge a call.

use serde::{Deserialize, Serialize};

use super::constants::{DEFAULT_CAP, OUTPUT_WEIGHT};
use crate::provider::{ChargeRule, Counting};
use crate::types::Meter;
use crate::types::units::Unit;

/// A call as a provider's limiter may see it. Until the call has ended, its tokens are estimates.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Size {
    /// The prompt as it is priced on arrival, which some providers do by its bytes.
    pub(crate) prompt: f64,
    /// The prompt at four bytes to a token, which is how a limiter with no tokenizer prices it.
    pub(crate) by_bytes: f64,
    pub(crate) input: f64,
    /// The part of the input that is read from a cache.
    pub(crate) cached: f64,
    /// The most output of all copies together.
    pub(crate) cap: Option<f64>,
    pub(crate) output: f64,
    /// What an output token is documented to cost.
    pub(crate) output_weight: f64,
    pub(crate) cache_reads_are_free: bool,
    /// OpenAI's Responses API has been seen not to charge the cap where its other endpoints do.
    pub(crate) is_responses: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Charge {
    Requests,
    /// Refused requests count too.
    Attempts,
    Slots,
    Input,
    UncachedInput,
    LargerOfPromptAndCap,
    LargerOutsideResponses,
    /// An earlier release stored it under a second name, for calls that state no cap.
    #[serde(alias = "prompt_plus_default_cap")]
    PromptPlusCap,
    PromptPlusCapOutsideResponses,
    Usage,
    /// Halfway to the next. Provisioned throughput often counts output three or four times.
    HalfWeightedUsage,
    WeightedUsage,
    UsageOnArrival,
    UsageAfterwards,
    CapThenUsage,
    CapThenWeightedUsage,
    /// As proxies hold a call. In a rush, the gap between bytes and tokens adds up over all the calls in flight.
    BytesAndCapThenUsage,
    OutputAsProduced,
    OutputAfterwards,
    OutputOnArrival,
    CapThenOutput,
}

use Charge::*;

/// An amount for each charge, in the order of [`Charge::ALL`].
pub(super) type Amounts = [f32; Charge::ALL.len()];

impl Charge {
    #[rustfmt::skip]
    pub(super) const ALL: [Self; 21] = [
        Requests, Attempts, Slots,
        Input, UncachedInput, LargerOfPromptAndCap, LargerOutsideResponses, PromptPlusCap,
        PromptPlusCapOutsideResponses, Usage, HalfWeightedUsage, WeightedUsage,
        UsageOnArrival, UsageAfterwards, CapThenUsage, CapThenWeightedUsage, BytesAndCapThenUsage,
        OutputAsProduced, OutputAfterwards, OutputOnArrival, CapThenOutput,
    ];

    /// The charges that a limit on `meter` may use.
    pub(super) fn of(meter: Meter) -> &'static [Self] {
        match meter {
            Meter::Requests => &Self::ALL[..Slots as usize],
            Meter::InputTokens | Meter::Tokens => &Self::ALL[Input as usize..OutputAsProduced as usize],
            Meter::OutputTokens => &Self::ALL[OutputAsProduced as usize..],
        }
    }

    /// The first guess for a limit on `meter`.
    pub(crate) fn documented(counting: &Counting, meter: Meter, output_weight: f64) -> Self {
        match (meter, counting.rule) {
            (Meter::Requests, _) => Requests,
            (Meter::OutputTokens, _) => OutputAsProduced,
            (Meter::InputTokens, _) | (_, ChargeRule::InputOnly) if counting.cache_reads_are_free => UncachedInput,
            (Meter::InputTokens, _) | (_, ChargeRule::InputOnly) => Input,
            (_, ChargeRule::LargerOfPromptAndCap) => LargerOfPromptAndCap,
            (_, ChargeRule::PromptPlusCap) => PromptPlusCap,
            (_, ChargeRule::PromptPlusCapThenUsage) if output_weight > 1.0 => CapThenWeightedUsage,
            (_, ChargeRule::PromptPlusCapThenUsage) => CapThenUsage,
            (_, ChargeRule::Usage) if output_weight > 1.0 => WeightedUsage,
            (_, ChargeRule::Usage) => Usage,
        }
    }

    /// What is taken as the call arrives, and what it has cost once it has ended.
    #[inline(always)]
    pub(crate) fn apply(self, size: &Size) -> (f64, f64) {
        let free = if size.cache_reads_are_free { size.cached } else { 0.0 };
        let (prompt, input) = ((size.prompt - free).max(0.0), (size.input - free).max(0.0));
        let (cap, cap_or_default) = (size.cap.unwrap_or(0.0), size.cap.unwrap_or(DEFAULT_CAP));
        let cap_outside_responses = if size.is_responses { 0.0 } else { cap };
        let weight = if size.output_weight > 1.0 { size.output_weight } else { OUTPUT_WEIGHT };
        let (usage, weighted) = (input + size.output, input + weight * size.output);
        let kept = |amount: f64| (amount, amount);
        match self {
            Requests | Attempts => kept(1.0),
            Slots => (1.0, 0.0),
            Input => kept(size.prompt),
            UncachedInput => kept((size.prompt - size.cached).max(0.0)),
            LargerOfPromptAndCap => kept(prompt.max(cap)),
            LargerOutsideResponses => kept(prompt.max(cap_outside_responses)),
            PromptPlusCap => kept(prompt + cap),
            PromptPlusCapOutsideResponses => kept(prompt + cap_outside_responses),
            Usage => (input, usage),
            HalfWeightedUsage => (input, (usage + weighted) / 2.0),
            WeightedUsage => (input, weighted),
            UsageOnArrival => kept(usage),
            UsageAfterwards => (0.0, usage),
            CapThenUsage => (prompt + cap_or_default, usage),
            CapThenWeightedUsage => (prompt + cap_or_default, weighted),
            BytesAndCapThenUsage => (size.by_bytes + cap_or_default, usage),
            // For the first, the log moves this forward by the time that the call is in flight.
            OutputAsProduced | OutputAfterwards => (0.0, size.output),
            OutputOnArrival => kept(size.output),
            CapThenOutput => (cap_or_default, size.output),
        }
    }

    /// The room that the call needs. Where nothing is taken on arrival, some must still be left.
    pub(super) fn needs(self, size: &Size) -> f64 {
        self.apply(size).0.max(1.0)
    }

    pub(super) fn unit(self) -> Unit {
        match self {
            Requests | Attempts | Slots => Unit::Requests,
            Input | UncachedInput => Unit::Input,
            OutputAsProduced | OutputAfterwards | OutputOnArrival | CapThenOutput => Unit::Output,
            _ => Unit::Tokens,
        }
    }

    /// The name in a snapshot.
    pub(super) fn name(self) -> &'static str {
        match self {
            Requests => "requests",
            Attempts => "requests_refused_too",
            Slots => "calls_in_flight",
            Input => "input",
            UncachedInput => "uncached_input",
            LargerOfPromptAndCap | LargerOutsideResponses => "larger_of_prompt_and_cap",
            PromptPlusCap | PromptPlusCapOutsideResponses => "prompt_plus_cap",
            Usage | UsageOnArrival | UsageAfterwards => "usage",
            HalfWeightedUsage | WeightedUsage => "weighted_usage",
            CapThenUsage | BytesAndCapThenUsage => "prompt_plus_cap_then_usage",
            CapThenWeightedUsage => "prompt_plus_cap_then_weighted_usage",
            OutputAsProduced | OutputAfterwards | OutputOnArrival => "output",
            CapThenOutput => "cap_then_output",
        }
    }
}
