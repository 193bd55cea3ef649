//! The layers under rig: `cargo run -p sdks --bin rig`.

use std::error::Error;

use reqwest_middleware::ClientBuilder;
use rig_core::completion::CompletionRequest;
use rig_core::providers::openai::OpenAIConfig;
use rig_reqwest::ReqwestMiddlewareClient;
use tower_llm_limits::LlmLayer;
use tower_llm_limits::sim::Fault;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let (provider, base_url) = sdks::local_provider([Fault::RateTokens]).await?;

    let http = ClientBuilder::new(reqwest::Client::new()).with(LlmLayer::new().into_middleware()).build();
    let openai = OpenAIConfig::new("unused").with_base_url(base_url).connect(ReqwestMiddlewareClient::from(http));

    let response = openai.completion("gpt-4.1").call(CompletionRequest::new("Hi")).await?;
    println!("{}\nThe provider saw {} attempts.", response.text(), provider.report().attempts());
    Ok(())
}
