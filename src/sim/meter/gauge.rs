//! One limit, in each of the three ways that vendors count.

use std::collections::VecDeque;

use super::MINUTE;

#[derive(Debug)]
pub(in crate::sim) struct SimGauge {
    limit: u64,
    window: f64,
    now: f64,
    used: f64,
    kind: GaugeKind,
}

#[derive(Debug)]
enum GaugeKind {
    /// Refills continuously.
    Bucket { capacity: f64 },
    /// Restarts when a window ends. The first window was `phase` old at the start.
    Fixed { phase: f64 },
    /// Each charge leaves one window after it came.
    Sliding { charges: VecDeque<(f64, f64)> },
}

impl SimGauge {
    pub(super) fn bucket(limit: u64, window: f64, capacity: u64) -> Self {
        Self::new(limit, window, GaugeKind::Bucket { capacity: capacity as f64 })
    }

    pub(super) fn fixed(limit: u64, window: f64, phase: f64) -> Self {
        Self::new(limit, window, GaugeKind::Fixed { phase })
    }

    pub(super) fn sliding(limit: u64) -> Self {
        Self::new(limit, MINUTE, GaugeKind::Sliding { charges: VecDeque::new() })
    }

    fn new(limit: u64, window: f64, kind: GaugeKind) -> Self {
        Self { limit, window, now: 0.0, used: 0.0, kind }
    }

    pub(super) fn advance(&mut self, now: f64) {
        let (before, window, rate) = (self.now, self.window, self.rate());
        self.now = now;
        match &mut self.kind {
            GaugeKind::Bucket { .. } => self.used = (self.used - (now - before) * rate).max(0.0),
            GaugeKind::Fixed { phase } => {
                if ((now + *phase) / window).floor() > ((before + *phase) / window).floor() {
                    self.used = 0.0;
                }
            }
            GaugeKind::Sliding { charges } => {
                let expired = charges.partition_point(|&(at, _)| at + window <= now);
                self.used -= charges.drain(..expired).map(|(_, cost)| cost).sum::<f64>();
            }
        }
    }

    /// How long until `cost` fits, or `None` if it fits now.
    pub(super) fn wait(&self, cost: u64) -> Option<f64> {
        let capacity = if let GaugeKind::Bucket { capacity } = self.kind { capacity } else { self.limit as f64 };
        let mut short = self.used + cost as f64 - capacity;
        // Below this it is rounding error, and a caller that waited exactly as told would be refused.
        (short > 1e-6).then(|| match &self.kind {
            GaugeKind::Bucket { .. } if self.limit == 0 => self.window,
            GaugeKind::Bucket { .. } => short / self.rate(),
            GaugeKind::Fixed { phase } => self.window - (self.now + phase) % self.window,
            GaugeKind::Sliding { charges } => {
                let enough = charges.iter().find(|(_, cost)| {
                    short -= cost;
                    short <= 0.0
                });
                enough.map_or(self.window, |(at, _)| at + self.window - self.now)
            }
        })
    }

    pub(in crate::sim) fn take(&mut self, cost: u64) {
        self.used += cost as f64;
        if let (GaugeKind::Sliding { charges }, 1..) = (&mut self.kind, cost) {
            charges.push_back((self.now, cost as f64));
        }
    }

    /// Only vendors with buckets and fixed windows refund.
    pub(super) fn refund(&mut self, cost: u64) {
        self.used = (self.used - cost as f64).max(0.0);
    }

    pub(in crate::sim) fn limit(&self) -> u64 {
        self.limit
    }

    pub(super) fn used(&self) -> u64 {
        self.limit - self.remaining()
    }

    pub(in crate::sim) fn remaining(&self) -> u64 {
        ((self.limit as f64 - self.used) as u64).min(self.limit)
    }

    /// How long what is used takes to come back at the limit's even rate.
    pub(in crate::sim) fn refill_time(&self) -> f64 {
        if self.limit == 0 { 0.0 } else { self.used / self.rate() }
    }

    /// The most that a perfect client could have taken since the start.
    pub(in crate::sim) fn allowance(&self) -> u64 {
        let windows = |phase: f64| ((self.now + phase) / self.window).floor() + 1.0;
        (match self.kind {
            GaugeKind::Bucket { capacity } => capacity + self.now * self.rate(),
            GaugeKind::Fixed { phase } => windows(phase) * self.limit as f64,
            GaugeKind::Sliding { .. } => windows(0.0) * self.limit as f64,
        }) as u64
    }

    fn rate(&self) -> f64 {
        self.limit as f64 / self.window
    }
}
