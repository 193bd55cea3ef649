//! Anthropic's Message Batches.

use std::collections::HashSet;

use bytes::Bytes;
use http::header::HOST;
use serde_json::{Value, json};

use super::job::{JobEnding, LineResult, SimJob};
use super::{BatchAnswer, BatchRequest, NO_SUCH_OBJECT, segments, timestamp};
use crate::sim::Fault;
use crate::sim::request::{SimCall, UnreadRequest};

pub(super) fn answer(visit: &mut BatchRequest<'_>, body: &[u8]) -> Result<BatchAnswer, UnreadRequest> {
    let at = match (visit.head.method.as_str(), &segments(visit.head)[..]) {
        ("POST", ["batches"]) => create(visit, body)?,
        ("GET", ["batches"]) => return visit.page("after_id", |job| describe(visit, job)).map(BatchAnswer::Json),
        ("GET", ["batches", id]) => visit.position(id)?,
        ("GET", ["batches", id, "results"]) => {
            let job = &visit.state.store.jobs[visit.position(id)?];
            return job.ending.map(|_| BatchAnswer::Lines(job.results.clone())).ok_or(NO_SUCH_OBJECT);
        }
        ("POST", ["batches", id, "cancel"]) => {
            let at = visit.position(id)?;
            visit.state.store.jobs[at].cancelled.get_or_insert(visit.now);
            at
        }
        _ => return Err(NO_SUCH_OBJECT),
    };
    Ok(BatchAnswer::Json(describe(visit, &visit.state.store.jobs[at])))
}

/// Only the ids are checked now. A request that is invalid shows in the results.
fn create(visit: &mut BatchRequest<'_>, body: &[u8]) -> Result<usize, UnreadRequest> {
    let order: Value = serde_json::from_slice(body).unwrap_or_default();
    let requests = order["requests"].as_array().filter(|requests| (1..=100_000).contains(&requests.len()));
    let (mut ids, mut lines) = (HashSet::new(), Vec::new());
    for request in requests.ok_or((Fault::InvalidRequest, "requests: 1 to 100,000 are required"))? {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        let id = request["custom_id"].as_str().filter(|id| (1..=64).contains(&id.len()) && id.bytes().all(is_allowed));
        let id = id.filter(|id| ids.insert(*id)).ok_or((Fault::InvalidRequest, "custom_id: invalid or repeated"))?;
        lines.push((id.to_owned(), SimCall::in_batch("/v1/messages", &request["params"])));
    }
    let (at, size) = (visit.state.store.jobs.len(), lines.len() as u64);
    if !visit.has_room(size) {
        return Err((Fault::RateUnknown, ""));
    }
    let id = format!("msgbatch_sim{}", at + 1);
    visit.state.store.jobs.push(SimJob { id, lines, size, created: visit.now, ..SimJob::default() });
    Ok(at)
}

fn describe(visit: &BatchRequest<'_>, job: &SimJob) -> Value {
    let (account, uri) = (visit.account, &visit.head.uri);
    let time =
        |time: f64| jiff::Timestamp::from_second(timestamp(account, time) as i64).unwrap_or_default().to_string();
    let status = match (job.ending, job.cancelled) {
        (Some(_), _) => "ended",
        (None, Some(_)) => "canceling",
        (None, None) => "in_progress",
    };
    let left_if = |ending| if job.ending == ending { job.lines.len() - job.served - job.failed } else { 0 };
    let host = uri.authority().map(|host| host.as_str()).or_else(|| visit.head.headers.get(HOST)?.to_str().ok());
    let origin = host.map(|host| format!("{}://{host}", uri.scheme_str().unwrap_or("http"))).unwrap_or_default();
    json!({
        "id": job.id, "type": "message_batch", "processing_status": status, "archived_at": null,
        "created_at": time(job.created), "expires_at": time(job.created + account.settings.batch_expiry),
        "cancel_initiated_at": job.cancelled.map(time), "ended_at": job.ending.map(|_| time(job.stop(account).0)),
        "results_url": job.ending.map(|_| format!("{origin}/v1/messages/batches/{}/results", job.id)),
        "request_counts": {
            "processing": left_if(None), "succeeded": job.served, "errored": job.failed,
            "canceled": left_if(Some(JobEnding::Cancelled)), "expired": left_if(Some(JobEnding::Expired)),
        },
    })
}

pub(super) fn results(ending: JobEnding, results: Vec<(String, LineResult)>) -> Bytes {
    let line = |(id, result): (String, LineResult)| {
        let result = match result {
            Some((200, mut message)) => {
                message["usage"]["service_tier"] = json!("batch");
                json!({"type": "succeeded", "message": message})
            }
            Some((_, error)) => json!({"type": "errored", "error": error}),
            None => json!({"type": if ending == JobEnding::Expired { "expired" } else { "canceled" }}),
        };
        format!("{}\n", json!({"custom_id": id, "result": result}))
    };
    results.into_iter().map(line).collect::<String>().into()
}
