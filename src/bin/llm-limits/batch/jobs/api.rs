//! Requests to a provider's batch API.
//!
//! They go where a job's own lines would, with the same credentials, but not through the layers: these bodies are too
//! large to hold, and a creation must never be sent again unseen.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderValue, Method, StatusCode};
use reqwest::{RequestBuilder, Url};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tower_llm_limits::{BatchLine, Failure, FailureClass, ProviderBatch};

use super::journal::{JobDestination, Journal, JournaledJob};
use super::size::JobSize;
use super::{anthropic, openai, results};
use crate::batch::Fallible;
use crate::batch::client::Client;
use crate::batch::requests::Request;
use crate::outbound::send_masked;

const ASKING_TIME: Duration = Duration::from_secs(120);
const TRANSFER_TIME: Duration = Duration::from_secs(3600);
/// A longer one comes before its own ending.
const ENDPOINTS: [&str; 7] = [
    "/chat/completions",
    "/completions",
    "/responses",
    "/embeddings",
    "/moderations",
    "/images/generations",
    "/messages",
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum BatchApi {
    /// Azure's too.
    OpenAi,
    Anthropic,
}

/// What a provider says of a job.
#[derive(Default)]
pub(super) struct JobStatus {
    pub(super) phase: JobPhase,
    /// The provider's own word for it.
    pub(super) word: String,
    pub(super) served: u64,
    /// Paths from which its results can be had.
    pub(super) results: Vec<String>,
    /// Why it was turned away, each with a `code`, a `message` and perhaps a `line`.
    pub(super) errors: Vec<Value>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum JobPhase {
    /// It may yet be turned away.
    #[default]
    Validating,
    Working,
    Ending,
    Ended,
}

/// A request to the batch API that failed. Like a line's failure, it leaves out the provider's message.
#[derive(Debug, Default)]
pub(super) struct ApiTrouble {
    pub(super) cause: String,
    pub(super) status: Option<StatusCode>,
    pub(super) failure: Option<Box<Failure>>,
    pub(super) never_left: bool,
    /// The provider's error object.
    pub(super) error: Value,
}

/// The batch API of one job's account.
pub(super) struct JobAccount<'a> {
    client: &'a Client,
    pub(super) batch: ProviderBatch,
    first_line: Request,
    /// The first line, as the route gets it.
    pub(super) line: BatchLine,
    root: Url,
    headers: http::HeaderMap,
}

impl BatchApi {
    /// Azure takes more requests than OpenAI, but gains nothing by it.
    pub(super) fn largest_job(self) -> JobSize {
        match self {
            Self::OpenAi => JobSize { requests: 50_000, bytes: 200_000_000, ..JobSize::ANY },
            Self::Anthropic => JobSize { requests: 100_000, bytes: 256_000_000, ..JobSize::ANY },
        }
    }

    pub(super) fn status(self, job: &Value) -> JobStatus {
        match self {
            Self::OpenAi => openai::status(job),
            Self::Anthropic => anthropic::status(job),
        }
    }

    pub(super) fn jobs_path(self) -> &'static str {
        match self {
            Self::OpenAi => "batches",
            Self::Anthropic => "messages/batches",
        }
    }
}

/// The error completes a sentence about the line.
pub(super) fn destination(line: &BatchLine) -> Result<JobDestination, String> {
    let (path, provider) = (line.request().uri().path(), line.provider().name());
    let advice = "so send it without --provider-batches";
    if ["gemini", "vertex", "bedrock"].contains(&provider) {
        return Err(format!("goes to {provider}, whose batch API is not supported, {advice}"));
    }
    let (_, ending) = split(path).ok_or_else(|| format!("has an endpoint that no batch API takes, {advice}"))?;
    let is_azures = provider == "azure" || path.contains("/deployments/");
    Ok(JobDestination {
        route: line.route().map(str::to_owned),
        model: line.model().ok_or("names no model")?.to_owned(),
        api: if ending == "/messages" { BatchApi::Anthropic } else { BatchApi::OpenAi },
        endpoint: if is_azures && ending == "/chat/completions" { ending.into() } else { format!("/v1{ending}") },
    })
}

/// The root of the API, and the endpoint.
fn split(path: &str) -> Option<(&str, &'static str)> {
    let path = path.trim_end_matches('/');
    let (root, ending) = ENDPOINTS.into_iter().find_map(|ending| Some((path.strip_suffix(ending)?, ending)))?;
    Some((root.split_once("/deployments/").map_or(root, |(root, _)| root), ending))
}

impl<'a> JobAccount<'a> {
    /// Made anew for each step, since credentials expire.
    pub(super) async fn of(
        job: &JournaledJob,
        client: &'a Client,
        all: &ProviderBatch,
        journal: &Journal,
    ) -> Fallible<Self> {
        let on_route =
            |name: &String| all.on_route(name).ok_or(format!("a job is on the route `{name}`, which is gone"));
        let batch = job.to.route.as_ref().map_or_else(|| Ok(all.clone()), on_route)?;
        let (first_line, _) = journal.lines(job)?.next()?.ok_or("a job has no lines")?;
        let line = batch.prepare(client.outgoing(&first_line)?).await?;
        let (uri, mut headers) = (line.request().uri(), line.request().headers().clone());
        let mut root = Url::parse(&uri.to_string())?;
        root.set_path(split(uri.path()).ok_or("a job's endpoint has changed")?.0);
        for name in [ACCEPT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE] {
            headers.remove(name);
        }
        Ok(Self { client, batch, first_line, line, root, headers })
    }

    pub(super) fn request(&self, method: Method, path: &str, query: &[(&str, &str)]) -> RequestBuilder {
        let mut url = self.root.clone();
        url.path_segments_mut().iter_mut().for_each(|segments| _ = segments.pop_if_empty().extend(path.split('/')));
        query.iter().for_each(|(name, value)| _ = url.query_pairs_mut().append_pair(name, value));
        let http = self.client.http().client_for(self.root.host_str());
        http.request(method, url).headers(self.headers.clone()).timeout(ASKING_TIME)
    }

    pub(super) fn post_file(&self, path: &str, content_type: &'static str, body: &Path) -> io::Result<RequestBuilder> {
        let mut file = File::open(body)?;
        let length = file.metadata()?.len();
        let chunks = std::iter::from_fn(move || {
            let mut chunk = Vec::with_capacity(1 << 16);
            let read = Read::by_ref(&mut file).take(1 << 16).read_to_end(&mut chunk);
            read.map(|length| (length > 0).then_some(chunk)).transpose()
        });
        let request = self.request(Method::POST, path, &[]).timeout(TRANSFER_TIME);
        let request =
            request.header(CONTENT_TYPE, HeaderValue::from_static(content_type)).header(CONTENT_LENGTH, length);
        Ok(request.body(reqwest::Body::wrap_stream(futures_util::stream::iter(chunks))))
    }

    pub(super) async fn get(&self, path: &str, query: &[(&str, &str)]) -> Fallible<Value> {
        self.json(self.request(Method::GET, path, query)).await
    }

    pub(super) async fn json(&self, request: RequestBuilder) -> Fallible<Value> {
        let body = self.send(request).await?.bytes().await.map_err(ApiTrouble::from)?;
        Ok(serde_json::from_slice(&body).map_err(|_| ApiTrouble::passing("the provider's answer is not JSON"))?)
    }

    /// Appends to `file`, and ends the last line.
    pub(super) async fn download(&self, path: &str, file: &mut File) -> Fallible<()> {
        let mut response = self.send(self.request(Method::GET, path, &[]).timeout(TRANSFER_TIME)).await?;
        while let Some(chunk) = response.chunk().await.map_err(ApiTrouble::from)? {
            file.write_all(&chunk)?;
        }
        Ok(file.write_all(b"\n")?)
    }

    async fn send(&self, request: RequestBuilder) -> Fallible<reqwest::Response> {
        let response = send_masked(request).await.map_err(ApiTrouble::from)?;
        if response.status().is_success() {
            return Ok(response);
        }
        let (status, headers) = (response.status(), response.headers().clone());
        let mut error = http::Response::new(response.bytes().await.unwrap_or_default());
        (*error.status_mut(), *error.headers_mut()) = (status, headers);
        Err(self.trouble(error).await?.into())
    }

    /// Has the layers say what kind of error this is.
    pub(super) async fn trouble(&self, response: http::Response<Bytes>) -> Fallible<ApiTrouble> {
        let (status, body) = (response.status(), serde_json::from_slice::<Value>(response.body()).unwrap_or_default());
        let (answer, failure) = results::judge(&self.batch, self.client.outgoing(&self.first_line)?, response).await?;
        let cause = answer.failure.map(|cause| cause.to_string()).unwrap_or_default();
        Ok(ApiTrouble {
            cause,
            status: Some(status),
            failure: failure.map(Box::new),
            never_left: false,
            error: body["error"].clone(),
        })
    }
}

/// The id in the provider's description of a file or a job.
pub(super) fn id_of(object: &Value) -> Result<String, ApiTrouble> {
    let is_plain = |id: &&str| !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'/');
    object["id"]
        .as_str()
        .filter(is_plain)
        .map(str::to_owned)
        .ok_or(ApiTrouble::passing("the provider's answer has no id"))
}

impl ApiTrouble {
    pub(super) fn passing(cause: &str) -> Self {
        Self { cause: cause.into(), ..Self::default() }
    }

    pub(super) fn may_pass(&self) -> bool {
        self.failure.as_deref().is_none_or(results::waiting_can_fix)
    }

    /// Whether the provider certainly did not do what was asked.
    pub(super) fn was_turned_away(&self) -> bool {
        self.never_left || self.status.is_some_and(|status| status.is_client_error() && status != 408 || status == 529)
    }

    pub(super) fn is_a_full_queue(&self) -> bool {
        let is_throttle =
            |failure: &Failure| failure.class().is_throttle() || failure.class() == FailureClass::DailyQuota;
        self.error["code"] == openai::QUEUE_IS_FULL || self.failure.as_deref().is_some_and(is_throttle)
    }
}

impl From<reqwest::Error> for ApiTrouble {
    fn from(error: reqwest::Error) -> Self {
        // The URL may hold a key.
        let error = error.without_url();
        let chain = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        let cause = chain.map(ToString::to_string).collect::<Vec<_>>().join(": ");
        Self { cause, never_left: error.is_connect(), ..Self::default() }
    }
}

impl fmt::Display for ApiTrouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl std::error::Error for ApiTrouble {}
