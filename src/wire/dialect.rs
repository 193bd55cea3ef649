/// A request and response format. It follows from how the request's path ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Dialect {
    /// OpenAI Chat Completions, which most providers also speak.
    Chat,
    /// OpenAI's older Completions.
    Completions,
    /// OpenAI Responses.
    Responses,
    /// OpenAI Embeddings.
    Embeddings,
    /// Anthropic Messages, also on Vertex.
    Messages,
    /// Gemini `generateContent`, also on Vertex.
    Gemini,
    /// Bedrock Converse.
    BedrockConverse,
    /// Bedrock Invoke, which carries the model's own format.
    BedrockInvoke,
    /// Ollama's native chat and generate.
    Ollama,
}

impl Dialect {
    /// The dialect of the endpoint at `path`, or `None` if it neither generates nor embeds.
    pub(crate) fn of_path(path: &str) -> Option<Self> {
        let (parent, last) = endpoint(path);
        if let Some((model, verb)) = split_verb(last) {
            return match verb {
                "generateContent" | "streamGenerateContent" => Some(Self::Gemini),
                "rawPredict" | "streamRawPredict" => Self::of_vertex_partner(parent, model),
                _ => None,
            };
        }
        let mut ancestors = parent.rsplit('/');
        match (last, ancestors.next(), ancestors.next()) {
            ("completions", Some("chat"), _) => Some(Self::Chat),
            ("completions", ..) => Some(Self::Completions),
            ("responses", ..) => Some(Self::Responses),
            ("embeddings", ..) | ("embed", Some("api"), _) => Some(Self::Embeddings),
            // The messages of a stored thread or completion.
            ("messages", _, Some("threads" | "completions")) => None,
            ("messages", ..) => Some(Self::Messages),
            ("chat" | "generate", Some("api"), _) => Some(Self::Ollama),
            ("converse" | "converse-stream", ..) if parent.contains("/model/") => Some(Self::BedrockConverse),
            ("invoke" | "invoke-with-response-stream", ..) if parent.contains("/model/") => Some(Self::BedrockInvoke),
            _ => None,
        }
    }

    fn of_vertex_partner(parent: &str, model: &str) -> Option<Self> {
        match parent.strip_suffix("/models")?.rsplit('/').next()? {
            "anthropic" if model != "count-tokens" => Some(Self::Messages),
            "mistralai" | "ai21" => Some(Self::Chat),
            _ => None,
        }
    }

    /// OpenTelemetry's `gen_ai.operation.name`.
    pub(crate) fn operation(self) -> &'static str {
        match self {
            Self::Completions => "text_completion",
            Self::Embeddings => "embeddings",
            Self::Gemini => "generate_content",
            Self::Chat
            | Self::Responses
            | Self::Messages
            | Self::BedrockConverse
            | Self::BedrockInvoke
            | Self::Ollama => "chat",
        }
    }
}

/// Splits a path before its last segment, leaving out any query and trailing slash.
pub(super) fn endpoint(path: &str) -> (&str, &str) {
    let path = path.split_once('?').map_or(path, |(path, _)| path).trim_end_matches('/');
    path.rsplit_once('/').unwrap_or(("", path))
}

/// Splits Google's `model:verb` segment. Some HTTP clients encode the colon.
pub(super) fn split_verb(segment: &str) -> Option<(&str, &str)> {
    if !segment.bytes().any(|byte| matches!(byte, b':' | b'%')) {
        return None;
    }
    segment.rsplit_once(':').or_else(|| segment.rsplit_once("%3A")).or_else(|| segment.rsplit_once("%3a"))
}
