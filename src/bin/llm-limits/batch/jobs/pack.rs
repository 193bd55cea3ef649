//! Sorts lines into jobs, on disk.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;

use super::Run;
use super::api::{self, BatchApi};
use super::journal::{JobDestination, JobWriter, Journal, JournaledJob};
use super::size::JobSize;
use crate::batch::answer::LineAnswer;
use crate::batch::blame::LONG_ROW;
use crate::batch::dry_run::count_inputs;
use crate::batch::requests::Request;
use crate::batch::survey::Pending;
use crate::batch::{Fallible, about};

/// More than a line's id and punctuation take.
const LINE_OVERHEAD: u64 = 200;

/// Fills one job at a time for each destination.
pub(super) struct Packer<'a> {
    journal: &'a Journal,
    most: JobSize,
    vain_tries: u32,
    open: BTreeMap<JobDestination, JobWriter>,
    full: Vec<JournaledJob>,
}

impl<'a> Packer<'a> {
    pub(super) fn new(journal: &'a Journal, most: JobSize, vain_tries: u32) -> Self {
        Self { journal, most, vain_tries, open: BTreeMap::new(), full: Vec::new() }
    }

    pub(super) fn push(&mut self, to: &JobDestination, request: &Request, size: JobSize) -> io::Result<()> {
        let total = self.open.get(to).map(|writer| writer.job.size + size);
        if total.is_some_and(|total| !total.fits(self.most) || !total.fits(to.api.largest_job())) {
            self.full.extend(self.open.remove(to).map(JobWriter::finish).transpose()?);
        }
        match self.open.entry(to.clone()) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(place) => place.insert(self.journal.start(to.clone(), self.vain_tries)?),
        }
        .push(request, size)
    }

    pub(super) fn finish(self) -> io::Result<Vec<JournaledJob>> {
        self.full.into_iter().map(Ok).chain(self.open.into_values().map(JobWriter::finish)).collect()
    }
}

impl Run<'_, '_> {
    pub(super) async fn pack(&mut self, mut pending: Pending) -> Fallible<()> {
        let mut packer = Packer::new(self.journal, JobSize::ANY, 0);
        let is_first_run = self.begun.is_empty() && self.progress.tally.served_before == 0;
        let mut trials = BTreeMap::new();
        while let Some((request, _)) = pending.next().map_err(about(&self.args.requests))? {
            tokio::task::coop::consume_budget().await;
            if self.claims.cover(&request) || self.args.jobs.cancel_jobs || self.is_stopping {
                continue;
            }
            let line = match self.batch.prepare(self.client.outgoing(&request)?).await {
                Ok(line) => line,
                // The layers refuse it again, with a result and a record like any other's.
                Err(refusal) if !refusal.reason().is_temporary() => {
                    let answer = self.client.send(&request).await;
                    self.write(&request, &answer, true)?;
                    continue;
                }
                Err(refusal) => return Err(format!("line {}: {refusal}", request.line).into()),
            };
            let to = api::destination(&line).map_err(|why| format!("line {} {why}", request.line))?;
            if to.api == BatchApi::Anthropic && is_first_run {
                let trial = trials.entry(to.clone()).or_insert(Some(Vec::new()));
                if let Some(failed) = trial {
                    if self.try_as_a_call(request, failed).await? {
                        *trial = None;
                    }
                    continue;
                }
            }
            let body = line.request().body();
            let size = JobSize {
                lines: 1,
                requests: if to.endpoint.ends_with("/embeddings") { count_inputs(body) as u64 } else { 1 },
                bytes: body.len() as u64 + LINE_OVERHEAD,
                tokens: line.input_tokens(),
                cost: line.most_cost().unwrap_or(0.0),
            };
            packer.push(&to, &request, size)?;
        }
        if self.claims.has_moved_line() {
            let fix = "put it back, since bare bodies go by their line numbers";
            return Err(
                about(&self.args.requests)(format!("a line has changed or moved since its job began: {fix}")).into()
            );
        }
        for failed in trials.into_values().flatten() {
            self.write_trials(failed, true)?;
        }
        self.waiting.extend(packer.finish()?);
        Ok(())
    }

    /// Anthropic reports an invalid request only when its job ends, so a mistake in every line would cost a day.
    /// Returns whether the line was served.
    async fn try_as_a_call(&mut self, request: Request, failed: &mut Vec<(Request, LineAnswer)>) -> Fallible<bool> {
        self.is_paying.set(true);
        let answer = self.client.send(&request).await;
        let is_served = answer.failure.is_none();
        match &answer.failure {
            None => {
                self.write(&request, &answer, true)?;
                self.write_trials(std::mem::take(failed), false)?;
            }
            Some(cause) => {
                if cause.names_the_account() || failed.len() + 1 >= LONG_ROW {
                    self.stop(format!("the lines that were tried as ordinary calls failed with {cause}"));
                }
                failed.push((request, answer));
            }
        }
        self.is_paying.set(false);
        Ok(is_served)
    }

    fn write_trials(&mut self, failed: Vec<(Request, LineAnswer)>, is_excused: bool) -> Fallible<()> {
        failed.into_iter().try_for_each(|(request, mut answer)| {
            answer.is_excused = is_excused;
            self.write(&request, &answer, true)
        })
    }

    /// Puts the lines of a job that will not run at the head of the queue, in jobs of at most this size.
    pub(super) fn repack(&mut self, job: &JournaledJob, most: JobSize) -> Fallible<()> {
        let (mut packer, mut lines) = (Packer::new(self.journal, most, job.vain_tries), self.journal.lines(job)?);
        while let Some((request, size)) = lines.next()? {
            if self.claims.is_wanted(&request) {
                packer.push(&job.to, &request, size)?;
            }
        }
        packer.finish()?.into_iter().rev().for_each(|job| self.waiting.push_front(job));
        Ok(self.journal.remove(job)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::requests::LineFormat;

    #[test]
    fn a_job_stays_within_the_providers_bytes() {
        let folder = tempfile::tempdir().unwrap();
        let results = folder.path().join("results");
        std::fs::write(&results, "").unwrap();
        let journal = Journal::beside(&results).unwrap();
        for (api, expected) in [(BatchApi::OpenAi, [4, 4, 3]), (BatchApi::Anthropic, [5, 5, 1])] {
            let to = JobDestination { route: None, model: "m".into(), api, endpoint: String::new() };
            let mut packer = Packer::new(&journal, JobSize::ANY, 0);
            for line in 1..=11 {
                let request = Request { line, format: LineFormat::Bare, hash: 0, body: "{}".into() };
                packer.push(&to, &request, JobSize { lines: 1, bytes: 50_000_000, ..JobSize::default() }).unwrap();
            }
            assert_eq!(Vec::from_iter(packer.finish().unwrap().iter().map(|job| job.size.lines)), expected);
        }
    }
}
