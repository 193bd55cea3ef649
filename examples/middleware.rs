//! The layers as reqwest middleware, with other middleware before and after: `cargo run --example middleware`.

mod local_provider;

use std::error::Error;

use http::Extensions;
use reqwest_middleware::{ClientBuilder, Middleware, Next};
use serde_json::json;
use tower_llm_limits::sim::Fault;
use tower_llm_limits::{CallOptions, LlmLayer, ResponseExt};

struct Announce(&'static str);

#[async_trait::async_trait]
impl Middleware for Announce {
    async fn handle(
        &self,
        request: reqwest::Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        println!("{}", self.0);
        next.run(request, extensions).await
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = local_provider::start([Fault::RateTokens]).await?;

    let http = ClientBuilder::new(reqwest::Client::new())
        .with(Announce("before: once for each call"))
        .with(LlmLayer::new().into_middleware())
        .with(Announce("after: once for each attempt"))
        .build();

    let chat = json!({"model": "gpt-4.1", "messages": [{"role": "user", "content": "Hi"}]});
    let options = CallOptions::new().workload("demo").on_event(|event| println!("{event:?}"));
    let response = http.post(url).json(&chat).with_extension(options).send().await?.error_for_refusal()?;
    println!("{}", response.text().await?);
    Ok(())
}
