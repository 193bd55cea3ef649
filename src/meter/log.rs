//! What the pool has sent, under every charge at once.

use std::collections::VecDeque;

use super::charge::{Amounts, Charge, Size};
use super::constants::{BURST_ARRIVES, BURST_CALLS, FIRST_SPEED, GRAIN, MEMORY, MOST_ENTRIES, RECENT_CALLS};
use crate::types::units::{Cost, NEAR, Secs};

/// A position in the log. It stays valid while old entries are dropped.
pub(super) type Index = u64;

#[derive(Debug)]
struct LogEntry {
    first: Secs,
    last: Secs,
    /// The time that calls were in flight since the entry before, and the whole time of those that ended.
    call_seconds: f32,
    ended_seconds: f32,
    arrived: Amounts,
    /// What was added to earlier charges, or given back, as calls ended.
    ended: Amounts,
}

/// One entry under one charge.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Step {
    pub(super) first: Secs,
    pub(super) last: Secs,
    /// Taken steadily since the entry before.
    pub(super) flowed: f64,
    pub(super) arrived: f64,
    pub(super) ended: f64,
    /// This process's calls that were not refused.
    pub(super) calls: f64,
}

/// A call's place in the log, and how many calls it stands for there.
#[derive(Clone, Copy, Debug)]
pub(super) struct LogPosition {
    pub(super) entry: Index,
    calls: f32,
    /// The other calls that were open when it was sent.
    pub(super) in_flight: f32,
}

impl LogPosition {
    /// Slots are counted for this process alone.
    #[inline(always)]
    fn apply(self, charge: Charge, size: &Size) -> (f64, f64) {
        let (on_arrival, whole) = charge.apply(size);
        let calls = if charge == Charge::Slots { 1.0 } else { self.calls.into() };
        (calls * on_arrival, calls * whole)
    }
}

#[derive(Debug, Default)]
pub(super) struct Log {
    entries: VecDeque<LogEntry>,
    start: Index,
    /// Grows with every change, so that nothing is worked out twice.
    pub(super) version: u64,
    /// The time of the pool's first send. Phases are counted from it.
    pub(super) origin: Secs,
    /// Calls in flight now, and before the oldest entry.
    open: f64,
    pub(super) open_at_start: f64,
    /// Fading sums of the output and the duration of calls that have ended.
    produced: (f64, Secs),
    /// Tokens a second of one call.
    speed: Option<f64>,
    /// The part by which recent prompts were larger than their estimates.
    pub(super) underestimate: f64,
}

impl Log {
    pub(super) fn start(&self) -> Index {
        self.start
    }

    pub(super) fn end(&self) -> Index {
        self.start + self.entries.len() as Index
    }

    /// The first entry that was still open at `at`.
    pub(super) fn index_at(&self, at: Secs) -> Index {
        self.start + self.entries.partition_point(|entry| entry.first + GRAIN <= at) as Index
    }

    pub(super) fn starts_at(&self) -> Secs {
        self.entries.front().map_or(self.origin, |entry| entry.first)
    }

    #[inline]
    pub(super) fn step(&self, index: Index, charge: Charge) -> Option<Step> {
        let entry = self.entries.get(index.checked_sub(self.start)? as usize)?;
        let speed = self.speed_under(charge);
        Some(Step {
            first: entry.first,
            last: entry.last,
            flowed: f64::from(entry.call_seconds) * speed,
            arrived: entry.arrived[charge as usize].into(),
            ended: f64::from(entry.ended[charge as usize]) - f64::from(entry.ended_seconds) * speed,
            calls: entry.arrived[Charge::Slots as usize].into(),
        })
    }

    /// The entries before and after `step`, if their calls may have changed places with its own on the way.
    pub(super) fn racing(&self, index: Index, step: &Step, charge: Charge) -> (Step, Step) {
        let before = self.step(index.wrapping_sub(1), charge).filter(|before| before.last + NEAR > step.first);
        let after = self.step(index + 1, charge).filter(|after| after.first < step.last + NEAR);
        (before.unwrap_or_default(), after.unwrap_or_default())
    }

    /// The calls that had just added to those in flight, as of `step`. Each may need a new connection, or wait its turn at
    /// the host, so a later call can overtake them all.
    pub(super) fn burst_until(&self, index: Index, step: &Step) -> f64 {
        let steps = self.steps_until(index, step, Charge::Slots);
        let added = steps.fold(0.0, |added: f64, step| (added + step.arrived + step.ended).max(0.0));
        if added > BURST_CALLS { added } else { 0.0 }
    }

    /// What all processes had just sent as of `step`, if that was many calls and more than `refill` a second.
    pub(super) fn rush_until(&self, index: Index, step: &Step, charge: Charge, refill: f64) -> f64 {
        let sent = |charge| self.steps_until(index, step, charge).map(|step| step.arrived).sum::<f64>();
        let amount = sent(charge);
        if amount > refill * BURST_ARRIVES && sent(Charge::Requests) > BURST_CALLS { amount } else { 0.0 }
    }

    /// The entries up to `step` whose calls may not all have arrived by then.
    fn steps_until(&self, index: Index, step: &Step, charge: Charge) -> impl Iterator<Item = Step> {
        (self.index_at(step.last - BURST_ARRIVES)..=index).filter_map(move |at| self.step(at, charge))
    }

    pub(super) fn steps_from(&self, index: Index, charge: Charge) -> impl Iterator<Item = Step> {
        (index.max(self.start)..).map_while(move |index| self.step(index, charge))
    }

    #[inline]
    fn speed_under(&self, charge: Charge) -> f64 {
        if charge == Charge::OutputAsProduced { self.speed.unwrap_or(FIRST_SPEED) } else { 0.0 }
    }

    /// What the calls in flight take each second.
    pub(super) fn flow(&self, charge: Charge) -> f64 {
        self.open * self.speed_under(charge)
    }

    /// Whether `charge` gives back most of what it takes, and so soon that no order of arrival can be ruled out.
    pub(super) fn refunds_within_a_race(&self, charge: Charge) -> bool {
        let total = |of: &dyn Fn(&LogEntry) -> f32| self.entries.iter().map(|entry| f64::from(of(entry))).sum::<f64>();
        let (taken, given_back) = (total(&|it| it.arrived[charge as usize]), -total(&|it| it.ended[charge as usize]));
        given_back > taken / 2.0
            && total(&|it| it.call_seconds) < NEAR * total(&|it| it.arrived[Charge::Slots as usize])
    }

    /// Those of `charges` that the log tells apart from all before them.
    pub(super) fn distinct(&self, charges: impl IntoIterator<Item = Charge>) -> Vec<Charge> {
        let mut totals = [(0.0, 0.0); Charge::ALL.len()];
        for entry in &self.entries {
            for (total, (arrived, ended)) in totals.iter_mut().zip(entry.arrived.iter().zip(&entry.ended)) {
                *total = (total.0 + arrived, total.1 + ended);
            }
        }
        let signature = |charge: Charge| (totals[charge as usize], self.speed_under(charge));
        let mut found: Vec<Charge> = Vec::new();
        for charge in charges {
            if found.iter().all(|known| signature(*known) != signature(charge)) {
                found.push(charge);
            }
        }
        found
    }

    fn entry_at(&mut self, now: Secs) -> &mut LogEntry {
        self.version += 1;
        let last = self.entries.back().map(|entry| (entry.first, entry.last));
        if last.is_none_or(|(first, _)| now >= first + GRAIN) {
            self.origin = if self.end() == 0 { now } else { self.origin };
            while let Some(old) = self.entries.front()
                && (self.entries.len() >= MOST_ENTRIES || old.last < now - MEMORY)
            {
                self.open_at_start +=
                    f64::from(old.arrived[Charge::Slots as usize] + old.ended[Charge::Slots as usize]);
                self.entries.pop_front();
                self.start += 1;
            }
            let (arrived, ended) = Default::default();
            self.entries.push_back(LogEntry {
                first: now,
                last: now,
                call_seconds: 0.0,
                ended_seconds: 0.0,
                arrived,
                ended,
            });
        }
        let (open, at) = (self.open, self.entries.len() - 1);
        let entry = &mut self.entries[at];
        entry.call_seconds += (open * (now - last.map_or(now, |(_, last)| last))) as f32;
        entry.last = now;
        entry
    }

    /// Logs a call as `calls` of its size.
    pub(super) fn send(&mut self, now: Secs, size: &Size, calls: f64) -> LogPosition {
        let place = LogPosition { entry: 0, calls: calls as f32, in_flight: self.open as f32 };
        add(&mut self.entry_at(now).arrived, |charge| place.apply(charge, size).0);
        self.open += 1.0;
        LogPosition { entry: self.end() - 1, ..place }
    }

    /// Takes back a call that the provider did not take on. If it `arrived`, it is still an attempt.
    pub(super) fn withdraw(&mut self, now: Secs, place: LogPosition, size: &Size, took: Secs, arrived: bool) {
        self.entry_at(now).ended_seconds += took as f32;
        self.open -= 1.0;
        let taken =
            |charge: Charge| if arrived && charge == Charge::Attempts { 0.0 } else { -place.apply(charge, size).0 };
        match place.entry.checked_sub(self.start).and_then(|at| self.entries.get_mut(at as usize)) {
            Some(entry) => add(&mut entry.arrived, taken),
            None => self.open_at_start -= 1.0,
        }
    }

    /// Ends a call that was sent as `estimate`, and turned out as `size` after `took`.
    pub(super) fn end_call(&mut self, now: Secs, place: LogPosition, estimate: &Size, size: &Size, took: Secs) {
        if let Some(entry) = place.entry.checked_sub(self.start).and_then(|at| self.entries.get_mut(at as usize)) {
            add(&mut entry.arrived, |charge| place.apply(charge, size).0 - place.apply(charge, estimate).0);
        }
        let entry = self.entry_at(now);
        entry.ended_seconds += took as f32;
        add(&mut entry.ended, |charge| {
            let (on_arrival, whole) = place.apply(charge, size);
            whole - on_arrival
        });
        self.open -= 1.0;
        let error = (size.prompt - estimate.prompt) / size.prompt.max(estimate.prompt).max(1.0);
        self.underestimate += (error - self.underestimate) / RECENT_CALLS;
        if size.output > 0.0 {
            let kept = 1.0 - 1.0 / RECENT_CALLS;
            self.produced = (kept * self.produced.0 + size.output, kept * self.produced.1 + took.max(GRAIN));
            self.speed = Some(self.produced.0 / self.produced.1);
        }
    }

    /// Other processes' sends, less their refunds. They priced them as we would, so each unit stands for its charges.
    pub(super) fn count_siblings(&mut self, now: Secs, net: Cost) {
        let amount = |charge: Charge| if charge == Charge::Slots { 0.0 } else { net[charge.unit()] };
        let entry = self.entry_at(now);
        add(&mut entry.arrived, |charge| amount(charge).max(0.0));
        add(&mut entry.ended, |charge| amount(charge).min(0.0));
    }
}

#[inline(always)]
fn add(amounts: &mut Amounts, amount: impl Fn(Charge) -> f64) {
    for (sum, charge) in amounts.iter_mut().zip(Charge::ALL) {
        *sum += amount(charge) as f32;
    }
}
