//! Takes in a job that has ended. Every step can be done again, so a kill at any point loses and repeats nothing.

use std::collections::HashMap;
use std::fs::File;

use super::Run;
use super::api::{ApiTrouble, JobAccount, JobStatus};
use super::claims::id_in_job;
use super::journal::JournaledJob;
use super::openai::QUEUE_IS_FULL;
use super::pack::Packer;
use super::results::{self, JobResults};
use super::size::JobSize;
use crate::batch::answer::LineAnswer;
use crate::batch::blame::LONG_ROW;
use crate::batch::requests::Request;
use crate::batch::{Fallible, about};

/// Lines are given up when this many jobs in a row have served none of them.
pub(super) const MOST_VAIN_TRIES: u32 = 3;

impl Run<'_, '_> {
    pub(super) async fn collect(
        &mut self,
        account: &JobAccount<'_>,
        job: &mut JournaledJob,
        status: JobStatus,
    ) -> Fallible<()> {
        if let Some(error) = status.errors.iter().find(|error| error["code"] == QUEUE_IS_FULL) {
            let most = self.queue_is_full(job, error);
            return self.withdraw(account, job, most).await;
        }
        let part = self.journal.path(job, "part");
        let mut file = File::options().create(true).truncate(true).read(true).write(true).open(part)?;
        for path in &status.results {
            account.download(path, &mut file).await?;
        }
        let results = JobResults::index(file)?;
        if results.len() < status.served {
            return Err(ApiTrouble::passing("the job has served more lines than its results hold").into());
        }
        let id = job.id.clone().unwrap_or_default();
        self.progress.warn(format!("job {id} {}: {} of {} lines served", status.word, results.served, job.size.lines));
        if let Some(error) = status.errors.iter().find(|error| !error["line"].is_u64()) {
            self.stop(format!("job {id} failed with {}", account.trouble(results::as_response(error)).await?));
        }
        self.delete_upload(account, job).await;

        let was_interrupted = job.ledger_length.is_some();
        job.ledger_length.get_or_insert_with(|| self.client.ledger().map_or(0, |ledger| ledger.length()));
        self.journal.save(job)?;
        let (cost, again) = self.write_results(account, job, &status, results, was_interrupted).await?;
        self.results.file().sync_all().map_err(about(&self.args.results))?;
        self.client.limiter().settle_hold(&job.name, cost).await?;
        self.journal.remove(job)?;
        self.waiting.extend(again);
        if status.errors.is_empty() {
            self.room_was_made(&job.to);
        }
        Ok(())
    }

    /// Returns the job's cost, and new jobs for the lines that waiting can fix.
    async fn write_results(
        &mut self,
        account: &JobAccount<'_>,
        job: &JournaledJob,
        status: &JobStatus,
        mut results: JobResults,
        was_interrupted: bool,
    ) -> Fallible<(f64, Vec<JournaledJob>)> {
        let invalid: HashMap<u64, _> = status.errors.iter().filter_map(|it| Some((it["line"].as_u64()?, it))).collect();
        let vain_tries = if results.served > 0 || !invalid.is_empty() { 0 } else { job.vain_tries + 1 };
        let goes_again = vain_tries < MOST_VAIN_TRIES || self.deadline.is_some();
        // Rejections with no answer among them may be the account's fault, or the model's.
        let rejections = results.len() + invalid.len() as u64;
        let is_all_rejected = results.served == 0 && (rejections >= LONG_ROW as u64 || rejections == job.size.lines);
        self.rejected_in_a_row = if is_all_rejected { self.rejected_in_a_row + rejections } else { 0 };

        let mut ledger = self.client.ledger().map(|ledger| ledger.for_job(job)).transpose()?;
        let (mut again, mut lines) = (Packer::new(self.journal, JobSize::ANY, vain_tries), self.journal.lines(job)?);
        let (mut cost, mut place) = (0.0, 0);
        while let Some((request, size)) = lines.next()? {
            tokio::task::coop::consume_budget().await;
            place += 1;
            let is_wanted = self.claims.is_wanted(&request);
            let result = results.get(&id_in_job(&request))?;
            let judged = match result.or_else(|| invalid.get(&place).map(|error| results::as_response(error))) {
                Some(result) => Some(results::judge(&account.batch, self.client.outgoing(&request)?, result).await?),
                None => None,
            };
            let is_final = |failure: &_| !goes_again || !matches!(failure, Some(it) if results::waiting_can_fix(it));
            let Some((mut answer, _)) =
                judged.filter(|(answer, failure)| is_final(failure) || answer.record.cost.is_some())
            else {
                if is_wanted && goes_again {
                    again.push(&job.to, &request, size)?;
                }
                continue;
            };
            cost += answer.record.cost.unwrap_or(0.0);
            ledger.iter_mut().try_for_each(|ledger| ledger.write(request.line, answer.record.clone()))?;
            answer.is_excused = is_all_rejected;
            match &answer.failure {
                Some(cause) if cause.names_the_account() => self.stop(format!("{cause}. Check the key and the credit")),
                Some(cause) if cause.may_be_the_accounts() && self.rejected_in_a_row >= LONG_ROW as u64 => {
                    self.stop(format!("a job's lines all failed, with {cause}. Mend the cause and run again"));
                }
                _ => {}
            }
            // An answer was paid for, so it is kept even if its line has left the requests file.
            if is_wanted || !was_interrupted && answer.failure.is_none() {
                self.write(&request, &answer, is_wanted)?;
            }
        }
        ledger.iter().try_for_each(|ledger| ledger.flush())?;
        Ok((cost, again.finish()?))
    }

    pub(super) fn write(&mut self, request: &Request, answer: &LineAnswer, counts: bool) -> Fallible<()> {
        self.results.append(&answer.result_line(request)?).map_err(about(&self.args.results))?;
        if counts {
            self.progress.count(request, answer);
        }
        Ok(())
    }
}

/// Whether lines have been through enough jobs.
pub(super) fn is_given_up(job: &JournaledJob) -> bool {
    job.vain_tries >= MOST_VAIN_TRIES
}
