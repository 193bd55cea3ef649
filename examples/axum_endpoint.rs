//! The layers in front of an app's own LLM endpoint: `cargo run --example axum_endpoint`.

use std::error::Error;
use std::time::Duration;

use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tower_llm_limits::{Limiter, Limits, LlmLayer};

/// Stands in for a handler that calls a model. The usage in its answer settles the reservation.
async fn answer() -> Json<Value> {
    Json(
        json!({"choices": [{"message": {"content": "Hello."}}], "usage": {"prompt_tokens": 9, "completion_tokens": 390}}),
    )
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    // Callers choose the model, and each model is a pool of its own, so the limit is set on the whole account.
    let limiter = Limiter::builder().account(Limits::new().tpm(1_000)).build()?;
    let layers = LlmLayer::builder().rate_limit(limiter).max_wait(Duration::from_secs(2)).build()?;
    let app = Router::new().route("/v1/chat/completions", post(answer)).layer(layers);

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/v1/chat/completions", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, app).into_future());

    let chat = json!({"model": "ours", "max_tokens": 400, "messages": [{"role": "user", "content": "Hi"}]});
    for _ in 0..3 {
        let response = reqwest::Client::new().post(&url).json(&chat).send().await?;
        println!("{} {}", response.status(), response.text().await?);
    }
    Ok(())
}
