//! Calls from admission to settlement.

use std::collections::HashMap;

use slotmap::SlotMap;

use super::outage::Showed;
use super::pool_meters::{MeteredCall, PoolMeters};
use super::scopes::ChargeSite;
use super::turnover::{Turnover, Turnovers};
use super::{Admission, Engine};
use crate::admit::cost::{AdmissionRequest, Ending, Quote};
use crate::admit::queue::Ticket;
use crate::types::units::{Cost, ScopeId, ScopeSet, Secs, Unit};
use crate::types::{Bound, Failure, FailureClass, Reading, Scope, Usage};

slotmap::new_key_type! {
    /// Names an admitted call. It stays safe to use after the call has ended or expired.
    pub(crate) struct ReservationId;
}

#[derive(Debug)]
struct Reservation {
    ask: AdmissionRequest,
    charge: ChargeSite,
    sent: MeteredCall,
    ticket: Ticket,
    /// The money that is counted for it now.
    money: f64,
    has_failed: bool,
    /// What it holds beyond what it cost before it produced anything.
    extra: Cost,
}

#[derive(Debug, Default)]
pub(super) struct Reservations {
    reservations: SlotMap<ReservationId, Reservation>,
    turnovers: Turnovers,
}

impl Reservations {
    pub(super) fn turnover(&self, scope: ScopeId) -> Turnover {
        self.turnovers.get(scope)
    }

    pub(super) fn scopes_of(&self, id: ReservationId) -> Option<ScopeSet> {
        self.reservations.get(id).map(|reservation| reservation.charge.scopes)
    }

    /// How much more than is counted for them each scope's calls would cost, were they all cut now.
    pub(super) fn cost_of_cutting(&self) -> HashMap<ScopeId, f64> {
        let (mut more, cut) = (HashMap::new(), Ending { may_have_answered: true, ..Ending::default() });
        for Reservation { ask, charge, money, .. } in self.reservations.values().filter(|call| !call.has_failed) {
            let Some(bill) = ask.target.model.bill(&ask.facts, ask.input.tokens(), cut) else { continue };
            charge.scopes.all().for_each(|scope| *more.entry(scope).or_default() += (bill.amount - money).max(0.0));
        }
        more
    }

    fn begin(&mut self, reservation: Reservation) -> ReservationId {
        let ChargeSite { scopes, stamp, slack } = reservation.charge;
        scopes
            .all()
            .for_each(|scope| _ = self.turnovers.get_mut(scope).map(|turnover| turnover.begin(stamp.at, slack)));
        self.reservations.insert(reservation)
    }

    fn note_end(&mut self, now: Secs, ChargeSite { scopes, stamp, slack }: ChargeSite, extra: Option<Cost>) {
        scopes.all().for_each(|scope| {
            _ = self.turnovers.get_mut(scope).map(|turnover| turnover.end(now, stamp.at, slack, extra))
        });
    }
}

impl Engine {
    /// Charges a call to all of its scopes. The caller has checked that it fits.
    pub(super) fn launch(
        &mut self,
        now: Secs,
        (scopes, quote): (ScopeSet, Quote),
        ask: AdmissionRequest,
        ticket: Ticket,
        waited_for: Option<(Bound, Scope)>,
    ) -> Admission {
        let (charge, sent) = self.scopes.take(now, scopes, quote);
        self.activities.sent(scopes.pool, quote.reserve);
        if ask.target.is_llm {
            self.scopes.meters(scopes.pool).outage.sent(charge.stamp, !ask.patience.has_failed);
        }
        if let Some(fleet) = self.fleet.as_mut().filter(|fleet| !fleet.is_asked()) {
            fleet.admitted_alone(now, scopes, quote.reserve, &self.scopes);
        }
        let reservation = self.reservations.begin(Reservation {
            ask,
            charge,
            sent,
            ticket,
            money: quote.reserve[Unit::Money],
            has_failed: false,
            extra: quote.reserve - quote.least,
        });
        Admission {
            reservation,
            at: now,
            ticket,
            reserved_tokens: quote.reserve[Unit::Tokens] as u64,
            waited_for,
            member: 0,
        }
    }

    /// The response's headers have come. The call left `delay` after its admission. Returns the failure as the
    /// meter understands it.
    pub(crate) fn answered(
        &mut self,
        now: Secs,
        id: ReservationId,
        delay: Secs,
        readings: &[Reading],
        failure: Option<&Failure>,
    ) -> Option<Failure> {
        self.hear(now, id, failure, |meters, sent, ask| meters.answered(now, sent, ask, delay, readings, failure));
        failure.and_then(|_| self.understood(now, id))
    }

    /// A failure inside a success, or with no response at all. Returns it as the limiter understands it.
    pub(crate) fn failed(&mut self, now: Secs, id: ReservationId, failure: &Failure) -> Option<Failure> {
        self.hear(now, id, Some(failure), |meters, sent, ask| meters.failed(now, sent, ask, failure));
        self.understood(now, id)
    }

    fn understood(&mut self, now: Secs, id: ReservationId) -> Option<Failure> {
        let Reservation { sent, charge, .. } = self.reservations.reservations.get(id)?;
        let outage = &mut self.scopes.meters(charge.scopes.pool).outage;
        sent.failure.map(|failure| if failure.class.is_outage() { outage.explain(now, failure) } else { failure })
    }

    /// The call has ended. `output_seen` is a rough count from its stream. Without a `bill`, it is priced here.
    pub(crate) fn settle(
        &mut self,
        now: Secs,
        id: ReservationId,
        usage: Option<Usage>,
        output_seen: u64,
        bill: Option<f64>,
    ) {
        self.count_end(id, usage.unwrap_or_default(), output_seen);
        let bill = bill.or_else(|| {
            let Reservation { ask, has_failed, .. } = self.reservations.reservations.get(id)?;
            let ending =
                Ending { usage: usage.unwrap_or_default(), output_seen, cut: false, may_have_answered: !has_failed };
            Some(ask.target.model.bill(&ask.facts, ask.input.raw, ending)?.amount)
        });
        self.finish(now, id, true, Some(bill.unwrap_or(0.0)), |meters, sent, ask| {
            meters.settle(now, sent, ask, usage, output_seen)
        });
    }

    fn count_end(&mut self, id: ReservationId, usage: Usage, output_seen: u64) {
        let Some(Reservation { ask, charge, sent, has_failed, .. }) = self.reservations.reservations.get(id) else {
            return;
        };
        let was_served = !has_failed && (sent.answered || usage.total().is_some());
        let input = usage.input.unwrap_or_else(|| if was_served || output_seen > 0 { ask.input.tokens() } else { 0 });
        self.activities.ended(charge.scopes.pool, was_served, input, usage.output.unwrap_or(output_seen));
    }

    /// The call never reached the provider.
    pub(crate) fn unsent(&mut self, now: Secs, id: ReservationId) {
        self.charge_unsent(now, id, 0.0);
    }

    /// Gives back all but `money`.
    pub(crate) fn charge_unsent(&mut self, now: Secs, id: ReservationId, money: f64) {
        // A connection that could not be made still counts as an attempt.
        if let Some(reservation) = self.reservations.reservations.get(id).filter(|reservation| !reservation.has_failed)
        {
            self.activities.unsent(reservation.charge.scopes.pool);
        }
        self.finish(now, id, false, Some(money), |meters, sent, _| meters.unsent(now, sent));
    }

    /// Calls that were admitted by `oldest` and never settled give up their slots, and keep their charges.
    pub(super) fn expire_reservations(&mut self, now: Secs, oldest: Secs) {
        let expired =
            self.reservations.reservations.iter().filter(|(_, reservation)| reservation.charge.stamp.at <= oldest);
        for id in expired.map(|(id, _)| id).collect::<Vec<_>>() {
            self.finish(now, id, false, None, |meters, sent, _| meters.expire(now, sent));
        }
    }

    fn hear(
        &mut self,
        now: Secs,
        id: ReservationId,
        failure: Option<&Failure>,
        tell: impl FnOnce(&mut PoolMeters, &mut MeteredCall, &AdmissionRequest) -> Cost,
    ) {
        let Some(Reservation { ask, charge, sent, extra, money, has_failed, .. }) =
            self.reservations.reservations.get_mut(id)
        else {
            return;
        };
        let (charge, pool) = (*charge, charge.scopes.pool);
        let change = tell(self.scopes.meters(pool), sent, ask);
        *extra += change;
        *money += change[Unit::Money];
        if let Some(failure) = failure.filter(|_| !std::mem::replace(has_failed, true)) {
            let understood = sent.failure.unwrap_or(*failure);
            self.activities.failed(now, pool, understood);
            let showed = if understood.class.is_outage() { Showed::Failure } else { Showed::Alive };
            self.scopes.meters(pool).note_end(now, charge.stamp, ask, showed);
            if matches!(failure.class, FailureClass::NotFound | FailureClass::InvalidRequest) {
                self.scopes.note_rejected(pool);
            }
        }
        let has_new_limit = self.correct(now, charge, change);
        if let Some(fleet) = &mut self.fleet {
            fleet.answered(pool, failure.map(|failure| failure.class), has_new_limit);
        }
    }

    /// With no `bill`, the money stays as it is counted.
    fn finish(
        &mut self,
        now: Secs,
        id: ReservationId,
        is_typical: bool,
        bill: Option<f64>,
        tell: impl FnOnce(&mut PoolMeters, MeteredCall, &AdmissionRequest) -> Cost,
    ) {
        let Some(Reservation { ask, charge, sent, extra, ticket, money, has_failed }) =
            self.reservations.reservations.remove(id)
        else {
            return;
        };
        let meters = self.scopes.meters(charge.scopes.pool);
        if !has_failed {
            meters.rests_until = if sent.answered { now } else { meters.rests_until };
            meters.note_end(now, charge.stamp, &ask, if sent.answered { Showed::Alive } else { Showed::Nothing });
        }
        let by_meters = tell(meters, sent, &ask);
        let mut change = by_meters;
        change[Unit::Money] = bill.map_or(0.0, |bill| bill - money);
        meters.budget().adjust(now, charge.stamp, change - by_meters);
        self.correct(now, charge, change);
        self.scopes.release(charge);
        self.scopes.exposures.release(ticket);
        self.watch_budgets(now, charge.scopes);
        self.reservations.note_end(now, charge, is_typical.then_some(extra + change));
        if let Some(fleet) = &mut self.fleet {
            fleet.released(now, charge.scopes);
        }
    }

    /// Passes on what the pool's meters have just found. Returns whether that includes a new limit.
    fn correct(&mut self, now: Secs, charge: ChargeSite, change: Cost) -> bool {
        self.scopes.correct(now, charge, change);
        if let Some(fleet) = &mut self.fleet {
            fleet.corrected(charge.scopes, charge.stamp.at, change);
        }
        self.scopes.apply_learned(now, charge.scopes.pool)
    }
}
