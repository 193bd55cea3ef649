//! The layers under async-openai: `cargo run -p sdks --bin async_openai`.

use std::error::Error;

use async_openai::Client;
use async_openai::config::OpenAIConfig;
use async_openai::types::chat::{ChatCompletionRequestUserMessage, CreateChatCompletionRequestArgs};
use futures_util::TryStreamExt;
use tower::Layer;
use tower_llm_limits::sim::Fault;
use tower_llm_limits::{AsyncOpenAiService, LlmLayer, ReqwestService};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let (provider, base_url) = sdks::local_provider([Fault::RateTokens, Fault::ErrorBeforeOutput]).await?;

    let stack = LlmLayer::new().layer(ReqwestService::new(reqwest::Client::new()));
    let config = OpenAIConfig::new().with_api_base(base_url).with_api_key("unused");
    let client = Client::with_config(config).with_http_service(AsyncOpenAiService::new(stack));

    let hi = ChatCompletionRequestUserMessage::from("Hi");
    let request = CreateChatCompletionRequestArgs::default().model("gpt-4.1").messages([hi.into()]).build()?;
    let mut stream = client.chat().create_stream(request).await?;
    while let Some(chunk) = stream.try_next().await? {
        print!("{}", chunk.choices.into_iter().filter_map(|choice| choice.delta.content).collect::<String>());
    }
    println!("\nThe provider saw {} attempts.", provider.report().attempts());
    Ok(())
}
