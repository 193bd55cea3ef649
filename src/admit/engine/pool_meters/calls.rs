//! One call, from admission to settlement. Each step returns the change in what the call holds.

use super::{PoolMeters, on_arrival};
use crate::admit::cost::{AdmissionRequest, Quote};
use crate::admit::engine::outage::Showed;
use crate::meter::{self, Answer, Size};
use crate::types::units::{Cost, NEAR, Secs, Stamp, Unit};
use crate::types::{Failure, FailureClass, Reading, Usage};

/// What the meters remember of a call in flight.
#[derive(Debug)]
pub(in crate::admit::engine) struct MeteredCall {
    quote: Quote,
    stamp: Stamp,
    logged: meter::Sent,
    pub(in crate::admit::engine) answered: bool,
    /// The failure as the meter understands it, which may be better than its status and hint said.
    pub(in crate::admit::engine) failure: Option<Failure>,
    /// A failure has fixed what the call costs.
    turned_away: bool,
    /// What the budget and the allowance hold for it now.
    held: Cost,
    allowed: Cost,
}

impl PoolMeters {
    /// Takes `quote.reserve`. The caller has checked that it fits.
    pub(in crate::admit::engine) fn take(&mut self, stamp: Stamp, quote: Quote) -> MeteredCall {
        let (held, allowed) = (quote.reserve, on_arrival(&quote));
        self.budget.take(stamp, held, held - quote.likely);
        self.allowance.take(stamp, allowed, Cost::default());
        self.spread.take(stamp.at, quote.likely);
        self.unproduced += held[Unit::Output];
        let logged = self.meter.send(stamp.at, quote.size);
        MeteredCall { quote, stamp, logged, answered: false, failure: None, turned_away: false, held, allowed }
    }

    /// The response's headers have come. The call left `delay` after its admission.
    pub(in crate::admit::engine) fn answered(
        &mut self,
        now: Secs,
        sent: &mut MeteredCall,
        ask: &AdmissionRequest,
        delay: Secs,
        readings: &[Reading],
        failure: Option<&Failure>,
    ) -> Cost {
        let answer = Answer { readings, left_late: delay >= NEAR, ..Self::answer(ask, failure) };
        if failure.is_none() {
            self.pricing.note_cache(now, &ask.facts, true);
        }
        self.hear(now, sent, ask, answer, true)
    }

    /// A failure inside a success, or with no response at all.
    pub(in crate::admit::engine) fn failed(
        &mut self,
        now: Secs,
        sent: &mut MeteredCall,
        ask: &AdmissionRequest,
        failure: &Failure,
    ) -> Cost {
        self.hear(now, sent, ask, Self::answer(ask, Some(failure)), false)
    }

    fn answer(ask: &AdmissionRequest, failure: Option<&Failure>) -> Answer<'static> {
        Answer { readings: &[], failure: failure.copied(), left_late: false, is_retry: ask.ticket.is_some() }
    }

    fn hear(
        &mut self,
        now: Secs,
        sent: &mut MeteredCall,
        ask: &AdmissionRequest,
        mut answer: Answer<'_>,
        by_status: bool,
    ) -> Cost {
        if sent.turned_away {
            return Cost::default();
        }
        answer.failure = answer.failure.map(|failure| self.blame(now, ask, failure));
        (sent.answered, sent.failure) = (true, self.meter.answered(now, &mut sent.logged, answer));
        self.watch_throttles(now, sent.stamp.at, ask, sent.failure);
        self.follow_charge();
        let kept = match sent.failure {
            Some(_) if sent.logged.is_withdrawn() => Cost::REQUEST,
            Some(failure) if by_status && !matches!(failure.class, FailureClass::Timeout | FailureClass::Transport) => {
                self.pricing.failed(&sent.quote).0
            }
            _ => return Cost::default(),
        };
        sent.turned_away = true;
        self.correct(now, sent, kept)
    }

    /// The call has ended. `output_seen` is a rough count from its stream.
    pub(in crate::admit::engine) fn settle(
        &mut self,
        now: Secs,
        mut sent: MeteredCall,
        ask: &AdmissionRequest,
        usage: Option<Usage>,
        output_seen: u64,
    ) -> Cost {
        let mut usage = usage.unwrap_or_default();
        // A stream that was cut reports the count that it started with.
        usage.output = usage.output.filter(|output| output.saturating_mul(2).saturating_add(16) >= output_seen);
        if !sent.answered && usage.total().is_some() {
            self.answered(now, &mut sent, ask, 0.0, &[], None);
        }
        let (pricing, succeeded) = (&mut self.pricing, sent.answered && sent.failure.is_none());
        let (cost, size) = match sent.turned_away && usage.output.unwrap_or(0) == 0 && output_seen == 0 {
            true => (sent.held, pricing.failed(&sent.quote).1),
            false => pricing.settle(&sent.quote, usage, output_seen),
        };
        if let (Some(input), true) = (usage.input, succeeded) {
            let cached = usage.cached.unwrap_or(0) > 0 || usage.cache_write.unwrap_or(0) > 0;
            pricing.note_cache(now, &ask.facts, cached);
            if let Some(output) = usage.output {
                pricing.samples.record(&ask.workload, &ask.facts.model, input, output, ask.facts.copies);
            }
        } else if succeeded && output_seen > 0 {
            // Where streams never report usage, this is all that there is to reserve from.
            pricing.samples.record(&ask.workload, &ask.facts.model, ask.input.tokens(), output_seen, ask.facts.copies);
        }
        self.end(now, sent, cost, size)
    }

    pub(in crate::admit::engine) fn note_end(
        &mut self,
        now: Secs,
        stamp: Stamp,
        ask: &AdmissionRequest,
        showed: Showed,
    ) {
        if ask.target.is_llm {
            self.outage.ended(now, stamp, showed);
        }
    }

    /// The call never reached the provider.
    pub(in crate::admit::engine) fn unsent(&mut self, now: Secs, sent: MeteredCall) -> Cost {
        self.meter.unsent(now, sent.logged);
        self.release(now, sent, Cost::default())
    }

    /// A call that was never settled gives up its slot and keeps its charge.
    pub(in crate::admit::engine) fn expire(&mut self, now: Secs, sent: MeteredCall) -> Cost {
        let (held, size) = (sent.held, sent.quote.size);
        self.end(now, sent, held, size)
    }

    fn correct(&mut self, now: Secs, sent: &mut MeteredCall, cost: Cost) -> Cost {
        let change = cost - std::mem::replace(&mut sent.held, cost);
        self.budget.adjust(now, sent.stamp, change);
        self.allowance.adjust(now, sent.stamp, cost - std::mem::replace(&mut sent.allowed, cost));
        change
    }

    fn end(&mut self, now: Secs, sent: MeteredCall, cost: Cost, size: Size) -> Cost {
        self.meter.end(now, sent.logged, &size, sent.answered);
        self.release(now, sent, cost)
    }

    fn release(&mut self, now: Secs, mut sent: MeteredCall, cost: Cost) -> Cost {
        let (change, reserve) = (self.correct(now, &mut sent, cost), sent.quote.reserve);
        self.budget.release(reserve - sent.quote.likely);
        self.allowance.release(Cost::default());
        self.unproduced = if self.budget.in_flight == 0 { 0.0 } else { self.unproduced - reserve[Unit::Output] };
        change
    }
}
