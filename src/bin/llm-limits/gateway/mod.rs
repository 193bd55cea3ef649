//! A reverse proxy made of the crate's layers: one base URL, provider keys kept on the server, one ledger.
//!
//! `docs/configuration.md` describes the configuration.

mod access;
mod browsers;
mod check;
mod download;
mod proxy;
#[cfg(unix)]
mod reload;
mod results_url;
mod server;
mod settings;
mod status;
mod telemetry;
mod tenants;
#[cfg(test)]
mod tests;
mod upload;
mod workers;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use tower::Layer;
use tower_llm_limits::{Config, ConfigError, JsonLines, LedgerLayer, LlmBuilder};

use self::proxy::Proxy;
use self::settings::Settings;
use self::status::Status;
use self::workers::Workers;
use crate::config::{self, Mistake};
use crate::signals;

const EXAMPLE: &str = r#"Example:
  llm-limits gateway gateway.toml
  llm-limits gateway --check gateway.toml

with this in gateway.toml:
  listen = "127.0.0.1:8080"
  ledger = "ledger.jsonl"

  [[routes]]
  name = "primary"
  provider = "openai"
  base_url = "https://api.openai.com"
  api_key_env = "OPENAI_API_KEY"

Then point an SDK's base URL at http://127.0.0.1:8080/v1, and a browser at http://127.0.0.1:8080/status.
SIGHUP reads the file again. RUST_LOG sets the log level."#;

/// Runs a reverse proxy that keeps any client's calls inside the rate limits
#[derive(Parser)]
#[command(after_help = EXAMPLE)]
pub(crate) struct GatewayArgs {
    /// The TOML configuration file
    config: PathBuf,
    /// Check the file and exit. It is safe beside a running gateway
    #[arg(long)]
    check: bool,
}

pub(crate) fn start(args: GatewayArgs) -> ExitCode {
    telemetry::start_logging();
    let outcome = match args.check {
        true => config::with_text(&args.config, check::check).map(|()| println!("{}: ok", args.config.display())),
        false => config::with_text(&args.config, |text| run(&args.config, text)),
    };
    let Err(message) = outcome else { return ExitCode::SUCCESS };
    eprintln!("gateway: {message}");
    ExitCode::FAILURE
}

fn layers(config: Config) -> Result<LlmBuilder, ConfigError> {
    Ok(config.into_builder()?.require_prices().trust_headers().relay())
}

/// Those of a gateway that serves, and so must keep the owners of its teams' objects.
fn serving_layers(config: Config, settings: &Settings) -> Result<LlmBuilder, ConfigError> {
    let builder = layers(config)?;
    Ok(if settings.keys.name_teams() { builder.expect_confined_calls() } else { builder })
}

fn run(path: &Path, text: &str) -> Result<(), Box<dyn Error>> {
    let settings = Settings::parse(text)?;
    settings.check_tenants()?;
    let ledger = settings.file.open_ledger()?;

    // This one accepts connections, reloads and talks to Redis.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let served = runtime.block_on(serve(path, settings, ledger.clone()));
    drop(runtime);
    ledger.iter().try_for_each(JsonLines::flush)?;
    served
}

async fn serve(path: &Path, settings: Settings, ledger: Option<JsonLines>) -> Result<(), Box<dyn Error>> {
    let metrics = telemetry::Exporter::install()?;
    let mut ledger = LedgerLayer::new((ledger, metrics.sink()));
    if let Some(environment) = &settings.file.environment {
        ledger = ledger.environment(environment);
    }
    let config = settings.file.layers.clone().state_by_default(config::state_beside(path));
    let layers = serving_layers(config, &settings)?.ledger(ledger).build()?;
    // Dropping them cancels what is still open, so that those calls reach the ledger before it is flushed.
    let workers = Workers::start()?;
    let upstream = layers.layer(workers.clients().await?);

    let unusable = |error| Mistake::new("listen", format!("cannot be used: {error}"));
    let listener = server::listen(settings.listen).map_err(unusable)?;
    let proxy = Arc::new(Proxy::new(upstream, metrics, Status::start(layers.clone()), settings));
    let mut stop_requested = signals::stop_requests()?;
    #[cfg(unix)]
    reload::on_hangup(path.to_owned(), layers.clone(), proxy.clone())?;
    println!("listening on {}", listener.local_addr()?);

    let open = server::serve_until(stop_requested(), listener, &workers, proxy.clone()).await;
    tokio::select! {
        biased;
        () = open.shutdown() => {}
        _ = tokio::time::timeout(proxy.settings().drain_time, stop_requested()) => {
            tracing::warn!("cutting the calls that are still open");
        }
    }
    Ok(config::save_counts(layers.limiter()).await?)
}
