//! An embedding request, taken apart into what must match and the inputs that can be joined.

use bytes::Bytes;
use http::Uri;

use super::json::{self, OrderedFields};
use crate::dialect::{Dialect, RequestFacts, Work};
use crate::provider::EmbeddingSize;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum EmbeddingFormat {
    OpenAi,
    /// `embedContent`. Joined with others, it becomes `batchEmbedContents`.
    GeminiSingle,
    GeminiBatch,
}

pub(super) struct Embedding {
    pub(super) format: EmbeddingFormat,
    /// Where a merged request goes.
    pub(super) uri: Uri,
    /// A merged body, up to its list of inputs.
    pub(super) opening: String,
    /// What else must be alike among the inputs of one request.
    pub(super) kind: String,
    /// This call's part of that list.
    pub(super) inputs: String,
    pub(super) count: usize,
}

impl Embedding {
    /// `None` for any request that cannot be merged safely.
    pub(super) fn read(uri: &Uri, facts: &RequestFacts, body: &[u8]) -> Option<Self> {
        if facts.endpoint.work != Work::Embeds || facts.stream || facts.media_tokens > 0 {
            return None;
        }
        let fields = OrderedFields::parse(str::from_utf8(body).ok()?)?;
        match facts.dialect {
            Some(Dialect::Embeddings) => Self::read_openai(uri, &fields),
            _ => Self::read_gemini(uri, &fields),
        }
    }

    fn read_openai(uri: &Uri, fields: &OrderedFields<'_>) -> Option<Self> {
        // Ollama's own endpoint answers in another format. Late chunking makes each vector depend on the other inputs.
        if uri.path().trim_end_matches('/').ends_with("/api/embed") || fields.get("late_chunking") == Some("true") {
            return None;
        }
        let input = fields.get("input")?;
        let is_token = |item: &str| item.starts_with(|first: char| first.is_ascii_digit());
        let is_a_list = input.strip_prefix('[').is_some_and(|rest| !is_token(rest.trim_start()));
        let inputs = if is_a_list { json::items(input)? } else { vec![input] };
        // Texts and arrays of tokens cannot share a list.
        let kind = ["\"", "["].into_iter().find(|start| inputs.iter().all(|item| item.starts_with(start)))?;
        (!inputs.is_empty()).then(|| Self {
            format: EmbeddingFormat::OpenAi,
            uri: uri.clone(),
            opening: format!("{{{}\"input\":[", fields.all_but(&["input"])),
            kind: kind.into(),
            inputs: inputs.join(","),
            count: inputs.len(),
        })
    }

    fn read_gemini(uri: &Uri, fields: &OrderedFields<'_>) -> Option<Self> {
        let path = uri.path().trim_end_matches('/').replace("%3A", ":").replace("%3a", ":");
        // Vertex has no `batchEmbedContents`.
        let (resource, verb) = path.rsplit_once(':').filter(|_| !path.contains("/publishers/"))?;
        let model = serde_json::Value::from(format!("models/{}", resource.rsplit_once("/models/")?.1)).to_string();
        let listed: Vec<OrderedFields<'_>>;
        let (format, requests, others) = match verb {
            "embedContent" => (EmbeddingFormat::GeminiSingle, std::slice::from_ref(fields), String::new()),
            "batchEmbedContents" => {
                listed = serde_json::from_str(fields.get("requests")?).ok()?;
                (EmbeddingFormat::GeminiBatch, &listed[..], fields.all_but(&["requests"]))
            }
            _ => return None,
        };
        // Each request of a batch names its model, which a single one may leave to the path.
        let input = |request: &OrderedFields<'_>| {
            format!("{{{}\"model\":{}}}", request.all_but(&["model"]), request.get("model").unwrap_or(&model))
        };

        let mut parts = uri.clone().into_parts();
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        parts.path_and_query = Some(format!("{resource}:batchEmbedContents{query}").parse().ok()?);
        Some(Self {
            format,
            uri: Uri::from_parts(parts).ok()?,
            opening: format!("{{{others}\"requests\":["),
            kind: requests.first()?.all_but(&["content", "model", "title"]),
            inputs: requests.iter().map(input).collect::<Vec<_>>().join(","),
            count: requests.len(),
        })
    }

    /// Some providers judge a request by its bytes, and an estimate can be low, so there is a margin of a quarter.
    pub(super) fn size(&self, estimated_tokens: u64) -> EmbeddingSize {
        let tokens = estimated_tokens.max(self.inputs.len() as u64 / 4).saturating_mul(5) / 4;
        EmbeddingSize { inputs: self.count, tokens }
    }

    /// The body for these calls, which are all like this one.
    pub(super) fn join<'a>(&self, calls: impl Iterator<Item = &'a Self>) -> Bytes {
        let inputs: Vec<&str> = calls.map(|call| call.inputs.as_str()).collect();
        [&self.opening, &inputs.join(","), "]}"].concat().into()
    }
}
