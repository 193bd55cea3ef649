//! A limit that response headers show. Its size is known, and readings of its level tell its shape and charge.

mod fit;
mod track;
mod waits;

use std::collections::VecDeque;

use self::track::{HeaderTrack, Sighting};
use super::charge::{Charge, Size};
use super::constants::*;
use super::gauge::{Form, Shape};
use super::log::Log;
use super::search::confidence;
use super::{Known, MeterContext, Sent, known};
use crate::provider::Counting;
use crate::types::snapshot::LimitSource;
use crate::types::units::{Block, MINUTE, NEAR, Secs};
use crate::types::{Meter, Reading};

#[derive(Debug)]
pub(super) struct Shown {
    pub(super) meter: Meter,
    pub(super) limit: f64,
    /// The window that the headers name or suggest.
    pub(super) named_window: Option<Secs>,
    /// Half the step that `remaining` is rounded to.
    rounding: f64,
    pub(super) heard_at: Secs,
    /// When the latest call that was told this limit was sent.
    stated_as_of: Secs,
    /// How many answers in a row have given this limit, and whether the latest gave a much lower one.
    stated_times: u32,
    was_odd: bool,
    /// The latest reset, since when answers have given it, and whether that shows that it does not count down.
    reset: (Secs, Secs, bool),
    /// The room that is left unused because this limit has refused calls lately.
    refusal_margin: f64,
    /// In the order of their calls, and one for each entry of the log at most.
    sightings: VecDeque<Sighting>,
    /// The candidates as of a reading that is safely past, and as of the last look at them, the best first.
    tracks: Vec<HeaderTrack>,
    current: Vec<HeaderTrack>,
    /// The time and the version of the log at that look.
    looked_at: Option<(Secs, u64)>,
    searched_at: Secs,
    search_gap: Secs,
    searched_score: f64,
    /// Room that is there under any charge, and until when that holds. Most calls need look no further.
    spare: (f64, Secs),
}

impl Shown {
    pub(super) fn new(now: Secs, meter: Meter, limit: f64, counting: &Counting) -> Self {
        let step = if meter == Meter::Requests { 1 } else { counting.rounds_tokens_to };
        Self {
            meter,
            limit,
            named_window: None,
            rounding: step.saturating_sub(1) as f64 / 2.0,
            heard_at: now,
            stated_as_of: 0.0,
            stated_times: 0,
            was_odd: false,
            reset: (0.0, now, false),
            refusal_margin: 0.0,
            sightings: VecDeque::new(),
            tracks: Vec::new(),
            current: Vec::new(),
            looked_at: None,
            searched_at: 0.0,
            search_gap: SEARCH_GAP.0,
            searched_score: 0.0,
            spare: (0.0, 0.0),
        }
    }

    /// Whether to believe the limit in the answer to a call that was sent at `sent_at`.
    pub(super) fn believes(&mut self, sent_at: Secs, limit: f64) -> bool {
        // A slow answer tells of the limit as it was.
        if sent_at < self.stated_as_of && limit != self.limit {
            return false;
        }
        let is_odd = limit < ODD * self.limit;
        std::mem::replace(&mut self.was_odd, is_odd) || !is_odd
    }

    /// Whether the readings so far would still hold under `limit`.
    pub(super) fn is_near(&self, limit: f64) -> bool {
        (0.8..1.25).contains(&(limit / self.limit))
    }

    /// Takes in the limit in the answer to a call that was sent at `sent_at`.
    pub(super) fn restate(&mut self, now: Secs, sent_at: Secs, limit: f64, window: Option<Secs>) {
        let window = window.or(self.named_window);
        if limit != self.limit || window != self.named_window {
            (self.limit, self.named_window) = (limit, window);
            self.tracks.clear();
            self.look_again();
        }
        self.stated_as_of = self.stated_as_of.max(sent_at);
        (self.heard_at, self.stated_times) = (now, self.stated_times.saturating_add(1));
    }

    /// The best candidate's window.
    pub(super) fn window(&mut self, context: &MeterContext<'_>) -> Option<Secs> {
        self.refresh(context);
        self.leader().map(|(shape, _)| shape.window)
    }

    pub(super) fn is_stated_by(&self, reading: &Reading) -> bool {
        self.meter == reading.meter && reading.limit.is_some_and(|limit| limit as f64 == self.limit)
    }

    /// Something has shown the candidates to be wrong.
    fn look_again(&mut self) {
        (self.search_gap, self.spare, self.looked_at) = (SEARCH_GAP.0, (0.0, 0.0), None);
    }

    /// Takes in what was left after `sent`. Returns whether that was too little for it.
    pub(super) fn read(&mut self, now: Secs, sent: &Sent, remaining: f64, reset: Option<Secs>) -> bool {
        let refused = sent.is_withdrawn;
        let used = self.limit - remaining.min(self.limit);
        let most = if remaining > 0.0 { used + self.rounding } else { f64::INFINITY };
        let same_reset = reset.filter(|reset| self.never_counts_down(sent.at, *reset));
        // A reset may have been worked out at any time from arrival to the answer, and rounded either way.
        let reset = reset.map(|reset| (sent.at + reset - 1.0, now + reset + 1.0));
        let new = Sighting {
            entry: sent.place.entry,
            at: sent.at,
            size: sent.size,
            refused,
            used: (used - self.rounding - 0.999, most),
            reset,
            same_reset,
            room_at: None,
        };
        let at = self.sightings.partition_point(|seen| seen.entry < new.entry);
        match self.sightings.get_mut(at).filter(|seen| seen.entry == new.entry) {
            // Of calls that raced, the last to arrive saw the most.
            Some(seen) if seen.used.0 < new.used.0 || refused => *seen = new,
            Some(_) => {}
            None => self.sightings.insert(at, new),
        }
        if self.sightings.len() > MOST_READINGS {
            let mut place = 0;
            self.sightings.retain(|_| (place % 2 == 1 || place >= MOST_READINGS / 2, place += 1).0);
        }
        (self.spare.0, self.looked_at) = (self.spare.0.min(remaining / 2.0), None);
        self.limit - most < self.most_needed(&sent.size)
    }

    /// Notes the reset in the answer to a call sent `at`. Returns whether it has stayed the same while it should have fallen.
    fn never_counts_down(&mut self, at: Secs, reset: Secs) -> bool {
        if reset != self.reset.0 {
            self.reset = (reset, at, false);
        }
        self.reset.2 |= (2.0 * HINT_ERROR..reset - HINT_ERROR).contains(&(at - self.reset.1));
        self.reset.2
    }

    /// Whether the reading for `sent` showed too little room for it: under the leading charge, or else under the dearest.
    pub(super) fn was_short_for(&self, sent: &Sent, by_leader: bool) -> bool {
        let needed = self.leader().filter(|_| by_leader).map(|(_, charge)| charge.needs(&sent.size));
        let needed = needed.unwrap_or_else(|| self.most_needed(&sent.size));
        let mut since = self.sightings.iter().rev().take_while(|seen| seen.entry >= sent.place.entry);
        since.any(|seen| seen.entry == sent.place.entry && self.limit - seen.used.1 < needed)
    }

    /// A window that our own calls have spent, and began to spend some time ago, cannot have its whole length to run.
    pub(super) fn contradicts_hint(&self, sent: &Sent, hint: Secs, log: &Log) -> bool {
        let Some((_, charge)) = self.leader().filter(|(shape, _)| shape.window == hint) else { return false };
        let used_before = |time: Secs| {
            let steps = log.steps_from(log.index_at(sent.at - hint), charge).take_while(|step| step.first <= time);
            steps.map(|step| step.arrived + step.ended).sum::<f64>()
        };
        self.was_short_for(sent, true)
            && used_before(sent.at) > ODD * self.limit
            && used_before(sent.at - HINT_ERROR) >= charge.needs(&sent.size)
    }

    /// This limit refused `sent`, and has room for it at `room_at`. Of calls that raced, only one `is_first`.
    pub(super) fn blame(&mut self, sent: &Sent, room_at: Option<Secs>, is_first: bool) {
        if let Some(seen) = self.sightings.iter_mut().rfind(|seen| seen.entry == sent.place.entry) {
            seen.room_at = room_at.or(seen.room_at);
        }
        // A window that starts afresh is refused while its edge is sought, which no margin would help.
        if let Some((_, charge)) = self.leader().filter(|(shape, _)| is_first && shape.form <= Form::Sliding) {
            let step = REFUSAL_MARGIN.0 * charge.needs(&sent.size);
            self.refusal_margin = (self.refusal_margin + step).min(MARGIN.1 * self.limit);
        }
        self.look_again();
    }

    /// What the dearest of the charges would take, short of a default cap.
    fn most_needed(&self, size: &Size) -> f64 {
        let tokens = size.prompt.max(size.input).max(size.by_bytes) + size.cap.unwrap_or(size.output);
        if self.meter == Meter::Requests { 1.0 } else { tokens.max(1.0) }
    }

    pub(super) fn send(&mut self, size: &Size) {
        self.spare.0 -= self.most_needed(size);
        self.refusal_margin *= 1.0 - 1.0 / REFUSAL_MARGIN.1;
    }

    pub(super) fn is_confirmed(&self) -> bool {
        self.stated_times > 1
    }

    /// Whether a call that is larger than the limit can be refused on its word.
    pub(super) fn is_trusted(&self, now: Secs) -> bool {
        now < self.test_at(!self.is_confirmed())
    }

    /// The best candidate's window and charge as of the last look, if there has been one.
    pub(super) fn leader(&self) -> Option<(Shape, Charge)> {
        self.current.first().map(|best| (best.gauge.shape, best.gauge.charge))
    }

    pub(super) fn block(&self) -> Block {
        let window = self.leader().map(|(shape, _)| shape.window).or(self.named_window).unwrap_or(MINUTE);
        known::block(self.meter.into(), window, Charge::Requests, self.limit, self.limit / window)
    }

    pub(super) fn describe(&mut self, context: &MeterContext<'_>) -> Option<Known> {
        self.refresh(context);
        let best = self.current.first()?;
        let mut known =
            Known::new(self.meter.into(), &best.gauge, self.limit, LimitSource::Headers, confidence(&self.current));
        (known.capacity, known.room) = (best.capacity, best.room(context.now, 0.0, context.log));
        known.margin = best.margin(context, self.refusal_margin) + self.rounding + NEAR * best.gauge.rate;
        (known.drain, known.read_at, known.heard_at) = (best.drain, best.read_at, self.heard_at);
        known.is_confirmed = self.is_confirmed();
        Some(known)
    }
}
