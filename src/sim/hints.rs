//! Watches whether callers wait as long as they were told to.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::EarlyRetry;

const MOST_WATCHED: usize = 50_000;

#[derive(Debug, Default)]
pub(super) struct Hints {
    by_request: HashMap<u64, (Duration, u16)>,
    by_end: BTreeSet<(Duration, u64)>,
}

impl Hints {
    pub(super) fn give(&mut self, request: u64, status: u16, until: Duration) {
        self.forget(request);
        self.by_request.insert(request, (until, status));
        self.by_end.insert((until, request));
        if self.by_end.len() > MOST_WATCHED {
            self.expire(|_| true, 1);
        }
    }

    /// Whether any hint is still running at `now`.
    pub(super) fn running(&mut self, now: Duration) -> bool {
        self.expire(|until| until <= now, usize::MAX);
        !self.by_end.is_empty()
    }

    /// Ends the watch on `request`, and says if it came back too soon.
    pub(super) fn came_back(&mut self, request: u64, call: u64, now: Duration) -> Option<EarlyRetry> {
        let (until, status) = self.forget(request).filter(|&(until, _)| now < until)?;
        Some(EarlyRetry { call, at: now, early_by: until - now, status })
    }

    fn expire(&mut self, over: impl Fn(Duration) -> bool, most: usize) {
        for _ in 0..most {
            let Some(&(_, request)) = self.by_end.first().filter(|&&(until, _)| over(until)) else { return };
            self.forget(request);
        }
    }

    fn forget(&mut self, request: u64) -> Option<(Duration, u16)> {
        let hint = self.by_request.remove(&request)?;
        self.by_end.remove(&(hint.0, request));
        Some(hint)
    }
}
