//! OpenAI's and Azure's files and batches.

use std::fs::File;
use std::io::{BufWriter, Write};

use http::Method;
use http::header::CONTENT_TYPE;
use reqwest::RequestBuilder;
use serde_json::{Value, json};

use super::api::{ApiTrouble, JobAccount, JobPhase, JobStatus, id_of};
use super::claims::id_in_job;
use super::journal::{Journal, JournaledJob};
use crate::batch::Fallible;
use crate::batch::client::Client;

pub(super) const QUEUE_IS_FULL: &str = "token_limit_exceeded";

/// No line of JSON starts with the boundary, so no content can end the form early.
const FORM: &str = "multipart/form-data; boundary=llm-limits-form";
const FIELD: &str = "--llm-limits-form\r\nContent-Disposition: form-data; name=";

pub(super) fn status(job: &Value) -> JobStatus {
    let word = job["status"].as_str().unwrap_or_default().to_ascii_lowercase();
    let phase = match &*word {
        "validating" => JobPhase::Validating,
        "finalizing" | "cancelling" | "canceling" => JobPhase::Ending,
        "completed" | "failed" | "expired" | "cancelled" | "canceled" => JobPhase::Ended,
        _ => JobPhase::Working,
    };
    let files = ["output_file_id", "error_file_id"].into_iter().filter_map(|key| job[key].as_str());
    let results = files.filter(|id| !id.is_empty()).map(|id| format!("files/{id}/content")).collect();
    let mut errors = job["errors"]["data"].as_array().cloned().unwrap_or_default();
    errors.extend((word == "failed" && errors.is_empty()).then(|| json!({"code": "failed"})));
    JobStatus { phase, word, served: job["request_counts"]["completed"].as_u64().unwrap_or(0), results, errors }
}

/// Returns the file's id.
pub(super) async fn upload(
    account: &JobAccount<'_>,
    job: &JournaledJob,
    client: &Client,
    journal: &Journal,
) -> Fallible<String> {
    let (path, mut lines) = (journal.path(job, "part"), journal.lines(job)?);
    let mut form = BufWriter::new(File::create(&path)?);
    write!(form, "{FIELD}\"purpose\"\r\n\r\nbatch\r\n{FIELD}\"file\"; filename=\"{}.jsonl\"\r\n", job.name)?;
    write!(form, "Content-Type: application/octet-stream\r\n\r\n")?;
    while let Some((request, _)) = lines.next()? {
        let line = account.batch.prepare(client.outgoing(&request)?).await?;
        write!(form, r#"{{"custom_id":"{}","method":"POST","url":"{}","body":"#, id_in_job(&request), job.to.endpoint)?;
        form.write_all(line.request().body())?;
        form.write_all(b"}\n")?;
    }
    form.write_all(b"\r\n--llm-limits-form--\r\n")?;
    form.flush()?;
    let file = account.json(account.post_file("files", FORM, &path)?).await?;
    std::fs::remove_file(path)?;
    Ok(id_of(&file)?)
}

/// Azure takes a while over a file, and refuses a job until it is done.
pub(super) async fn is_ready(account: &JobAccount<'_>, upload: &str) -> Fallible<bool> {
    let file = account.get(&format!("files/{upload}"), &[]).await?;
    Ok(!matches!(file["status"].as_str(), Some("pending" | "running")))
}

pub(super) fn creation(account: &JobAccount<'_>, job: &JournaledJob) -> RequestBuilder {
    let order = json!({
        "input_file_id": job.upload,
        "endpoint": job.to.endpoint,
        "completion_window": "24h",
        "metadata": {"llm_limits_job": job.name},
    });
    account.request(Method::POST, "batches", &[]).header(CONTENT_TYPE, "application/json").body(order.to_string())
}

/// The id of the job, if its creation reached the provider. No other job has its upload.
pub(super) async fn find(account: &JobAccount<'_>, job: &JournaledJob) -> Fallible<Option<String>> {
    const CLOCKS_DIFFER_BY: u64 = 86_400;
    let earliest = job.creation.as_ref().map_or(0, |it| (it.at_ms / 1000).saturating_sub(CLOCKS_DIFFER_BY));
    let mut after: Option<String> = None;
    loop {
        let query: Vec<_> = after.as_deref().map(|id| ("after", id)).into_iter().chain([("limit", "100")]).collect();
        let page = account.get("batches", &query).await?;
        let jobs = page["data"].as_array().ok_or(ApiTrouble::passing("the provider's list of jobs is not a list"))?;
        if let Some(ours) = jobs.iter().find(|other| other["input_file_id"].as_str() == job.upload.as_deref()) {
            return Ok(Some(id_of(ours)?));
        }
        let created = |job: Option<&Value>| job?["created_at"].as_u64();
        let (first, last) = (created(jobs.first()), created(jobs.last()));
        let is_past_ours = first > last && last.is_some_and(|last| last < earliest);
        match jobs.last().map(id_of).transpose()? {
            last if page["has_more"] == true && !is_past_ours && last.is_some() && last != after => after = last,
            _ => return Ok(None),
        }
    }
}

/// Finds the file by its name, if the run that sent it never heard its id.
pub(super) async fn delete_upload(account: &JobAccount<'_>, job: &JournaledJob) -> Fallible<()> {
    let ids = match &job.upload {
        Some(id) => vec![id.clone()],
        None => {
            let (files, name) = (account.get("files", &[("purpose", "batch")]).await?, format!("{}.jsonl", job.name));
            let ours = files["data"].as_array().into_iter().flatten().filter(|file| file["filename"] == name);
            ours.map(id_of).collect::<Result<_, _>>()?
        }
    };
    for id in ids {
        let deleted =
            account.request(Method::DELETE, &format!("files/{id}"), &[]).send().await.map_err(ApiTrouble::from)?;
        if !deleted.status().is_success() && deleted.status() != 404 {
            return Err(ApiTrouble::passing(&format!("status {}", deleted.status().as_u16())).into());
        }
    }
    Ok(())
}

/// The size of the queue, from an error that says it is full: "Limit: 2,000,000 enqueued tokens", or "limit of 90K".
pub(super) fn queue_limit(error: &Value) -> Option<u64> {
    let message = error["message"].as_str().filter(|_| error["code"] == QUEUE_IS_FULL)?.to_ascii_lowercase();
    let (_, rest) = message.split_once("limit: ").or_else(|| message.split_once("limit of "))?;
    let number = rest.split_whitespace().next()?.trim_end_matches('.').replace(',', "");
    let number = number.replace('k', "e3").replace('m', "e6").replace('b', "e9");
    number.parse::<f64>().ok().filter(|limit| *limit >= 1.0).map(|limit| limit as u64)
}
