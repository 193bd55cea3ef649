//! One pool's budget, prices and picture of its provider. The engine reports events to it and asks it questions.

mod calls;
mod observing;

pub(super) use self::calls::MeteredCall;
use super::outage::OutageWatch;
use crate::admit::cost::{AdmissionRequest, Pricing, Quote, Samples};
use crate::admit::limits::{Budget, EnforcedLimits, Limits};
use crate::meter::{Given, Known, ProviderMeter, Spread};
use crate::provider::Counting;
use crate::types::snapshot::{LimitSnapshot, LimitSource};
use crate::types::units::{Block, Cost, Kind, MINUTE, Period, Secs, Unit};
use crate::types::{Bound, Scope};

#[derive(Debug)]
pub(crate) struct PoolMeters {
    /// The stated limits. In a fleet it holds the learned ones too, so that the store can enforce them.
    pub(crate) budget: Budget,
    /// The safety factor's part of the learned limits. The meter cannot keep it back, since every reading would show it
    /// as room. Like the provider, it charges output only once that is produced.
    allowance: Budget,
    pricing: Pricing,
    pub(crate) meter: ProviderMeter,
    pub(crate) spread: Spread,
    pub(super) outage: OutageWatch,
    /// Calls for its group keep away until then, as its route told the latest of them, or until one is served.
    pub(super) rests_until: Secs,
    pub(super) has_waiters: bool,
    is_shared: bool,
    stated: Vec<(Kind, f64)>,
    /// The meter's fingerprint that the budgets were planned from.
    planned: u64,
    /// What the store was last told of.
    pub(crate) reported: Vec<Known>,
    /// Output that is reserved and not settled, here and in the rest of the fleet.
    pub(crate) unproduced: f64,
    pub(crate) siblings_unproduced: f64,
}

/// A learned limit as an amount a minute, unless it is for a longer time or only inferred.
fn per_minute(known: &Known) -> Option<(Kind, f64)> {
    let amount = if known.window() == MINUTE { known.limit } else { known.rate()? * MINUTE };
    (known.source != LimitSource::Guessed && known.window() <= MINUTE).then_some((known.kind(), amount))
}

/// What the allowance is charged as a call arrives. Where that is nothing, some room must still be left.
fn on_arrival(quote: &Quote) -> Cost {
    quote.least.zip(quote.reserve, |least, reserve| least.max(reserve.min(1.0)))
}

impl PoolMeters {
    /// `is_shared` means that a store shares the pool's limits with other processes.
    pub(super) fn new(now: Secs, counting: Counting, is_shared: bool) -> Self {
        Self {
            budget: Budget::new(Scope::Pool),
            allowance: Budget::new(Scope::Pool),
            pricing: Pricing::new(counting),
            meter: ProviderMeter::new(now, counting),
            spread: Spread::default(),
            outage: OutageWatch::default(),
            rests_until: 0.0,
            has_waiters: false,
            is_shared,
            stated: Vec::new(),
            planned: 0,
            reported: Vec::new(),
            unproduced: 0.0,
            siblings_unproduced: 0.0,
        }
    }

    /// Applies the stated limits. Returns the lower of each stated and learned one.
    pub(super) fn retune(&mut self, now: Secs, stated: &Limits, share: f64) -> EnforcedLimits {
        let mut own = self.stated_plan(stated, share);
        self.stated = own.amounts.iter().map(|(kind, amount, _)| (*kind, *amount)).collect();
        let rpm = self.stated_amount(Kind::new(Unit::Requests, Period::Minute));
        let has_limit = own.concurrency.is_some() || self.stated.iter().any(|(kind, _)| kind.period == Period::Minute);
        self.meter
            .configure(now, Given { rpm, has_limit, is_shared: self.is_shared, share, safety_factor: own.factor });

        let (mut all, mut learned) =
            (own.clone(), EnforcedLimits { amounts: Vec::new(), concurrency: None, counting: None, ramp: None, ..own });
        for known in self.meter.known(now).iter().filter(|known| !known.has_lapsed) {
            let Some((kind, amount)) = per_minute(known) else { continue };
            all.lower(kind, amount, known.source);
            // A provider that shows the stated limit, or a lower one, keeps to it better than a second count would.
            // Not so for output, which only the stated limit reserves before it is produced.
            let is_shown =
                known.source == LimitSource::Headers && known.window() == MINUTE && kind.unit != Unit::Output;
            own.amounts.retain(|stated| !(is_shown && stated.0 == kind && amount <= stated.1));
            if own.factor < 1.0 && !self.is_shared && known.source == LimitSource::Headers && known.is_confirmed {
                learned.lower(kind, amount, known.source);
            }
        }
        self.budget.retune(now, if self.is_shared { &all } else { &own }, |unit| self.meter.past(unit));
        self.allowance.retune(now, &learned, |unit| self.meter.past(unit));
        self.planned = self.meter.fingerprint();
        all
    }

    fn stated_amount(&self, kind: Kind) -> Option<f64> {
        self.stated.iter().find(|stated| stated.0 == kind).map(|stated| stated.1)
    }

    /// The stated limits alone, at `share` of their size.
    pub(crate) fn stated_plan(&self, stated: &Limits, share: f64) -> EnforcedLimits {
        EnforcedLimits::stated(stated, Some(self.pricing.counting), share)
    }

    /// Whether a learned limit may have changed since the last [`Self::retune`].
    pub(super) fn needs_retune(&self) -> bool {
        self.planned != self.meter.fingerprint()
    }

    pub(crate) fn in_flight(&self) -> u64 {
        self.budget.in_flight
    }

    /// The most calls that may be in flight.
    pub(crate) fn slots(&self) -> Option<u64> {
        self.budget.concurrency
    }

    /// A limit that the call alone is larger than: its bound, its size, and the excess.
    pub(super) fn exceeded(&self, quote: &Quote) -> Option<(Bound, f64, f64)> {
        let now = quote.at;
        let stated = self.stated.iter().find(|(kind, limit)| quote.least[kind.unit] > *limit);
        let stated = stated.map(|(kind, limit)| (kind.bound(), *limit, quote.least[kind.unit] - limit));
        let no_slots = (self.slots() == Some(0)).then_some((Bound::Concurrency, 0.0, 1.0));
        no_slots.or(stated).or_else(|| self.meter.exceeded(now, quote.least))
    }

    /// A pause or a spent allowance: a wait that is certain, and the same for every call.
    pub(crate) fn stop(&self, now: Secs) -> Option<Block> {
        self.meter.stop(now)
    }

    pub(super) fn samples(&self) -> &Samples {
        &self.pricing.samples
    }

    pub(super) fn quote(&self, now: Secs, ask: &AdmissionRequest) -> Quote {
        self.pricing.quote(now, ask, &self.budget)
    }

    /// What holds a call back, apart from the provider's buckets. A shared store stands in for those.
    pub(crate) fn own_block(&mut self, now: Secs, quote: &Quote, out_of_time: bool) -> Option<Block> {
        Block::longer(self.budget.block(now, quote.reserve), self.paced(now, quote, out_of_time, true))
    }

    pub(super) fn block(&mut self, now: Secs, quote: &Quote, out_of_time: bool) -> Option<Block> {
        let own = Block::longer(self.budget.block(now, quote.reserve), self.allowance.block(now, on_arrival(quote)));
        Block::longer(own, self.paced(now, quote, out_of_time, false))
    }

    fn paced(&mut self, now: Secs, quote: &Quote, out_of_time: bool, store_decides: bool) -> Option<Block> {
        let even = self.spread.block(now).filter(|_| !out_of_time && !self.meter.is_testing());
        Block::longer(even, self.meter.block(now, &quote.size, out_of_time, store_decides))
    }

    /// A call that can wait for `patience` cannot go at once, and is behind `ahead`.
    pub(super) fn arrived(&mut self, now: Secs, ahead: Cost, cost: Cost, patience: Secs) {
        let stall =
            Block::longer(self.budget.forecast(now, Cost::default(), cost), self.meter.expected_time(now, cost));
        self.meter.queued(now, patience);
        self.spread.arrived(now, stall, cost, ahead, patience);
    }

    /// The least that a call will wait behind `ahead`. Limits that were only inferred play no part.
    pub(super) fn forecast(&mut self, now: Secs, ahead: Cost, cost: Cost) -> Option<Block> {
        // Output need not fit before a call starts, so the calls that start last may all be producing at once.
        let mut amounts = ahead - self.budget.slack() + cost;
        amounts[Unit::Output] = 0.0;
        let own =
            Block::longer(self.budget.forecast(now, ahead, cost), self.allowance.forecast(now, amounts - cost, cost));
        Block::longer(own, self.meter.least_time(now, amounts))
    }

    /// The likely wait behind `ahead`.
    pub(super) fn expected_wait(&mut self, now: Secs, ahead: Cost, cost: Cost) -> Option<Block> {
        let before = ahead - self.budget.slack();
        let own = Block::longer(self.budget.forecast(now, ahead, cost), self.allowance.forecast(now, before, cost));
        [self.stop(now), self.meter.expected_time(now, before + cost), self.spread.time_to_pass(now, before)]
            .into_iter()
            .fold(own, Block::longer)
    }

    /// The time in which the pool's emptiest limit gains all the room that it can hold.
    pub(super) fn fills_in(&mut self, now: Secs) -> Secs {
        let known = self.meter.known(now).into_iter().filter(|known| known.is_confirmed && self.stated.is_empty());
        let emptiest = known.min_by(|a, b| (a.room / a.capacity).total_cmp(&(b.room / b.capacity)));
        emptiest.map_or(MINUTE, |known| known.rate().map_or(0.0, |rate| known.capacity / rate))
    }

    /// The count of the stated limits.
    pub(super) fn budget(&mut self) -> &mut Budget {
        &mut self.budget
    }

    pub(super) fn forget_old_evidence(&mut self, now: Secs) {
        self.meter.forget_old(now);
    }

    /// Whether nothing would be lost by forgetting the pool, other than what it has learned.
    pub(super) fn is_idle(&mut self, now: Secs) -> bool {
        let is_full = |known: &Known| known.window() > MINUTE || known.room >= known.capacity;
        self.stop(now).is_none() && self.budget.is_idle(now) && self.meter.known(now).iter().all(is_full)
    }

    pub(super) fn snapshot(&mut self, now: Secs) -> Vec<LimitSnapshot> {
        let mut limits = self.budget.snapshot(now);
        let allowed = self.allowance.snapshot(now);
        for known in self.meter.known(now) {
            let mut new = known.snapshot();
            let part = allowed.iter().find(|part| part.bound == new.bound && part.limit == new.limit);
            new.available = part.map_or(new.available, |part| part.available.min(new.available));
            if known.source == LimitSource::Headers && self.stated_amount(known.kind()) == Some(new.limit) {
                new.source = LimitSource::Stated;
            }
            match limits.iter_mut().find(|limit| limit.bound == new.bound && known.source != LimitSource::Guessed) {
                Some(limit) if new.limit < limit.limit => {
                    *limit = LimitSnapshot { available: limit.available.min(new.available), ..new }
                }
                Some(limit) => (limit.available, limit.meter) = (limit.available.min(new.available), new.meter),
                None => limits.push(new),
            }
        }
        limits
    }

    /// Prices later calls as the headers have shown the provider to.
    fn follow_charge(&mut self) {
        self.pricing.charge = self.meter.charge_to_price_by(self.pricing.charge);
    }
}
