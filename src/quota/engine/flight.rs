//! A call from admission to settlement. Its cost is taken in one place and corrected in one place.

use super::{Admission, Engine, Flight, FlightId, Nests, Node, PoolId};
use crate::quota::budget::Stamp;
use crate::quota::cost::{Cost, Unit};
use crate::quota::meters::Answer;
use crate::quota::pricing::Quote;
use crate::quota::{Ask, Secs, Ticket};
use crate::terms::{Bound, Failure, FailureClass, Reading, Usage};

impl Engine {
    /// Takes the call's cost from every meter that applies. The caller has checked that it fits.
    pub(super) fn take(
        &mut self,
        now: Secs,
        (pool_id, nests): (PoolId, Nests),
        ask: Ask,
        quote: Quote,
        ticket: Ticket,
        waited_for: Option<Bound>,
    ) -> Admission {
        let stamp = Stamp { at: now, turn: self.next_turn() };
        for nest in nests.into_iter().flatten() {
            self.nests[nest].budget.take(stamp, quote.reserve, quote.reserve - quote.likely);
        }
        let pool = &mut self.pools[pool_id];
        pool.used_at = now;
        let mark = pool.meters.take(stamp, &quote, waited_for.is_some());
        let (held, answered, succeeded, turned_away) = (quote.reserve, false, false, false);
        let flight = Flight { ask, pool: pool_id, nests, quote, mark, answered, succeeded, turned_away, held };
        let flight = FlightId { slot: self.flights.insert(flight), turn: stamp.turn };
        self.note_admission(now, flight.slot);
        Admission { flight, at: now, ticket, reserved_tokens: held[Unit::Tokens] as u64, waited_for }
    }

    /// Changes what every meter holds for the call to `cost`.
    fn correct(&mut self, now: Secs, slot: usize, cost: Cost) {
        let flight = &mut self.flights[slot];
        let change = cost - std::mem::replace(&mut flight.held, cost);
        self.pools[flight.pool].meters.adjust(now, flight.mark.stamp, change);
        for nest in flight.nests.into_iter().flatten() {
            self.nests[nest].budget.adjust(now, flight.mark.stamp, change);
        }
        self.note_change(slot, change);
    }

    fn is_live(&self, id: FlightId) -> bool {
        self.flights.get(id.slot).is_some_and(|flight| flight.mark.stamp.turn == id.turn)
    }

    fn stop_awaiting(&mut self, slot: usize, succeeded: bool) {
        let flight = &mut self.flights[slot];
        if !std::mem::replace(&mut flight.answered, true) {
            flight.succeeded = succeeded;
            self.pools[flight.pool].meters.answered(flight.mark.stamp, &flight.quote, succeeded);
        }
    }

    /// The response's headers have come. The call left `delay` after its admission.
    pub(crate) fn answered(
        &mut self,
        now: Secs,
        id: FlightId,
        delay: Secs,
        readings: &[Reading],
        failure: Option<&Failure>,
    ) {
        if !self.is_live(id) {
            return;
        }
        self.stop_awaiting(id.slot, failure.is_none());
        let Flight { ask, pool, quote, mark, .. } = &self.flights[id.slot];
        let meters = &mut self.pools[*pool].meters;
        let throttled = failure.is_some_and(|failure| was_not_charged(failure.class));
        let explained = meters.read(now, Answer { readings, mark, quote, facts: &ask.facts, delay, throttled });
        match failure {
            Some(failure) => self.fail(now, id.slot, failure, explained, true),
            None => meters.pricing.note_cache(now, &ask.facts, true),
        }
        self.note_answer(id.slot, failure);
        self.stir_flight(now, id.slot);
    }

    /// A failure inside a success, or with no response at all.
    pub(crate) fn failed(&mut self, now: Secs, id: FlightId, failure: &Failure) {
        if self.is_live(id) {
            self.stop_awaiting(id.slot, false);
            self.fail(now, id.slot, failure, false, false);
            self.note_answer(id.slot, Some(failure));
            self.stir_flight(now, id.slot);
        }
    }

    fn fail(&mut self, now: Secs, slot: usize, failure: &Failure, explained: bool, by_status: bool) {
        let flight = &mut self.flights[slot];
        if flight.turned_away {
            return;
        }
        flight.succeeded = false;
        let meters = &mut self.pools[flight.pool].meters;
        meters.failed(now, flight.mark.stamp, &flight.quote, failure, explained);
        let mut kept = Cost::REQUEST;
        if !was_not_charged(failure.class) {
            if !by_status || matches!(failure.class, FailureClass::Timeout | FailureClass::Transport) {
                return;
            }
            // An error status produces nothing and is not billed, but what was charged on arrival stays.
            kept[Unit::Input] = flight.held[Unit::Input];
            let charge = if meters.pricing.is_final(&flight.ask.facts) { Unit::Tokens } else { Unit::Input };
            kept[Unit::Tokens] = flight.held[charge];
        }
        flight.turned_away = true;
        self.correct(now, slot, kept);
    }

    /// The call has ended. `output_seen` is a rough count from its stream.
    pub(crate) fn settle(&mut self, now: Secs, id: FlightId, usage: Option<Usage>, output_seen: u64) {
        if !self.is_live(id) {
            return;
        }
        let mut usage = usage.unwrap_or_default();
        // A stream that was cut reports the count that it started with.
        usage.output = usage.output.filter(|output| output.saturating_mul(2).saturating_add(16) >= output_seen);
        self.stop_awaiting(id.slot, usage.total().is_some());
        let Flight { ask, pool, quote, succeeded, turned_away, held, .. } = &self.flights[id.slot];
        let pricing = &mut self.pools[*pool].meters.pricing;
        let unused = *turned_away && usage.output.unwrap_or(0) == 0 && output_seen == 0;
        let cost = if unused { *held } else { pricing.settle(ask, quote, usage, output_seen) };
        if let (Some(input), true) = (usage.input, *succeeded) {
            let cached = usage.cached.unwrap_or(0) > 0 || usage.cache_write.unwrap_or(0) > 0;
            pricing.note_cache(now, &ask.facts, cached);
            if let Some(output) = usage.output {
                pricing.samples.record(&ask.workload, &ask.facts.model, input, output, ask.facts.copies);
            }
        } else if *succeeded && output_seen > 0 {
            // Where streams never report usage, this is all that there is to reserve from.
            pricing.samples.record(&ask.workload, &ask.facts.model, ask.input.tokens(), output_seen, ask.facts.copies);
        }
        self.finish(now, id.slot, cost);
    }

    /// The call never reached the provider.
    pub(crate) fn unsent(&mut self, now: Secs, id: FlightId) {
        if self.is_live(id) {
            let flight = &self.flights[id.slot];
            self.pools[flight.pool].meters.brakes.unsent(flight.mark.stamp.at);
            self.finish(now, id.slot, Cost::default());
        }
    }

    pub(super) fn finish(&mut self, now: Secs, slot: usize, cost: Cost) {
        self.stop_awaiting(slot, false);
        self.correct(now, slot, cost);
        self.note_release(now, slot);
        self.stir_flight(now, slot);
        let Flight { pool, nests, quote, .. } = self.flights.remove(slot);
        self.pools[pool].meters.release(&quote);
        for nest in nests.into_iter().flatten() {
            self.nests[nest].budget.release(quote.reserve - quote.likely);
        }
    }

    fn stir_flight(&mut self, now: Secs, slot: usize) {
        let Flight { pool, nests, .. } = self.flights[slot];
        if self.pools[pool].meters.plan_is_stale {
            self.retune_pool(now, pool);
        }
        self.stir_pool(now, pool);
        nests.into_iter().flatten().for_each(|nest| self.stir(now, Node::Nest(nest)));
    }
}

/// The provider's limiter turned the call away, so it counted no tokens.
fn was_not_charged(class: FailureClass) -> bool {
    class.is_throttle() || matches!(class, FailureClass::DailyQuota | FailureClass::RequestTooLarge)
}
