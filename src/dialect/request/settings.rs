//! What a request asks of the model, apart from the prompt.

use std::sync::Arc;

use percent_encoding::percent_decode_str;

use super::fields::Fields;
use super::json::Value;
use super::path;
use crate::dialect::{Dialect, Endpoint, Work};
use crate::types::ServedTier;

/// Longer names of models and tiers are cut to this many bytes, since they become keys and labels.
pub(super) const MAX_NAME: usize = 256;
const MAX_COPIES: u64 = 1 << 16;
const DEFAULT_COMPLETIONS_CAP: u64 = 16;

pub(super) fn model(path: &str, fields: &Fields<'_>) -> Option<Arc<str>> {
    match path::model_span(path).and_then(|span| path.get(span)) {
        Some(encoded) => name(&percent_decode_str(encoded).take(MAX_NAME).collect::<Vec<u8>>()),
        None => name(&fields.model.as_text()?.head(MAX_NAME)),
    }
}

pub(super) fn tier(fields: &Fields<'_>) -> Option<Arc<str>> {
    if fields.speed.is_null() && fields.service_tier.is_null() {
        return None;
    }
    let chosen = [fields.speed, fields.service_tier, fields.service_tier.get("type")];
    let names = chosen.into_iter().filter_map(|value| Some(value.as_text()?.head(MAX_NAME)));
    let mut names = names.map(|tier| ServedTier::without_prefix(&tier).to_ascii_lowercase());
    let standard = ["", "auto", "default", "standard", "standard_only", "on_demand", "unspecified"];
    name(&names.find(|tier| !standard.iter().any(|name| tier == name.as_bytes()))?)
}

pub(super) fn name(bytes: &[u8]) -> Option<Arc<str>> {
    Some(bytes.utf8_chunks().next()?.valid()).filter(|name| !name.is_empty()).map(Arc::from)
}

pub(super) fn stream(dialect: Option<Dialect>, path: &str, fields: &Fields<'_>) -> bool {
    path::streams(path) || fields.stream.as_bool().unwrap_or(dialect == Some(Dialect::Ollama))
}

pub(super) fn output_cap(endpoint: Endpoint, fields: &Fields<'_>) -> Option<u64> {
    let nested = || {
        let keys =
            ["maxOutputTokens", "max_output_tokens", "maxTokens", "max_new_tokens", "maxTokenCount", "num_predict"];
        keys.into_iter().find_map(|key| fields.generation.get(key).as_count())
    };
    let flat = || fields.max_completion_tokens.or(fields.max_tokens).as_count();
    match endpoint.dialect {
        _ if endpoint.work == Work::Embeds => Some(0),
        // A negative cap, which local servers take for "no limit", is not the default.
        Some(Dialect::Completions) if fields.max_completion_tokens.or(fields.max_tokens).is_null() => {
            Some(DEFAULT_COMPLETIONS_CAP)
        }
        Some(Dialect::Gemini | Dialect::BedrockConverse | Dialect::Ollama) => nested().map(u64::from),
        Some(Dialect::BedrockInvoke) | None => flat().or_else(nested).map(u64::from),
        _ => flat().map(u64::from),
    }
}

pub(super) fn copies(dialect: Option<Dialect>, fields: &Fields<'_>) -> u64 {
    let candidates = fields.generation.get("candidateCount").or(fields.generation.get("candidate_count"));
    let asked = [fields.n, fields.best_of, candidates].into_iter().filter(|value| value.is_set());
    let each = asked.filter_map(Value::as_count).max().unwrap_or(1).max(1);
    let prompts = match dialect {
        // An array of numbers is one prompt, already in tokens.
        Some(Dialect::Completions) => fields.prompt.items().filter(|prompt| !prompt.is_number()).count().max(1),
        _ => 1,
    };
    (u64::from(each) * prompts as u64).min(MAX_COPIES)
}

/// The schema that the output must follow, or null.
pub(super) fn output_schema<'a>(fields: &Fields<'a>) -> Value<'a> {
    let config = fields.output_config;
    if fields.response_format.or(config).or(fields.generation).or(fields.format).is_null() {
        return Value::MISSING;
    }
    let formats = [fields.response_format, config.get("format"), config.get("textFormat")];
    let typed = formats.into_iter().find(|format| *format.get("type").word() == *b"json_schema");
    let gemini = ["responseSchema", "response_schema", "responseJsonSchema", "response_json_schema"];
    let mut bare = gemini.into_iter().map(|key| fields.generation.get(key)).chain([fields.format]);
    typed.or_else(|| bare.find(|schema| schema.is_object())).unwrap_or(Value::MISSING)
}
