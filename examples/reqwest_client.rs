//! The layers stacked by hand over a `reqwest::Client`: `cargo run --example reqwest_client`.

mod local_provider;

use std::error::Error;

use http_body_util::BodyExt;
use tower::{ServiceBuilder, ServiceExt};
use tower_llm_limits::sim::Fault;
use tower_llm_limits::{
    Body, ClassifiedRetryLayer, Entry, LedgerLayer, Limits, RateLimitLayer, ReqwestService, StreamGuardLayer,
    TokenReservationLayer,
};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = local_provider::start([Fault::ErrorBeforeOutput]).await?;

    let client = ServiceBuilder::new()
        .layer(LedgerLayer::new(|entry: &Entry| println!("{}", serde_json::json!(entry))))
        .layer(ClassifiedRetryLayer::new())
        .layer(TokenReservationLayer::new())
        .layer(RateLimitLayer::new(Limits::new().rpm(500).tpm(30_000)))
        .layer(StreamGuardLayer::new())
        .service(ReqwestService::new(reqwest::Client::new()));

    let body = Body::from(r#"{"model":"gpt-4.1","stream":true,"messages":[{"role":"user","content":"Hi"}]}"#);
    let request = http::Request::post(url).header("content-type", "application/json").body(body)?;
    let events = client.oneshot(request).await?.collect().await?.to_bytes();
    println!("{} bytes of events, all from the attempt that succeeded", events.len());
    Ok(())
}
