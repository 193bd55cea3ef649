//! A limit that only refusals show.
//!
//! A call goes as soon as any candidate that is tied for best allows it, so each refusal rules some out. The limit holds
//! calls back for a term. Then it lapses, and calls go ever faster until the next refusal. That is how a limit that has
//! risen is found.

mod fit;
mod track;

use std::collections::VecDeque;

use self::fit::{Fit, Question};
use self::track::{RefusalTrack, Rejection};
use super::charge::{Charge, Size};
use super::constants::*;
use super::gauge::{Form, Gauge, Shape};
use super::search::{confidence, faded, least_gap};
use super::{Known, MeterContext, Sent, TimeToFit, known};
use crate::types::snapshot::LimitSource;
use crate::types::units::{Block, Cost, INSTANT, MINUTE, Secs, Unit};
use crate::types::{Failure, FailureClass, Meter};

/// What the refusals say that they are about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Subject {
    Requests,
    Tokens,
    Slots,
    Unknown,
    /// An error page that may be a limit or an outage.
    BareError,
}

impl Subject {
    pub(super) fn of(failure: &Failure) -> Self {
        match failure.class {
            FailureClass::RateRequests => Self::Requests,
            FailureClass::RateTokens | FailureClass::RequestTooLarge => Self::Tokens,
            FailureClass::Concurrency => Self::Slots,
            FailureClass::Overloaded => Self::BareError,
            _ => Self::Unknown,
        }
    }
}

/// A limit that an error stated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Stated {
    pub(super) meter: Meter,
    pub(super) limit: f64,
    pub(super) window: Secs,
}

impl Stated {
    pub(super) fn subject(self) -> Subject {
        if self.meter == Meter::Requests { Subject::Requests } else { Subject::Tokens }
    }
}

#[derive(Debug)]
pub(super) struct Inferred {
    pub(super) subject: Subject,
    pub(super) stated: Option<Stated>,
    /// A candidate that documents or another process gave, and its limit. It stands until there is a refusal.
    assumed: Option<(Shape, Charge, f64, f64)>,
    refusals: VecDeque<Rejection>,
    pub(super) heard_at: Secs,
    /// It has refused different requests in a row, or a refused one has been served later, so no one request is at fault.
    pub(super) is_proven: bool,
    /// One for each limit. There are none while the refusals are better explained by chance.
    fits: Vec<Fit>,
    /// The one that last held a call back.
    binding: usize,
    /// A candidate accounted for the latest refusal at the latest search.
    is_explained: bool,
    searched_at: Secs,
    has_news: bool,
    /// The refusals that may still be spent on trying out tied candidates.
    trials: f64,
    /// How long it may hold calls back, how long it has, and the wait that it last asked for, with when.
    term: Secs,
    held_for: Secs,
    holding: (Secs, Secs),
    calls_in_term: f64,
    /// Should it have lapsed: when the next call may go, and how long that is after the last.
    test_at: Secs,
    test_gap: Secs,
}

impl Inferred {
    pub(super) fn new(now: Secs, subject: Subject) -> Self {
        Self {
            subject,
            stated: None,
            assumed: None,
            refusals: VecDeque::new(),
            heard_at: now,
            is_proven: false,
            fits: Vec::new(),
            binding: 0,
            is_explained: false,
            searched_at: 0.0,
            has_news: false,
            trials: TRIALS.0,
            term: TERM.0,
            held_for: 0.0,
            holding: (0.0, now),
            calls_in_term: 0.0,
            test_at: 0.0,
            test_gap: 0.0,
        }
    }

    /// Starts from a limit that this pool has not met itself. `rate` is a bucket's.
    pub(super) fn assume(&mut self, now: Secs, shape: Shape, charge: Charge, rate: f64, limit: f64, term: Secs) {
        let assumed = Some((shape, charge, rate, limit));
        if self.refusals.is_empty() && self.assumed != assumed {
            (self.assumed, self.has_news, self.heard_at) = (assumed, true, now);
            (self.term, self.held_for) = (term, 0.0);
        }
    }

    pub(super) fn state(&mut self, now: Secs, stated: Stated) {
        if self.stated.replace(stated) != Some(stated) {
            (self.term, self.held_for) = (TERM.0, 0.0);
        } else if self.refusals.is_empty() {
            self.term = (2.0 * self.term).min(TERM.1);
        }
        self.heard_at = now;
    }

    /// The stated limit, while a call that is larger can be refused on its word.
    pub(super) fn trusted_statement(&self, now: Secs) -> Option<Stated> {
        self.stated.filter(|_| now < self.heard_at + self.term)
    }

    /// `place` is how many calls that were in flight with this one have been refused before it, and `streak` how many
    /// such groups have come in a row.
    pub(super) fn refused(&mut self, now: Secs, sent: &Sent, (place, streak): (usize, u32), room_at: Option<Secs>) {
        if place == 0 && self.has_lapsed() {
            // Refusals that strike at any rate let many calls past every limit, and must not slow the pool for long.
            let has_held = self.fits.get(self.binding).into_iter().flat_map(Fit::tied).any(|track| {
                track.accepted >= 1.0
                    && track.calls_past_limit <= STRAY_CALLS + 2.0 * INFERRED_MARGIN * self.calls_in_term
            });
            self.term =
                if has_held { (TERM_GROWS * self.term).max(TERM.0 / 4.0) } else { self.term.min(2.0 * TERM.0) / 2.0 };
            // Where a refusal shuts calls out, a test costs that long, and so they are made further apart.
            self.term += if has_held { TERM_IN_BLOCKS * self.block_lasts() } else { 0.0 };
            (self.held_for, self.calls_in_term) = (0.0, 0.0);
        }
        (self.heard_at, self.has_news, self.trials) = (now, true, (self.trials - 1.0).max(-1.0));
        if place < MOST_REFUSALS.1 {
            let (stated, starts_bout) = (self.stated.map(|stated| stated.limit), place == 0 && streak == 1);
            let refusal = Rejection {
                entry: sent.place.entry,
                at: sent.at,
                size: sent.size,
                in_flight: sent.place.in_flight.into(),
                room_at,
                stated,
                place,
                starts_bout,
                weight: 0.0,
            };
            self.refusals.insert(self.refusals.partition_point(|known| known.entry <= sent.place.entry), refusal);
            self.refusals.drain(..self.refusals.len().saturating_sub(MOST_REFUSALS.0));
        }
    }

    pub(super) fn send(&mut self, now: Secs) {
        let gap_in_term = (self.held_for / (self.calls_in_term + 1.0)).min(TEST_GAP.0);
        self.test_gap = if self.has_lapsed() { self.test_gap } else { gap_in_term } / TEST_GAP.1;
        self.test_at = now + self.test_gap;
        self.calls_in_term += f64::from(u8::from(!self.has_lapsed()));
        self.trials = (self.trials + TRIALS.1).min(TRIALS.0);
    }

    /// How long a refusal seems to shut every call out.
    pub(super) fn block_lasts(&self) -> Secs {
        self.fits.iter().map(Fit::block_lasts).fold(0.0, f64::max)
    }

    /// How many times refusals have begun while calls were being served.
    pub(super) fn bouts(&self) -> usize {
        self.refusals.iter().filter(|refusal| refusal.starts_bout).count()
    }

    pub(super) fn lapse(&mut self) {
        (self.held_for, self.has_news) = (2.0 * self.term, false);
    }

    pub(super) fn has_refusals(&self) -> bool {
        !self.refusals.is_empty()
    }

    pub(super) fn has_lapsed(&self) -> bool {
        self.held_for + 2.0 * INSTANT >= self.term
    }

    pub(super) fn is_believed(&self) -> bool {
        !self.fits.is_empty()
    }

    /// Whether a candidate accounts for the latest refusal that has been searched.
    pub(super) fn explains(&mut self, context: &MeterContext<'_>) -> bool {
        self.refresh(context);
        self.is_explained
    }

    fn search(&mut self, context: &MeterContext<'_>) {
        let MeterContext { log, now, rpm, .. } = *context;
        // The first window of a log that has lost its start is incomplete.
        let earliest = if log.start() > 0 { log.starts_at() + MINUTE.min((now - log.starts_at()) / 2.0) } else { 0.0 };
        self.refusals.retain(|refusal| refusal.at >= earliest);
        for refusal in &mut self.refusals {
            // Calls that raced add little to the first.
            refusal.weight = faded(now - refusal.at) * if refusal.place == 0 { 1.0 } else { 0.25 };
        }
        let chance = NO_LIMIT.0 * self.refusals.iter().map(|refusal| refusal.weight).sum::<f64>();
        let doubt = if self.is_believed() { 0.0 } else { NO_LIMIT.1 };
        let to_beat = if self.stated.is_some() { f64::INFINITY } else { chance - doubt };
        if to_beat <= if rpm.is_some() { -DOCUMENTED } else { 0.0 } {
            return;
        }
        let question = Question { context, subject: self.subject, stated: self.stated };
        let one = question.fit(self.refusals.clone(), true);
        let (mut score, mut fits) = (one.score(), vec![one]);
        if score > 2.0 * NO_LIMIT.1 && self.stated.is_none() {
            let (two, joint) = question.fit_two(&self.refusals);
            if joint < score {
                (score, fits) = (joint, two.into());
            }
        }
        if score >= to_beat {
            fits.clear();
        }
        let latest = self.refusals.back().map_or(now, |latest| latest.at);
        self.is_explained = fits.iter().any(|fit| fit.explains(latest));
        if !self.is_explained && self.stated.is_none() {
            (self.term, self.held_for) = (self.term.min(TERM.0), 0.0);
        }
        let calls: f64 = log.steps_from(0, Charge::Requests).map(|step| step.arrived).sum();
        let blocks = fits.iter().map(Fit::block_lasts).fold(0.0, f64::max) * MOST_TERM_IN_BLOCKS;
        self.term =
            self.term.min((TERM_CALLS * (now - log.starts_at()) / calls + blocks).clamp(DOCUMENTED_TERM, TERM.1));
        // At the rate that has been stated, a test could find only a deeper bucket. No other rate inherits that trust.
        let is_given = |fits: &[Fit]| {
            let best = fits.first().and_then(|fit| fit.current.first());
            best.zip(rpm).is_some_and(|(best, rpm)| rpm / MINUTE == best.gauge.rate)
        };
        if self.is_explained && is_given(&fits) {
            self.term = self.term.max(DOCUMENTED_TERM);
        } else if is_given(&self.fits) {
            (self.term, self.held_for) = (TERM.0, 0.0);
        }
        (self.fits, self.searched_at, self.assumed) = (fits, now, None);
    }

    fn refresh(&mut self, context: &MeterContext<'_>) {
        let MeterContext { log, now, .. } = *context;
        if self.has_news && now >= self.searched_at + least_gap(log) {
            self.has_news = false;
            match self.assumed.filter(|_| self.refusals.is_empty()) {
                Some((shape, charge, rate, limit)) => {
                    self.fits = vec![Fit::assumed(Gauge::new(shape, charge, rate, log), limit)]
                }
                None => self.search(context),
            }
        }
        self.fits.iter_mut().for_each(|fit| fit.refresh(*context));
    }

    /// `None` while there is no reason to believe in a limit.
    pub(super) fn outlook(&mut self, context: &MeterContext<'_>, size: &Size) -> Option<(TimeToFit, Block)> {
        let MeterContext { log, now, given, .. } = *context;
        let share = if self.stated.is_some() { given.safety_factor } else { 1.0 };
        self.held_for += self.holding.0.min(now - self.holding.1);
        self.refresh(context);
        // A refusal that has yet to be searched may change everything.
        let searched_in = if self.has_news { self.searched_at + least_gap(log) - now } else { 0.0 };
        let (mut sure, mut longest) = (0.0f64, None);
        for (at, fit) in self.fits.iter().enumerate() {
            let waits = fit.tied().map(|track| {
                let mut gauge = track.gauge;
                gauge.rate *= share;
                let (likely, surely) =
                    gauge.wait(now, (track.capacity() * share).max(1.0), gauge.charge.needs(size), 0.0, log);
                sure = sure.max(surely);
                self.block(track, likely)
            });
            let mut waits: Vec<Block> = waits.collect();
            waits.sort_by(|a, b| a.wait.total_cmp(&b.wait));
            let chosen = waits.get(if self.trials > 0.0 && fit.block_lasts() == 0.0 { 0 } else { waits.len() / 2 });
            // The limit that was holding calls back is tested alone, or the other's refusal would end its test.
            let until = if self.has_lapsed() && at != self.binding { 2.0 * self.term } else { self.term };
            let block = chosen
                .map(|block| Block { wait: block.wait.max(searched_in).min(until - self.held_for).max(0.0), ..*block });
            if !self.has_lapsed()
                && block.is_some_and(|block| block.wait > longest.map_or(0.0, |longest: Block| longest.wait))
            {
                self.binding = at;
            }
            longest = Block::longer(longest, block);
        }
        self.holding = (longest.map_or(0.0, |block| block.wait), now);
        if self.has_lapsed() && self.has_refusals() && self.test_gap > TIMER_TICK {
            longest = longest.map(|block| Block { wait: block.wait.max(self.test_at - now), ..block });
        }
        longest.map(|block| (TimeToFit { sure, likely: block.wait }, block))
    }

    fn unit(&self, charge: Charge) -> Unit {
        let counted = if charge.unit() == Unit::Requests { Unit::Requests } else { Unit::Tokens };
        self.stated.map_or(counted, |stated| stated.meter.into())
    }

    fn block(&self, track: &RefusalTrack, wait: Secs) -> Block {
        let Gauge { shape, charge, rate, .. } = track.gauge;
        let rate = if shape.form > Form::Bucket { track.capacity() / shape.window } else { rate };
        let block = known::block(self.unit(charge), MINUTE, charge, 0.0, rate);
        Block { wait, limit: self.stated.map(|stated| stated.limit), ..block }
    }

    /// The expected time until `amounts` have gone through. That of slots is not known here.
    pub(super) fn time_to_pass(&self, context: &MeterContext<'_>, amounts: Cost) -> Option<Block> {
        let time = |track: &RefusalTrack| {
            let amount = amounts[track.gauge.charge.unit()];
            self.block(track, track.gauge.time_to_pass(context.now, track.capacity(), amount, 0.0, context.log))
        };
        let soonest = |fit: &Fit| fit.tied().map(time).min_by(|a, b| a.wait.total_cmp(&b.wait));
        self.fits
            .iter()
            .map(soonest)
            .filter(|block| block.is_some_and(|block| block.wait.is_finite()))
            .fold(None, Block::longer)
    }

    pub(super) fn describe(&mut self, context: &MeterContext<'_>) -> Vec<Known> {
        self.refresh(context);
        let describe = |fit: &Fit| {
            let best = fit.current.first()?;
            let mut gauge = best.gauge;
            gauge.advance(context.now.max(gauge.at), 0.0, context.log);
            let (limit, source) =
                self.stated.map_or((best.accepted, LimitSource::Guessed), |stated| (stated.limit, LimitSource::Error));
            let sure = if self.assumed.is_some() { 0.5 } else { confidence(&fit.current) };
            let mut known = Known::new(self.unit(gauge.charge), &gauge, limit, source, sure);
            (known.capacity, known.room, known.heard_at) =
                (best.capacity(), best.capacity() - gauge.level(), self.heard_at);
            (known.has_lapsed, known.is_confirmed) = (self.has_lapsed(), self.assumed.is_none());
            Some(known)
        };
        self.fits.iter().filter_map(describe).collect()
    }
}
