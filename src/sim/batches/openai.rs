//! OpenAI's files and batches, which Azure shares.

use std::collections::HashSet;

use bytes::Bytes;
use serde_json::{Value, json};

use super::job::{JobEnding, LineResult, SimJob};
use super::{BatchAnswer, BatchRequest, File, NO_SUCH_OBJECT, multipart, segments, timestamp};
use crate::sim::account::{Account, AccountState};
use crate::sim::reply::errors::thousands;
use crate::sim::request::{SimCall, UnreadRequest};
use crate::sim::{Fault, Vendor};

const MAX_FILE: usize = 200_000_000;

pub(super) fn answer(visit: &mut BatchRequest<'_>, body: &Bytes) -> Result<BatchAnswer, UnreadRequest> {
    let (account, now, files) = (visit.account, visit.now, &mut visit.state.store.files);
    Ok(BatchAnswer::Json(match (visit.head.method.as_str(), &segments(visit.head)[..]) {
        ("POST", ["files"]) => upload(visit, body)?,
        ("GET", ["files"]) => {
            let data: Vec<Value> = files.iter().map(|(id, file)| describe_file(id, file)).collect();
            json!({"object": "list", "data": data, "has_more": false})
        }
        ("GET", ["files", id]) => describe_file(id, files.get(*id).ok_or(NO_SUCH_OBJECT)?),
        ("GET", ["files", id, "content"]) => {
            return Ok(BatchAnswer::Lines(files.get(*id).ok_or(NO_SUCH_OBJECT)?.content.clone()));
        }
        ("DELETE", ["files", id]) => {
            files.remove(*id).ok_or(NO_SUCH_OBJECT)?;
            json!({"id": id, "object": "file", "deleted": true})
        }
        ("POST", ["batches"]) => create(visit, body)?,
        ("GET", ["batches"]) => visit.page("after", |job| describe(account, job, now))?,
        ("GET", ["batches", id]) => describe(account, &visit.state.store.jobs[visit.position(id)?], now),
        ("POST", ["batches", id, "cancel"]) => {
            let at = visit.position(id)?;
            let job = &mut visit.state.store.jobs[at];
            if job.ending.is_some_and(|ending| ending != JobEnding::Cancelled) {
                return Err((Fault::InvalidRequest, "A batch that has ended cannot be cancelled."));
            }
            job.cancelled.get_or_insert(now);
            describe(account, job, now)
        }
        _ => return Err(NO_SUCH_OBJECT),
    }))
}

fn upload(visit: &mut BatchRequest<'_>, body: &Bytes) -> Result<Value, UnreadRequest> {
    let field = |name| multipart::field(visit.head, body, name);
    let ((name, content), (_, purpose)) =
        field("file").zip(field("purpose")).ok_or((Fault::InvalidRequest, "The form needs a file and a purpose."))?;
    let purpose = String::from_utf8_lossy(&purpose).into_owned();
    if purpose == "batch" && (content.len() > MAX_FILE || !name.ends_with(".jsonl")) {
        return Err((Fault::InvalidRequest, "A batch's file must be .jsonl, of at most 200 MB."));
    }
    let store = &mut visit.state.store;
    let id = store.add_file(File { name, purpose, created: timestamp(visit.account, visit.now), content });
    Ok(describe_file(&id, &store.files[&id]))
}

fn describe_file(id: &str, file: &File) -> Value {
    json!({
        "id": id, "object": "file", "bytes": file.content.len(), "created_at": file.created,
        "filename": file.name, "purpose": file.purpose, "status": "processed",
    })
}

fn create(visit: &mut BatchRequest<'_>, body: &[u8]) -> Result<Value, UnreadRequest> {
    let order: Value = serde_json::from_slice(body).unwrap_or_default();
    let (Some(file), Some(endpoint), Some("24h")) =
        (order["input_file_id"].as_str(), order["endpoint"].as_str(), order["completion_window"].as_str())
    else {
        return Err((Fault::InvalidRequest, "A batch needs input_file_id, endpoint and a completion_window of 24h."));
    };
    let (store, settings) = (&visit.state.store, &visit.account.settings);
    let mut job = SimJob { id: format!("batch_sim{}", store.jobs.len() + 1), created: visit.now, ..SimJob::default() };
    read_lines(&mut job, &store.files.get(file).ok_or(NO_SUCH_OBJECT)?.content, endpoint);
    let size = job.lines.iter().filter_map(|(_, call)| Some(call.as_ref().ok()?.estimate)).sum();
    if job.lines.len() > if settings.vendor == Vendor::Azure { 100_000 } else { 50_000 } {
        job.errors.push(json!({"code": "too_many_tasks", "message": "The file has too many requests.", "line": null}));
    } else if job.errors.is_empty() && !visit.has_room(size) {
        let limit = thousands(settings.batch_queue.unwrap_or_default());
        let message = format!("Enqueued token limit reached. Limit: {limit} enqueued tokens.");
        job.errors.push(json!({"code": "token_limit_exceeded", "message": message, "line": null}));
    }
    (job.size, job.order) = (if job.errors.is_empty() { size } else { 0 }, Some(order));
    let described = describe(visit.account, &job, visit.now);
    visit.state.store.jobs.push(job);
    Ok(described)
}

fn read_lines(job: &mut SimJob, content: &[u8], endpoint: &str) {
    let (mut ids, mut model) = (HashSet::new(), None);
    for (number, text) in (1..).zip(content.trim_ascii_end().split(|&byte| byte == b'\n')) {
        let line: Value = serde_json::from_slice(text).unwrap_or_default();
        let code = match line["custom_id"].as_str() {
            None => "invalid_json_line",
            Some(id) if !ids.insert(id.to_owned()) => "duplicate_custom_id",
            Some(_) if line["url"] != endpoint || line["method"] != "POST" => "invalid_url",
            Some(_) if !line["body"]["model"].is_string() => "missing_required_parameter",
            Some(_) if *model.get_or_insert_with(|| line["body"]["model"].clone()) != line["body"]["model"] => {
                "mismatched_model"
            }
            Some(id) => {
                job.lines.push((id.to_owned(), SimCall::in_batch(endpoint, &line["body"])));
                continue;
            }
        };
        job.errors.push(json!({"code": code, "message": "This line is not valid in this batch.", "line": number}));
    }
}

fn describe(account: &Account, job: &SimJob, now: f64) -> Value {
    let status = match job.ending {
        Some(JobEnding::Completed) => "completed",
        Some(JobEnding::Failed) => "failed",
        Some(JobEnding::Expired) => "expired",
        Some(JobEnding::Cancelled) => "cancelled",
        None if job.cancelled.is_some() => "cancelling",
        None if job.is_validating(account, now) => "validating",
        None => "in_progress",
    };
    let order = job.order.as_ref().unwrap_or(&Value::Null);
    let completed = if job.ending.is_some() { job.served } else { job.done_by(account, now) };
    json!({
        "id": job.id, "object": "batch", "status": status, "completion_window": "24h",
        "endpoint": order["endpoint"], "input_file_id": order["input_file_id"], "metadata": order["metadata"],
        "created_at": timestamp(account, job.created),
        "output_file_id": job.files[0], "error_file_id": job.files[1],
        "errors": (status == "failed").then(|| json!({"object": "list", "data": job.errors})),
        "request_counts": {"total": job.lines.len(), "completed": completed, "failed": job.failed},
    })
}

/// Returns the ids of the output file and the error file. Only Azure makes a file that would be empty.
pub(super) fn store_results(
    account: &Account,
    state: &mut AccountState,
    ending: JobEnding,
    results: Vec<(String, LineResult)>,
    now: f64,
) -> [Option<String>; 2] {
    let code = if ending == JobEnding::Expired { "batch_expired" } else { "batch_cancelled" };
    let mut files = [String::new(), String::new()];
    for (number, (id, result)) in results.into_iter().enumerate() {
        let has_failed = !matches!(result, Some((200, _)));
        let error = result.is_none().then(|| json!({"code": code, "message": "The batch ended before this request."}));
        let response = result.map(
            |(status, body)| json!({"status_code": status, "request_id": format!("req_sim{number}"), "body": body}),
        );
        let line =
            json!({"id": format!("batch_req_sim{number}"), "custom_id": id, "response": response, "error": error});
        files[usize::from(has_failed)] += &format!("{line}\n");
    }
    files.map(|content| {
        let (name, purpose, created) = ("results.jsonl".into(), "batch_output".into(), timestamp(account, now));
        let is_made = !content.is_empty() || account.settings.vendor == Vendor::Azure;
        is_made.then(|| state.store.add_file(File { name, purpose, created, content: content.into() }))
    })
}
