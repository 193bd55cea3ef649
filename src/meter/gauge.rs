//! The ways in which a meter gives room back, and the level that the log comes to under each.

use serde::{Deserialize, Serialize};

use super::charge::Charge;
use super::constants::{LEAST_REFILL, PHASE_STEP};
use super::log::{Index, Log, Step};
use crate::types::units::{NEAR, Secs};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Form {
    /// Room comes back when a call ends.
    Slots,
    /// Room comes back steadily.
    Bucket,
    /// Each charge leaves one window after it came.
    Sliding,
    /// The count starts again at regular times.
    Fixed,
    /// The count starts again a window after the first call that it holds.
    FromFirstCall,
    /// A fixed window, plus the part of the one before that a sliding window would still cover.
    Weighted,
}

impl Form {
    /// The name in a snapshot.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Slots => "slots",
            Self::Bucket => "bucket",
            Self::Sliding | Self::Weighted => "sliding_window",
            Self::Fixed | Self::FromFirstCall => "fixed_window",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Shape {
    pub(super) form: Form,
    /// Zero for slots, and for a bucket whose depth has nothing to do with its rate.
    pub(super) window: Secs,
    /// A moment at which a window began.
    pub(super) phase: Secs,
}

impl Shape {
    pub(super) fn new(form: Form, window: Secs) -> Self {
        Self { form, window, phase: 0.0 }
    }

    pub(super) fn phase_step(window: Secs) -> Secs {
        (window / 20.0).clamp(PHASE_STEP.0, PHASE_STEP.1)
    }
}

/// One candidate meter, and its level after some part of the log.
#[derive(Clone, Copy, Debug)]
pub(super) struct Gauge {
    pub(super) shape: Shape,
    pub(super) charge: Charge,
    /// What a bucket regains each second.
    pub(super) rate: f64,
    /// The next entry to count.
    pub(super) next: Index,
    pub(super) at: Secs,
    used: f64,
    /// What the window before this one held, when it ended, and when this one will. For a bucket, the first is negative by
    /// the refill that it has had no room for.
    previous: f64,
    turned_at: Secs,
    ends: Secs,
    /// The oldest entry in a sliding window.
    oldest: Index,
    /// What a sliding window holds that is not in the log, and until when.
    unlogged: (f64, Secs),
}

impl Gauge {
    pub(super) fn new(shape: Shape, charge: Charge, rate: f64, log: &Log) -> Self {
        let (at, next) = (log.starts_at(), log.start());
        let ends = match shape.form {
            Form::Slots | Form::Bucket | Form::Sliding => f64::INFINITY,
            _ => shape.phase + shape.window * (((at - shape.phase) / shape.window + 1e-6).floor() + 1.0),
        };
        let used = if shape.form == Form::Slots { log.open_at_start } else { 0.0 };
        let (turned_at, unlogged) = (ends.min(at + shape.window) - shape.window, (0.0, 0.0));
        Self { shape, charge, rate, next, at, used, previous: 0.0, turned_at, ends, oldest: next, unlogged }
    }

    /// What it has in common with candidates that differ only in phase.
    pub(super) fn kind(&self) -> (Form, Secs, Charge) {
        (self.shape.form, self.shape.window, self.charge)
    }

    /// Its level is a count, which has no error.
    pub(super) fn is_exact(&self) -> bool {
        matches!(self.charge, Charge::Requests | Charge::Attempts | Charge::Slots)
            && !matches!(self.shape.form, Form::Bucket | Form::Weighted)
    }

    #[inline]
    pub(super) fn level(&self) -> f64 {
        let rest = match self.shape.form {
            Form::Weighted => self.previous * (self.ends - self.at) / self.shape.window,
            _ => self.unlogged.0,
        };
        (self.used + rest).max(0.0)
    }

    /// The part of the limit that a sliding window owes to others.
    pub(super) fn unlogged(&self) -> f64 {
        self.unlogged.0
    }

    /// Moves on to `to`, while `inflow` is taken evenly.
    #[inline]
    pub(super) fn advance(&mut self, to: Secs, inflow: f64, log: &Log) {
        let (Shape { form, window, .. }, elapsed) = (self.shape, to - self.at);
        self.at = to;
        self.used += inflow;
        match form {
            Form::Slots => {}
            Form::Bucket => {
                self.previous = self.used - self.rate * elapsed;
                self.used = self.previous.max(0.0);
            }
            Form::Sliding => {
                self.oldest = self.oldest.max(log.start());
                while let Some(old) = log.step(self.oldest, self.charge).filter(|old| old.last + window <= to) {
                    self.used -= old.flowed + old.arrived + old.ended;
                    self.oldest += 1;
                }
                self.unlogged.0 = if to < self.unlogged.1 { self.unlogged.0 } else { 0.0 };
            }
            _ if to < self.ends => {}
            Form::FromFirstCall => {
                (self.previous, self.used, self.turned_at, self.ends) = (self.used, 0.0, self.ends, f64::INFINITY)
            }
            Form::Fixed | Form::Weighted => {
                let skipped = ((to - self.ends) / window).floor();
                self.turned_at = self.ends + skipped * window;
                let since_turn = inflow * ((to - self.turned_at) / elapsed.max(NEAR)).min(1.0);
                self.previous = if skipped == 0.0 { self.used - since_turn } else { 0.0 };
                (self.used, self.ends) = (since_turn, self.turned_at + window);
            }
        }
    }

    /// Counts the entry that the gauge has just advanced to.
    #[inline]
    pub(super) fn count(&mut self, step: &Step) {
        self.next += 1;
        self.used += step.arrived + step.ended;
        if self.shape.form != Form::Sliding {
            self.used = self.used.max(0.0);
        }
        if self.shape.form == Form::FromFirstCall && self.ends == f64::INFINITY && self.used > 0.0 {
            self.ends = self.at + self.shape.window;
        }
    }

    /// A bucket's level at a moment within the entry that it has advanced to, before that entry's calls are added. It is
    /// negative by the refill that they can use.
    pub(super) fn bucket_level_within(&self, step: &Step, at: Secs) -> f64 {
        (self.previous + self.rate * (step.last - at)).max(-self.rate * (at - step.first))
    }

    /// Moves the level by what a reading has shown.
    pub(super) fn correct(&mut self, change: f64) {
        match self.shape.form {
            Form::Sliding if change == 0.0 && self.unlogged.0 == 0.0 => {}
            Form::Sliding => self.unlogged = (self.level() + change - self.used, self.at + self.shape.window),
            Form::Weighted => self.used += change,
            _ => self.used = (self.used + change).max(0.0),
        }
    }

    /// How far the provider's sense of time may be from ours. A small meter could not spare the whole of `NEAR`.
    pub(super) fn time_error(&self, capacity: f64) -> Secs {
        match self.shape.form {
            Form::Slots => 0.0,
            Form::Bucket => NEAR.min(0.1 * capacity / self.rate),
            Form::Fixed => NEAR + Shape::phase_step(self.shape.window) / 2.0,
            Form::Sliding | Form::FromFirstCall | Form::Weighted => NEAR,
        }
    }

    /// How much lower the level may be `time` later, and how much higher that much earlier.
    #[inline]
    pub(super) fn blur(&self, time: Secs, log: &Log) -> (f64, f64) {
        let Shape { form, window, .. } = self.shape;
        match form {
            Form::Slots => (0.0, 0.0),
            Form::Bucket => (self.rate * time, (self.rate * time + self.previous.min(0.0)).max(0.0)),
            Form::Weighted => (self.previous * time / window, self.previous * time / window),
            Form::Fixed | Form::FromFirstCall => (
                if self.at + time >= self.ends { self.used } else { 0.0 },
                if self.at - time < self.turned_at { self.previous } else { 0.0 },
            ),
            Form::Sliding => {
                let leaving =
                    log.steps_from(self.oldest, self.charge).take_while(|old| old.first + window < self.at + time);
                let left = self.left_sliding(log).take_while(|old| old.last + window > self.at - time);
                (leaving.map(|old| old.arrived).sum(), left.map(|old| old.arrived).sum())
            }
        }
    }

    /// The entries that have left a sliding window, the latest first.
    fn left_sliding(&self, log: &Log) -> impl Iterator<Item = Step> {
        let charge = self.charge;
        (0..self.oldest).rev().map_while(move |index| log.step(index, charge))
    }

    /// When the level is down to `target`, with `inflow` a second still being taken. It may be in the past.
    pub(super) fn time_at(&self, target: f64, inflow: f64, log: &Log) -> Secs {
        let (Shape { form, window, .. }, excess) = (self.shape, self.level() - target - 1e-6);
        match form {
            Form::Bucket if excess > 0.0 => self.at + excess / (self.rate - inflow).max(LEAST_REFILL * self.rate),
            Form::Bucket => self.at + excess / self.rate,
            Form::Weighted if self.used > target => self.ends + window * (1.0 - target / self.used),
            Form::Weighted if self.previous > 0.0 => self.at + window * excess / self.previous,
            Form::Sliding if excess > 0.0 => {
                let freeing = |mut amount: f64| {
                    let mut entries = log.steps_from(self.oldest, self.charge);
                    let enough = entries.find(|old| {
                        amount -= old.flowed + old.arrived + old.ended;
                        amount <= 0.0
                    });
                    enough.map_or(self.at, |old| old.last) + window
                };
                let rest = excess - self.unlogged.0;
                freeing(excess).min(self.unlogged.1.max(if rest > 0.0 { freeing(rest) } else { 0.0 }))
            }
            Form::Sliding => {
                let mut room = -excess;
                let mut recent = self.left_sliding(log).take_while(|old| old.last + window > self.at - NEAR);
                let needed = recent.find(|old| {
                    room -= old.arrived;
                    room < 0.0
                });
                needed.map_or(0.0, |old| old.last + window)
            }
            Form::Slots if excess > 0.0 => f64::INFINITY,
            _ if excess > 0.0 => self.ends.min(self.at + window),
            _ if excess + self.previous > 0.0 => self.turned_at,
            _ => 0.0,
        }
    }

    /// The time until `amount` likely fits, and surely. More than the meter holds fits when it is empty.
    pub(super) fn wait(self, now: Secs, capacity: f64, amount: f64, inflow: f64, log: &Log) -> (Secs, Secs) {
        let error = self.time_error(capacity);
        if self.shape.form != Form::Fixed {
            let wait = self.wait_beyond(error, now, capacity - amount, inflow, log);
            return (wait, wait);
        }
        // A call that is refused must be clear of the edge, or it would not rule the phase out. The next phase may be the
        // true one, so calls stay in doubt until that has passed too.
        let next_phase = error + NEAR + Shape::phase_step(self.shape.window);
        let [likely, sure] =
            [error + NEAR, next_phase].map(|error| self.wait_beyond(error, now, capacity - amount, inflow, log));
        (likely, sure)
    }

    fn wait_beyond(mut self, error: Secs, now: Secs, target: f64, inflow: f64, log: &Log) -> Secs {
        if now - error > self.at {
            self.advance(now - error, inflow * (now - error - self.at), log);
        }
        (self.time_at(target.max(0.0), inflow, log) + error - now).max(0.0)
    }

    /// The time until all of `amount` has gone through, which may take several windows.
    pub(super) fn time_to_pass(mut self, now: Secs, capacity: f64, amount: f64, inflow: f64, log: &Log) -> Secs {
        self.advance(now.max(self.at), inflow * (now - self.at).max(0.0), log);
        let Shape { form, window, .. } = self.shape;
        let further_windows = |amount: f64| ((amount / capacity).ceil() - 1.0).max(0.0);
        let at = match form {
            _ if self.level() + amount <= capacity => now,
            Form::Slots | Form::Bucket => self.time_at(capacity - amount, inflow, log),
            Form::Fixed | Form::FromFirstCall => {
                self.ends.min(now + window) + window * further_windows(amount - (capacity - self.level()).max(0.0))
            }
            Form::Sliding | Form::Weighted => {
                let further = further_windows(amount);
                self.time_at(capacity - (amount - further * capacity), inflow, log).max(now) + further * window
            }
        };
        (at - now).max(0.0)
    }
}
