//! The layers over a hyper-util client: `cargo run --example hyper_client`.

mod local_provider;

use std::error::Error;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tower::{ServiceBuilder, ServiceExt};
use tower_llm_limits::sim::Fault;
use tower_llm_limits::{LlmLayer, ResponseExt};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = local_provider::start([Fault::RateRequests]).await?;

    let http = Client::builder(TokioExecutor::new()).build_http();
    let client = ServiceBuilder::new().layer(LlmLayer::new()).service(http);

    let body = Full::<Bytes>::from(r#"{"model":"gpt-4.1","messages":[{"role":"user","content":"Hi"}]}"#);
    let request = http::Request::post(url).header("content-type", "application/json").body(body)?;
    let response = client.oneshot(request).await?.error_for_refusal()?;
    let attempts = response.call_report().map_or(0, |report| report.record().attempt_count);
    println!("{} after {attempts} attempts", response.status());
    println!("{}", String::from_utf8_lossy(&response.collect().await?.to_bytes()));
    Ok(())
}
