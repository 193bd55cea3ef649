//! A token bucket that allows debt and refunds.

use std::collections::VecDeque;

use crate::types::units::{DAY, INSTANT, NEAR, Secs};

const MOST_OWED: usize = 1024;

#[derive(Clone, Debug)]
pub(crate) struct Bucket {
    rate: f64,
    capacity: f64,
    level: f64,
    at: Secs,
    /// How long after it stops being full it begins to refill.
    lag: Secs,
    /// What each turn took and is still missing. Refill repays the newest first, so what is owed up to a turn is the
    /// least room that the bucket has had since. A larger refund, had it been there all along, would have overflowed.
    owed: VecDeque<(u64, f64)>,
    total_owed: f64,
    last_turn: u64,
    beyond: Beyond,
}

/// Use that a lowered capacity has no room to show. It counts again if the capacity is raised, and fades as it would
/// have been refilled.
#[derive(Clone, Copy, Debug, Default)]
struct Beyond {
    per_second: f64,
    gone_at: Secs,
}

impl Bucket {
    pub(crate) fn full(rate: f64, capacity: f64, now: Secs) -> Self {
        Self {
            rate,
            capacity,
            level: capacity,
            at: now,
            lag: 0.0,
            owed: VecDeque::new(),
            total_owed: 0.0,
            last_turn: 0,
            beyond: Beyond::default(),
        }
    }

    /// A provider's full bucket begins to refill only when a call arrives, which is later than we send it.
    pub(crate) fn across_a_network(self) -> Self {
        Self { lag: NEAR, ..self }
    }

    pub(crate) fn lag(&self) -> Secs {
        self.lag
    }

    pub(crate) fn rate(&self) -> f64 {
        self.rate
    }

    pub(crate) fn capacity(&self) -> f64 {
        self.capacity
    }

    pub(crate) fn level(&self, now: Secs) -> f64 {
        (self.level + self.rate * (now - self.at).max(0.0)).min(self.capacity)
    }

    fn advance(&mut self, now: Secs) {
        self.level = self.level(now);
        self.at = self.at.max(now);
        let room = self.capacity - self.level;
        self.total_owed -= self.repay(self.owed.len(), self.total_owed - room);
    }

    /// What has been used stays used, so raising a limit adds only the difference.
    pub(crate) fn resize(&mut self, now: Secs, rate: f64, capacity: f64) {
        self.advance(now);
        if capacity != self.capacity {
            let used = self.capacity - self.level + self.beyond.per_second * (self.beyond.gone_at - now).max(0.0);
            self.level = (capacity - used).max(self.level.min(capacity));
            // `min` also stands in for a quotient that is not a number.
            let refilled_in = (used / self.rate).min(self.capacity / self.rate).min(DAY);
            let lasts = (self.beyond.gone_at - now).max(refilled_in).max(INSTANT);
            let beyond = used - (capacity - self.level);
            self.beyond = if beyond > 1e-6 {
                Beyond { per_second: beyond / lasts, gone_at: now + lasts }
            } else {
                Beyond::default()
            };
        }
        (self.rate, self.capacity) = (rate, capacity);
    }

    pub(crate) fn forgive_debt(&mut self, now: Secs) {
        self.advance(now);
        self.level = self.level.max(0.0);
    }

    /// The time until `amount` fits once `ahead` has gone. More than a bucketful fits when the bucket is full.
    pub(crate) fn wait(&self, now: Secs, ahead: f64, amount: f64) -> Secs {
        let short = ahead + amount.min(self.capacity) - self.level(now);
        if short > 0.0 { (self.at - now).max(0.0) + short / self.rate } else { 0.0 }
    }

    pub(crate) fn take(&mut self, now: Secs, amount: f64, turn: u64) {
        self.advance(now);
        if self.level >= self.capacity {
            self.at = self.at.max(now + self.lag);
        }
        self.last_turn = self.last_turn.max(turn);
        self.level -= amount;
        self.total_owed += amount;
        match self.owed.back_mut() {
            Some(last) if last.0 >= turn || amount == 0.0 => last.1 += amount,
            _ => self.owed.push_back((turn, amount)),
        }
        // Merging into the later turn errs toward refunding less.
        if self.owed.len() > MOST_OWED
            && let Some((_, oldest)) = self.owed.pop_front()
        {
            self.owed[0].1 += oldest;
        }
    }

    /// Repays up to `amount` of what is owed before `end`, newest first. Returns how much that was.
    fn repay(&mut self, end: usize, amount: f64) -> f64 {
        let (mut left, mut start) = (amount, end);
        while left > 0.0 && start > 0 {
            let entry = &mut self.owed[start - 1].1;
            let part = entry.min(left);
            (*entry, left) = (*entry - part, left - part);
            start -= usize::from(*entry <= 0.0);
        }
        if start < end {
            self.owed.drain(start..end);
        }
        amount - left
    }

    /// Corrects what was taken at `turn`: more is debt, down to one bucketful below empty, and less is refunded as far
    /// as refill has not replaced it.
    pub(crate) fn adjust(&mut self, now: Secs, change: f64, turn: u64) {
        if change > 0.0 {
            // Debt is newer than every turn so far, and older than the next.
            let debt = change.min(self.level(now) + self.capacity).max(0.0);
            return self.take(now, debt, self.last_turn.max(turn) | 1);
        }
        self.advance(now);
        let refund = self.repay(self.owed.partition_point(|entry| entry.0 <= turn), -change);
        self.total_owed -= refund;
        self.level += refund;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lowering_a_limit_and_raising_it_again_makes_no_tokens() {
        let mut bucket = Bucket::full(100.0, 6000.0, 0.0);
        bucket.take(0.0, 5000.0, 0);
        for (capacity, level) in [(60.0, 60.0), (6000.0, 1000.0), (3000.0, 1000.0), (7000.0, 2000.0)] {
            bucket.resize(0.0, capacity / 60.0, capacity);
            assert!((bucket.level(0.0) - level).abs() < 1e-6, "{capacity}: {bucket:?}");
        }
        bucket.resize(0.0, 1.0, 60.0);
        bucket.resize(60.0, 100.0, 6000.0);
        assert_eq!(bucket.level(60.0), 6000.0);
    }

    /// A refund must leave the bucket as if the smaller amount had been taken in the first place.
    #[test]
    fn refunds_match_a_bucket_that_knew_the_real_cost() {
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut guessed, mut knew) = (Bucket::full(100.0, 6000.0, 0.0), Bucket::full(100.0, 6000.0, 0.0));
            let (mut now, mut open) = (0.0, Vec::new());
            for turn in 0..100 {
                now += 30.0 * rng.f64().powi(8);
                let (real, extra) = (300.0 * rng.f64(), 900.0 * rng.f64());
                guessed.take(now, real + extra, turn);
                knew.take(now, real, turn);
                open.push((turn, extra));
                while !open.is_empty() && (turn == 99 || rng.u8(..5) < 2) {
                    let (turn, extra) = open.swap_remove(rng.usize(..open.len()));
                    guessed.adjust(now, -extra, turn);
                }
                assert!(guessed.level(now) <= knew.level(now) + 1e-6, "seed {seed}");
            }
            assert!((guessed.level(now) - knew.level(now)).abs() < 1e-6, "seed {seed}");
        }
    }
}
