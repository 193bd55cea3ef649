//! A circuit breaker: failures in a row start a rest, and single probes find out when it can end.

use std::time::Duration;

use tokio::time::Instant;

use crate::types::units::DEFAULT_WAIT;
use crate::types::{Failure, FailureClass};

/// How long a probe that hangs keeps the next one back, at first and at most. Each costs a caller a long wait.
const PROBE_TIMEOUT: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(120));
/// No per-minute limit needs a longer wait, so a hint above this means that an allowance is spent.
const LONGEST_THROTTLE: Duration = Duration::from_secs(60);

/// How soon a kind of failure starts a rest, and how far apart the probes are.
#[derive(Clone, Copy, Debug)]
pub(super) struct RestPolicy {
    failures: u32,
    first_gap: Duration,
    longest_gap: Duration,
}

impl RestPolicy {
    const fn new(failures: u32, first_gap: u64, longest_gap: u64) -> Self {
        Self { failures, first_gap: Duration::from_secs(first_gap), longest_gap: Duration::from_secs(longest_gap) }
    }

    pub(super) const OUTAGE: Self = Self::new(5, 1, 10);
    pub(super) const NO_CREDENTIALS: Self = Self::new(1, 1, 10);

    pub(super) const SERVES_NOTHING: Self = Self::new(1, 10, 60);

    pub(super) const BARRED: Self = Self::new(1, 5, 60);

    /// `None` if the failure says nothing against the route.
    pub(super) fn after(failure: &Failure, was_serving: bool) -> Option<Self> {
        let long_hint = failure.hint.is_some_and(|hint| hint > LONGEST_THROTTLE) && !failure.hint_is_upper_bound;
        match failure.class {
            class if class.is_outage() => Some(Self::OUTAGE),
            class if class == FailureClass::DailyQuota || class.is_throttle() && long_hint => {
                Some(Self::new(if failure.is_own { 5 } else { 1 }, 10, 300))
            }
            // One request may be forbidden, or cost too much, where the next is served.
            class if class == FailureClass::Permission || class.needs_a_person() && failure.is_own => {
                Some(Self { failures: 5, ..Self::BARRED })
            }
            class if class.needs_a_person() => Some(Self { failures: if was_serving { 3 } else { 1 }, ..Self::BARRED }),
            _ => None,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Circuit {
    failures_in_a_row: u32,
    /// A call has been served since the last rest began.
    pub(super) was_serving: bool,
    /// Requests that it has called invalid or unknown since it served one.
    pub(super) rejections: u32,
    /// The first and the latest failure since a call was served, unless they lie far apart.
    unserved: Option<(Instant, Instant)>,
    rest: Option<Rest>,
    probes_started: u64,
}

#[derive(Debug)]
struct Rest {
    cause: FailureClass,
    next_probe: Instant,
    gap: Duration,
    probing: bool,
    probe_timeout: Duration,
}

impl Circuit {
    /// Why it rests, and when the next probe is due.
    pub(super) fn rest(&self) -> Option<(FailureClass, Instant)> {
        self.rest.as_ref().map(|rest| (rest.cause, rest.next_probe))
    }

    pub(super) fn succeed(&mut self) {
        (self.failures_in_a_row, self.unserved, self.rest) = (0, None, None);
    }

    /// A throttle shows that the route is up, unless it has served nothing for longer than any minute's limit explains.
    pub(super) fn throttle(&mut self, failure: &Failure, now: Instant) -> bool {
        if self.note_unserved(now) > DEFAULT_WAIT {
            return self.fail(failure, RestPolicy::SERVES_NOTHING, now);
        }
        (self.failures_in_a_row, self.rest) = (0, None);
        false
    }

    /// Returns how long it has been failing.
    fn note_unserved(&mut self, now: Instant) -> Duration {
        let goes_on = |(_, latest): &(Instant, Instant)| self.rest.is_some() || now - *latest <= 2 * LONGEST_THROTTLE;
        let first = self.unserved.filter(goes_on).map_or(now, |(first, _)| first);
        self.unserved = Some((first, now));
        now - first
    }

    /// Returns whether this failure started a rest.
    pub(super) fn fail(&mut self, failure: &Failure, policy: RestPolicy, now: Instant) -> bool {
        self.note_unserved(now);
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        let gap = match &self.rest {
            Some(rest) if rest.probing => (rest.gap * 2).clamp(policy.first_gap, policy.longest_gap),
            None if self.failures_in_a_row >= policy.failures => policy.first_gap,
            _ => return false,
        };
        self.was_serving = false;
        // An allowance is tried again when its provider says that it is back, if that is sooner.
        let wait = failure.hint.filter(|hint| *hint > LONGEST_THROTTLE).map_or(gap, |hint| hint.min(gap));
        self.rest
            .replace(Rest {
                cause: failure.class,
                next_probe: now + wait,
                gap,
                probing: false,
                probe_timeout: PROBE_TIMEOUT.0,
            })
            .is_none()
    }

    /// Returns the probe's number, or `None` if there is no rest to probe.
    pub(super) fn start_probe(&mut self, now: Instant) -> Option<u64> {
        let rest = self.rest.as_mut()?;
        if rest.probing {
            rest.probe_timeout = (2 * rest.probe_timeout).min(PROBE_TIMEOUT.1);
        }
        (rest.next_probe, rest.probing) = (now + rest.probe_timeout, true);
        self.probes_started += 1;
        Some(self.probes_started)
    }

    /// A probe that ends with no verdict lets the next call probe.
    pub(super) fn end_probe(&mut self, number: u64, started: Instant) {
        if let Some(rest) = self.rest.as_mut().filter(|rest| rest.probing && self.probes_started == number) {
            (rest.next_probe, rest.probing) = (started, false);
        }
    }
}
