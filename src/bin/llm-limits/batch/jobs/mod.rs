//! `--provider-batches`: sends the pending lines through the provider's batch API, at half price.
//!
//! `pack` sorts lines into jobs, `submit` begins them as the `queue` has room, and `collect` takes in their results.
//! The `journal` has each job on disk before anything is done for it, which is how a later run goes on.

mod anthropic;
mod api;
mod claims;
mod collect;
mod deadline;
mod journal;
mod ledger;
mod openai;
mod pack;
mod queue;
mod results;
mod size;
mod submit;

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use http::Method;
use tokio::time::{Instant, sleep};
use tower_llm_limits::ProviderBatch;

use self::api::{ApiTrouble, JobAccount, JobPhase, JobStatus};
use self::claims::Claims;
use self::deadline::Deadline;
use self::journal::{JobDestination, Journal, JournaledJob};
pub(super) use self::ledger::Ledger;
use self::queue::JobQueue;
use self::size::JobSize;
use super::client::Client;
use super::progress::BatchProgress;
use super::results::Results;
use super::survey::{LineStep, Pending};
use super::{BatchArgs, Fallible, about, dispatch};

const HOW_TO_GO_ON: &str = "Run the same command again to resume, or add --cancel-jobs to cancel and keep what is done";
/// Failures in a row after which a job that does not exist yet is given up, and one that does is left for the next run.
const MOST_TROUBLES: (u32, u32) = (6, 200);

struct Run<'a, 'p> {
    args: &'a BatchArgs,
    client: &'a Client,
    journal: &'a Journal,
    results: &'a mut Results,
    progress: &'a mut BatchProgress<'p>,
    /// An answer is on its way which nothing else could replace, so an interruption waits for it.
    is_paying: &'a Cell<bool>,
    batch: ProviderBatch,
    claims: Claims,
    deadline: Option<Deadline>,
    poll: Duration,
    /// Jobs that are only on our disk.
    waiting: VecDeque<JournaledJob>,
    begun: Vec<(JournaledJob, JobStatus)>,
    /// The names of the jobs that an earlier run began.
    resumed: Vec<String>,
    queues: BTreeMap<JobDestination, JobQueue>,
    troubles: BTreeMap<String, u32>,
    /// The lines of the last jobs, if none of them was served.
    rejected_in_a_row: u64,
    /// No more jobs are begun, and those that run are waited for.
    is_stopping: bool,
    is_cancelling: bool,
}

/// Ordinary calls would pay again for the lines that are in jobs.
pub(super) fn refuse_if_any(args: &BatchArgs) -> Fallible<()> {
    let journal = Journal::beside(&args.results)?;
    match journal.jobs().map_err(about(journal.folder()))?.len() {
        0 => Ok(()),
        count => Err(format!(
            "{} lists {count} unfinished jobs. Add --provider-batches to collect them, and --cancel-jobs to end them",
            journal.folder().display()
        )
        .into()),
    }
}

pub(super) async fn send_all(
    client: &Client,
    pending: Pending,
    mut results: Results,
    args: &BatchArgs,
    progress: &mut BatchProgress<'_>,
    mut stop_requested: impl AsyncFnMut(),
) -> Fallible<()> {
    let (started, journal, is_paying) = (Instant::now(), &Journal::beside(&args.results)?, &Cell::new(false));
    let jobs = journal.tidy().and_then(|()| journal.jobs()).map_err(about(journal.folder()))?;
    let within = args.jobs.finish_within.filter(|_| !args.jobs.cancel_jobs);
    let deadline =
        within.map(|time| Deadline::new(args, time, started, &mut |text| progress.warn(text))).transpose()?;
    let mut run = Run {
        args,
        client,
        journal,
        results: &mut results,
        progress,
        is_paying,
        batch: client.layers().provider_batch(),
        claims: Claims::of(&jobs, journal).map_err(about(journal.folder()))?,
        deadline,
        poll: args.jobs.poll.min(within.map_or(Duration::MAX, |time| time / 20)).max(Duration::from_millis(1)),
        waiting: VecDeque::new(),
        resumed: jobs.iter().map(|job| job.name.clone()).collect(),
        begun: jobs.into_iter().map(|job| (job, JobStatus::default())).collect(),
        queues: BTreeMap::new(),
        troubles: BTreeMap::new(),
        rejected_in_a_row: 0,
        is_stopping: false,
        is_cancelling: args.jobs.cancel_jobs,
    };
    let interrupted = async {
        stop_requested().await;
        while is_paying.get() {
            tokio::select! { () = stop_requested() => break, () = sleep(Duration::from_millis(10)) => {} }
        }
    };
    let ended = tokio::select! { biased; () = interrupted => None, ended = run.work(pending) => Some(ended) };
    let has_rest = matches!(ended, Some(Ok(()))) && run.deadline.is_some() && !run.is_stopping;
    let rest = if has_rest { run.waiting } else { VecDeque::new() };
    let outcome = match ended {
        _ if !rest.is_empty() => {
            let count: u64 = rest.iter().map(|job| job.size.lines).sum();
            progress.warn(format!("sending the {count} lines that are left as ordinary calls"));
            let lines = rest.iter().flat_map(|job| {
                let mut lines = journal.lines(job).map_err(Some);
                std::iter::from_fn(move || match &mut lines {
                    Ok(lines) => {
                        lines.next().map(|line| line.map(|(request, _)| (request, LineStep::Send))).transpose()
                    }
                    Err(error) => error.take().map(Err),
                })
            });
            dispatch::send_all(client, lines, results, args, progress, stop_requested).await
        }
        ended => ended.unwrap_or(Ok(())),
    };
    let left = journal.tidy().and_then(|()| journal.jobs()).map_err(about(journal.folder()))?.len();
    if left > 0 {
        progress.warn(format!(
            "{left} jobs are left to run, and are listed in {}. {HOW_TO_GO_ON}",
            journal.folder().display()
        ));
    }
    outcome
}

impl Run<'_, '_> {
    async fn work(&mut self, pending: Pending) -> Fallible<()> {
        self.pack(pending).await?;
        loop {
            let served_in_jobs: u64 = self.begun.iter().map(|(_, status)| status.served).sum();
            let lines_left = self.progress.tally.unsent().saturating_sub(served_in_jobs);
            let time_left = self.deadline.as_ref().map_or(Duration::MAX, |it| it.time_for_jobs(lines_left));
            self.is_cancelling |= time_left.is_zero();

            for _ in 0..self.begun.len() {
                let (job, status) = self.begun.remove(0);
                let going_on = self.step(job, status).await?;
                self.begun.extend(going_on);
            }
            while !self.is_stopping && !self.is_cancelling && self.begin_next().await? {}
            let most_cost = self.begun.iter().map(|(job, _)| job.size.cost).sum();
            self.progress.show_jobs((self.begun.len(), self.waiting.len()), served_in_jobs, most_cost);
            let begins_no_more =
                self.is_stopping || self.is_cancelling || self.waiting.iter().all(collect::is_given_up);
            if self.begun.is_empty() && begins_no_more {
                return Ok(());
            }
            // A job that is about to begin or end is worth asking after sooner.
            let is_changing = self.begun.iter().any(|(job, status)| {
                status.phase != JobPhase::Working
                    && self.troubles.get(&job.name).is_none_or(|count| *count < MOST_TROUBLES.0)
            });
            let soon = if is_changing { Duration::from_secs(5) } else { Duration::MAX };
            sleep(self.poll.min(soon).min(if self.is_cancelling { Duration::MAX } else { time_left })).await;
        }
    }

    /// Returns the job if there is more to do for it. What fails in a way that may pass is tried again at the next poll.
    async fn step(&mut self, mut job: JournaledJob, last: JobStatus) -> Fallible<Option<(JournaledJob, JobStatus)>> {
        let account = JobAccount::of(&job, self.client, &self.batch, self.journal).await?;
        let trouble = match self.advance(&account, &mut job).await {
            Ok(status) => {
                self.troubles.remove(&job.name);
                return Ok(status.map(|status| (job, status)));
            }
            Err(error) => error.downcast::<ApiTrouble>()?,
        };
        let count = *self.troubles.entry(job.name.clone()).and_modify(|count| *count += 1).or_insert(1);
        let may_exist = job.creation.is_some();
        if trouble.may_pass() && count < if may_exist { MOST_TROUBLES.1 } else { MOST_TROUBLES.0 } {
            if count == 1 {
                self.progress.warn(format!("asking the batch API again, after {trouble}"));
            }
            Ok(Some((job, last)))
        } else if may_exist {
            Err(format!(
                "job {} cannot be reached: {trouble}. It needs the address and the account that it was made with. \
                 If it is gone for good, delete {} to send its lines again",
                job.id.as_ref().unwrap_or(&job.name),
                self.journal.path(&job, "json").display()
            )
            .into())
        } else {
            self.stop(format!("a job could not be created: {trouble}"));
            self.withdraw(&account, &job, JobSize::ANY).await.map(|()| None)
        }
    }

    async fn advance(&mut self, account: &JobAccount<'_>, job: &mut JournaledJob) -> Fallible<Option<JobStatus>> {
        let Some(id) = &job.id else {
            // An earlier run may have ended before it held the job's cost.
            let starts_anew = self.is_stopping || self.is_cancelling || self.resumed.contains(&job.name);
            return match job.creation.is_none() && starts_anew {
                true => self.withdraw(account, job, JobSize::ANY).await.map(|()| None),
                false => self.create(account, job).await,
            };
        };
        let path = format!("{}/{id}", job.to.api.jobs_path());
        let mut status = job.to.api.status(&account.get(&path, &[]).await?);
        if self.is_cancelling && matches!(status.phase, JobPhase::Validating | JobPhase::Working) {
            let cancel = account.request(Method::POST, &format!("{path}/cancel"), &[]).body("");
            // This fails if the job has just ended, which the next poll shows.
            let cancelled = account.json(cancel).await.map_err(|error| ApiTrouble::passing(&error.to_string()))?;
            status = job.to.api.status(&cancelled);
        }
        match status.phase {
            JobPhase::Ended => self.collect(account, job, status).await.map(|()| None),
            _ => Ok(Some(status)),
        }
    }

    fn stop(&mut self, reason: String) {
        if !std::mem::replace(&mut self.is_stopping, true) {
            self.progress.warn(format!("stopping early: {reason}"));
        }
    }
}
