//! What goes on the wire: replies in the format of the request's API, headers and errors in the vendor's.

mod anthropic;
mod bedrock;
mod chat;
pub(super) mod errors;
mod gemini;
pub(super) mod headers;
mod responses;

use std::ops::Range;

use serde_json::Value;

use super::request::{Api, SimCall};
use super::scripted::{ScriptedReply, ToolCall};
use super::vendor::Input;

/// One token each, at four bytes a token.
const WORDS: [&str; 8] = ["the ", "sky ", "was ", "red ", "and ", "our ", "sea ", "ran "];

pub(super) struct Reply<'a> {
    pub(super) call: &'a SimCall,
    pub(super) id: u64,
    pub(super) created: u64,
    pub(super) input: Input,
    /// Tokens in each choice.
    pub(super) length: u64,
    pub(super) script: Option<&'a ScriptedReply>,
}

/// `sent` is the number of output events so far.
impl Reply<'_> {
    pub(super) fn whole(&self) -> Value {
        match self.call.api {
            Api::Chat | Api::Completions => chat::whole(self),
            Api::Embeddings => chat::embeddings(self),
            Api::Responses => responses::whole(self),
            Api::Messages | Api::Invoke => anthropic::whole(self),
            Api::GeminiSse | Api::GeminiArray => gemini::whole(self),
            Api::Converse => bedrock::whole(self),
        }
    }

    pub(super) fn stream_type(&self) -> &'static str {
        match self.call.api {
            Api::GeminiArray => "application/json",
            Api::Converse | Api::Invoke => "application/vnd.amazon.eventstream",
            _ => "text/event-stream; charset=utf-8",
        }
    }

    pub(super) fn preamble(&self) -> Vec<u8> {
        match self.call.api {
            Api::Chat | Api::Completions | Api::Embeddings => chat::preamble(self),
            Api::Responses => responses::preamble(self),
            Api::Messages => named_events(anthropic::preamble(self)),
            Api::Invoke => bedrock::chunks(anthropic::preamble(self)),
            Api::GeminiSse => Vec::new(),
            Api::GeminiArray => b"[".to_vec(),
            Api::Converse => bedrock::preamble(),
        }
    }

    pub(super) fn delta(&self, tokens: Range<u64>, sent: u64) -> Option<Vec<u8>> {
        let text = Some(self.text_of(tokens.clone())).filter(|text| !text.is_empty())?;
        Some(match self.call.api {
            Api::Chat | Api::Completions | Api::Embeddings => chat::delta(self, &text),
            Api::Responses => responses::delta(self, &text, sent),
            Api::Messages => named_events([anthropic::delta(&text)]),
            Api::Invoke => bedrock::chunks([anthropic::delta(&text)]),
            Api::GeminiSse | Api::GeminiArray => gemini::delta(self, &text, tokens.end, sent),
            Api::Converse => bedrock::delta(&text),
        })
    }

    pub(super) fn ending(&self, sent: u64) -> Vec<u8> {
        match self.call.api {
            Api::Chat | Api::Completions | Api::Embeddings => chat::ending(self),
            Api::Responses => responses::ending(self, sent),
            Api::Messages => named_events(anthropic::ending(self)),
            Api::Invoke => bedrock::invoke_ending(self, anthropic::ending(self)),
            Api::GeminiSse | Api::GeminiArray => gemini::ending(self, sent),
            Api::Converse => bedrock::ending(self),
        }
    }

    pub(super) fn error(&self, sent: u64) -> Vec<u8> {
        match self.call.api {
            Api::Chat | Api::Completions | Api::Embeddings => chat::error(),
            Api::Responses => responses::error(self, sent),
            Api::Messages => named_events([anthropic::error()]),
            Api::GeminiSse | Api::GeminiArray => gemini::error(self, sent),
            Api::Converse | Api::Invoke => bedrock::error(),
        }
    }

    fn with_tier(&self, key: &str, mut object: Value) -> Value {
        if self.call.flex {
            object[key] = "flex".into();
        }
        object
    }

    fn text(&self) -> String {
        self.text_of(0..self.length)
    }

    fn text_of(&self, tokens: Range<u64>) -> String {
        match self.script {
            Some(script) => script.text_of(tokens).to_owned(),
            None => words(tokens),
        }
    }

    /// A reply that only calls tools has no block of text, not even an empty one.
    fn has_text(&self) -> bool {
        self.script.is_none_or(|script| !script.text.is_empty() || script.tool_calls.is_empty())
    }

    /// Each with its position among the reply's blocks, and an id.
    fn tool_calls(&self) -> impl Iterator<Item = (usize, String, &ToolCall)> {
        let calls = self.script.filter(|_| self.call.api != Api::Completions).into_iter();
        let calls = (usize::from(self.has_text())..).zip(calls.flat_map(|script| &script.tool_calls));
        calls.map(|(block, call)| (block, format!("call_sim{}_{block}", self.id), call))
    }

    /// Like [`Self::stop`], where the API has a word for a reply that calls tools.
    fn stop_reason(&self, [natural, capped, tools]: [&'static str; 3]) -> &'static str {
        if self.tool_calls().next().is_some() { tools } else { self.stop(natural, capped) }
    }

    fn output(&self) -> u64 {
        self.length * self.call.copies
    }

    /// Picks the API's word for output that ended by itself, or at the cap.
    fn stop<T>(&self, natural: T, capped: T) -> T {
        if self.call.cap == Some(self.length) && self.script.is_none() { capped } else { natural }
    }
}

fn words(tokens: Range<u64>) -> String {
    tokens.map(|token| WORDS[token as usize % WORDS.len()]).collect()
}

/// Server-sent events, each named after its `type`.
fn named_events(events: impl IntoIterator<Item = Value>) -> Vec<u8> {
    let frame = |event: Value| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap_or_default());
    events.into_iter().map(frame).collect::<String>().into_bytes()
}
