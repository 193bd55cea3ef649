//! Anthropic's Message Batches.

use std::fs::File;
use std::io::{BufWriter, Write};

use reqwest::RequestBuilder;
use serde_json::Value;

use super::api::{ApiTrouble, JobAccount, JobPhase, JobStatus, id_of};
use super::claims::id_in_job;
use super::journal::{Journal, JournaledJob};
use crate::batch::Fallible;
use crate::batch::client::Client;

const JOBS: &str = "messages/batches";

/// It does not follow `results_url`, which could lead the key to another host.
pub(super) fn status(job: &Value) -> JobStatus {
    let word = job["processing_status"].as_str().unwrap_or_default().to_owned();
    let phase = match &*word {
        "ended" => JobPhase::Ended,
        "canceling" => JobPhase::Ending,
        _ => JobPhase::Working,
    };
    let results = id_of(job).into_iter().map(|id| format!("{JOBS}/{id}/results")).collect();
    JobStatus {
        phase,
        word,
        served: job["request_counts"]["succeeded"].as_u64().unwrap_or(0),
        results,
        errors: Vec::new(),
    }
}

pub(super) async fn creation(
    account: &JobAccount<'_>,
    job: &JournaledJob,
    client: &Client,
    journal: &Journal,
) -> Fallible<RequestBuilder> {
    let (path, mut lines) = (journal.path(job, "part"), journal.lines(job)?);
    let (mut body, mut before) = (BufWriter::new(File::create(&path)?), r#"{"requests":["#);
    while let Some((request, _)) = lines.next()? {
        let line = account.batch.prepare(client.outgoing(&request)?).await?;
        write!(body, r#"{}{{"custom_id":"{}","params":"#, std::mem::replace(&mut before, ","), id_in_job(&request))?;
        body.write_all(line.request().body())?;
        body.write_all(b"}")?;
    }
    body.write_all(b"]}")?;
    body.flush()?;
    Ok(account.post_file(JOBS, "application/json", &path)?)
}

pub(super) async fn newest(account: &JobAccount<'_>) -> Fallible<Option<String>> {
    Ok(id_of(&account.get(JOBS, &[("limit", "1")]).await?["data"][0]).ok())
}

/// The jobs that could be this one: those of its size that were created since its intent was written.
pub(super) async fn candidates(account: &JobAccount<'_>, job: &JournaledJob) -> Fallible<Vec<String>> {
    let older = job.creation.as_ref().and_then(|creation| creation.after.as_ref());
    let (mut found, mut last) = (Vec::new(), None::<String>);
    loop {
        let query: Vec<_> = last.as_deref().map(|id| ("after_id", id)).into_iter().chain([("limit", "100")]).collect();
        let (page, before) = (account.get(JOBS, &query).await?, last.clone());
        for other in page["data"].as_array().ok_or(ApiTrouble::passing("the provider's list of jobs is not a list"))? {
            let id = last.insert(id_of(other)?);
            if Some(&*id) == older {
                return Ok(found);
            }
            let counts = other["request_counts"].as_object().into_iter().flat_map(|counts| counts.values());
            let lines = counts.filter_map(Value::as_u64).fold(0, u64::saturating_add);
            found.extend((lines == job.size.lines || lines == 0).then(|| id.clone()));
        }
        if page["has_more"] != true || last == before {
            return Ok(found);
        }
    }
}
