//! A token bucket that allows debt and refunds.

use super::Secs;

const MOST_PEAKS: usize = 12;

#[derive(Clone, Debug)]
pub(super) struct Bucket {
    rate: f64,
    capacity: f64,
    /// Refill stops here. It is below `capacity` while a burst is held back.
    brim: f64,
    level: f64,
    at: Secs,
    /// `(turn, room)`: the least room that the bucket had between the previous entry's turn and this one. Both rise.
    /// Had a refund been there all along, whatever of it exceeds that room would have overflowed.
    peaks: Vec<(u64, f64)>,
}

impl Bucket {
    pub(super) fn full(rate: f64, capacity: f64, now: Secs) -> Self {
        Self { rate, capacity, brim: capacity, level: capacity, at: now, peaks: Vec::new() }
    }

    pub(super) fn rate(&self) -> f64 {
        self.rate
    }

    pub(super) fn capacity(&self) -> f64 {
        self.capacity
    }

    pub(super) fn level(&self, now: Secs) -> f64 {
        (self.level + self.rate * (now - self.at).max(0.0)).min(self.brim.max(self.level))
    }

    fn advance(&mut self, now: Secs) {
        self.level = self.level(now);
        self.at = self.at.max(now);
    }

    /// What has been used stays used, so raising a limit adds only the difference.
    pub(super) fn resize(&mut self, now: Secs, rate: f64, capacity: f64) {
        self.advance(now);
        self.level = (self.level + (capacity - self.capacity).max(0.0)).min(capacity);
        (self.rate, self.capacity, self.brim) = (rate, capacity, capacity);
    }

    pub(super) fn fill_only_to(&mut self, now: Secs, part: f64) {
        self.advance(now);
        self.brim = self.capacity * part;
    }

    pub(super) fn forgive_debt(&mut self, now: Secs) {
        self.advance(now);
        self.level = self.level.max(0.0);
    }

    /// The time until `amount` fits once `ahead` has gone. More than a bucketful fits when the bucket is full.
    pub(super) fn wait(&self, now: Secs, ahead: f64, amount: f64) -> Secs {
        let short = ahead + amount.min(self.brim) - self.level(now);
        if short > 0.0 { short / self.rate } else { 0.0 }
    }

    /// `turn` must not fall from one call to the next.
    pub(super) fn take(&mut self, now: Secs, amount: f64, turn: u64) {
        self.advance(now);
        let room = self.capacity - self.level;
        while self.peaks.last().is_some_and(|peak| peak.1 >= room) {
            self.peaks.pop();
        }
        self.peaks.push((turn, room));
        if self.peaks.len() > MOST_PEAKS {
            self.merge_closest_peaks();
        }
        self.level -= amount;
    }

    /// Merging errs toward refunding less.
    fn merge_closest_peaks(&mut self) {
        let gap = |at: &usize| self.peaks[at + 1].1 - self.peaks[*at].1;
        if let Some(at) = (0..self.peaks.len() - 1).min_by(|a, b| gap(a).total_cmp(&gap(b))) {
            self.peaks[at].0 = self.peaks.remove(at + 1).0;
        }
    }

    /// Corrects what was taken at `turn`: more is debt, and less is refunded as far as refill has not replaced it.
    pub(super) fn adjust(&mut self, now: Secs, change: f64, turn: u64) {
        if change > 0.0 {
            let latest = self.peaks.last().map_or(turn, |peak| peak.0);
            return self.take(now, change, latest + 1);
        }
        self.advance(now);
        let since = self.peaks.partition_point(|peak| peak.0 <= turn);
        let least_room = self.peaks.get(since).map_or(f64::INFINITY, |peak| peak.1);
        let refund = (-change).min(least_room).min(self.capacity - self.level).max(0.0);
        self.level += refund;
        self.peaks[since..].iter_mut().for_each(|peak| peak.1 -= refund);
        let outdone = self.peaks[..since].partition_point(|peak| peak.1 < least_room - refund);
        self.peaks.drain(outdone..since);
    }
}
