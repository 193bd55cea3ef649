//! The last minutes of the snapshot's counts, in bounded memory.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, VecDeque};

use serde::Serialize;
use tower_llm_limits::{AttemptCounts, CallCounts, Snapshot};

pub(super) const STEP_SECONDS: u64 = 5;
/// Five minutes to draw, the minute before, which their first rates look back on, and the step under way.
const MOST_SAMPLES: usize = 73;
const MOST_POOLS: usize = 100;

/// What happened in one step, and how things stood at its end.
#[derive(Clone, Default, PartialEq, Serialize)]
struct PoolSample {
    #[serde(flatten)]
    attempts: AttemptCounts,
    queue_depth: usize,
    in_flight: u64,
}

#[derive(Clone, Serialize)]
struct TotalSample {
    calls: CallCounts,
    attempts: AttemptCounts,
}

/// Each series has its oldest sample first.
#[derive(Clone, Default, Serialize)]
pub(super) struct StatusHistory {
    totals: VecDeque<TotalSample>,
    /// By id. A pool that has been idle throughout has no entry.
    pools: BTreeMap<u64, VecDeque<PoolSample>>,
    /// Since the start.
    routes: BTreeMap<String, AttemptCounts>,
    #[serde(skip)]
    calls_so_far: CallCounts,
    #[serde(skip)]
    attempts_so_far: HashMap<u64, AttemptCounts>,
}

impl StatusHistory {
    pub(super) fn add(&mut self, snapshot: &Snapshot) {
        let (mut samples, mut total) = (BTreeMap::new(), AttemptCounts::default());
        let mut before = std::mem::take(&mut self.attempts_so_far);
        for pool in snapshot.pools() {
            let mut so_far = before.remove(&pool.id()).unwrap_or_default();
            let attempts = pool.attempts().since(&so_far);
            for sum in [&mut so_far, &mut total, self.routes.entry(pool.route().into()).or_default()] {
                sum.add(&attempts);
            }
            self.attempts_so_far.insert(pool.id(), so_far);
            let (queue_depth, in_flight) = (pool.queue_depth(), pool.in_flight());
            samples.insert(pool.id(), PoolSample { attempts, queue_depth, in_flight });
        }
        let calls = snapshot.calls().since(&std::mem::replace(&mut self.calls_so_far, snapshot.calls().clone()));
        push(&mut self.totals, TotalSample { calls, attempts: total });
        self.add_pools(samples);
    }

    /// Past the bound, the pools that stay are those with a queue, and then those that were busy last.
    fn add_pools(&mut self, mut samples: BTreeMap<u64, PoolSample>) {
        self.pools.iter_mut().for_each(|(id, series)| push(series, samples.remove(id).unwrap_or_default()));
        let new = samples.into_iter().map(|(id, sample)| (id, VecDeque::from([sample])));
        let ranked = std::mem::take(&mut self.pools).into_iter().chain(new).filter_map(|(id, series)| {
            let idle_steps = series.iter().rev().position(|sample| *sample != PoolSample::default())?;
            Some(((Reverse(series.back()?.queue_depth), idle_steps), (id, series)))
        });
        let mut ranked: Vec<_> = ranked.collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        self.pools = ranked.into_iter().take(MOST_POOLS).map(|(_, pool)| pool).collect();
    }
}

fn push<T>(series: &mut VecDeque<T>, sample: T) {
    if series.len() == MOST_SAMPLES {
        series.pop_front();
    }
    series.push_back(sample);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_stays_bounded_makes_room_for_a_queue_and_forgets_idle_pools() {
        let mut history = StatusHistory::default();
        for step in 0..200 {
            let busy = PoolSample { in_flight: step + 1, ..PoolSample::default() };
            history.add_pools((0..150).map(|id| (id, busy.clone())).collect());
        }
        assert_eq!(history.pools.len(), MOST_POOLS);
        let in_flight: Vec<_> = history.pools[&0].iter().map(|sample| sample.in_flight).collect();
        assert_eq!(in_flight, (128..=200).collect::<Vec<_>>());

        history.add_pools([(999, PoolSample { queue_depth: 1, ..PoolSample::default() })].into());
        assert!(history.pools.contains_key(&999) && history.pools.len() == MOST_POOLS);
        (0..MOST_SAMPLES).for_each(|_| history.add_pools(BTreeMap::new()));
        assert!(history.pools.is_empty());
    }
}
