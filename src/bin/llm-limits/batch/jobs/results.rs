//! A job's results as the provider wrote them, on disk, and what each one means.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Request, Response};
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tower_llm_limits::{Body, CallReport, Failure, FailureClass, ProviderBatch, ResponseExt};
use xxhash_rust::xxh3::xxh3_128;

use super::api::ApiTrouble;
use crate::batch::Fallible;
use crate::batch::answer::LineAnswer;

/// Results come in any order, so this knows where each one is.
pub(super) struct JobResults {
    file: File,
    places: HashMap<[u8; 16], (u64, usize)>,
    pub(super) served: u64,
}

/// The fields of both providers' lines.
#[derive(Deserialize)]
struct FetchedLine<'a> {
    custom_id: Option<String>,
    #[serde(borrow)]
    response: Option<FetchedOpenAiResponse<'a>>,
    error: Option<Value>,
    #[serde(borrow)]
    result: Option<FetchedAnthropicResult<'a>>,
}

#[derive(Deserialize)]
struct FetchedOpenAiResponse<'a> {
    status_code: Option<u16>,
    request_id: Option<String>,
    #[serde(borrow)]
    body: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct FetchedAnthropicResult<'a> {
    #[serde(borrow)]
    message: Option<&'a RawValue>,
    error: Option<Value>,
}

impl JobResults {
    pub(super) fn index(mut file: File) -> Fallible<Self> {
        file.rewind()?;
        let (mut reader, mut text) = (BufReader::new(&file), Vec::new());
        let (mut places, mut served, mut offset) = (HashMap::new(), 0, 0);
        while reader.read_until(b'\n', &mut text)? > 0 {
            if !text.trim_ascii().is_empty() {
                // To skip it would be to pay for its line again.
                let line: FetchedLine<'_> =
                    serde_json::from_slice(&text).map_err(|_| ApiTrouble::passing("a result cannot be read"))?;
                if let Some((id, (status, _))) = line.custom_id.as_deref().zip(line.status_and_body()) {
                    places.entry(key(id)).or_insert((offset, text.len()));
                    served += u64::from(status / 100 == 2);
                }
            }
            offset += text.len() as u64;
            text.clear();
        }
        Ok(Self { file, places, served })
    }

    pub(super) fn len(&self) -> u64 {
        self.places.len() as u64
    }

    /// `None` if the job ended before that line's turn.
    pub(super) fn get(&mut self, id: &str) -> Fallible<Option<Response<Bytes>>> {
        let Some(&(offset, length)) = self.places.get(&key(id)) else { return Ok(None) };
        let mut text = vec![0; length];
        self.file.seek(SeekFrom::Start(offset))?;
        self.file.read_exact(&mut text)?;
        let line: FetchedLine<'_> = serde_json::from_slice(&text)?;
        Ok(line.status_and_body().map(|(status, body)| {
            let mut response = response(status, body);
            let request_id = line.response.and_then(|response| response.request_id?.try_into().ok());
            response.headers_mut().extend(request_id.map(|id| (http::HeaderName::from_static("x-request-id"), id)));
            response
        }))
    }
}

fn key(id: &str) -> [u8; 16] {
    xxh3_128(id.as_bytes()).to_le_bytes()
}

impl FetchedLine<'_> {
    fn status_and_body(&self) -> Option<(u16, String)> {
        match (&self.result, &self.response, &self.error) {
            (Some(FetchedAnthropicResult { message: Some(message), .. }), ..) => Some((200, message.get().into())),
            (Some(FetchedAnthropicResult { error, .. }), ..) => {
                let error = error.as_ref().map(|outer| outer.get("error").unwrap_or(outer))?;
                Some((status_of(error), json!({"type": "error", "error": error}).to_string()))
            }
            (_, _, Some(error)) if matches!(error["code"].as_str(), Some("batch_expired" | "batch_cancelled")) => None,
            (_, Some(FetchedOpenAiResponse { status_code: Some(status), body: Some(body), .. }), _) => {
                Some((*status, body.get().into()))
            }
            (.., error) => error.as_ref().map(|error| (status_of(error), json!({"error": error}).to_string())),
        }
    }
}

/// The status that an ordinary call would have got with this error.
fn status_of(error: &Value) -> u16 {
    let name = error["code"].as_str().or(error["type"].as_str()).unwrap_or_default().to_ascii_lowercase();
    let known = [
        (&["authentication"][..], 401),
        (&["billing", "quota"], 402),
        (&["permission"], 403),
        (&["not_found"], 404),
        (&["rate_limit"], 429),
        (&["api_error", "server", "internal", "timeout"], 500),
        (&["overloaded"], 529),
    ];
    known.into_iter().find(|(words, _)| words.iter().any(|word| name.contains(word))).map_or(400, |(_, status)| status)
}

fn response(status: u16, body: String) -> Response<Bytes> {
    let response = Response::builder().status(status.clamp(200, 599)).header(CONTENT_TYPE, "application/json");
    response.body(body.into()).unwrap_or_default()
}

/// An error from a job's validation, as an ordinary call would have got it.
pub(super) fn as_response(error: &Value) -> Response<Bytes> {
    response(status_of(error), json!({"error": error}).to_string())
}

pub(super) async fn judge(
    batch: &ProviderBatch,
    request: Request<Body>,
    result: Response<Bytes>,
) -> Fallible<(LineAnswer, Option<Failure>)> {
    let (head, body) = batch.settle(request, result).await.into_parts();
    let response = Response::from_parts(head, body.collect().await?.to_bytes());
    Ok((LineAnswer::of(&response), response.call_report().and_then(CallReport::failure)))
}

pub(super) fn waiting_can_fix(failure: &Failure) -> bool {
    failure.is_retryable() || failure.class() == FailureClass::DailyQuota
}
