//! What is the provider's meter, and when does this call fit it?
//!
//! The pool keeps a log of its own sends. A *candidate* is a shape of meter with a window, a phase and a charge.
//! Replaying the log under a candidate gives its level at each send, and candidates are scored by how well that agrees
//! with what the provider said. Documents only choose which candidate leads at first.
//!
//! A call that every plausible candidate allows goes at once. One that only the likeliest allow is *in doubt*, and goes
//! at a pace that grows while such calls are accepted.

mod answers;
mod caution;
mod charge;
mod constants;
mod context;
mod gauge;
mod inferred;
mod known;
mod log;
mod pause;
mod ramp;
mod refusals;
mod search;
mod sharing;
mod shown;
mod spread;

pub(crate) use self::answers::Answer;
use self::caution::Caution;
pub(crate) use self::charge::{Charge, Size};
use self::constants::{DOCUMENTED_TERM, FIRST_CALLS, FIRST_UNDERESTIMATE, HURRY, MEMORY};
pub(crate) use self::context::Given;
use self::context::{History, MeterContext};
use self::gauge::{Form, Shape};
use self::inferred::{Inferred, Subject};
pub(crate) use self::known::Known;
use self::log::{Log, LogPosition};
use self::pause::PoolPause;
use self::ramp::RecoveryRamp;
pub(crate) use self::sharing::Finding;
use self::shown::Shown;
pub(crate) use self::spread::Spread;
use crate::provider::Counting;
use crate::types::units::{Block, Cost, Kind, MINUTE, Period, Secs, Unit};
use crate::types::{Bound, Meter};

/// How long until a call fits one limit: under every plausible candidate, and soon enough to be worth a try.
#[derive(Clone, Copy, Debug)]
struct TimeToFit {
    sure: Secs,
    likely: Secs,
}

impl TimeToFit {
    const CLEAR: Self = Self { sure: 0.0, likely: 0.0 };
}

/// A call in the log.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sent {
    place: LogPosition,
    at: Secs,
    size: Size,
    in_doubt: bool,
    /// The provider has turned it away, so it has left the log.
    is_withdrawn: bool,
}

impl Sent {
    pub(crate) fn is_withdrawn(&self) -> bool {
        self.is_withdrawn
    }
}

/// All that one pool has found out about its provider's limits.
#[derive(Debug)]
pub(crate) struct ProviderMeter {
    record: History,
    shown: Vec<Shown>,
    inferred: Vec<Inferred>,
    caution: Caution,
    stop: PoolPause,
    ramp: Option<RecoveryRamp>,
    /// When the call that was last asked about is no longer in doubt.
    sure_at: Secs,
}

impl ProviderMeter {
    pub(crate) fn new(now: Secs, counting: Counting) -> Self {
        let given = Given { rpm: None, has_limit: false, is_shared: false, share: 1.0, safety_factor: 1.0 };
        let mut log = Log::default();
        log.underestimate = if counting.prompt_by_bytes { 0.0 } else { FIRST_UNDERESTIMATE };
        let record = History { log, counting, output_weight: 1.0, given, rpm: None, hurried_until: 0.0 };
        let (shown, inferred) = (Vec::new(), Vec::new());
        Self {
            record,
            shown,
            inferred,
            caution: Caution::new(now),
            stop: PoolPause::default(),
            ramp: None,
            sure_at: 0.0,
        }
    }

    pub(crate) fn configure(&mut self, now: Secs, given: Given) {
        self.record.given = given;
        self.caution.configure(given);
        self.assume_short_check(now);
    }

    /// A minute's requests may be checked over a second. Where documents say so, it is ten if the requests are few.
    fn assume_short_check(&mut self, now: Secs) {
        let History { counting, given, rpm, .. } = &mut self.record;
        let is_rpm = |shown: &&Shown| shown.meter == Meter::Requests && shown.named_window == Some(MINUTE);
        let shown = self.shown.iter().filter(is_rpm).map(|shown| shown.limit).reduce(f64::min);
        *rpm = shown.into_iter().chain(given.rpm).reduce(f64::min);
        let Some(rpm) = rpm.filter(|_| shown.is_some() || counting.spaces_requests) else { return };
        // Only a documented check of a limit that the user has stated is worth a wait before anything has been refused.
        let (window, least, term) = match counting.spaces_requests && given.rpm.is_some() {
            true => (if rpm >= 10.0 * MINUTE { 1.0 } else { 10.0 }, 1.0, DOCUMENTED_TERM),
            false => (1.0, FIRST_CALLS, 0.0),
        };
        let (shape, limit) = (Shape::new(Form::Sliding, window), (rpm * window / MINUTE).floor().max(least));
        self.inferred_for(now, Subject::Requests).assume(now, shape, Charge::Requests, 0.0, limit, term);
    }

    fn inferred_for(&mut self, now: Secs, subject: Subject) -> &mut Inferred {
        let at = self.inferred.iter().position(|limit| limit.subject == subject).unwrap_or_else(|| {
            self.inferred.push(Inferred::new(now, subject));
            self.inferred.len() - 1
        });
        &mut self.inferred[at]
    }

    /// A pause or a spent allowance: a wait that is certain, and the same for every call.
    pub(crate) fn stop(&self, now: Secs) -> Option<Block> {
        self.stop.block(now)
    }

    /// A call that can wait for `patience` cannot go at once.
    pub(crate) fn queued(&mut self, now: Secs, patience: Secs) {
        if patience <= HURRY.0 {
            self.record.hurried_until = self.record.hurried_until.max(now + patience);
        }
    }

    /// Whether calls are being let past an inferred limit, to see if it still holds.
    pub(crate) fn is_testing(&self) -> bool {
        self.inferred.iter().any(|limit| limit.is_believed() && limit.has_refusals() && limit.has_lapsed())
    }

    /// What keeps a call from going now. Caution alone never holds back one that is `out_of_time`. With `store_decides`,
    /// buckets that headers show are left to a shared store.
    pub(crate) fn block(&mut self, now: Secs, size: &Size, out_of_time: bool, store_decides: bool) -> Option<Block> {
        if let Some(stop) = self.stop.block(now) {
            return Some(stop);
        }
        let is_refusing = self.caution.is_refusing(now);
        // More refusals may be on their way, so nothing is worked out before it is needed.
        if let Some(pause) = Block::after(self.caution.pause_left(now), Bound::Pause).filter(|_| is_refusing) {
            return Some(pause);
        }
        let context = self.record.at(now, &self.caution);
        let mut longest = self.ramp.and_then(|ramp| ramp.block(now)).filter(|_| !out_of_time);
        let (mut sure, mut is_blank) = (0.0f64, self.shown.is_empty());
        let mut heed = |outlook: TimeToFit, block: &dyn Fn() -> Block| {
            sure = sure.max(outlook.sure);
            if outlook.likely > crate::types::units::INSTANT {
                longest = Block::longer(longest, Some(Block { wait: outlook.likely, ..block() }));
            }
        };
        for shown in &mut self.shown {
            let outlook = shown.outlook(&context, size);
            if !(store_decides && shown.leader().is_some_and(|(shape, _)| shape.form == Form::Bucket)) {
                heed(outlook, &|| shown.block());
            }
        }
        for inferred in &mut self.inferred {
            if let Some((outlook, block)) = inferred.outlook(&context, size) {
                heed(outlook, &|| block);
                is_blank = false;
            }
        }
        let Given { rpm, has_limit, .. } = self.record.given;
        // A limit on requests a minute says nothing of how many may come at once.
        if is_refusing || is_blank && (!has_limit || rpm.is_some()) {
            sure = f64::INFINITY;
        }
        sure = sure.max(self.caution.doubt_left(now));
        self.sure_at = now + sure;
        if let Some(block) = longest.filter(|block: &Block| block.bound != Bound::Concurrency) {
            self.caution.met_limit(now, block.wait);
        }
        if sure == 0.0 || out_of_time && !is_refusing {
            return longest;
        }
        let bound = if is_refusing { Bound::Pause } else { Bound::Ramp };
        Block::longer(longest, Block::after(self.caution.wait(now, is_blank).min(sure), bound))
    }

    /// The least time until `amounts` have gone through. Limits that were only inferred play no part.
    pub(crate) fn least_time(&mut self, now: Secs, amounts: Cost) -> Option<Block> {
        let context = self.record.at(now, &self.caution);
        let each = self.shown.iter_mut().map(|shown| {
            let wait = shown.time_to_pass(&context, amounts[shown.meter.into()], true);
            Block::after(wait, Bound::Pause).map(|_| Block { wait, ..shown.block() })
        });
        each.fold(self.stop.block(now), Block::longer)
    }

    /// The likely time until `amounts` have gone through, a pause aside.
    pub(crate) fn expected_time(&mut self, now: Secs, amounts: Cost) -> Option<Block> {
        let context = self.record.at(now, &self.caution);
        let shown = self.shown.iter_mut().map(|shown| Block {
            wait: shown.time_to_pass(&context, amounts[shown.meter.into()], false),
            ..shown.block()
        });
        let inferred = self.inferred.iter().filter_map(|limit| limit.time_to_pass(&context, amounts));
        shown.chain(inferred).filter(|block| block.wait > 0.0).map(Some).fold(None, Block::longer)
    }

    /// A limit that the provider has stated and the call alone is larger than: its bound, its size, and the excess.
    pub(crate) fn exceeded(&self, now: Secs, least: Cost) -> Option<(Bound, f64, f64)> {
        let shown = self.shown.iter().filter(|shown| least[shown.meter.into()] > shown.limit && shown.is_trusted(now));
        let shown = shown.map(|shown| (shown.block().bound, shown.meter, shown.limit));
        let stated = self.inferred.iter().filter_map(|limit| limit.trusted_statement(now));
        let mut limits =
            shown
                .chain(stated.map(|stated| {
                    (Kind::new(stated.meter.into(), Period::Minute).bound(), stated.meter, stated.limit)
                }));
        limits.find_map(|(bound, meter, limit)| {
            Some((bound, limit, least[meter.into()] - limit)).filter(|found| found.2 > 0.0)
        })
    }

    /// The charge to price tokens by, after the one `in_use`. Other processes log our calls at our prices, so one wrong
    /// price misleads them all. In a fleet a charge therefore stays while it is plausible.
    pub(crate) fn charge_to_price_by(&self, in_use: Option<Charge>) -> Option<Charge> {
        let History { counting, output_weight, given, .. } = &self.record;
        let charge = in_use.unwrap_or_else(|| Charge::documented(counting, Meter::Tokens, *output_weight));
        let is_plausible = |shown: &Shown| shown.meter == Meter::Tokens && shown.may_charge(charge);
        if given.is_shared && self.shown.iter().any(is_plausible) { in_use } else { self.charge(Meter::Tokens) }
    }

    /// The charge that headers have shown a limit on `meter` to use.
    fn charge(&self, meter: Meter) -> Option<Charge> {
        self.shown.iter().filter(|shown| shown.meter == meter).find_map(Shown::leader).map(|(_, charge)| charge)
    }

    pub(crate) fn send(&mut self, now: Secs, size: Size) -> Sent {
        let in_doubt = now < self.sure_at;
        self.record.output_weight = size.output_weight;
        self.caution.sent(now, in_doubt);
        self.stop.sent(now);
        self.ramp = self.ramp.and_then(|ramp| ramp.after_send(now));
        self.shown.iter_mut().for_each(|shown| shown.send(&size));
        self.inferred.iter_mut().for_each(|limit| limit.send(now));
        let place = self.record.log.send(now, &size, 1.0 / self.record.given.share);
        Sent { place, at: now, size, in_doubt, is_withdrawn: false }
    }

    /// The call has ended, and `size` is what it turned out to be.
    pub(crate) fn end(&mut self, now: Secs, sent: Sent, size: &Size, was_answered: bool) {
        if !was_answered {
            self.stop.answered(sent.at, false);
        }
        if !sent.is_withdrawn {
            self.record.log.end_call(now, sent.place, &sent.size, size, now - sent.at);
        }
    }

    /// The call never reached the provider.
    pub(crate) fn unsent(&mut self, now: Secs, sent: Sent) {
        self.stop.unsent(sent.at);
        self.caution.unsent(sent.in_doubt);
        if !sent.is_withdrawn {
            self.record.log.withdraw(now, sent.place, &sent.size, now - sent.at, false);
        }
    }

    /// Counts what other processes have sent, less their refunds, so that it is not blamed on a stranger.
    pub(crate) fn count_siblings(&mut self, now: Secs, net: Cost) {
        if self.record.given.share == 1.0 {
            self.record.log.count_siblings(now, net);
        }
    }

    /// Another process has been paused or parked.
    pub(crate) fn adopt_stop(&mut self, now: Secs, bound: Bound, wait: Secs) {
        self.stop.adopt(now, bound, wait);
    }

    /// When a unit was sent lately and how much, for a count that starts late.
    pub(crate) fn past(&self, unit: Unit) -> Vec<(Secs, f64)> {
        let History { log, counting, output_weight, .. } = &self.record;
        let meter = match unit {
            Unit::Requests => Meter::Requests,
            Unit::Tokens => Meter::Tokens,
            Unit::Input => Meter::InputTokens,
            Unit::Output => Meter::OutputTokens,
            Unit::Money => return Vec::new(),
        };
        let charge = self.charge(meter).unwrap_or_else(|| Charge::documented(counting, meter, *output_weight));
        log.steps_from(0, charge).map(|step| (step.last, step.arrived + step.ended.max(0.0))).collect()
    }

    /// A number that changes when the size or the standing of a limit that the provider has stated does.
    pub(crate) fn fingerprint(&self) -> u64 {
        let shown = self.shown.iter().map(|shown| (shown.block().rate, shown.is_confirmed()));
        let stated = self.inferred.iter().filter_map(|limit| Some((limit.stated?.limit, limit.has_lapsed())));
        shown
            .chain(stated)
            .fold(0, |sum: u64, (size, standing)| sum.rotate_left(7) ^ size.to_bits() ^ u64::from(standing))
    }

    /// Drops the limits that nothing has borne out for a long time.
    pub(crate) fn forget_old(&mut self, now: Secs) {
        self.shown.retain(|shown| now < shown.heard_at + MEMORY);
        self.inferred.retain(|limit| now < limit.heard_at + MEMORY);
        self.assume_short_check(now);
    }

    /// Ends a pause or a park whose refusals have turned out to say nothing of other calls.
    pub(crate) fn forget_stop(&mut self) {
        self.stop = PoolPause::default();
        self.caution.end_pause();
        // The same refusals may have been taken for a limit.
        self.inferred.iter_mut().for_each(Inferred::lapse);
    }

    pub(crate) fn forget_limits(&mut self) {
        self.shown.clear();
        self.inferred.clear();
    }

    /// The limits that are believed in now.
    pub(crate) fn known(&mut self, now: Secs) -> Vec<Known> {
        let context = self.record.at(now, &self.caution);
        let shown = self.shown.iter_mut().filter_map(|shown| shown.describe(&context));
        shown.chain(self.inferred.iter_mut().flat_map(|limit| limit.describe(&context))).collect()
    }
}
