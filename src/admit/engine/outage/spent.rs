//! Judges the refusals that would stop a pool for long: whether they concern every call, and whether they still hold.

use crate::admit::cost::AdmissionRequest;
use crate::admit::engine::pool_meters::PoolMeters;
use crate::types::units::{DEFAULT_WAIT, MINUTE, Secs};
use crate::types::{Bound, Failure, FailureClass};

/// No limit is so low that a request of fewer tokens could be too large for it.
const LARGE: u64 = 1000;
/// After this many long refusals in a row, size is no longer taken for their cause.
const MOST_BLAMED_ON_SIZE: u32 = 3;
/// While throttles go on, probes are a quarter of their age apart, and at least this.
const LEAST_PROBE_GAP: Secs = 5.0;
/// Calls with an earlier key or address may still be under way, so this many are not taken for new.
const ACCESSES_REMEMBERED: usize = 8;

#[derive(Debug, Default)]
pub(super) struct SpentWatch {
    /// The smallest call of the last minute, and when it came.
    smallest_lately: Option<(JudgedSize, Secs)>,
    accesses: Vec<u32>,
    /// Since a call was last served.
    long_refusals: Option<LongRefusals>,
    throttles: Option<Throttles>,
}

#[derive(Debug)]
struct LongRefusals {
    count: u32,
    smallest: JudgedSize,
    access: Option<u32>,
}

#[derive(Debug)]
struct Throttles {
    since: Secs,
    /// A throttle after this begins a new run.
    lapse_at: Secs,
    calls: u32,
    smallest: JudgedSize,
}

/// In tokens. A provider may judge the prompt alone, or with its output cap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct JudgedSize {
    with_cap: u64,
    prompt: u64,
}

fn size(ask: &AdmissionRequest) -> Option<JudgedSize> {
    let (prompt, cap) = (ask.input.raw, ask.facts.output_cap.unwrap_or(0));
    ask.facts.priced.then(|| JudgedSize { with_cap: prompt.saturating_add(cap), prompt })
}

/// It never holds both ways round, or two kinds of call would keep ending each other's park.
fn is_much_smaller(size: JudgedSize, refused: JudgedSize) -> bool {
    let is_half = |tokens: u64, refused: u64| refused >= LARGE && tokens <= refused / 2;
    is_half(size.with_cap, refused.with_cap) || size < refused && is_half(size.prompt, refused.prompt)
}

fn is_long(failure: &Failure) -> bool {
    let has_long_hint = failure.hint.is_some_and(|hint| hint > DEFAULT_WAIT) && !failure.hint_is_upper_bound;
    failure.class == FailureClass::DailyQuota || failure.class.is_throttle() && has_long_hint
}

impl SpentWatch {
    fn has_much_smaller_than(&self, now: Secs, refused: JudgedSize) -> bool {
        self.smallest_lately.is_some_and(|(size, at)| now < at + MINUTE && is_much_smaller(size, refused))
    }
}

impl PoolMeters {
    /// The latest key and address that calls have come with.
    pub(crate) fn access(&self) -> Option<u32> {
        self.outage.spent.accesses.last().copied()
    }

    /// Drops what was learned of another key or address, or from far larger calls than this. Returns whether it did.
    pub(in crate::admit::engine) fn reconsider(&mut self, now: Secs, ask: &AdmissionRequest) -> bool {
        let (watch, size, access) = (&mut self.outage.spent, size(ask), ask.target.access);
        let stands =
            |&(smallest, at): &(JudgedSize, Secs)| now < at + MINUTE && size.is_none_or(|size| smallest < size);
        watch.smallest_lately = watch.smallest_lately.filter(stands).or(size.map(|size| (size, now)));

        let new_access = access.filter(|access| !watch.accesses.contains(access));
        let has_changed = new_access.is_some() && !watch.accesses.is_empty();
        watch.accesses.extend(new_access);
        watch.accesses.drain(..watch.accesses.len().saturating_sub(ACCESSES_REMEMBERED));
        let spares_it = |refused: &mut LongRefusals| {
            refused.access.zip(access).is_some_and(|(then, now)| then != now)
                || size.is_some_and(|size| is_much_smaller(size, refused.smallest))
        };
        if has_changed {
            (watch.long_refusals, watch.throttles) = (None, None);
            self.meter.forget_limits();
        } else if watch.long_refusals.take_if(spares_it).is_none() {
            return false;
        }
        self.meter.forget_stop();
        true
    }

    /// A long refusal is the request's own while far smaller calls are about, and none of those has had one.
    pub(in crate::admit::engine) fn blame(&mut self, now: Secs, ask: &AdmissionRequest, failure: Failure) -> Failure {
        if !is_long(&failure) || failure.is_own {
            return failure;
        }
        let (watch, size, access) = (&mut self.outage.spent, size(ask).unwrap_or_default(), ask.target.access);
        let earlier = watch.long_refusals.take();
        let (count, smallest) = earlier.map_or((1, size), |run| (run.count.saturating_add(1), run.smallest.min(size)));
        watch.long_refusals = Some(LongRefusals { count, smallest, access });
        Failure { is_own: count <= MOST_BLAMED_ON_SIZE && watch.has_much_smaller_than(now, smallest), ..failure }
    }

    /// Parks the pool once several calls have met nothing but throttles for longer than a minute's limit explains.
    pub(in crate::admit::engine) fn watch_throttles(
        &mut self,
        now: Secs,
        sent_at: Secs,
        ask: &AdmissionRequest,
        failure: Option<Failure>,
    ) {
        let watch = &mut self.outage.spent;
        let Some(failure) = failure else { return (watch.long_refusals, watch.throttles) = (None, None) };
        if !failure.class.is_throttle() || failure.is_own {
            return;
        }
        watch.throttles.take_if(|run| now > run.lapse_at);
        let (size, is_retry) = (size(ask).unwrap_or_default(), ask.ticket.is_some());
        let run = watch.throttles.get_or_insert(Throttles { since: now, lapse_at: now, calls: 0, smallest: size });
        run.smallest = run.smallest.min(size);
        let (age, gap) = (sent_at - run.since, LEAST_PROBE_GAP.max((sent_at - run.since) / 4.0));
        (run.calls, run.lapse_at) = (run.calls.saturating_add(u32::from(!is_retry)), now + gap + 2.0 * MINUTE);
        // A call that is still open may be a long answer, which holds the only slot.
        let (has_lasted, smallest) = (age > DEFAULT_WAIT.as_secs_f64() && run.calls > 1, run.smallest);
        if has_lasted && !watch.has_much_smaller_than(now, smallest) && self.in_flight() == 1 {
            // They may all have been too large, so a far smaller call is still tried.
            self.outage.spent.long_refusals.get_or_insert(LongRefusals {
                count: 0,
                smallest,
                access: ask.target.access,
            });
            self.meter.adopt_stop(now, Bound::Parked, gap);
        }
    }
}
