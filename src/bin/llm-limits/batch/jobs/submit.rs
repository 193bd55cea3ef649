//! Begins jobs, and finds those whose creation was never answered.

use std::time::{Duration, SystemTime};

use tower_llm_limits::{Bound, Refusal};

use super::api::{ApiTrouble, BatchApi, JobAccount, JobStatus, id_of};
use super::collect::is_given_up;
use super::journal::{Creation, JournaledJob};
use super::size::JobSize;
use super::{Run, anthropic, openai};
use crate::batch::Fallible;

/// A creation that has not shown up after this many polls, or this long, is taken never to have arrived.
const POLLS_TO_SHOW_UP: u32 = 50;
const TIME_TO_SHOW_UP: Duration = Duration::from_secs(300);

fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

impl Run<'_, '_> {
    /// Takes the first waiting job that has room, writes it down and holds its cost. `false` if there is none.
    pub(super) async fn begin_next(&mut self) -> Fallible<bool> {
        let next = self.waiting.iter().position(|job| !is_given_up(job) && self.has_room_for(job));
        let Some(job) = next.and_then(|at| self.waiting.remove(at)) else { return Ok(false) };
        let most = self.largest_in_queue(&job.to);
        if job.size.lines > 1 && !job.size.fits(most) {
            return self.repack(&job, most).map(|()| true);
        }
        let account = JobAccount::of(&job, self.client, &self.batch, self.journal).await?;
        self.journal.save(&job)?;
        match account.line.hold(self.client.limiter(), &job.name, job.size.cost).await {
            Ok(()) => {
                let going_on = self.step(job, JobStatus::default()).await?;
                self.begun.extend(going_on);
            }
            Err(refusal) => self.not_held(job, refusal)?,
        }
        Ok(true)
    }

    fn not_held(&mut self, job: JournaledJob, refusal: Refusal) -> Fallible<()> {
        let is_too_dear = refusal.bound() == Some(Bound::Spend);
        // A job that ends gives back what it held and did not cost.
        if is_too_dear && !self.begun.is_empty() || !is_too_dear && refusal.reason().is_temporary() {
            self.close_queue(&job.to, "the limits have no room yet");
        } else if is_too_dear && job.size.lines > 1 {
            return self.repack(&job, job.size.half());
        } else {
            self.stop(refusal.to_string());
        }
        self.journal.forget(&job)?;
        self.waiting.push_front(job);
        Ok(())
    }

    /// Takes a job that has no id towards getting one. `None` if it was withdrawn.
    pub(super) async fn create(
        &mut self,
        account: &JobAccount<'_>,
        job: &mut JournaledJob,
    ) -> Fallible<Option<JobStatus>> {
        if job.creation.is_some() {
            return self.look_for(account, job).await;
        }
        let (request, after) = match job.to.api {
            BatchApi::OpenAi => {
                if job.upload.is_none() {
                    if self.troubles.contains_key(&job.name) {
                        openai::delete_upload(account, job).await.ok();
                    }
                    job.upload = Some(openai::upload(account, job, self.client, self.journal).await?);
                    self.journal.save(job)?;
                }
                if !openai::is_ready(account, job.upload.as_deref().unwrap_or_default()).await? {
                    return Ok(Some(JobStatus::default()));
                }
                (openai::creation(account, job), None)
            }
            BatchApi::Anthropic => {
                (anthropic::creation(account, job, self.client, self.journal).await?, anthropic::newest(account).await?)
            }
        };
        job.creation = Some(Creation { at_ms: now_ms(), after });
        self.journal.save(job)?;
        self.is_paying.set(true);
        let created = account.json(request).await;
        self.is_paying.set(false);
        let error = match created {
            Ok(created) => {
                self.adopt(job, id_of(&created)?)?;
                return Ok(Some(job.to.api.status(&created)));
            }
            Err(error) => error,
        };
        let Some(trouble) = error.downcast_ref::<ApiTrouble>().filter(|trouble| trouble.was_turned_away()) else {
            job.creation.iter_mut().for_each(|creation| creation.at_ms = now_ms());
            return Err(error);
        };
        job.creation = None;
        self.journal.save(job)?;
        if !trouble.is_a_full_queue() {
            return Err(error);
        }
        let most = self.queue_is_full(job, &trouble.error);
        self.withdraw(account, job, most).await.map(|()| None)
    }

    fn adopt(&mut self, job: &mut JournaledJob, id: String) -> Fallible<()> {
        self.progress.warn(format!("job {id} has {} lines for {}", job.size.lines, job.to.model));
        job.id = Some(id);
        Ok(self.journal.save(job)?)
    }

    /// To create a job twice is to pay twice, so one that the provider may have is looked for, and given time to appear.
    async fn look_for(&mut self, account: &JobAccount<'_>, job: &mut JournaledJob) -> Fallible<Option<JobStatus>> {
        let age = Duration::from_millis(now_ms().saturating_sub(job.creation.as_ref().map_or(0, |it| it.at_ms)));
        let is_overdue = age > self.args.jobs.poll.saturating_mul(POLLS_TO_SHOW_UP).min(TIME_TO_SHOW_UP);
        let found = match job.to.api {
            BatchApi::OpenAi => match openai::find(account, job).await? {
                // Without its file, a creation that is still on its way cannot succeed.
                None if is_overdue => {
                    openai::delete_upload(account, job).await?;
                    openai::find(account, job).await?
                }
                found => found,
            },
            BatchApi::Anthropic => {
                let candidates = anthropic::candidates(account, job).await?;
                match self.args.jobs.adopt_job.as_deref().map(str::trim) {
                    _ if candidates.is_empty() => None,
                    Some(id) if candidates.iter().any(|candidate| candidate == id) => Some(id.to_owned()),
                    Some(word) if word.eq_ignore_ascii_case("none") && self.resumed.contains(&job.name) => None,
                    _ => {
                        return Err(format!(
                            "a job of {} lines may have been created, and Anthropic has no way to mark it as ours. \
                             Check in its console whether anybody else made {}. Then run again with --adopt-job and \
                             the id that is ours, or with --adopt-job none",
                            job.size.lines,
                            candidates.join(" or "),
                        )
                        .into());
                    }
                }
            }
        };
        match found {
            Some(id) => self.adopt(job, id)?,
            None if is_overdue => {
                job.vain_tries += 1;
                return self.withdraw(account, job, JobSize::ANY).await.map(|()| None);
            }
            None => {}
        }
        Ok(Some(JobStatus::default()))
    }

    /// Undoes a job that never ran, and puts its lines back.
    pub(super) async fn withdraw(
        &mut self,
        account: &JobAccount<'_>,
        job: &JournaledJob,
        most: JobSize,
    ) -> Fallible<()> {
        self.delete_upload(account, job).await;
        self.client.limiter().settle_hold(&job.name, 0.0).await?;
        self.repack(job, most)
    }

    /// A file that is left behind is no reason to hold up results.
    pub(super) async fn delete_upload(&mut self, account: &JobAccount<'_>, job: &JournaledJob) {
        if job.to.api == BatchApi::OpenAi
            && openai::delete_upload(account, job).await.is_err()
            && let Err(error) = openai::delete_upload(account, job).await
        {
            self.progress.warn(format!("the upload {}.jsonl may be left at the provider: {error}", job.name));
        }
    }
}
