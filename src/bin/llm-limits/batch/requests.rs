//! A line of the requests file, in OpenAI's Batch format, in Anthropic's, or as a bare body.

use std::collections::HashMap;

use bytes::Bytes;
use http::uri::PathAndQuery;
use serde_json::Value;
use serde_json::value::RawValue;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::lines::FileLine;

pub(super) const MAX_LINE_BYTES: u64 = 64 << 20;

type LineFields<'a> = HashMap<String, &'a RawValue>;

pub(super) struct Request {
    pub(super) line: u64,
    pub(super) format: LineFormat,
    pub(super) body: Bytes,
    /// Tells a later run whether the line has changed.
    pub(super) hash: u64,
}

pub(super) enum LineFormat {
    Bare,
    OpenAi { custom_id: CustomId, path: PathAndQuery },
    Anthropic { custom_id: CustomId },
}

/// A string or, as data frames write their index, a whole number.
#[derive(serde::Serialize, serde::Deserialize)]
#[serde(untagged)]
pub(super) enum CustomId {
    Text(String),
    Number(serde_json::Number),
}

impl CustomId {
    pub(super) fn text(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Number(number) => number.to_string(),
        }
    }
}

impl Request {
    /// `None` for a blank line. The error says why the line is not a request, and never quotes it.
    pub(super) fn parse(line: &FileLine<'_>) -> Option<Result<Self, String>> {
        match line.bytes.map(|bytes| str::from_utf8(bytes).map(str::trim)) {
            Some(Ok("")) => None,
            Some(Ok(text)) => Some(Self::parse_text(line.number, text)),
            Some(Err(_)) => Some(Err("it is not UTF-8".into())),
            None => Some(Err(format!("it is longer than {} MiB", MAX_LINE_BYTES >> 20))),
        }
    }

    fn parse_text(line: u64, text: &str) -> Result<Self, String> {
        let fields = object(text)?;
        let is_wrapper = |key: &String| ["custom_id", "body", "params"].contains(&&*key.trim().to_ascii_lowercase());
        if fields.contains_key("model") || !fields.keys().any(is_wrapper) {
            refuse_a_stream(&fields)?;
            let body = Bytes::copy_from_slice(text.as_bytes());
            return Ok(Self { line, format: LineFormat::Bare, hash: xxh3_64(&body), body });
        }

        let custom_id = fields.get("custom_id").and_then(|id| serde_json::from_str(id.get()).ok());
        let custom_id = custom_id.ok_or("it needs a `custom_id` that is a string or a number")?;
        let (key, body, format) = match (fields.get("body"), fields.get("params")) {
            (Some(body), None) => ("body", body.get(), LineFormat::OpenAi { custom_id, path: path(&fields)? }),
            (None, Some(params)) => ("params", params.get(), LineFormat::Anthropic { custom_id }),
            _ => return Err("it needs either `body`, as for OpenAI, or `params`, as for Anthropic".into()),
        };
        refuse_a_stream(&object(body).map_err(|_| format!("its `{key}` is not a JSON object"))?)?;
        // Past the parser's limits, such as its depth, the bytes stand for the meaning.
        let hash = serde_json::from_str(body).map_or_else(|_| xxh3_64(body.as_bytes()), |body| hash_meaning(&body));
        let hash = xxh3_64_with_seed(format.path().unwrap_or_default().as_bytes(), hash);
        Ok(Self { line, format, hash, body: Bytes::copy_from_slice(body.as_bytes()) })
    }
}

impl LineFormat {
    pub(super) fn custom_id(&self) -> Option<&CustomId> {
        match self {
            Self::Bare => None,
            Self::OpenAi { custom_id, .. } | Self::Anthropic { custom_id } => Some(custom_id),
        }
    }

    /// The endpoint, where the line says which.
    pub(super) fn path(&self) -> Option<&str> {
        match self {
            Self::Bare => None,
            Self::OpenAi { path, .. } => Some(path.as_str()),
            Self::Anthropic { .. } => Some("/v1/messages"),
        }
    }
}

fn object(text: &str) -> Result<LineFields<'_>, String> {
    // The parser's own message for another type would quote the line, which may be a prompt.
    if !text.starts_with('{') {
        return Err("it is not a JSON object".into());
    }
    serde_json::from_str(text).map_err(|error| {
        let found = text.get(error.column().saturating_sub(1)..).unwrap_or_default();
        if text.contains('\r') {
            "lines must end in LF or CRLF, not CR alone".into()
        } else if found.starts_with("NaN") || found.starts_with("Infinity") {
            format!("JSON has no NaN or Infinity, and there is one at column {}", error.column())
        } else {
            error.to_string().replace(" at line 1 column ", " at column ")
        }
    })
}

fn refuse_a_stream(body: &LineFields<'_>) -> Result<(), &'static str> {
    match body.get("stream").map(|stream| stream.get()) {
        Some("true") => Err("it asks for a stream, and a batch keeps whole responses"),
        _ => Ok(()),
    }
}

/// Only a path is taken, so that a file cannot choose where the key goes.
fn path(fields: &LineFields<'_>) -> Result<PathAndQuery, &'static str> {
    let text = |key: &str| fields.get(key).map(|value| serde_json::from_str::<String>(value.get()).unwrap_or_default());
    if text("method").is_some_and(|method| !method.trim().eq_ignore_ascii_case("post")) {
        return Err("its `method` is not POST");
    }
    let path = text("url").filter(|url| url.trim().starts_with('/')).and_then(|url| url.trim().parse().ok());
    path.ok_or("it needs a `url` that is a path, such as /v1/chat/completions")
}

/// The same however the JSON is spaced, escaped or ordered, since tools that sort or filter a file rewrite its lines.
fn hash_meaning(value: &Value) -> u64 {
    match value {
        Value::Object(fields) => {
            let each = fields.iter().map(|(key, value)| xxh3_64_with_seed(key.as_bytes(), hash_meaning(value)));
            each.fold(1, u64::wrapping_add)
        }
        Value::Array(items) => {
            items.iter().fold(2, |hash, item| xxh3_64_with_seed(&hash_meaning(item).to_le_bytes(), hash))
        }
        Value::String(text) => xxh3_64_with_seed(text.as_bytes(), 3),
        // jq writes 1.0 as 1.
        scalar => xxh3_64_with_seed(scalar.to_string().trim_end_matches(".0").as_bytes(), 4),
    }
}
