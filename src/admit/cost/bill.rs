//! What an attempt cost in money. The ledger and the spend caps both count this one figure.
//!
//! Usage that a request cannot have caused is cut to its worst case: output above 4 times the model's maximum, or input
//! above 8 times the estimate plus 200,000, and more with media, tools or stored context.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{InnerTerms, ModelTerms};
use crate::dialect::RequestFacts;
use crate::types::units::{DAY, Secs};
use crate::types::{ModelKey, StoredTariff, Tariff, Usage};

/// How an attempt ended.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Ending {
    pub(crate) usage: Usage,
    /// A rough count of the output in a stream.
    pub(crate) output_seen: u64,
    /// The stream stopped before the provider had ended it, so any count of output is an early one.
    pub(crate) cut: bool,
    /// With no sign of any output, the provider may still have made a whole answer.
    pub(crate) may_have_answered: bool,
}

impl Ending {
    pub(crate) fn shows_work(&self) -> bool {
        self.may_have_answered || self.output_seen > 0 || self.usage.input.is_some()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Bill {
    pub(crate) amount: f64,
    pub(crate) estimated: bool,
    /// It leaves out something that has no price.
    pub(crate) incomplete: bool,
    /// The work goes on, and this is the most that it can cost.
    pub(crate) is_provisional: bool,
}

/// Money that is counted for work whose cost is known only later. Its fields are a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Hold<Owner> {
    /// A hash of the work's id.
    pub(crate) key: String,
    pub(crate) amount: f64,
    pub(crate) at: Secs,
    /// The scopes that count it.
    pub(crate) of: Vec<Owner>,
    /// `None` if whoever settles it states the cost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) prices: Option<JobPrices>,
}

impl<Owner> Hold<Owner> {
    /// Longer than providers keep a result, and than any period that counts it.
    pub(crate) const LIFETIME: Secs = 35.0 * DAY;
}

/// The prices that were in force when a job started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct JobPrices {
    tariff: StoredTariff,
    image_tool: Option<StoredTariff>,
    tier: Option<Arc<str>>,
}

impl JobPrices {
    pub(crate) fn bill(&self, usage: &Usage) -> Option<Bill> {
        let shared = |stored: &StoredTariff| Arc::new(stored.0.clone());
        let tariff = self.image_tool.as_ref().map(shared);
        let inner = vec![InnerTerms { model: ModelKey::IMAGE_TOOL, tariff, max_input: None, max_output: None }];
        let terms = ModelTerms { tariff: Some(shared(&self.tariff)), inner, ..ModelTerms::default() };
        let facts = RequestFacts { tier: self.tier.clone(), hidden_input: true, ..RequestFacts::default() };
        let mut usage = *usage;
        let is_clamped = terms.clamp(&facts, None, &mut usage);
        let bill = terms.price_usage(&facts, usage)?;
        Some(Bill { estimated: bill.estimated || is_clamped, ..bill })
    }
}

impl ModelTerms {
    /// `None` without a price, and if there is no sign that the provider did any work.
    pub(crate) fn bill(&self, facts: &RequestFacts, input: u64, ending: Ending) -> Option<Bill> {
        let Ending { mut usage, output_seen, cut, may_have_answered } = ending;
        let most = self.most_output(facts);
        let reported = usage.output.filter(|_| !cut).or((most == 0).then_some(0));
        let is_reported = usage.input.is_some() && reported.is_some();
        if facts.costs.is_inline_batch || facts.costs.in_background && !(is_reported && usage.total() > Some(0)) {
            let amount = self.range(facts, input, 0.0).filter(|_| self.has_price() && ending.shows_work())?.worst;
            return Some(Bill { amount, estimated: true, incomplete: false, is_provisional: true });
        }
        if is_reported {
            return self.price_usage(facts, Usage { output: reported, ..usage });
        }
        let expected = (facts.runs_a_model() && ending.shows_work()).then(|| self.expected(facts))?;
        let output = reported.unwrap_or_else(|| {
            let unseen = match output_seen {
                0 if may_have_answered => expected.whole_answer,
                0 => 0,
                _ => expected.unseen_output,
            };
            let guess = unseen.saturating_mul(facts.copies.max(1)).saturating_add(output_seen);
            guess.min(most).max(usage.output.unwrap_or(0))
        });
        if usage.input.is_none() {
            let input = input.saturating_add(expected.added());
            usage = usage.with_input(input).with_cached(expected.cached(input));
        }
        Some(Bill { estimated: true, ..self.price_usage(facts, usage.with_output(output))? })
    }

    /// Prices each model's part of `usage` by its own tariff.
    pub(super) fn price_usage(&self, facts: &RequestFacts, mut usage: Usage) -> Option<Bill> {
        // These make nothing but pictures or sound, and need not say so.
        let (media, output) = (&mut usage.detail.media, usage.output?);
        match facts.endpoint.pool {
            Some("images") if media.image_output == 0 => media.image_output = output,
            Some("speech") if media.audio_output == 0 => media.audio_output = output,
            _ => {}
        }
        let own = self.tariff.as_deref()?;
        let mut bill = Bill { incomplete: usage.detail.searches > 0 && own.search.is_none(), ..Bill::default() };
        let others = usage.detail.others.into_iter().flatten().map(|other| {
            let mut part = other.usage();
            part.detail.in_us = usage.detail.in_us;
            part.detail.media.image_output = part.output.filter(|_| other.model == ModelKey::IMAGE_TOOL).unwrap_or(0);
            (Some(other.model), part)
        });
        for (model, part) in [(usage.detail.served_by, usage)].into_iter().chain(others) {
            let cost = |tariff: &Tariff| tariff.cost(facts.tier.as_deref(), &part).filter(|_| tariff.is_valid());
            let is_own = |model| facts.model.as_ref().is_some_and(|own| ModelKey::of(own.as_bytes()) == model);
            let amount = match (model, self.inner.iter().find(|inner| Some(inner.model) == model)) {
                (None, _) => Some(cost(own)?),
                (_, Some(inner)) => inner.tariff.as_deref().and_then(cost),
                (Some(ModelKey::IMAGE_TOOL), None) => None,
                (Some(model), None) if is_own(model) => cost(own),
                // The provider has another name for one of the request's models, so the dearest counts.
                (Some(_), None) => {
                    bill.estimated = true;
                    let named = self.inner.iter().filter_map(|inner| inner.tariff.as_deref());
                    named.chain([own]).filter_map(cost).reduce(f64::max)
                }
            };
            (bill.amount, bill.incomplete) = (bill.amount + amount.unwrap_or(0.0), bill.incomplete || amount.is_none());
        }
        Some(Bill { amount: bill.amount.min(1e15), ..bill })
    }

    /// What it takes to price the job's result in any process. `None` for a batch, whose results are never read.
    pub(crate) fn job_prices(&self, facts: &RequestFacts) -> Option<JobPrices> {
        let stored = |tariff: &Option<Arc<Tariff>>| Some(StoredTariff(tariff.as_deref()?.clone()));
        let image_tool = self.inner.iter().find(|inner| inner.model == ModelKey::IMAGE_TOOL);
        Some(JobPrices {
            tariff: stored(&self.tariff).filter(|_| facts.costs.in_background)?,
            image_tool: image_tool.and_then(|inner| stored(&inner.tariff)),
            tier: facts.tier.clone(),
        })
    }
}
