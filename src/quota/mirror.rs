//! Our guess at the level of one of the provider's buckets.
//!
//! A reading is old news, so it is kept as an anchor: the level when that call was sent. The level now is the anchor,
//! less what was sent since, plus the refill since. That misses refill which a full bucket lost, so it is capped by a
//! second bucket that only our own sends move.

use super::bucket::Bucket;
use super::budget::{MARGIN, Stamp};
use super::cost::{Block, Kind, Period, Unit};
use super::exchange::{Level, unit_number};
use super::sends::Sends;
use super::{MINUTE, Secs};

/// Evidence of another consumer fades over this time.
const FADE: Secs = 5.0;
/// With no newer reading, another consumer is taken to have stopped after this time.
const OUTSIDER_LASTS: Secs = 60.0;
/// This much of another consumer's peak rate is added to the margin. A margin costs quota once, not for as long as it
/// is kept, so it can outlast a lull.
const OUTSIDER_MARGIN: Secs = 5.0;
const PEAK_FADE: Secs = 120.0;
const MOST_FOR_OUTSIDERS: f64 = 0.9;

/// The bounds that a reading puts on the level just after its call was charged.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sighting {
    pub(super) stamp: Stamp,
    /// The pool's running total, that call included.
    pub(super) total: f64,
    pub(super) low: f64,
    pub(super) high: f64,
    /// Output that calls in flight had reserved, some of which the provider had yet to count.
    pub(super) unproduced: f64,
}

#[derive(Clone, Copy, Debug)]
struct Anchor {
    stamp: Stamp,
    total: f64,
    level: f64,
}

#[derive(Debug)]
pub(super) struct Mirror {
    pub(super) unit: Unit,
    pub(super) window: Secs,
    rounding: f64,
    own: Bucket,
    anchor: Option<Anchor>,
    /// Fading sums of the drain that our sends do not explain, and of the time that it was measured over.
    unexplained: f64,
    watched: Secs,
    outside_peak: f64,
}

impl Mirror {
    pub(super) fn new(now: Secs, unit: Unit, window: Secs, limit: f64, rounding: f64, past: &Sends) -> Self {
        let mut own = Bucket::full(limit / window, limit, now - past.age(now));
        past.replay(unit).for_each(|(at, sent)| own.take(at, sent, 0));
        own.forgive_debt(now);
        Self { unit, window, rounding, own, anchor: None, unexplained: 0.0, watched: 0.0, outside_peak: 0.0 }
    }

    pub(super) fn kind(&self) -> Kind {
        Kind::new(self.unit, if self.window > 2.0 * MINUTE { Period::Day } else { Period::Minute })
    }

    pub(super) fn limit(&self) -> f64 {
        self.own.capacity()
    }

    pub(super) fn set_limit(&mut self, now: Secs, limit: f64) {
        if limit != self.limit() {
            self.own.resize(now, limit / self.window, limit);
            (self.anchor, self.unexplained, self.watched) = (None, 0.0, 0.0);
        }
    }

    /// What other consumers take each second.
    pub(super) fn outside_rate(&self) -> f64 {
        (self.unexplained / (self.watched + 0.5)).min(MOST_FOR_OUTSIDERS * self.own.rate()).max(0.0)
    }

    fn line(&self, anchor: Anchor, now: Secs, total: f64, outside: f64) -> f64 {
        let age = now - anchor.stamp.at;
        anchor.level - (total - anchor.total) + self.own.rate() * age - outside * age.min(OUTSIDER_LASTS)
    }

    pub(super) fn level(&self, now: Secs, total: f64) -> f64 {
        let line = self.anchor.map(|anchor| self.line(anchor, now, total, self.outside_rate()));
        self.own.level(now).min(line.unwrap_or(f64::INFINITY))
    }

    fn margin(&self) -> f64 {
        (MARGIN * self.own.rate()).min(0.1 * self.limit()) + self.rounding / 2.0
    }

    fn outsider_margin(&self) -> f64 {
        OUTSIDER_MARGIN.min(self.window / 10.0) * self.outside_peak
    }

    /// What the shared store needs to stand in for this mirror. `None` until there has been a reading.
    pub(super) fn report(&self, now: Secs, total: f64) -> Option<Level> {
        Some(Level {
            bound: self.kind().bound(),
            unit: unit_number(self.unit),
            limit: self.limit(),
            window: self.window,
            level: self.level(now, total),
            margin: self.margin() + self.outsider_margin(),
            drain: self.outside_rate(),
            age: now - self.anchor?.stamp.at,
        })
    }

    pub(super) fn block(&self, now: Secs, total: f64, amount: f64) -> Option<Block> {
        let (rate, outside) = (self.own.rate(), self.outside_rate());
        let margin = self.margin();
        let mut wait = self.own.wait(now, 0.0, amount + margin);
        if let Some(anchor) = self.anchor {
            let wanted = (amount + margin + self.outsider_margin()).min(self.limit());
            let short = wanted - self.line(anchor, now, total, outside);
            let shared_for = (anchor.stamp.at + OUTSIDER_LASTS - now).max(0.0);
            wait = wait.max((short / (rate - outside)).min((short + outside * shared_for) / rate));
        }
        self.blocked_for(wait)
    }

    /// The least wait behind `ahead`: with no margin, and with other consumers gone.
    pub(super) fn forecast(&self, now: Secs, total: f64, ahead: f64, amount: f64) -> Option<Block> {
        let line = self.line(self.anchor?, now, total, 0.0).min(self.own.level(now));
        self.blocked_for((ahead + amount.min(self.limit()) - line) / self.own.rate())
    }

    fn blocked_for(&self, wait: Secs) -> Option<Block> {
        let block = Block::after(wait, self.kind().bound())?;
        Some(Block { limit: Some(self.limit()), rate: self.own.rate(), ..block })
    }

    pub(super) fn take(&mut self, stamp: Stamp, amount: f64) {
        self.own.take(stamp.at, amount, stamp.turn);
    }

    pub(super) fn adjust(&mut self, now: Secs, stamp: Stamp, change: f64) {
        self.own.adjust(now, change, stamp.turn);
    }

    /// Moves the guess only as far as the reading proves it wrong.
    pub(super) fn observe(&mut self, seen: Sighting) {
        let Sighting { stamp, total, low, high, unproduced } = seen;
        let Some(anchor) = self.anchor else {
            self.anchor = Some(Anchor { stamp, total, level: low - unproduced });
            return;
        };
        if stamp.turn < anchor.stamp.turn {
            return;
        }
        let elapsed = stamp.at - anchor.stamp.at;
        // If the bucket may have been full in between, some refill was lost, and a low reading proves that much less.
        let refilled = anchor.level + self.own.rate() * elapsed;
        let overflowed = refilled > self.limit();
        let alone = refilled.min(self.limit()) - (total - anchor.total);
        let expected = alone - self.outside_rate() * elapsed.min(OUTSIDER_LASTS);
        let level = if expected > high { high - unproduced / 2.0 } else { expected.max(low - unproduced) };
        let drain = if overflowed { (alone - level).max(0.0) } else { alone - level };
        let fade = (-elapsed / FADE).exp();
        self.unexplained = self.unexplained * fade + drain;
        self.watched = self.watched * fade + elapsed;
        self.outside_peak = (self.outside_peak * (-elapsed / PEAK_FADE).exp()).max(self.outside_rate());
        self.anchor = Some(Anchor { stamp, total, level });
    }
}
