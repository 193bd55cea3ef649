//! How long a call waits for a limit that headers show, given the candidates that are still plausible.

use super::Shown;
use super::track::HeaderTrack;
use crate::meter::charge::{Charge, Size};
use crate::meter::constants::*;
use crate::meter::gauge::Shape;
use crate::meter::search::Scored;
use crate::meter::{MeterContext, TimeToFit};
use crate::types::units::Secs;

impl Shown {
    fn within(&self, lead: f64) -> impl Iterator<Item = &HeaderTrack> {
        self.current.iter().take_while(move |track| track.score() < self.current[0].score() + lead)
    }

    /// Whether `charge` is plausible under the leading shape. Some unlikely shape could excuse any charge.
    pub(in crate::meter) fn may_charge(&self, charge: Charge) -> bool {
        let shape = self.leader().map(|(shape, _)| shape);
        self.within(PLAUSIBLE).any(|track| track.gauge.charge == charge && Some(track.gauge.shape) == shape)
    }

    /// When one call should go whatever the level, since only an answer can correct what an answer said.
    pub(super) fn test_at(&self, is_odd: bool) -> Secs {
        let surprised = self.current.first().is_some_and(|best| best.surprise > ODD * self.limit);
        let refused = self.sightings.back().is_some_and(|seen| seen.refused);
        self.heard_at + if surprised || is_odd && !refused { ODD_WAIT.1 } else { READING_LASTS }
    }

    pub(in crate::meter) fn outlook(&mut self, context: &MeterContext<'_>, size: &Size) -> TimeToFit {
        let MeterContext { now, log, .. } = *context;
        let needed = self.most_needed(size);
        if now < self.spare.1 && needed <= self.spare.0 {
            return TimeToFit::CLEAR;
        }
        self.refresh(context);
        let room = self
            .within(PLAUSIBLE)
            .map(|track| {
                track.room(now, 2.0 * Shape::phase_step(track.gauge.shape.window), log)
                    - track.margin(context, self.refusal_margin)
            })
            .fold(f64::INFINITY, f64::min);
        self.spare = (room / 2.0, now + GRAIN);
        let wait = |track: &HeaderTrack| track.wait(context, size, self.refusal_margin);
        let sure = self.within(PLAUSIBLE).map(|track| wait(track).1).fold(0.0, f64::max);
        if sure == 0.0 {
            return TimeToFit::CLEAR;
        }
        // A call at the middle phase's time rules out half of them, whatever the answer.
        let kind = |track: &HeaderTrack| track.gauge.kind();
        let middle_wait = |best: &HeaderTrack| {
            let tied =
                self.within(PLAUSIBLE).filter(|track| kind(track) == kind(best) && track.score() < best.score() + TIED);
            let mut waits: Vec<Secs> = tied.map(|track| wait(track).0).collect();
            let middle = waits.len() / 2;
            *waits.select_nth_unstable_by(middle, f64::total_cmp).1
        };
        let mut likely = middle_wait(&self.current[0]);
        let worth_a_try = WORTH_A_TRY.0.min(WORTH_A_TRY.1 * self.current[0].gauge.shape.window);
        // Any reading shows the charge, but only a call shows that room came back sooner, so such a rival gets a try.
        if likely > worth_a_try {
            let is_best_of_kind = |(at, track): &(usize, &HeaderTrack)| {
                self.current[..*at].iter().all(|better| kind(better) != kind(track))
            };
            let rivals = self
                .within(PLAUSIBLE)
                .enumerate()
                .filter(is_best_of_kind)
                .filter(|(_, track)| track.capacity == self.limit && track.gauge.charge == self.current[0].gauge.charge)
                .filter(|(_, track)| !track.missed_reset || self.current[0].missed_reset)
                .map(|(_, track)| middle_wait(track));
            likely = rivals.filter(|wait| wait + worth_a_try < likely).fold(likely, f64::min);
        }
        let test_in = self.test_at(!self.is_confirmed() && needed > ODD * self.limit) - now;
        TimeToFit { sure, likely: if likely > ODD_WAIT.0 { likely.min(test_in.max(0.0)) } else { likely } }
    }

    /// The time until `amount` has gone through: the least that it can be, or else what is expected.
    pub(in crate::meter) fn time_to_pass(&mut self, context: &MeterContext<'_>, amount: f64, least: bool) -> Secs {
        let MeterContext { now, log, .. } = *context;
        self.refresh(context);
        let time = |track: &HeaderTrack| {
            let (amount, inflow) =
                if least { (amount, 0.0) } else { (amount + track.margin(context, self.refusal_margin), track.drain) };
            track.gauge.time_to_pass(now, track.capacity, amount, inflow, log)
        };
        let time =
            self.within(PLAUSIBLE).take(if least { usize::MAX } else { 1 }).map(time).fold(f64::INFINITY, f64::min);
        // Until readings have covered a window that no header names, nothing shows how much comes back after it.
        let covers = |(shape, _): (Shape, Charge)| {
            self.sightings
                .front()
                .zip(self.sightings.back())
                .is_some_and(|(first, last)| last.at > first.at + shape.window)
        };
        let time = if least && self.named_window.is_none() && !self.leader().is_some_and(covers) {
            time.min(
                self.sightings
                    .back()
                    .and_then(|seen| seen.reset)
                    .map_or(0.0, |(earliest, _)| (earliest - now).max(0.0)),
            )
        } else {
            time
        };
        let test_in = (self.test_at(!self.is_confirmed() && amount > self.limit) - now).max(0.0);
        if time > ODD_WAIT.0 && test_in <= ODD_WAIT.1 { test_in } else { time }
    }
}
