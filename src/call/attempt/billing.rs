//! What an attempt costs, for the call's record and for the spend caps.

use super::admission::AttemptPermit;
use super::lifecycle::Attempt;
use crate::admit::cost::{Bill, Ending};
use crate::dialect::JobResult;
use crate::types::{FailureClass, Record};

impl Attempt {
    /// Writes the cost into the record, and returns what caps are to count.
    pub(super) fn charge(&mut self) -> f64 {
        let (facts, terms, input) = (&self.read.facts, &self.target.model, self.input.tokens());
        if !terms.has_price() && !terms.priced_by_model {
            return 0.0;
        }
        let (usage, may_have_answered) = (self.usage.unwrap_or_default(), self.may_have_answered());
        let ending = Ending { usage, output_seen: self.output_seen, cut: self.cut, may_have_answered };
        let id = self.stored_id.get().map(|id| &**id);
        terms.history.iter().for_each(|history| history.observe(facts, input, &ending, id));
        let bill = terms.bill(facts, input, ending);

        let job = bill.filter(|bill| bill.is_provisional && !self.held.is_empty()).zip(id);
        if let Some((bill, id)) = job {
            let grants = self.held.iter_mut().filter_map(AttemptPermit::grant);
            grants.for_each(|grant| grant.note_hold(id, bill.amount, terms.job_prices(facts)));
        }
        let record = &mut self.context.call.state().record;
        match job {
            Some((bill, _)) => record.cost_held = Some(bill.amount),
            None => bill.into_iter().for_each(|bill| add_bill(record, bill)),
        }
        let tier = usage.tier_or(facts.tier.as_deref()).filter(|tier| *tier == "flex" && job.is_none());
        record.saved = tier.and_then(|tier| terms.tariff.as_ref()?.saving(tier, usage));
        let lacks_price = facts.is_unpriced_job() || facts.runs_a_model() && bill.is_none();
        let may_cost_more = lacks_price || terms.names_unpriced || facts.costs.has_unreported_fee;
        record.cost_incomplete |= may_cost_more && ending.shows_work();
        bill.map_or(0.0, |bill| bill.amount)
    }

    /// A provider goes on with an answer that nobody waits for or that cannot reach us, but not with one that failed.
    fn may_have_answered(&self) -> bool {
        let broke_off = |class| class == FailureClass::Timeout || class == FailureClass::Transport && self.may_have_run;
        match self.status {
            // A proxy in front of the provider has given up waiting.
            Some(status) if !status.is_success() => matches!(status.as_u16(), 504 | 524),
            _ => self.reached_provider && self.failure.is_none_or(|failure| broke_off(failure.class)),
        }
    }

    /// This attempt has fetched the result of a job. If the job's cost is still held, it is now this call's.
    pub(in crate::call) async fn settle_job(&mut self, result: Box<JobResult>) {
        let Some(id) = self.read.facts.stored_ids.first() else { return };
        let mut first = None;
        for handle in &self.context.policy.limiters {
            first = first.or(handle.limiter.settle_job(id, result.usage).await);
        }
        let Some(bill) = first else { return };
        self.job_result = Some(result);
        add_bill(&mut self.context.call.state().record, bill);
    }
}

fn add_bill(record: &mut Record, bill: Bill) {
    record.cost = Some(record.cost.unwrap_or(0.0) + bill.amount);
    record.cost_estimated |= bill.estimated || record.usage_clamped;
    record.cost_incomplete |= bill.incomplete;
}
