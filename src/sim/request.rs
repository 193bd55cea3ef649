//! What the simulator reads from a request.

use std::pin::pin;

use bytes::{BufMut, Bytes};
use http::request::Parts;
use http_body::Body;
use serde_json::Value;
use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_64_with_seed};

use super::Fault;

pub(super) const MAX_BODY: usize = 32 << 20;
const MAX_COPIES: u64 = 128;
const MAX_EMBEDDINGS: usize = 2048;
const MEDIA_TOKENS: u64 = 765;
/// In the order that they enter a cached prefix.
const PROMPT_FIELDS: [&str; 9] =
    ["tools", "toolConfig", "system", "systemInstruction", "instructions", "messages", "contents", "input", "prompt"];
const MEDIA_FIELDS: [&str; 10] = [
    "image_url",
    "input_audio",
    "file",
    "file_data",
    "source",
    "image",
    "document",
    "inlineData",
    "inline_data",
    "fileData",
];
const CAP_FIELDS: [&str; 5] = [
    "/max_completion_tokens",
    "/max_tokens",
    "/max_output_tokens",
    "/generationConfig/maxOutputTokens",
    "/inferenceConfig/maxTokens",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Api {
    #[default]
    Chat,
    Completions,
    Embeddings,
    Responses,
    Messages,
    GeminiSse,
    GeminiArray,
    Converse,
    Invoke,
}

/// A place where a cached prefix can end.
#[derive(Clone, Copy, Debug)]
pub(super) struct Prefix {
    pub(super) hash: u64,
    pub(super) size: PromptSize,
    pub(super) marked: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct PromptSize {
    text_bytes: u64,
    /// Tokens that do not depend on the tokenizer: media, token arrays and the framing of messages.
    fixed: u64,
}

impl PromptSize {
    pub(super) fn tokens(self, bytes_per_token: f64) -> u64 {
        (self.text_bytes as f64 / bytes_per_token) as u64 + self.fixed
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct SimCall {
    pub(super) api: Api,
    pub(super) model: String,
    pub(super) stream: bool,
    pub(super) stream_usage: bool,
    pub(super) base64: bool,
    pub(super) flex: bool,
    pub(super) cap: Option<u64>,
    pub(super) copies: u64,
    pub(super) size: PromptSize,
    /// A quarter of the text's bytes, without tool schemas.
    pub(super) estimate: u64,
    pub(super) tool_bytes: u64,
    pub(super) prefixes: Vec<Prefix>,
}

/// Why a request was not read.
pub(super) type UnreadRequest = (Fault, &'static str);

pub(super) async fn collect<B: Body>(body: B, most: usize) -> Result<Bytes, UnreadRequest> {
    let (mut body, mut all) = (pin!(body), Vec::new());
    loop {
        let Some(frame) = std::future::poll_fn(|cx| body.as_mut().poll_frame(cx)).await else { return Ok(all.into()) };
        if let Ok(data) = frame.map_err(|_| (Fault::InvalidRequest, "The request body broke off."))?.into_data() {
            if all.len() + bytes::Buf::remaining(&data) > most {
                return Err((
                    Fault::InvalidRequest,
                    "The body is above the simulator's limit of 32 MiB, or 256 MiB for a batch.",
                ));
            }
            all.put(data);
        }
    }
}

/// The same for a request and its retries.
pub(super) fn fingerprint(head: &Parts, body: &[u8]) -> u64 {
    xxh3_64_with_seed(body, xxh3_64(head.uri.path().as_bytes()))
}

impl SimCall {
    /// A line of a batch, which has no tier of its own.
    pub(super) fn in_batch(path: &str, body: &Value) -> Result<Self, UnreadRequest> {
        let head = http::Request::post(path).body(()).map_err(|_| (Fault::NotFound, "The url is not a path."))?;
        let call = Self::read(&head.into_parts().0, body.to_string().as_bytes())?;
        Ok(Self { flex: false, prefixes: Vec::new(), ..call })
    }

    pub(super) fn read(head: &Parts, body: &[u8]) -> Result<Self, UnreadRequest> {
        let path = head.uri.path().trim_end_matches('/');
        let verb = path.rsplit(['/', ':']).next().unwrap_or_default();
        let sse = head.uri.query().is_some_and(|query| query.split('&').any(|pair| pair == "alt=sse"));
        let (api, streamed_path) = match verb {
            "completions" if path.ends_with("/chat/completions") => (Api::Chat, None),
            "completions" => (Api::Completions, None),
            "embeddings" => (Api::Embeddings, Some(false)),
            "responses" => (Api::Responses, None),
            "messages" | "rawPredict" | "streamRawPredict" => (Api::Messages, None),
            "generateContent" => (Api::GeminiArray, Some(false)),
            "streamGenerateContent" => (if sse { Api::GeminiSse } else { Api::GeminiArray }, Some(true)),
            "converse" | "converse-stream" => (Api::Converse, Some(verb != "converse")),
            "invoke" | "invoke-with-response-stream" => (Api::Invoke, Some(verb != "invoke")),
            _ => return Err((Fault::NotFound, "The simulator has no API at this path.")),
        };
        let json: Value =
            serde_json::from_slice(body).map_err(|_| (Fault::InvalidRequest, "The request body is not JSON."))?;
        if !["messages", "contents", "input", "prompt"].iter().any(|field| json.get(field).is_some()) {
            return Err((Fault::InvalidRequest, "The request has no messages, contents, input or prompt."));
        }
        let model = model_in(path).or_else(|| json["model"].as_str().map(str::to_owned));
        let model = model.ok_or((Fault::InvalidRequest, "The request names no model."))?;
        let number = |pointers: &[&str]| pointers.iter().find_map(|pointer| json.pointer(pointer)?.as_u64());
        let cap = number(&CAP_FIELDS).or((api == Api::Completions).then_some(16));
        if cap.is_none() && matches!(api, Api::Messages | Api::Invoke) {
            return Err((Fault::InvalidRequest, "max_tokens: Field required"));
        }
        let copies = match (api, json["input"].as_array()) {
            (Api::Embeddings, Some(items)) if items.first().is_some_and(Value::is_number) => 1,
            (Api::Embeddings, Some(items)) if items.len() <= MAX_EMBEDDINGS => items.len() as u64,
            (Api::Embeddings, Some(_)) => return Err((Fault::InvalidRequest, "input has more than 2048 items.")),
            _ => Some(number(&["/best_of", "/n", "/generationConfig/candidateCount"]).unwrap_or(1))
                .filter(|copies| (1..=MAX_COPIES).contains(copies))
                .ok_or((Fault::InvalidRequest, "The number of choices must be from 1 to 128."))?,
        };
        let prompt = SimPrompt::read(&model, &json);
        Ok(Self {
            api,
            model,
            stream: streamed_path.unwrap_or(json["stream"] == true),
            stream_usage: json["stream_options"]["include_usage"] == true,
            base64: json["encoding_format"] == "base64",
            flex: ["service_tier", "serviceTier"].iter().any(|key| json[key] == "flex"),
            cap,
            copies,
            size: prompt.size,
            estimate: (prompt.size.text_bytes - prompt.tool_bytes) / 4 + prompt.size.fixed,
            tool_bytes: prompt.tool_bytes,
            prefixes: prompt.prefixes,
        })
    }
}

fn model_in(path: &str) -> Option<String> {
    let (_, rest) = ["/models/", "/model/", "/deployments/"].iter().find_map(|marker| path.split_once(marker))?;
    let (name, _) = rest.split_once('/').or_else(|| rest.rsplit_once(':'))?;
    Some(percent_encoding::percent_decode_str(name).decode_utf8_lossy().into_owned())
}

#[derive(Default)]
struct SimPrompt {
    hash: Xxh3,
    size: PromptSize,
    tool_bytes: u64,
    prefixes: Vec<Prefix>,
}

impl SimPrompt {
    fn read(model: &str, json: &Value) -> Self {
        let mut prompt = Self::default();
        prompt.hash.update(model.as_bytes());
        for (field, value) in PROMPT_FIELDS.into_iter().filter_map(|field| Some((field, json.get(field)?))) {
            for item in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
                if field.starts_with("tool") && item.is_object() {
                    prompt.text(&item.to_string());
                    prompt.tool_bytes = prompt.size.text_bytes;
                    prompt.boundary(item.get("cache_control").is_some());
                } else if item.is_number() {
                    prompt.size.fixed += 1;
                } else {
                    prompt.size.fixed += u64::from(item.get("role").is_some());
                    prompt.walk(item);
                    prompt.boundary(false);
                }
            }
        }
        prompt.size.fixed += u64::from(json.get("messages").is_some());
        prompt.boundary(json.get("cache_control").is_some());
        prompt
    }

    fn walk(&mut self, value: &Value) {
        match value {
            Value::String(text) => self.text(text),
            Value::Array(items) => {
                self.size.fixed += items.iter().filter(|item| item.is_u64()).count() as u64;
                items.iter().for_each(|item| self.walk(item));
            }
            Value::Object(fields) => {
                let mut marked = false;
                for (name, value) in fields {
                    match name.as_str() {
                        "cache_control" | "cachePoint" => marked = !value.is_null(),
                        "role" | "type" => {}
                        name if MEDIA_FIELDS.contains(&name) => {
                            self.size.fixed += MEDIA_TOKENS;
                            self.hash.update(value.to_string().as_bytes());
                        }
                        _ => self.walk(value),
                    }
                }
                self.boundary(marked);
            }
            _ => {}
        }
    }

    fn text(&mut self, text: &str) {
        self.size.text_bytes += text.len() as u64;
        self.hash.update(text.as_bytes());
    }

    fn boundary(&mut self, marked: bool) {
        let hash = self.hash.digest();
        match self.prefixes.last_mut() {
            Some(last) if last.hash == hash => last.marked |= marked,
            _ => self.prefixes.push(Prefix { hash, size: self.size, marked }),
        }
    }
}
