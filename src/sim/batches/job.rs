//! One batch job, and what becomes of its lines.

use bytes::Bytes;
use serde_json::Value;

use super::{anthropic, error, openai, timestamp};
use crate::sim::account::{Account, AccountState};
use crate::sim::reply::Reply;
use crate::sim::request::{SimCall, UnreadRequest};
use crate::sim::vendor::Input;
use crate::sim::{Fault, Vendor};

/// The share of a job's time that it takes to validate it, and again to cancel it.
const PAPERWORK: f64 = 0.01;

#[derive(Debug, Default)]
pub(super) struct SimJob {
    pub(super) id: String,
    /// The request that created it, for OpenAI. `None` for Anthropic.
    pub(super) order: Option<Value>,
    pub(super) lines: Vec<(String, Result<SimCall, UnreadRequest>)>,
    /// What it takes of the queue.
    pub(super) size: u64,
    /// Why it will fail validation.
    pub(super) errors: Vec<Value>,
    pub(super) created: f64,
    pub(super) cancelled: Option<f64>,
    pub(super) ending: Option<JobEnding>,
    pub(super) served: usize,
    pub(super) failed: usize,
    /// OpenAI's output file and error file.
    pub(super) files: [Option<String>; 2],
    /// Anthropic's results.
    pub(super) results: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum JobEnding {
    Completed,
    Failed,
    Expired,
    Cancelled,
}

/// A line's status and body, unless the job ended before its turn.
pub(super) type LineResult = Option<(u16, Value)>;

impl SimJob {
    pub(super) fn is_validating(&self, account: &Account, now: f64) -> bool {
        now <= self.created + PAPERWORK * account.settings.batch_time
    }

    /// When it stops working, and why.
    pub(super) fn stop(&self, account: &Account) -> (f64, JobEnding) {
        let settings = &account.settings;
        if !self.errors.is_empty() {
            return (self.created, JobEnding::Failed);
        }
        let expiry =
            (settings.vendor != Vendor::Azure).then_some((self.created + settings.batch_expiry, JobEnding::Expired));
        let early = expiry.into_iter().chain(self.cancelled.map(|at| (at, JobEnding::Cancelled)));
        let completion = (self.created + settings.batch_time, JobEnding::Completed);
        early.fold(completion, |first, other| if other.0 < first.0 { other } else { first })
    }

    /// How many lines have had their turn. They are spread evenly over the job's time.
    pub(super) fn done_by(&self, account: &Account, time: f64) -> usize {
        match self.stop(account) {
            (_, JobEnding::Failed) => 0,
            (end, JobEnding::Completed) if end <= time => self.lines.len(),
            (end, _) => {
                (self.lines.len() as f64 * (time.min(end) - self.created) / account.settings.batch_time + 1e-9) as usize
            }
        }
    }

    pub(super) fn advance(&mut self, account: &Account, state: &mut AccountState, now: f64) {
        let (stop, ending) = self.stop(account);
        let delay = if matches!(ending, JobEnding::Failed | JobEnding::Cancelled) { PAPERWORK } else { 0.0 };
        if self.ending.is_some() || now < stop + delay * account.settings.batch_time {
            return;
        }
        self.ending = Some(ending);
        if ending == JobEnding::Failed {
            return;
        }
        let done = self.done_by(account, stop);
        let lines = self.lines.iter().enumerate();
        let mut results: Vec<(String, LineResult)> =
            lines.map(|(at, (id, call))| (id.clone(), (at < done).then(|| run(account, state, call, stop)))).collect();
        self.served = results.iter().filter(|(_, result)| matches!(result, Some((200, _)))).count();
        self.failed = done - self.served;
        state.rng.shuffle(&mut results);
        match self.order {
            Some(_) => self.files = openai::store_results(account, state, ending, results, stop),
            None => self.results = anthropic::results(ending, results),
        }
    }
}

/// Batches have a quota of their own, so a line meets the account's faults and none of its limits.
fn run(account: &Account, state: &mut AccountState, call: &Result<SimCall, UnreadRequest>, now: f64) -> (u16, Value) {
    let settings = &account.settings;
    let fault = state.schedule.next(now, &settings.fault_rates, state.rng.f64()).filter(|fault| !fault.is_of_flex());
    let (why, model) = match (call, fault) {
        (Err(why), _) => (*why, ""),
        (Ok(call), Some(fault)) if fault.follows_admission() => ((Fault::ServerError, ""), &*call.model),
        (Ok(call), Some(fault)) => ((fault, ""), &*call.model),
        (Ok(call), None) => {
            let input = Input { fresh: call.size.tokens(settings.bytes_per_token), written: 0, read: 0 };
            let (length, report) = (account.output_length(call, &mut state.rng), &mut state.report);
            report.served_in_batches += 1;
            report.input_tokens = report.input_tokens.saturating_add(input.total());
            report.output_tokens = report.output_tokens.saturating_add(length * call.copies);
            let (id, created) = (report.served_in_batches, timestamp(account, now));
            return (200, Reply { call, id, created, input, length, script: None }.whole());
        }
    };
    state.report.note_failure(why.0);
    let response = error(account, why, model);
    (response.status().as_u16(), serde_json::from_slice(response.body().as_whole()).unwrap_or_default())
}
