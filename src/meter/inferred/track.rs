//! One candidate for a limit that only refusals show. The limit lies between the highest use that was accepted and the
//! lowest that was refused, and moves only when those cross.

use std::collections::VecDeque;

use crate::meter::charge::{Charge, Size};
use crate::meter::constants::{
    BLOCK_PRICE, BLOCKS_TO_PROVE, DEEPEST_BUCKET, DOCUMENTED, FAR_BELOW, HINT_ERROR, INFERRED_MARGIN, LONGEST_BLOCK,
    NO_LIMIT, STRAY_CALLS, TIED,
};
use crate::meter::gauge::{Form, Gauge};
use crate::meter::log::{Index, Log, Step};
use crate::meter::search::Scored;
use crate::types::units::{INSTANT, Secs};

#[derive(Clone, Copy, Debug)]
pub(super) struct Rejection {
    pub(super) entry: Index,
    pub(super) at: Secs,
    pub(super) size: Size,
    /// The other calls that were open when it was sent.
    pub(super) in_flight: f64,
    /// When the provider said that there would be room.
    pub(super) room_at: Option<Secs>,
    /// The limit that the error stated.
    pub(super) stated: Option<f64>,
    /// How many of the calls that were in flight with it had been refused before.
    pub(super) place: usize,
    /// A call was accepted between the refusal before and this one.
    pub(super) starts_bout: bool,
    /// Its worth as evidence at the latest search.
    pub(super) weight: f64,
}

/// What a candidate is judged by.
#[derive(Clone, Copy, Debug)]
pub(super) struct RefusalEvidence<'a> {
    pub(super) log: &'a Log,
    pub(super) refusals: &'a VecDeque<Rejection>,
    /// Calls that were sent before this, and are still in the log, were accepted.
    pub(super) accepted_until: Secs,
    /// A refusal below the limit can lower it.
    pub(super) may_fall: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct RefusalTrack {
    pub(super) gauge: Gauge,
    pub(super) accepted: f64,
    /// The lowest use that was refused, and the weight of that refusal.
    refused: (f64, f64),
    /// The penalty so far for what has been accepted above it.
    risen: f64,
    /// The use at a refusal far below the limit, which no other has borne out yet.
    odd: Option<f64>,
    handicap: f64,
    /// Penalties for refusals below the limit, and for calls that were accepted above it.
    pub(super) falls: f64,
    pub(super) rises: f64,
    /// How far below the limit the latest refusal came, as a part of it.
    pub(super) latest_miss: f64,
    /// A bit for each refusal that came below the limit.
    pub(super) missed: u64,
    /// How many calls have been accepted past the limit since.
    pub(super) calls_past_limit: f64,
    /// The limit has fallen, and no call has been accepted under the new one.
    is_falling: bool,
    /// When the latest run of refusals began, if the limit explains its first.
    met_at: Secs,
    /// For how long after such a refusal the host has gone on refusing calls that fitted, and in how many runs.
    pub(super) block_lasts: Secs,
    pub(super) blocks: u32,
    last_block_at: Secs,
}

impl Scored for RefusalTrack {
    fn gauge(&self) -> &Gauge {
        &self.gauge
    }

    fn score(&self) -> f64 {
        self.handicap + self.falls + self.rises
    }
}

/// A near miss is clearly worse than none, and a wide one is worse than having no explanation at all.
fn penalty(miss: f64) -> f64 {
    (1.0 + 10.0 * miss).min(NO_LIMIT.1)
}

impl RefusalTrack {
    /// `limit` is what documents say, or zero.
    pub(super) fn new(gauge: Gauge, limit: f64, handicap: f64) -> Self {
        let refused = (f64::INFINITY, 0.0);
        Self {
            gauge,
            accepted: limit,
            refused,
            risen: 0.0,
            odd: None,
            handicap,
            falls: 0.0,
            rises: 0.0,
            latest_miss: 0.0,
            missed: 0,
            calls_past_limit: 0.0,
            is_falling: false,
            met_at: f64::NEG_INFINITY,
            block_lasts: 0.0,
            blocks: 0,
            last_block_at: f64::NEG_INFINITY,
        }
    }

    fn margin(&self) -> f64 {
        if self.gauge.is_exact() { 0.0 } else { INFERRED_MARGIN }
    }

    pub(super) fn capacity(&self) -> f64 {
        (self.accepted * (1.0 - self.margin())).max(1.0)
    }

    /// Works out the level again from the log as it is now, and keeps what has been concluded.
    pub(super) fn recount(&mut self, log: &Log) {
        let (end, old) = (self.gauge.next, self.gauge);
        // Only a sliding window gives back each entry, so only it would keep an error for good.
        if old.shape.form == Form::Sliding || end < log.start() {
            self.gauge = Gauge::new(old.shape, old.charge, old.rate, log);
            while let Some(step) = log.step(self.gauge.next, old.charge).filter(|_| self.gauge.next < end) {
                self.gauge.advance(step.last, step.flowed, log);
                self.gauge.count(&step);
            }
        }
    }

    /// Counts the log up to `end`, unless the score passes `bound` first.
    pub(super) fn replay(&mut self, evidence: &RefusalEvidence<'_>, end: Index, bound: f64) {
        let RefusalEvidence { log, refusals, accepted_until, may_fall } = *evidence;
        let mut ahead =
            refusals.range(refusals.partition_point(|refusal| refusal.entry < self.gauge.next)..).peekable();
        while self.gauge.next < end {
            let index = self.gauge.next;
            let Some(step) = log.step(index, self.gauge.charge) else { return };
            self.gauge.advance(step.last, step.flowed, log);
            if step.calls > 0.0 && step.last < accepted_until {
                self.is_falling = false;
                if self.gauge.level() + step.arrived > self.accepted.min(self.odd.unwrap_or(f64::INFINITY)) {
                    self.accept(log, index, &step);
                }
            }
            while let Some(refusal) = ahead.next_if(|refusal| refusal.entry == index) {
                self.refuse(log, index, &step, refusal, may_fall);
                self.missed |= u64::from(self.latest_miss > 0.0) << (refusals.len() - 1 - ahead.len());
                // A bucket that is too slow is replayed to the end, to show that it is.
                if self.score() - self.rises * f64::from(u8::from(self.gauge.shape.form == Form::Bucket)) >= bound {
                    return;
                }
            }
            self.gauge.count(&step);
        }
    }

    /// Takes the least that the use can have been when the last of the entry's calls arrived.
    fn accept(&mut self, log: &Log, index: Index, step: &Step) {
        let (before, after) = log.racing(index, step, self.gauge.charge);
        let level = self.gauge.level() - self.gauge.blur(self.gauge.time_error(self.accepted), log).0;
        let level = level - before.ended.max(0.0) + step.ended.min(0.0) + after.ended.min(0.0);
        let mut arrived = step.arrived;
        if self.gauge.charge == Charge::Attempts {
            // Those that were refused may have come last.
            arrived = step.calls;
        }
        let spread =
            if self.gauge.shape.form == Form::Bucket { self.gauge.rate * (step.last - step.first) } else { 0.0 };
        let used = (level + arrived).min(level.max(0.0) + arrived - spread).max(arrived / step.calls);
        let deepest = if self.gauge.shape.form == Form::Bucket {
            (DEEPEST_BUCKET * self.gauge.rate).max(arrived / step.calls)
        } else {
            f64::INFINITY
        };
        let past_limit = (used - self.accepted).max(0.0);
        self.calls_past_limit += (past_limit * step.calls / arrived.max(1.0)).min(step.calls);
        self.gauge.correct((deepest - used).min(0.0));
        // A bucket that could not have held what was accepted pays for it before any refusal too, or it could be as slow
        // as it liked for nothing.
        let (lowest, weight) = if self.refused.0.is_finite() { self.refused } else { (f64::INFINITY, 1.0) };
        if used * (1.0 - self.margin() / 2.0) >= lowest || used > deepest {
            // Against a large limit many calls are a small miss, yet each shows that the refusal was not the limit's.
            let risen = penalty((1.0 - lowest / used).max(FAR_BELOW * self.calls_past_limit / STRAY_CALLS));
            self.rises += weight * (risen - self.risen).max(0.0);
            self.risen = self.risen.max(risen);
        }
        self.accepted = self.accepted.max(used.min(deepest));
        self.odd = self.odd.filter(|odd| used < *odd);
    }

    /// Takes the most that the use would have been with the refused call.
    fn refuse(&mut self, log: &Log, index: Index, step: &Step, refusal: &Rejection, may_fall: bool) {
        let charge = self.gauge.charge;
        if self.risen > 0.0 {
            self.refused = (f64::INFINITY, 0.0);
        }
        if let Some(limit) = refusal.stated {
            (self.accepted, self.refused) = (limit, (f64::INFINITY, 0.0));
        }
        let after = log.racing(index, step, charge).1;
        // A call that ended before this one was sent has surely left.
        let ended = if step.last > refusal.at + INSTANT { step.ended.max(0.0) } else { step.ended };
        let level = self.gauge.level();
        let earlier = self.gauge.blur(self.gauge.time_error(self.accepted), log).1;
        let own = if charge == Charge::Attempts { 0.0 } else { charge.needs(&refusal.size) };
        let used = (level + earlier + ended + step.arrived + after.arrived + after.ended.max(0.0)).max(0.0) + own;
        let is_empty = used <= charge.needs(&refusal.size) && refusal.stated.is_none();
        (self.latest_miss, self.calls_past_limit, self.risen) = (0.0, 0.0, 0.0);
        let is_met = used > self.accepted * (1.0 - self.margin() / 2.0) && !is_empty;
        if refusal.starts_bout {
            self.met_at = if is_met { refusal.at } else { f64::NEG_INFINITY };
        } else if !is_met && refusal.place == 0 && self.is_blocked_until(refusal.at) {
            return;
        }
        if is_met {
            self.refused = (self.refused.0.min(used.max(self.accepted)), refusal.weight);
            self.odd = None;
            // A race may excuse it, but a candidate that would have sent this call must not stay tied for best.
            let before = if charge == Charge::Attempts { step.calls } else { step.arrived };
            let needs = charge.needs(&refusal.size);
            let would_send = match self.gauge.shape.form {
                Form::Slots => refusal.in_flight + 1.0 <= self.capacity(),
                Form::Bucket => {
                    let level = self.gauge.bucket_level_within(step, refusal.at);
                    (level + before + ended).max(0.0) + needs <= self.capacity().max(needs)
                }
                _ => level + earlier + ended + before + needs <= self.capacity(),
            };
            self.falls += if (would_send || self.accepted < 1.0) && refusal.place == 0 {
                refusal.weight * 1.5 * TIED
            } else {
                0.0
            };
        } else {
            // No limit refuses a call when nothing is used, unless the call is too large for it.
            self.latest_miss = if is_empty { 1.0 } else { 1.0 - used / self.accepted };
            // Until a call is accepted, nothing says how far a limit has fallen.
            self.falls += refusal.weight * if self.is_falling && !is_empty { 0.0 } else { penalty(self.latest_miss) };
            let is_borne_out = self.latest_miss < FAR_BELOW || self.odd.replace(used).is_some();
            if is_borne_out && may_fall && !is_empty {
                let step_below = if self.gauge.is_exact() { 1.0 } else { charge.needs(&refusal.size) / 2.0 };
                (self.accepted, self.refused, self.odd) = (used - step_below, (used, refusal.weight), None);
                self.is_falling = true;
            }
        }
        if let Some(room_at) = refusal.room_at.filter(|_| self.gauge.shape.form != Form::Slots) {
            let mut gauge = self.gauge;
            gauge.count(step);
            let expected =
                gauge.time_at((gauge.level().min(self.accepted) - own.max(1.0)).max(0.0), 0.0, log).max(step.last);
            let error = HINT_ERROR
                + gauge.time_error(self.accepted)
                + 0.25 * (room_at - refusal.at) * f64::from(u8::from(gauge.shape.form <= Form::Sliding));
            let sooner = gauge.time_at(gauge.level() - 1.0, 0.0, log).max(step.last).min(expected);
            if room_at < sooner - error || room_at > expected + error && !self.is_blocked_until(room_at) {
                self.handicap += refusal.weight * DOCUMENTED;
            }
        }
    }

    /// Whether a short block can explain that calls are refused until `at`. Supposing one has a price at first.
    fn is_blocked_until(&mut self, at: Secs) -> bool {
        let lasts = at - self.met_at;
        if !(0.0..=LONGEST_BLOCK).contains(&lasts) {
            return false;
        }
        if std::mem::replace(&mut self.last_block_at, self.met_at) != self.met_at {
            self.handicap += if self.blocks < BLOCKS_TO_PROVE { BLOCK_PRICE } else { 0.0 };
            self.blocks += 1;
        }
        self.block_lasts = self.block_lasts.max(lasts);
        true
    }
}
