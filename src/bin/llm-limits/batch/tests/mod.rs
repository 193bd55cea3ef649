//! The command against providers on loopback.

mod formats;
#[cfg(target_os = "linux")]
mod hangup;
mod jobs;
mod layers;
mod resuming;
mod stopping;

use std::fs;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::response::{IntoResponse, Response};
use clap::Parser;
use http::StatusCode;
use http::request::Parts;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::Semaphore;

use super::*;

/// Laid out as OpenAI does, with numbers and escapes that parsing would not give back.
const REPLY: &str = "{\n  \"z\": [\r\n    0.10000000000000000555,\n    -1E-7\n  ],\n  \"a\": \"  caf\\u00e9\\n\",\n  \
                     \"usage\": {\"prompt_tokens\": 10, \"completion_tokens\": 5}\n}\n";
const REPLY_ON_ONE_LINE: &str = r#"{"z": [0.10000000000000000555,-1E-7],"a": "  caf\u00e9\n","usage": {"prompt_tokens": 10, "completion_tokens": 5}}"#;

/// A folder, and a provider whose answer to a request depends on the first word of its prompt.
struct Bench {
    folder: TempDir,
    origin: String,
    seen: Arc<Mutex<Vec<(Parts, String)>>>,
    /// A prompt that starts with `slow` is answered only with a permit from here.
    release: Arc<Semaphore>,
}

fn chat(prompt: &str) -> Value {
    json!({"model": "gpt-4.1", "max_tokens": 1000, "messages": [{"role": "user", "content": prompt}]})
}

fn openai(id: &str, prompt: &str) -> String {
    json!({"custom_id": id, "method": "POST", "url": "/v1/chat/completions", "body": chat(prompt)}).to_string() + "\n"
}

fn anthropic(id: &str, prompt: &str) -> String {
    json!({"custom_id": id, "params": chat(prompt)}).to_string() + "\n"
}

fn bare(prompt: &str) -> String {
    chat(prompt).to_string() + "\n"
}

/// Each line's id is its prompt.
fn numbered(word: &str, count: usize) -> String {
    (1..=count).map(|n| format!("{word} {n}")).map(|prompt| openai(&prompt, &prompt)).collect()
}

fn prompt_of(body: &str) -> String {
    serde_json::from_str::<Value>(body).unwrap()["messages"][0]["content"].as_str().unwrap().into()
}

async fn answer(prompt: String, times_seen: usize, release: Arc<Semaphore>) -> Response {
    let error = |status: u16, code: &str| {
        let body = json!({"error": {"type": code, "message": format!("about {prompt}")}});
        (StatusCode::from_u16(status).unwrap(), [("x-should-retry", "false")], axum::Json(body)).into_response()
    };
    match prompt.split(' ').next().unwrap() {
        "dear" => return error(402, "billing_error"),
        "invalid" | "blocked" => return error(400, "invalid_request_error"),
        "forbidden" => return error(403, "permission_error"),
        "broke" if times_seen == 0 => return error(402, "billing_error"),
        "flaky" if times_seen == 0 => return error(500, "server_error"),
        "poison" => return StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        "huge" => return (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "86400")], "{}").into_response(),
        "html" => return (StatusCode::BAD_REQUEST, "<html>\n").into_response(),
        "slow" => release.acquire().await.unwrap().forget(),
        _ => {}
    }
    ([("content-type", "application/json"), ("x-request-id", "req_1")], REPLY).into_response()
}

async fn serve(app: Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    origin
}

async fn eventually(mut holds: impl FnMut() -> bool) {
    let waiting = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), waiting).await.unwrap();
}

impl Bench {
    async fn new(requests: impl AsRef<[u8]>) -> Self {
        let (seen, release) = (Arc::new(Mutex::new(Vec::<(Parts, String)>::new())), Arc::new(Semaphore::new(0)));
        let (log, permits) = (seen.clone(), release.clone());
        let origin = serve(Router::new().fallback(move |head: Parts, body: String| {
            let mut log = log.lock().unwrap();
            let times_seen = log.iter().filter(|(_, earlier)| *earlier == body).count();
            let prompt = prompt_of(&body);
            log.push((head, body));
            answer(prompt, times_seen, permits.clone())
        }));
        let bench = Self { folder: TempDir::new().unwrap(), origin: origin.await, seen, release };
        bench.write("requests", requests);
        bench
    }

    fn path(&self, name: &str) -> String {
        self.folder.path().join(name).to_str().unwrap().into()
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Gives the provider's URL, unless the flags say where to send.
    fn words(&self, flags: &[&str]) -> Vec<String> {
        let url = format!("--url={}/v1/chat/completions", self.origin);
        let url = Some(url).filter(|_| !flags.iter().any(|flag| ["--url", "--config"].contains(flag)));
        let fixed = ["batch".into(), self.path("requests"), self.path("results")];
        fixed.into_iter().chain(url).chain(flags.iter().map(|&flag| flag.into())).collect()
    }

    async fn run(&self, flags: &[&str]) -> Fallible<(Tally, Vec<String>)> {
        self.run_until(flags, &ProgressBar::hidden(), async || std::future::pending().await).await
    }

    async fn run_until(
        &self,
        flags: &[&str],
        bar: &ProgressBar,
        stop: impl AsyncFnMut(),
    ) -> Fallible<(Tally, Vec<String>)> {
        let mut warnings = Vec::new();
        let tally =
            run(&BatchArgs::parse_from(self.words(flags)), bar, &mut |warning| warnings.push(warning), || Ok(stop))
                .await?;
        Ok((tally, warnings))
    }

    fn results(&self) -> Vec<Value> {
        self.read("results").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The id and the status of each result in OpenAI's format, in order of id.
    fn statuses(&self) -> Vec<String> {
        let describe =
            |result: &Value| format!("{} {}", result["custom_id"].as_str().unwrap(), result["response"]["status_code"]);
        let mut statuses: Vec<_> = self.results().iter().map(describe).collect();
        statuses.sort();
        statuses
    }

    fn prompts(&self) -> Vec<String> {
        self.seen.lock().unwrap().iter().map(|(_, body)| prompt_of(body)).collect()
    }
}
