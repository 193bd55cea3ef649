//! Keeps a steady stream of calls from spending the limiter's whole burst of requests on small batches.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use super::key::MergeKey;
use crate::call::Outgoing;
use crate::types::snapshot::Snapshot;
use crate::types::{Bound, lock};

/// No batch is held for longer, however low the limit.
const LONGEST: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Spacing {
    /// When each key's last batch left, by the key's hash. A collision costs only a short wait.
    departures: Mutex<HashMap<u64, Instant>>,
    /// Limits change seldom, and a snapshot is too dear to take for every batch.
    limits: Mutex<Option<(Instant, Snapshot)>>,
}

impl Spacing {
    /// How long until the limit on requests has paid for the key's last batch.
    pub(super) fn time_left(&self, key: &MergeKey, request: &Outgoing) -> Option<Duration> {
        let departures = lock(&self.departures);
        let since = departures.get(&departures.hasher().hash_one(key))?.elapsed();
        drop(departures);
        let per_minute = (since < LONGEST).then(|| self.requests_per_minute(request))??;
        Duration::try_from_secs_f64(60.0 / per_minute).ok()?.min(LONGEST).checked_sub(since)
    }

    pub(super) fn depart(&self, key: &MergeKey) {
        let mut departures = lock(&self.departures);
        if departures.len() == departures.capacity() {
            departures.retain(|_, left| left.elapsed() < LONGEST);
        }
        let hash = departures.hasher().hash_one(key);
        departures.insert(hash, Instant::now());
    }

    /// Over all of the model's pools, since any might take the batch. `None` if one has no known limit.
    fn requests_per_minute(&self, request: &Outgoing) -> Option<f64> {
        let mut limits = lock(&self.limits);
        if limits.as_ref().is_none_or(|(taken, _)| taken.elapsed() >= LONGEST) {
            *limits = Some((Instant::now(), request.context.policy.limiters.first()?.limiter.snapshot()));
        }
        let pools = limits.as_ref()?.1.pools().iter().filter(|pool| pool.model() == request.facts().model.as_deref());
        pools.map(|pool| Some(pool.limit(Bound::Requests)?.limit())).sum()
    }
}
