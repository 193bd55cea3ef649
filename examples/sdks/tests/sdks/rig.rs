use futures_util::TryStreamExt;
use reqwest_middleware::ClientBuilder;
use rig_core::DynModel;
use rig_core::completion::CompletionRequest;
use rig_core::error::ProviderError;
use rig_core::operation::Completion;
use rig_core::providers::openai::OpenAIConfig;
use rig_core::streaming::{Item, StreamEvent};
use rig_reqwest::ReqwestMiddlewareClient;
use tower_llm_limits::LlmLayer;

use crate::suite::{ApiError, Sdk};

/// rig's OpenAI model, over Chat Completions or else the Responses API.
struct Model<const CHAT: bool>(DynModel<Completion>);

impl<const CHAT: bool> Sdk for Model<CHAT> {
    type StreamError = ProviderError;

    fn connect(base_url: &str, layers: LlmLayer) -> Self {
        let http = ClientBuilder::new(reqwest::Client::new()).with(layers.into_middleware()).build();
        let openai = OpenAIConfig::new("unused").with_base_url(base_url).connect(ReqwestMiddlewareClient::from(http));
        Self(if CHAT { openai.chat("gpt-4.1").erase() } else { openai.responses("gpt-4.1").erase() })
    }

    async fn ask(&self, prompt: &str) -> Result<String, ApiError> {
        self.0.call(CompletionRequest::new(prompt)).await.map(|reply| reply.text()).map_err(|error| {
            let status = error.provider_response_status().unwrap_or_else(|| panic!("not an API error: {error}"));
            let body = error.provider_response_json().unwrap().unwrap();
            ApiError { status: status.as_u16(), code: body["error"]["code"].as_str().unwrap_or_default().into() }
        })
    }

    async fn stream(&self, whole: &mut String) -> Result<(), ProviderError> {
        let mut stream = self.0.stream(CompletionRequest::new("Hi"))?;
        while let Some(item) = stream.try_next().await? {
            if let Item::Event(StreamEvent::Text { text, .. }) = item {
                whole.push_str(&text);
            }
        }
        Ok(())
    }
}

mod chat {
    suite!(super::Model<true>);
}

mod responses {
    suite!(super::Model<false>);
}
