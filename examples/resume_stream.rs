//! A caller that restarts or continues an interrupted stream on purpose: `cargo run --example resume_stream`.
//!
//! The layers never do this for you, because only you know whether the output so far can be kept.

mod local_provider;

use std::error::Error;

use futures_util::StreamExt;
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use serde_json::{Value, json};
use sse_stream::SseStream;
use tower_llm_limits::sim::Fault;
use tower_llm_limits::{BodyError, LlmLayer, ResponseExt};

const MOST_CALLS: usize = 3;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = local_provider::start([Fault::Cut]).await?;
    let http = ClientBuilder::new(reqwest::Client::new()).with(LlmLayer::new().into_middleware()).build();

    let mut answer = String::new();
    for _ in 0..MOST_CALLS {
        let Err(error) = stream_into(&mut answer, &http, &url).await else {
            println!("finished, with {} bytes of text", answer.len());
            return Ok(());
        };
        let Some(interruption) = BodyError::find(&*error) else { return Err(error) };
        if interruption.delivered().tool_call() {
            // Half of a tool call's arguments cannot be continued.
            println!("{interruption}; starting again");
            answer.clear();
        } else {
            println!("{interruption}; continuing after {} bytes of text", answer.len());
        }
    }
    Err("the stream was interrupted every time".into())
}

/// Adds the model's text to `answer`, and asks it to go on from whatever is there already.
async fn stream_into(answer: &mut String, http: &ClientWithMiddleware, url: &str) -> Result<(), Box<dyn Error>> {
    let mut messages = vec![json!({"role": "user", "content": "Tell me a story."})];
    if !answer.is_empty() {
        messages.push(json!({"role": "assistant", "content": answer}));
        messages.push(json!({"role": "user", "content": "Go on from exactly where you stopped."}));
    }
    let chat = json!({"model": "gpt-4.1", "stream": true, "messages": messages});
    let response = http.post(url).json(&chat).send().await?.error_for_refusal()?.error_for_status()?;

    let mut events = SseStream::new(reqwest::Body::from(response));
    while let Some(event) = events.next().await {
        let data = match event {
            Ok(event) => event.data.unwrap_or_default(),
            Err(sse_stream::Error::Body(error)) => return Err(error),
            Err(error) => return Err(error.into()),
        };
        let chunk: Value = serde_json::from_str(&data).unwrap_or_default();
        answer.push_str(chunk["choices"][0]["delta"]["content"].as_str().unwrap_or_default());
    }
    Ok(())
}
