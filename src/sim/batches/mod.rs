//! Files and batch jobs: OpenAI's and Azure's, and Anthropic's Message Batches.
//!
//! Nothing runs in the background. A job's lines are worked out when somebody looks after it has ended.

mod anthropic;
mod job;
mod multipart;
mod openai;

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Response};
use serde_json::Value;

use self::job::SimJob;
use super::account::{Account, AccountState};
use super::meter::{Denial, Origin};
use super::reply::{errors, headers};
use super::request::{Api, UnreadRequest};
use super::{Fault, SimBody};

pub(super) const MAX_UPLOAD: usize = 256 << 20;

const NO_SUCH_OBJECT: UnreadRequest = (Fault::NotFound, "No such file or batch.");

#[derive(Debug, Default)]
pub(super) struct BatchStore {
    files: BTreeMap<String, File>,
    files_made: u64,
    /// The oldest first.
    jobs: Vec<SimJob>,
}

#[derive(Debug)]
struct File {
    name: String,
    purpose: String,
    created: u64,
    content: Bytes,
}

enum BatchAnswer {
    Json(Value),
    Lines(Bytes),
}

/// A request for files or batches, with the account as it stands.
struct BatchRequest<'a> {
    account: &'a Account,
    state: &'a mut AccountState,
    now: f64,
    head: &'a Parts,
}

/// The path from its collection on, such as `["batches", "batch_1", "cancel"]`. Empty if it has none of ours.
pub(super) fn segments(head: &Parts) -> Vec<&str> {
    let all = head.uri.path().split('/').filter(|segment| !segment.is_empty());
    all.skip_while(|segment| !["files", "batches"].contains(segment)).collect()
}

pub(super) fn respond(account: &Account, head: &Parts, body: Result<Bytes, UnreadRequest>) -> Response<SimBody> {
    let (mut state, now) = account.lock();
    advance(account, &mut state, now);
    let mut visit = BatchRequest { account, state: &mut state, now, head };
    let answer = body.and_then(|body| match head.uri.path().contains("/messages/batches") {
        true => anthropic::answer(&mut visit, &body),
        false => openai::answer(&mut visit, &body),
    });
    let (content_type, body) = match answer {
        Ok(BatchAnswer::Json(json)) => ("application/json", json.to_string().into()),
        Ok(BatchAnswer::Lines(lines)) => ("application/octet-stream", lines),
        Err(why) => return error(account, why, ""),
    };
    headers::finish(200, content_type, HeaderMap::new(), account.wall_clock(), SimBody::whole(body))
}

/// Ends the jobs whose time has come.
pub(super) fn advance(account: &Account, state: &mut AccountState, now: f64) {
    let mut jobs = std::mem::take(&mut state.store.jobs);
    jobs.iter_mut().for_each(|job| job.advance(account, state, now));
    state.store.jobs = jobs;
    state.report.batches = state.store.jobs.len() as u64;
    state.report.uploads_kept = state.store.files.values().filter(|file| file.purpose != "batch_output").count() as u64;
}

fn error(account: &Account, (fault, why): UnreadRequest, model: &str) -> Response<SimBody> {
    let origin = if why.is_empty() { Origin::Ordinary } else { Origin::Unreadable(why) };
    let denial = Denial { origin, ..Denial::bare(fault) };
    errors::response(&account.settings, &denial, Api::Messages, model, HeaderMap::new(), account.wall_clock()).0
}

/// Seconds since the Unix epoch, for a time that is counted from the simulator's start.
fn timestamp(account: &Account, time: f64) -> u64 {
    account.started_on.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs().saturating_add(time as u64)
}

impl BatchStore {
    fn add_file(&mut self, file: File) -> String {
        self.files_made += 1;
        let id = format!("file-sim{}", self.files_made);
        self.files.insert(id.clone(), file);
        id
    }
}

impl BatchRequest<'_> {
    fn position(&self, id: &str) -> Result<usize, UnreadRequest> {
        self.state.store.jobs.iter().position(|job| job.id == id).ok_or(NO_SUCH_OBJECT)
    }

    fn parameter(&self, name: &str) -> Option<&str> {
        self.head.uri.query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }

    /// One page of the jobs, the newest first. `cursor` is the parameter that names the last job of the page before.
    fn page(&self, cursor: &str, describe: impl Fn(&SimJob) -> Value) -> Result<Value, UnreadRequest> {
        let jobs = &self.state.store.jobs;
        let end = self.parameter(cursor).map_or(Ok(jobs.len()), |id| self.position(id))?;
        let limit = self.parameter("limit").and_then(|limit| limit.parse().ok()).unwrap_or(20);
        let page: Vec<&SimJob> = jobs.iter().take(end).rev().take(limit).collect();
        let [first, last] = [page.first(), page.last()].map(|job| job.map(|job| &job.id));
        let data: Vec<Value> = page.iter().map(|job| describe(job)).collect();
        Ok(
            serde_json::json!({"object": "list", "data": data, "first_id": first, "last_id": last, "has_more": end > limit}),
        )
    }

    /// Whether the queue has room for `size` more, beside the jobs that have not ended.
    fn has_room(&self, size: u64) -> bool {
        let queued: u64 = self.state.store.jobs.iter().filter(|job| job.ending.is_none()).map(|job| job.size).sum();
        self.account.settings.batch_queue.is_none_or(|limit| queued + size <= limit)
    }
}
