//! One candidate for a limit that headers show. Its level moves only as far as a reading proves it wrong.

use std::collections::VecDeque;

use crate::meter::MeterContext;
use crate::meter::charge::{Charge, Size};
use crate::meter::constants::{
    DOCUMENTED, DRAIN_FADES, ERROR_FADES, FAIR_PART, HINT_ERROR, HURRY, LEAST_REFILL, MARGIN, ODD_WAIT, OTHERS_BURST,
    PLAUSIBLE, SMALL_MISS, UNEVEN_OUTPUT, UNEXPLAINED_ROOM,
};
use crate::meter::gauge::{Form, Gauge, Shape};
use crate::meter::log::{Index, Log, Step};
use crate::meter::search::{Scored, faded};
use crate::types::units::{NEAR, Secs, Unit};

/// What one answer said of the level when its call arrived.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sighting {
    pub(super) entry: Index,
    pub(super) at: Secs,
    pub(super) size: Size,
    pub(super) refused: bool,
    /// The least and the most that was used. A meter with nothing left may be in any debt.
    pub(super) used: (f64, f64),
    /// The earliest and the latest moment that its reset can mean.
    pub(super) reset: Option<(Secs, Secs)>,
    /// A reset that is the same whatever the time. It can name a window, but not say when that ends.
    pub(super) same_reset: Option<Secs>,
    /// When this limit, in refusing the call, said that there would be room.
    pub(super) room_at: Option<Secs>,
}

/// What a candidate is judged by.
#[derive(Clone, Copy, Debug)]
pub(super) struct HeaderEvidence<'a> {
    pub(super) log: &'a Log,
    pub(super) sightings: &'a VecDeque<Sighting>,
    pub(super) limit: f64,
    /// The first guess at the window.
    pub(super) window: Secs,
    pub(super) now: Secs,
    /// What a miss of the level counts for.
    pub(super) miss_weight: f64,
    /// The kind of candidate that led before.
    pub(super) leader: Option<(Form, Secs, Charge)>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct HeaderTrack {
    pub(super) gauge: Gauge,
    /// It is less than the limit for a bucket that allows 600 a minute, but only 10 at once.
    pub(super) capacity: f64,
    score: f64,
    /// What another consumer takes each second.
    pub(super) drain: f64,
    /// Fading sums of the squared errors in the unsafe direction, and of the time in which they arose.
    errors: (f64, Secs),
    pub(super) read_at: Option<Secs>,
    /// What has been sent since, and in how many calls.
    unread: (f64, f64),
    /// How much more the latest reading showed to be used than was expected.
    pub(super) surprise: f64,
    /// The latest reset was not the one that it foretold.
    pub(super) missed_reset: bool,
}

impl Scored for HeaderTrack {
    fn gauge(&self) -> &Gauge {
        &self.gauge
    }

    fn score(&self) -> f64 {
        self.score
    }
}

impl HeaderTrack {
    pub(super) fn new(gauge: Gauge, capacity: f64, score: f64) -> Self {
        Self {
            gauge,
            capacity,
            score,
            drain: 0.0,
            errors: (0.0, 0.0),
            read_at: None,
            unread: (0.0, 0.0),
            surprise: 0.0,
            missed_reset: false,
        }
    }

    /// Counts the log up to `end`, unless the score passes `bound` first.
    pub(super) fn replay(&mut self, evidence: &HeaderEvidence<'_>, end: Index, bound: f64) {
        let HeaderEvidence { log, sightings, .. } = *evidence;
        let mut ahead = sightings.range(sightings.partition_point(|seen| seen.entry < self.gauge.next)..).peekable();
        while self.gauge.next < end && self.score < bound {
            let index = self.gauge.next;
            let Some(step) = log.step(index, self.gauge.charge) else { return };
            self.gauge.advance(step.last, step.flowed + self.drain * (step.last - self.gauge.at), log);
            self.gauge.count(&step);
            self.unread = (self.unread.0 + step.arrived, self.unread.1 + step.calls);
            if let Some(seen) = ahead.next_if(|seen| seen.entry == index) {
                self.read(evidence, index, &step, seen, ahead.len() == 0);
            }
        }
    }

    fn read(&mut self, evidence: &HeaderEvidence<'_>, index: Index, step: &Step, seen: &Sighting, is_latest: bool) {
        let (log, charge) = (evidence.log, self.gauge.charge);
        let own = if seen.refused && charge != Charge::Attempts { 0.0 } else { charge.apply(&seen.size).0 };
        let (before, after) = log.racing(index, step, charge);
        let (less, more) = self.gauge.blur(self.gauge.time_error(self.capacity) + step.last - step.first, log);
        let (level, ends) = (self.gauge.level(), [before.ended, step.ended, -after.ended]);
        let low = level - (step.arrived - own) - before.arrived - ends.iter().map(|end| end.max(0.0)).sum::<f64>();
        let high = level + after.arrived - ends.iter().map(|end| end.min(0.0)).sum::<f64>();
        let unusable = evidence.limit - self.capacity;
        let (mut least, mut most) = (seen.used.0 - unusable, seen.used.1 - unusable);
        least = if self.gauge.is_exact() { least.ceil() } else { least };
        let needs = charge.needs(&seen.size).min(self.capacity);
        if let Some(room_at) = seen.room_at.filter(|_| self.gauge.shape.form == Form::Bucket && most == f64::INFINITY) {
            // Only the hint shows how deep the debt is.
            let level_if =
                |error: Secs| self.capacity - needs + self.gauge.rate * (room_at - step.last + error).max(0.0);
            least = least.max(level_if(-HINT_ERROR / 2.0));
            most = level_if(HINT_ERROR).max(least);
        }
        let miss_with = |blur: f64| {
            (least - high - blur * more).max(0.0) + (most - (low - blur * less).max(own.min(level))).min(0.0)
        };
        // A shorter window blurs more, and must not win by that alone.
        let (miss, judged) = (miss_with(1.0), miss_with((self.gauge.shape.window / evidence.window).min(1.0)));
        // A level that was too hopeful goes on toward what the reading says if the calls arrived in order.
        let change = miss + miss.min(high + more - level).max(0.0);
        // Calls that this one overtook will still take their room.
        let on_the_way = if change < 0.0 { log.burst_until(index, step) * charge.apply(&seen.size).0 } else { 0.0 };
        self.gauge.correct(change + on_the_way.min(change.abs()));

        let (form, window) = (self.gauge.shape.form, self.gauge.shape.window);
        let refill = evidence.limit / window;
        // In a rush the log has calls out of order, most of all those of other processes. A cheaper charge of tokens would
        // then fit better, and let too many go. So room that the rush could account for is not held against a bucket that
        // leads. A window is not spared, since such room is how a bucket is told from it.
        let leads = form == Form::Bucket && evidence.leader == Some(self.gauge.kind());
        let is_spared = leads && judged < 0.0 && charge.unit() != Unit::Requests;
        let rush = if is_spared { log.rush_until(index, step, charge, refill) } else { 0.0 };
        let out_of_order = (rush - own).min(-judged).max(0.0);
        let (judged, vagueness) = (judged + out_of_order, (more + high - low + out_of_order) / refill);
        let vagueness = self.gauge.time_error(self.capacity) + if form == Form::Bucket { vagueness } else { 0.0 };
        // A window may just be ending late, so refusals in quick succession do not bear each other out.
        let is_same_refusal = seen.refused && self.read_at.is_some_and(|read_at| step.last < read_at + ODD_WAIT.1);
        self.learn_from(miss, step.last, refill);
        self.surprise = if is_same_refusal { miss.max(self.surprise) } else { miss };
        let calls = (std::mem::take(&mut self.unread).1 / 2.0).max(1.0);
        let small = match charge.unit() {
            Unit::Requests => 0.5,
            Unit::Output => SMALL_MISS * (evidence.limit / evidence.window).max(seen.size.output * calls),
            _ => SMALL_MISS * (seen.size.prompt + 100.0) * calls,
        };
        // Any candidate that charges too little could blame others for the rest, so that has a price.
        let others = self.drain * evidence.window / evidence.limit + self.gauge.unlogged().abs() / evidence.limit;
        let penalty = (judged.abs() / small).ln_1p() * if judged < 0.0 { UNEXPLAINED_ROOM } else { 1.0 };
        self.score += evidence.miss_weight * faded(evidence.now - step.last) * (penalty + others);
        self.judge_times(evidence, seen, vagueness, is_latest);
    }

    /// Puts a miss of the reading `at` down to error and to another consumer.
    fn learn_from(&mut self, miss: f64, at: Secs, refill: f64) {
        if let Some(elapsed) = self.read_at.replace(at).map(|read_at| at - read_at) {
            // More than all the refill is a burst or a mistake, and says little of what comes next.
            let most = refill * (elapsed + 5.0 * NEAR);
            let (miss, fade) = (miss.min(most).max(-most), (-elapsed / ERROR_FADES).exp());
            self.errors = (fade * self.errors.0 + miss.max(0.0).powi(2), fade * self.errors.1 + elapsed);
            if self.gauge.shape.form != Form::Sliding {
                self.drain = (self.drain + miss / (DRAIN_FADES + elapsed)).clamp(0.0, (1.0 - LEAST_REFILL) * refill);
            }
        }
    }

    /// Judges the hint and the reset of the reading that the gauge has just taken in. Each may be off by `vagueness`.
    fn judge_times(&mut self, evidence: &HeaderEvidence<'_>, seen: &Sighting, vagueness: Secs, is_latest: bool) {
        let (Gauge { shape: Shape { form, window, .. }, charge, at, .. }, log) = (self.gauge, evidence.log);
        if let Some(room_at) = seen.room_at.filter(|_| form != Form::Sliding) {
            let expected = self.gauge.time_at((self.capacity - charge.needs(&seen.size)).max(0.0), 0.0, log).max(at);
            let is_off = (expected - room_at).abs() > HINT_ERROR + vagueness;
            self.score += if is_off { faded(evidence.now - at) * PLAUSIBLE } else { 0.0 };
        }
        if let Some((earliest, latest)) = seen.reset.filter(|_| is_latest) {
            let empty_at = self.gauge.time_at(0.0, 0.0, log).max(at);
            self.missed_reset = match seen.same_reset.filter(|_| form > Form::Sliding) {
                Some(length) => (length - window).abs() > HINT_ERROR,
                None => !(earliest - vagueness..=latest + vagueness).contains(&empty_at),
            };
            self.score += if self.missed_reset { DOCUMENTED } else { 0.0 };
        }
    }

    /// What may have been charged since the latest reading, beyond what the log says.
    fn unseen(&self, log: &Log) -> f64 {
        match self.gauge.charge.unit() {
            Unit::Tokens | Unit::Input => log.underestimate.max(0.0) * self.unread.0.min(self.gauge.level()),
            Unit::Output => UNEVEN_OUTPUT.0 * self.gauge.rate + UNEVEN_OUTPUT.1 * log.flow(Charge::OutputAsProduced),
            Unit::Requests | Unit::Money => 0.0,
        }
    }

    /// The room to leave for error, which grows as the latest reading ages, and for other consumers.
    pub(super) fn margin(&self, context: &MeterContext<'_>, for_refusals: f64) -> f64 {
        let MeterContext { now, log, is_hurried, .. } = *context;
        let age = now - self.read_at.unwrap_or(now) + NEAR;
        let variance = self.errors.0 / (self.errors.1 + DRAIN_FADES) * age.min(self.gauge.shape.window);
        let for_others = self.drain * if is_hurried { HURRY.1 } else { OTHERS_BURST };
        let for_refusals = if self.gauge.shape.form <= Form::Sliding { for_refusals } else { 0.0 };
        // Whoever leaves the least room gets the refill. So the smaller our part is, the less we leave.
        let our_part = 1.0 - self.drain / self.gauge.rate;
        let margin = our_part.powi(2) * (MARGIN.0 * variance.sqrt() + for_others + for_refusals);
        let margin = margin.min(MARGIN.1 * self.capacity) + self.unseen(log);
        if self.gauge.is_exact() { margin.floor() - 0.5 } else { margin }
    }

    pub(super) fn inflow(&self, log: &Log) -> f64 {
        self.drain + log.flow(self.gauge.charge)
    }

    /// What is left now, not counting what has come back in the `last` seconds.
    pub(super) fn room(&self, now: Secs, last: Secs, log: &Log) -> f64 {
        let mut gauge = self.gauge;
        gauge.advance(now.max(gauge.at), self.inflow(log) * (now - gauge.at).max(0.0), log);
        self.capacity - gauge.level() - gauge.blur(last, log).1
    }

    pub(super) fn wait(&self, context: &MeterContext<'_>, size: &Size, for_refusals: f64) -> (Secs, Secs) {
        let amount = self.gauge.charge.needs(size) + self.margin(context, for_refusals);
        let contested = if context.is_hurried { (self.drain - FAIR_PART * self.gauge.rate).max(0.0) } else { 0.0 };
        self.gauge.wait(context.now, self.capacity, amount, self.inflow(context.log) - contested, context.log)
    }
}
