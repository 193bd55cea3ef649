//! Whether a route is up, judged by the attempts sent to it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use crate::terms::lock;

const FAILURES_TO_GO_DOWN: u32 = 5;
const FIRST_PROBE_GAP: Duration = Duration::from_secs(1);
/// Also how long a probe that hangs keeps the next one back.
const LONGEST_PROBE_GAP: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(crate) struct Health(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    failures_in_a_row: u32,
    down: Option<Outage>,
    probes_started: u64,
}

#[derive(Debug)]
struct Outage {
    next_probe: Instant,
    gap: Duration,
    probing: bool,
}

impl Health {
    pub(crate) fn is_down(&self) -> bool {
        lock(&self.0).down.is_some()
    }

    /// Any answer that is not an outage counts as up, even a 400 or a throttle.
    pub(crate) fn report(&self, up: bool, now: Instant) {
        let state = &mut *lock(&self.0);
        state.failures_in_a_row = if up { 0 } else { state.failures_in_a_row.saturating_add(1) };
        match &mut state.down {
            _ if up => state.down = None,
            Some(outage) if outage.probing => {
                let gap = (outage.gap * 2).min(LONGEST_PROBE_GAP);
                *outage = Outage { next_probe: now + gap, gap, probing: false };
            }
            None if state.failures_in_a_row >= FAILURES_TO_GO_DOWN => {
                state.down = Some(Outage { next_probe: now + FIRST_PROBE_GAP, gap: FIRST_PROBE_GAP, probing: false });
            }
            _ => {}
        }
    }

    /// Leave to try a route that is down, if a probe is due.
    pub(crate) fn probe(self: &Arc<Self>, now: Instant) -> Option<Probe> {
        let state = &mut *lock(&self.0);
        let outage = state.down.as_mut().filter(|outage| outage.next_probe <= now)?;
        (outage.next_probe, outage.probing) = (now + LONGEST_PROBE_GAP, true);
        state.probes_started += 1;
        Some(Probe { health: self.clone(), number: state.probes_started, started: now })
    }
}

/// A probe that ends with no report, because it was cancelled or refused, lets the next call probe.
pub(crate) struct Probe {
    health: Arc<Health>,
    number: u64,
    started: Instant,
}

impl Drop for Probe {
    fn drop(&mut self) {
        let state = &mut *lock(&self.health.0);
        if let Some(outage) = state.down.as_mut().filter(|o| o.probing && state.probes_started == self.number) {
            (outage.next_probe, outage.probing) = (self.started, false);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn down_at(now: Instant) -> Arc<Health> {
        let health = Arc::new(Health::default());
        (0..5).for_each(|_| health.report(false, now));
        health
    }

    #[test]
    fn one_success_ends_a_run_of_failures() {
        let (health, now) = (Health::default(), Instant::now());
        [false, false, false, false, true, false].into_iter().for_each(|up| health.report(up, now));
        assert!(!health.is_down());
        assert!(down_at(now).is_down());
    }

    #[test]
    fn probes_come_at_doubling_gaps_up_to_ten_seconds() {
        let mut now = Instant::now();
        let health = down_at(now);
        for gap in [1, 2, 4, 8, 10, 10].map(Duration::from_secs) {
            assert!(health.probe(now + gap - Duration::from_millis(1)).is_none());
            now += gap;
            let _probe = health.probe(now).unwrap();
            health.report(false, now);
        }
    }

    #[test]
    fn a_probe_that_is_dropped_or_hangs_does_not_block_the_next() {
        let now = Instant::now() + FIRST_PROBE_GAP;
        let health = down_at(now - FIRST_PROBE_GAP);
        drop(health.probe(now).unwrap());
        let _hanging = health.probe(now).unwrap();
        assert!(health.probe(now).is_none());
        assert!(health.probe(now + LONGEST_PROBE_GAP).is_some());
    }
}
