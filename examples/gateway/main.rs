//! A reverse proxy made of the crate's layers: one base URL, provider keys kept on the server, one ledger.
//!
//! ```sh
//! cargo run --release --all-features --example gateway -- examples/gateway/gateway.toml
//! ```
//!
//! `docs/gateway.md` describes the configuration.

mod mistake;
mod proxy;
mod settings;
mod telemetry;
#[cfg(test)]
mod tests;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use axum::serve::ListenerExt;
use clap::Parser;
use tokio::net::{TcpListener, TcpSocket};
use tower::ServiceBuilder;
use tower_llm_limits::{JsonLines, LedgerLayer, ReqwestService};

use crate::mistake::Mistake;
use crate::proxy::Proxy;
use crate::settings::Settings;

/// With thousands of streams open, glibc's heap keeps fragmenting, and grows by a few percent every few minutes.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How long calls under way may take to end after a request to stop.
const DRAIN_TIME: Duration = Duration::from_secs(30);

/// A reverse proxy that keeps LLM calls inside the providers' rate limits.
#[derive(Parser)]
struct Arguments {
    /// The TOML configuration file.
    config: PathBuf,
}

fn main() -> ExitCode {
    start(&Arguments::parse().config)
}

fn start(config: &Path) -> ExitCode {
    telemetry::start_logging();
    let outcome = std::fs::read_to_string(config).map_err(|error| error.to_string());
    let Err(message) = outcome.and_then(|text| run(&text).map_err(|error| mistake::explain(&text, &*error))) else {
        return ExitCode::SUCCESS;
    };
    eprintln!("gateway: {}: {message}", config.display());
    ExitCode::FAILURE
}

fn run(config: &str) -> Result<(), Box<dyn Error>> {
    let settings = Settings::parse(config)?;
    let ledger = settings.ledger.as_ref().map(JsonLines::open).transpose();
    let ledger = ledger.map_err(|error| Mistake::new("ledger", format!("cannot be opened: {error}")))?;

    // Dropping the runtime cancels what is still open, so that those calls reach the ledger before it is flushed.
    let served = tokio::runtime::Runtime::new()?.block_on(serve(settings, ledger.clone()));
    ledger.iter().try_for_each(JsonLines::flush)?;
    served
}

async fn serve(settings: Settings, ledger: Option<JsonLines>) -> Result<(), Box<dyn Error>> {
    let metrics = telemetry::Exporter::install()?;
    let mut ledger = LedgerLayer::new((ledger, metrics.sink()));
    if let Some(environment) = &settings.environment {
        ledger = ledger.environment(environment);
    }
    let layers = settings.layers.into_builder()?.trust_headers().errors_as_responses().ledger(ledger).build()?;
    let limiter = layers.limiter().clone();
    let metrics = metrics.route(limiter.clone());

    // A redirect would carry a provider's key to an origin that is not configured.
    let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
    let client = client.connect_timeout(Duration::from_secs(10)).build()?;
    let upstream = ServiceBuilder::new().layer(layers).service(ReqwestService::new(client));
    let app = Proxy::new(upstream, settings.caller_key).router(metrics);

    let listener =
        listen(settings.listen).map_err(|error| Mistake::new("listen", format!("cannot be used: {error}")))?;
    let mut stop_requested = stop_requests()?;
    println!("listening on {}", listener.local_addr()?);
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    let (stop_accepting, stopped) = tokio::sync::oneshot::channel();
    let server = axum::serve(listener, app).with_graceful_shutdown(async { stopped.await.unwrap_or(()) });
    let out_of_patience = async {
        stop_requested().await;
        stop_accepting.send(()).ok();
        tokio::time::timeout(DRAIN_TIME, stop_requested()).await.ok();
    };
    tokio::select! {
        served = server => served?,
        () = out_of_patience => tracing::warn!("cutting the calls that are still open"),
    }
    limiter.flush().await;
    Ok(())
}

/// A batch opens thousands of connections at once, which overflows the default backlog.
fn listen(address: std::net::SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(4096)
}

#[cfg(unix)]
fn stop_requests() -> std::io::Result<impl AsyncFnMut()> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move || {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    })
}

#[cfg(not(unix))]
fn stop_requests() -> std::io::Result<impl AsyncFnMut()> {
    Ok(async || drop(tokio::signal::ctrl_c().await))
}
