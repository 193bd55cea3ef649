//! One batch, sent through plain retries and through `LlmLayer`, to a simulated OpenAI. It needs no key or network.
//!
//! `cargo run --example quickstart`

use std::convert::Infallible;
use std::error::Error;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use bytes::Bytes;
use clap::Parser;
use futures_util::future::join_all;
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use serde_json::{Value, json};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_llm_limits::LlmLayer;
use tower_llm_limits::sim::{SimBody, Simulator, Vendor};

const TOKENS_A_MINUTE: u64 = 240_000;
const CALLS: u64 = 300;
const MAX_TOKENS: u64 = 1_000;
const KEY_VARIABLE: &str = "LLM_API_KEY";

type Call = Request<Full<Bytes>>;

/// Compares plain retries with LlmLayer on a simulated provider, or sends a few calls to a real one.
#[derive(Parser)]
struct Args {
    /// A real API with Chat Completions, such as https://api.openai.com/v1. Its key, if any, goes in LLM_API_KEY
    #[arg(long, requires = "model")]
    base_url: Option<reqwest::Url>,
    /// The model to ask there
    #[arg(long, requires = "base_url")]
    model: Option<String>,
}

#[tokio::main]
async fn main() -> ExitCode {
    let args = Args::parse();
    let outcome = match args.base_url.zip(args.model) {
        Some((base_url, model)) => call_real_api(base_url, &model).await,
        None => compare().await,
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    let causes = std::iter::successors(Some(&*error), |&error| error.source());
    eprintln!("error: {}", causes.map(ToString::to_string).collect::<Vec<_>>().join(": "));
    ExitCode::FAILURE
}

fn chat(model: &str, prompt: &str, cap: u64) -> Value {
    json!({"model": model, "max_completion_tokens": cap, "messages": [{"role": "user", "content": prompt}]})
}

async fn compare() -> Result<(), Box<dyn Error>> {
    println!(
        "{CALLS} calls of {MAX_TOKENS} tokens at once, to a simulated OpenAI that allows {TOKENS_A_MINUTE} a minute."
    );
    println!("Each client has an account of its own, and neither is told the limit. This takes about 25 seconds.\n");
    let accounts = [(); 2].map(|()| Simulator::builder(Vendor::OpenAi).rpm(5_000).tpm(TOKENS_A_MINUTE).build());
    let plain = service_fn(|call| plain_retries(accounts[0].clone(), call));
    let layered = LlmLayer::new().layer(accounts[1].clone());

    let names = ["plain retries", "LlmLayer"];
    let (bars, style) = (MultiProgress::new(), ProgressStyle::with_template("{prefix:14} {bar:40} {pos}/{len} {msg}")?);
    let [first, second] =
        names.map(|name| bars.add(ProgressBar::new(CALLS).with_style(style.clone()).with_prefix(name)));
    let results = <[_; 2]>::from(tokio::join!(send_batch(plain, first), send_batch(layered, second)));
    bars.clear()?;

    println!("{:14} {:>7} {:>7} {:>6} {:>7} {:>11}", "", "served", "failed", "429s", "time", "quota used");
    for ((name, (served, time)), account) in names.into_iter().zip(results).zip(&accounts) {
        let report = account.report();
        let (failed, throttled, used) = (CALLS - served, report.throttled(), report.quota_use().unwrap_or(0.0) * 100.0);
        println!("{name:14} {served:>7} {failed:>7} {throttled:>6} {:>5.1} s {used:>10.0}%", time.as_secs_f64());
    }
    println!("\nQuota used is over the whole run.");
    Ok(())
}

/// How many calls were served, and how long the batch took.
async fn send_batch<S, B>(client: S, bar: ProgressBar) -> (u64, Duration)
where
    S: Service<Call, Response = Response<B>, Error = Infallible> + Clone,
{
    let (start, failed) = (Instant::now(), std::cell::Cell::new(0));
    let send = async |number| {
        let body = chat("gpt-4.1", &format!("Summarise ticket {number}."), MAX_TOKENS).to_string();
        let call =
            Request::post("https://api.openai.com/v1/chat/completions").header("content-type", "application/json");
        let Ok(response) = client.clone().oneshot(call.body(body.into()).expect("a valid request")).await;
        if response.status().is_success() {
            bar.inc(1);
        } else {
            failed.set(failed.get() + 1);
            bar.set_message(format!("({} failed)", failed.get()));
        }
    };
    join_all((0..CALLS).map(send)).await;
    bar.abandon();
    (CALLS - failed.get(), start.elapsed())
}

/// What the official SDKs do: wait as told, and try twice more.
async fn plain_retries(provider: Simulator, call: Call) -> Result<Response<SimBody>, Infallible> {
    for _ in 0..2 {
        let response = provider.clone().oneshot(call.clone()).await?;
        if response.status() != StatusCode::TOO_MANY_REQUESTS {
            return Ok(response);
        }
        let hint = response.headers().get("retry-after").and_then(|value| value.to_str().ok()?.parse().ok());
        tokio::time::sleep(Duration::from_secs(hint.unwrap_or(1))).await;
    }
    provider.oneshot(call).await
}

async fn call_real_api(mut url: reqwest::Url, model: &str) -> Result<(), Box<dyn Error>> {
    if !matches!(url.scheme(), "http" | "https") {
        return Err("--base-url must start with http:// or https://".into());
    }
    if url.scheme() == "https" && !cfg!(feature = "tls") {
        return Err("https needs TLS, so run it with `cargo run --features tls --example quickstart -- ...`".into());
    }
    let base = url.path().trim_end_matches('/').trim_end_matches("/chat/completions");
    url.set_path(&format!("{}/chat/completions", if base.is_empty() { "/v1" } else { base }));

    let http =
        reqwest_middleware::ClientBuilder::new(reqwest::Client::new()).with(LlmLayer::new().into_middleware()).build();

    let key = std::env::var(KEY_VARIABLE).ok();
    let ask = async |thing| -> Result<(), Box<dyn Error>> {
        let (start, prompt) = (Instant::now(), format!("Name one {thing}."));
        let request = http.post(url.clone()).json(&chat(model, &prompt, 40));
        let response = key.iter().fold(request, |request, key| request.bearer_auth(key.trim())).send().await?;
        let status = response.status();
        if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return Err(format!("{status}: put a valid key in {KEY_VARIABLE}").into());
        } else if !status.is_success() {
            return Err(format!("{status}: {}", response.text().await?).into());
        }
        let reply: Value = response.json().await?;
        let (text, tokens) = (&reply["choices"][0]["message"]["content"], &reply["usage"]["total_tokens"]);
        println!("{prompt:20} {:.1} s, {tokens} tokens: {text}", start.elapsed().as_secs_f64());
        Ok(())
    };
    join_all(["colour", "river", "planet", "fruit", "instrument"].map(ask)).await.into_iter().collect()
}
