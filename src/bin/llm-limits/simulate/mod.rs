//! A simulated provider on a socket, for clients in any language. `GET /report` says what it has seen.

use std::error::Error;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{StatusCode, header::HOST};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::serve::ListenerExt;
use axum::{Json, Router};
use clap::Parser;
use serde::de::{DeserializeOwned, IntoDeserializer};
use tower::Layer;
use tower_llm_limits::sim::{Fault, ScriptedReply, Simulator, SimulatorBuilder, Vendor};

/// Runs a simulated provider, to try clients and limits with no key
///
/// No limit applies unless it is given. Durations look like 400ms, 2s or 3m. `GET /report` says what it has seen.
#[derive(Parser)]
#[command(after_help = "Examples:
  llm-limits simulate --provider openai --rpm 600 --tpm 60000
  llm-limits simulate --provider anthropic --fault cut=0.01,overloaded=0.05")]
pub(crate) struct SimulateArgs {
    /// openai, azure, anthropic, gemini, bedrock or silent
    #[arg(long, default_value = "openai", value_parser = named::<Vendor>)]
    provider: Vendor,
    /// Where to listen; port 0 picks a free one
    #[arg(long, default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Pass admitted calls to the real server at this origin
    #[arg(long, value_name = "URL")]
    upstream: Option<reqwest::Url>,
    /// Seeds every random choice
    #[arg(long, default_value_t = 0)]
    seed: u64,

    /// Requests a minute
    #[arg(long, help_heading = "Limits")]
    rpm: Option<u64>,
    /// How many of the minute's requests may come at once
    #[arg(long, help_heading = "Limits", requires = "rpm")]
    request_burst: Option<u64>,
    /// Tokens a minute (input tokens for Anthropic and Gemini)
    #[arg(long, visible_alias = "itpm", help_heading = "Limits")]
    tpm: Option<u64>,
    /// Output tokens a minute
    #[arg(long, help_heading = "Limits")]
    otpm: Option<u64>,
    /// Requests a day
    #[arg(long, help_heading = "Limits")]
    daily_requests: Option<u64>,
    /// Tokens a day
    #[arg(long, help_heading = "Limits")]
    daily_tokens: Option<u64>,
    /// Calls at once
    #[arg(long, help_heading = "Limits")]
    concurrency: Option<u64>,
    /// Tokens until the money runs out
    #[arg(long, help_heading = "Limits")]
    spend_cap: Option<u64>,
    /// The step by which input tokens a minute may grow
    #[arg(long, help_heading = "Limits")]
    acceleration: Option<u64>,
    /// The share of the limit that someone else asks for, such as 0.3 or 0.1-0.6
    #[arg(long, help_heading = "Limits", value_parser = share_range)]
    hidden_consumer: Option<(f64, f64)>,
    /// How often that share changes
    #[arg(long, help_heading = "Limits", default_value = "3m", value_parser = duration)]
    hidden_period: Duration,
    /// Prompt tokens that responses may report in a usage window
    #[arg(long, help_heading = "Limits")]
    prompt_token_limit: Option<u64>,
    /// Completion tokens that responses may report in a usage window
    #[arg(long, help_heading = "Limits")]
    completion_token_limit: Option<u64>,
    /// The length of that window
    #[arg(long, help_heading = "Limits", default_value = "60s", value_parser = duration)]
    usage_window: Duration,
    /// A file with the body of the 429 for those two limits
    #[arg(long, help_heading = "Limits", value_name = "FILE")]
    usage_limit_body: Option<PathBuf>,

    /// The longest delay on the way in
    #[arg(long, help_heading = "Replies", default_value = "20ms", value_parser = duration)]
    network_delay: Duration,
    /// The median time before output starts
    #[arg(long, help_heading = "Replies", default_value = "400ms", value_parser = duration)]
    latency: Duration,
    /// Its log-normal spread
    #[arg(long, help_heading = "Replies", default_value_t = 0.25, value_parser = between(0.0, 3.0))]
    latency_sigma: f64,
    /// How fast output comes
    #[arg(long, help_heading = "Replies", default_value_t = 80.0, value_parser = between(0.001, 1e9))]
    tokens_per_second: f64,
    /// The median length of output
    #[arg(long, help_heading = "Replies", default_value_t = 40)]
    output_tokens: u64,
    /// Its log-normal spread
    #[arg(long, help_heading = "Replies", default_value_t = 0.5, value_parser = between(0.0, 3.0))]
    output_sigma: f64,
    /// Bytes of prompt in a real token
    #[arg(long, help_heading = "Replies", default_value_t = 4.0, value_parser = between(1.0, 16.0))]
    bytes_per_token: f64,
    /// Makes the first reply call a tool, as in 'weather={"town":"Oslo"}'; repeat it for parallel calls
    #[arg(long, help_heading = "Replies", value_name = "NAME=JSON", value_parser = tool_call)]
    tool_call: Vec<(String, serde_json::Value)>,

    /// How long a batch job takes
    #[arg(long, help_heading = "Batches", default_value = "10s", value_parser = duration)]
    batch_time: Duration,
    /// When a batch job expires, except at Azure
    #[arg(long, help_heading = "Batches", default_value = "24h", value_parser = duration)]
    batch_expiry: Duration,
    /// Input tokens in unfinished jobs (requests for Anthropic)
    #[arg(long, help_heading = "Batches")]
    batch_queue: Option<u64>,

    /// Faults and their shares of calls, such as cut=0.01,overloaded=0.05
    #[arg(long, help_heading = "Faults", value_delimiter = ',', value_parser = fault_rate)]
    fault: Vec<(Fault, f64)>,
    /// Faults for the first calls, such as rate-tokens,ok,stall
    #[arg(long, help_heading = "Faults", value_delimiter = ',', value_parser = step)]
    script: Vec<ScriptStep>,
    /// The share of calls that get one of the provider's throttling or overload errors
    #[arg(long, help_heading = "Faults", default_value_t = 0.0, value_parser = between(0.0, 1.0))]
    throttling: f64,
    /// The wait that injected errors ask for; 0s for none
    #[arg(long, help_heading = "Faults", default_value = "1s", value_parser = duration)]
    fault_hint: Duration,
    /// How long a stall lasts before the connection breaks
    #[arg(long, help_heading = "Faults", default_value = "1h", value_parser = duration)]
    stall: Duration,
}

#[derive(Clone, Copy)]
struct ScriptStep(Option<Fault>);

fn named<T: DeserializeOwned>(text: &str) -> Result<T, serde::de::value::Error> {
    T::deserialize(text.trim().to_lowercase().replace('_', "-").into_deserializer())
}

fn step(text: &str) -> Result<ScriptStep, serde::de::value::Error> {
    Ok(ScriptStep(if text.trim().eq_ignore_ascii_case("ok") { None } else { Some(named(text)?) }))
}

fn duration(text: &str) -> Result<Duration, jiff::Error> {
    text.trim().parse::<jiff::SignedDuration>()?.try_into()
}

fn between(low: f64, high: f64) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let number = text.trim().parse().ok().filter(|number| (low..=high).contains(number));
        number.ok_or_else(|| format!("expected a number from {low} to {high}"))
    }
}

fn share_range(text: &str) -> Result<(f64, f64), String> {
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    Ok((between(0.0, 1.0)(low)?, between(0.0, 1.0)(high)?))
}

fn fault_rate(text: &str) -> Result<(Fault, f64), String> {
    let (name, share) = text.split_once('=').ok_or("expected NAME=SHARE, such as cut=0.01")?;
    Ok((named(name).map_err(|error| error.to_string())?, between(0.0, 1.0)(share)?))
}

fn tool_call(text: &str) -> Result<(String, serde_json::Value), String> {
    let (name, arguments) = text.split_once('=').ok_or("expected NAME=JSON")?;
    Ok((name.trim().to_owned(), arguments.parse().map_err(|error| format!("the arguments are not JSON: {error}"))?))
}

fn simulator(args: &SimulateArgs) -> Result<Simulator, String> {
    if args.throttling + args.fault.iter().map(|(_, share)| share).sum::<f64>() > 1.0 + 1e-9 {
        return Err("the shares in --fault and --throttling add up to more than 1".into());
    }
    let mut builder = Simulator::builder(args.provider)
        .seed(args.seed)
        .network_delay(args.network_delay)
        .latency(args.latency, args.latency_sigma)
        .tokens_per_second(args.tokens_per_second)
        .output_tokens(args.output_tokens, args.output_sigma)
        .bytes_per_token(args.bytes_per_token)
        .throttling(args.throttling)
        .fault_hint(args.fault_hint)
        .batch_time(args.batch_time)
        .batch_expiry(args.batch_expiry)
        .stall(args.stall);
    type Setter = fn(SimulatorBuilder, u64) -> SimulatorBuilder;
    let limits: [(Option<u64>, Setter); 10] = [
        (args.rpm, SimulatorBuilder::rpm),
        (args.request_burst, SimulatorBuilder::request_burst),
        (args.tpm, SimulatorBuilder::tpm),
        (args.otpm, SimulatorBuilder::otpm),
        (args.daily_requests, SimulatorBuilder::daily_requests),
        (args.daily_tokens, SimulatorBuilder::daily_tokens),
        (args.concurrency, SimulatorBuilder::concurrency),
        (args.batch_queue, SimulatorBuilder::batch_queue),
        (args.spend_cap, SimulatorBuilder::spend_cap),
        (args.acceleration, SimulatorBuilder::acceleration),
    ];
    for (limit, set) in limits {
        builder = limit.into_iter().fold(builder, set);
    }
    for &(fault, share) in &args.fault {
        builder = builder.fault_rate(fault, share);
    }
    if let Some((low, high)) = args.hidden_consumer {
        builder = builder.hidden_consumer(low, high, args.hidden_period);
    }
    let (prompt, completion) = (args.prompt_token_limit, args.completion_token_limit);
    if prompt.or(completion).is_some() {
        builder = builder.usage_limit(prompt.unwrap_or(u64::MAX), completion.unwrap_or(u64::MAX), args.usage_window);
    }
    if let Some(path) = &args.usage_limit_body {
        let body = std::fs::read(path).map_err(|error| format!("--usage-limit-body {}: {error}", path.display()))?;
        builder = builder.usage_limit_body(body);
    }
    let simulator = builder.build();
    simulator.script(args.script.iter().map(|step| step.0));
    let calls = args
        .tool_call
        .iter()
        .fold(ScriptedReply::new(), |reply, (name, arguments)| reply.tool_call(name, arguments.clone()));
    simulator.script_replies((!args.tool_call.is_empty()).then_some(calls));
    Ok(simulator)
}

async fn forward(client: reqwest::Client, mut url: reqwest::Url, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    url.set_path(head.uri.path());
    url.set_query(head.uri.query());
    head.headers.remove(HOST);
    let body = reqwest::Body::wrap_stream(body.into_data_stream());
    match client.request(head.method, url).headers(head.headers).body(body).send().await {
        Ok(response) => http::Response::from(response).map(Body::new),
        Err(error) => (StatusCode::BAD_GATEWAY, error.without_url().to_string()).into_response(),
    }
}

async fn serve(args: SimulateArgs) -> Result<(), Box<dyn Error>> {
    let simulator = simulator(&args)?;
    let reporter = simulator.clone();
    let app = Router::new().route("/report", get(move || std::future::ready(Json(reporter.report()))));
    let app = match args.upstream {
        Some(url) => {
            let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).build()?;
            let server = Router::new().fallback(move |request| forward(client.clone(), url.clone(), request));
            app.fallback_service(simulator.layer(server))
        }
        None => app.fallback_service(simulator),
    };
    let listener = tokio::net::TcpListener::bind(args.listen).await;
    let listener = listener.map_err(|error| format!("--listen {}: {error}", args.listen))?;
    println!("listening on {}", listener.local_addr()?);
    // Without this, the kernel holds small events back and bunches them.
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    Ok(axum::serve(listener, app).await?)
}

#[tokio::main]
pub(crate) async fn start(args: SimulateArgs) -> ExitCode {
    let Err(error) = serve(args).await else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
