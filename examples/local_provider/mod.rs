//! A simulated OpenAI on a loopback port, so that the examples need no key or network.

use tokio::net::TcpListener;
use tower_llm_limits::sim::{Fault, Simulator, Vendor};

/// Returns the URL of its Chat endpoint. The first calls meet `faults`, one each.
pub(crate) async fn start(faults: impl IntoIterator<Item = Fault>) -> std::io::Result<String> {
    let provider = Simulator::builder(Vendor::OpenAi).output_tokens(30, 0.0).build();
    provider.script(faults);
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/v1/chat/completions", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback_service(provider)).into_future());
    Ok(url)
}
