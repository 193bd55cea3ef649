//! What is learned of the room in a provider's queue of jobs, and under the spend caps.

use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::api::{BatchApi, JobPhase};
use super::collect::MOST_VAIN_TRIES;
use super::journal::{JobDestination, JournaledJob};
use super::size::JobSize;
use super::{Run, openai};

const LONGEST_WAIT: Duration = Duration::from_secs(1800);
/// Our count of tokens is an estimate.
const SHARE_TO_FILL: f64 = 0.9;

#[derive(Default)]
pub(super) struct JobQueue {
    tokens: Option<u64>,
    /// How often in a row it was full.
    refusals: u32,
    /// The next try, unless one of our jobs ends first.
    closed_until: Option<Instant>,
}

impl Run<'_, '_> {
    fn queued_tokens(&self, to: &JobDestination) -> u64 {
        self.begun.iter().filter(|(job, _)| job.to == *to).map(|(job, _)| job.size.tokens).sum()
    }

    /// The largest job that the queue could ever take.
    pub(super) fn largest_in_queue(&self, to: &JobDestination) -> JobSize {
        JobSize { tokens: self.queues.get(to).and_then(|queue| queue.tokens).unwrap_or(u64::MAX), ..JobSize::ANY }
    }

    pub(super) fn has_room_for(&self, job: &JournaledJob) -> bool {
        // OpenAI says late that its queue is full, and Anthropic's jobs are told apart only by their order.
        let is_undecided = |(other, status): &(JournaledJob, super::api::JobStatus)| {
            status.phase == JobPhase::Validating && (other.to == job.to || other.to.api == BatchApi::Anthropic)
        };
        let queued = self.queued_tokens(&job.to);
        !self.begun.iter().any(is_undecided)
            && self.queues.get(&job.to).and_then(|queue| queue.closed_until).is_none_or(|end| end <= Instant::now())
            && (queued == 0 || queued.saturating_add(job.size.tokens) <= self.largest_in_queue(&job.to).tokens)
    }

    /// Returns how large the jobs for these lines may be next time.
    pub(super) fn queue_is_full(&mut self, job: &mut JournaledJob, error: &Value) -> JobSize {
        let is_alone = self.queued_tokens(&job.to) == 0;
        let queue = self.queues.entry(job.to.clone()).or_default();
        queue.tokens = openai::queue_limit(error).map(|limit| (limit as f64 * SHARE_TO_FILL) as u64).or(queue.tokens);
        if job.size.lines == 1 && openai::queue_limit(error).is_some_and(|limit| job.size.tokens > limit) {
            self.progress.warn("a line is larger than the provider's whole queue".into());
            job.vain_tries = MOST_VAIN_TRIES;
            return JobSize::ANY;
        }
        if job.size.lines > 1 && queue.tokens.is_some_and(|most| job.size.tokens > most) {
            return self.largest_in_queue(&job.to);
        }
        // With none of ours in it, either somebody else's jobs fill it or this one is too large.
        let most = if is_alone && queue.refusals > 0 { job.size.half() } else { JobSize::ANY };
        self.close_queue(&job.to, "the provider's queue is full");
        most
    }

    pub(super) fn close_queue(&mut self, to: &JobDestination, why: &str) {
        let queue = self.queues.entry(to.clone()).or_default();
        let wait = self.poll.saturating_mul(1 << queue.refusals.min(16)).min(LONGEST_WAIT);
        (queue.refusals, queue.closed_until) = (queue.refusals + 1, Some(Instant::now() + wait));
        if queue.refusals == 1 {
            self.progress.warn(format!("{why}, so the next job for {} waits", to.model));
        }
    }

    pub(super) fn room_was_made(&mut self, to: &JobDestination) {
        self.queues.values_mut().for_each(|queue| queue.closed_until = None);
        self.queues.entry(to.clone()).or_default().refusals = 0;
    }
}
