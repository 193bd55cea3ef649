//! When jobs must be cancelled, so that ordinary calls can do the rest in time.

use std::time::Duration;

use indicatif::ProgressBar;
use tokio::time::Instant;

use crate::batch::{BatchArgs, Fallible, dry_run};

/// OpenAI takes up to ten minutes to cancel a job, and then its results must be fetched.
const TIME_TO_CANCEL: Duration = Duration::from_secs(15 * 60);
const MARGIN: f64 = 1.5;

pub(super) struct Deadline {
    started: Instant,
    within: Duration,
    /// What ordinary calls would take for all the lines.
    ordinary_time: Duration,
    lines: u64,
}

impl Deadline {
    /// Rehearses the run as `--dry-run` does, which needs a thread of its own for its paused clock.
    pub(super) fn new(
        args: &BatchArgs,
        within: Duration,
        started: Instant,
        warn: &mut dyn FnMut(String),
    ) -> Fallible<Self> {
        let rehearse = || dry_run::run(args, &ProgressBar::hidden(), &mut drop).map_err(|error| error.to_string());
        let estimate = std::thread::scope(|scope| scope.spawn(rehearse).join()).or(Err("the rehearsal failed"))??;
        let ordinary_time = if estimate.time > within {
            warn("under the stated limits, ordinary calls could not do every line within --finish-within".into());
            within / 2
        } else if estimate.is_bound() {
            estimate.time.mul_f64(MARGIN)
        } else {
            estimate.time.mul_f64(MARGIN).max(within / 4)
        };
        Ok(Self { started, within, ordinary_time, lines: estimate.tally.served.max(1) })
    }

    /// How much longer jobs may run, with this many lines still to do.
    pub(super) fn time_for_jobs(&self, lines_left: u64) -> Duration {
        let rest = self.ordinary_time.mul_f64((lines_left as f64 / self.lines as f64).min(1.0));
        self.within.saturating_sub(self.started.elapsed() + rest + TIME_TO_CANCEL.min(self.within / 4))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn jobs_run_longer_as_fewer_lines_are_left() {
        let minutes = |count: u64| Duration::from_secs(60 * count);
        let deadline =
            Deadline { started: Instant::now(), within: minutes(480), ordinary_time: minutes(200), lines: 1000 };
        assert_eq!([1000, 500, 0].map(|left| deadline.time_for_jobs(left)), [265, 365, 465].map(minutes));
        tokio::time::sleep(minutes(300)).await;
        assert_eq!([1000, 500].map(|left| deadline.time_for_jobs(left)), [0, 65].map(minutes));
    }
}
