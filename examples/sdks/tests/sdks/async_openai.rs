use async_openai::config::OpenAIConfig;
use async_openai::error::OpenAIError;
use async_openai::types::chat::{
    ChatCompletionRequestUserMessage, CreateChatCompletionRequest, CreateChatCompletionRequestArgs,
};
use futures_util::TryStreamExt;
use tokio::net::TcpSocket;
use tower::Layer;
use tower_llm_limits::{AsyncOpenAiService, LlmLayer, ReqwestService};

use crate::suite::{ApiError, Sdk};

type Client = async_openai::Client<OpenAIConfig>;

fn request(prompt: &str) -> CreateChatCompletionRequest {
    let message = ChatCompletionRequestUserMessage::from(prompt);
    CreateChatCompletionRequestArgs::default().model("gpt-4.1").messages([message.into()]).build().unwrap()
}

impl Sdk for Client {
    type StreamError = OpenAIError;

    fn connect(base_url: &str, layers: LlmLayer) -> Self {
        let stack = layers.layer(ReqwestService::new(reqwest::Client::new()));
        let config = OpenAIConfig::new().with_api_base(base_url).with_api_key("unused");
        Self::with_config(config).with_http_service(AsyncOpenAiService::new(stack))
    }

    async fn ask(&self, prompt: &str) -> Result<String, ApiError> {
        match self.chat().create(request(prompt)).await {
            Ok(reply) => Ok(reply.choices.into_iter().filter_map(|choice| choice.message.content).collect()),
            Err(OpenAIError::ApiError(error)) => {
                Err(ApiError { status: error.status_code.as_u16(), code: error.api_error.code.unwrap_or_default() })
            }
            Err(error) => panic!("not an API error: {error}"),
        }
    }

    async fn stream(&self, text: &mut String) -> Result<(), OpenAIError> {
        let mut stream = self.chat().create_stream(request("Hi")).await?;
        while let Some(chunk) = stream.try_next().await? {
            text.extend(chunk.choices.into_iter().filter_map(|choice| choice.delta.content));
        }
        Ok(())
    }
}

suite!(Client);

#[tokio::test]
async fn connect_error_keeps_its_type() {
    // Bound but not listening, so the port stays ours and refuses connections.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let client = Client::connect(&format!("http://{}/v1", socket.local_addr().unwrap()), LlmLayer::new());
    let error = client.chat().create(request("Hi")).await.unwrap_err();
    assert!(matches!(&error, OpenAIError::Reqwest(error) if error.is_connect()), "{error:?}");
}
