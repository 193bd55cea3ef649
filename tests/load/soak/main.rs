//! Soaks the gateway against the simulator on loopback, and fails if anything grows, lingers or goes unrecorded.
//!
//! ```sh
//! cargo build --release --all-features --example gateway --example simulator --example soak
//! ulimit -n 8192 && target/release/examples/soak
//! ```
//!
//! It reads `/proc`, so it needs Linux.

mod caller;
mod server;
mod verdict;

use std::error::Error;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use tokio::time::{Instant, sleep};

use crate::caller::Callers;
use crate::server::Server;
use crate::verdict::{Run, Sample};

type Outcome<T> = Result<T, Box<dyn Error>>;

/// Streams of about a minute. One attempt in eight fails, in every way that needs no person.
const SIMULATOR_FLAGS: &str = "--listen 127.0.0.1:0 --latency 1500ms --output-tokens 60 --tokens-per-second 1 \
    --stall 40s --fault overloaded=0.02,server-error=0.01,rate-unknown=0.002,invalid-request=0.01,\
    error-before-output=0.01,error-after-output=0.02,cut=0.03,stall-before-output=0.01,stall=0.01";
const SAMPLE_EVERY: Duration = Duration::from_secs(5);
/// reqwest looks for connections that have been idle for 90 s every 90 s.
const SETTLING_TIME: Duration = Duration::from_secs(200);

/// Soaks the gateway. The `gateway` and `simulator` programs must lie beside this one.
#[derive(Parser)]
struct Arguments {
    /// How long to keep the streams open
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u64).range(60..))]
    seconds: u64,
    /// How many streams to keep open, at least
    #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(u64).range(10..))]
    streams: u64,
    /// Seeds the faults and the hang-ups
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome<ExitCode> {
    let run = soak(&Arguments::parse()).await?;
    Ok(if run.judge() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn soak(&Arguments { seconds, streams, seed }: &Arguments) -> Outcome<Run> {
    let folder = tempfile::tempdir()?;
    let (config, ledger) = (folder.path().join("gateway.toml"), folder.path().join("ledger.jsonl"));
    let simulator = Server::start("simulator", format!("{SIMULATOR_FLAGS} --seed {seed}").split_whitespace())?;
    // Some slots are held by calls before their first output. More callers than slots keep a queue standing.
    let (slots, caller_count) = (streams * 115 / 100, streams * 120 / 100);
    let routes = ["primary", "spare"]
        .map(|name| format!("[[routes]]\nname = '{name}'\nprovider = 'openai'\nbase_url = '{}'\n", simulator.url));
    let head = format!(
        "listen = '127.0.0.1:0'\nledger = '{}'\naccount.concurrency = {slots}\nstream.idle_timeout = '10s'\n",
        ledger.display()
    );
    std::fs::write(&config, head + &routes.concat())?;
    let mut gateway = Server::start("gateway", [&config])?;
    let files_at_start = gateway.open_files()?;

    let (started, length) = (Instant::now(), Duration::from_secs(seconds));
    let callers = Arc::new(Callers::new(&gateway.url, started + length)?);
    let mut seeds = fastrand::Rng::with_seed(seed);
    let tasks: Vec<_> = (0..caller_count).map(|_| tokio::spawn(callers.clone().keep_calling(seeds.fork()))).collect();

    println!("second  streams  in flight  queued  RSS MiB  files");
    let mut samples = Vec::new();
    while started.elapsed() + SAMPLE_EVERY * 2 < length {
        sleep(SAMPLE_EVERY).await;
        let sample = Sample::take(&gateway, callers.open_streams()).await?;
        if samples.len() % 6 == 5 {
            println!("{:6}  {sample}", started.elapsed().as_secs());
        }
        samples.push(sample);
    }
    let calls = futures_util::future::try_join_all(tasks).await?.concat();
    drop(callers);

    let ended = Instant::now();
    while gateway.open_files()? > files_at_start && ended.elapsed() < SETTLING_TIME {
        sleep(Duration::from_secs(1)).await;
    }
    let at_rest = Sample::take(&gateway, 0).await?;
    println!("{:6}  {at_rest}", started.elapsed().as_secs());
    let provider = serde_json::from_str(&simulator.get("/report").await?)?;
    let stopped_cleanly = gateway.stop()?;
    let ledger = std::fs::read_to_string(ledger)?.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    Ok(Run { streams, files_at_start, samples, at_rest, calls, ledger, provider, stopped_cleanly })
}
