//! Token counts in every dialect's words.

use http::HeaderMap;

use super::json::Json;
use crate::terms::Usage;

/// The counts reported so far. For each one the latest report wins, and an absent one keeps its value.
#[derive(Clone, Copy, Default)]
pub(in crate::wire) struct Counts {
    /// Input with cache reads and writes.
    whole_input: Option<u64>,
    /// Input without them.
    fresh_input: Option<u64>,
    tool_input: Option<u64>,
    cached: Option<u64>,
    cache_write: Option<u64>,
    output: Option<u64>,
    reasoning: Option<u64>,
    /// Reasoning that `output` leaves out.
    thoughts: Option<u64>,
    total: Option<u64>,
    /// A count that we do not know may be part of `total`, as seconds of audio are on Mistral.
    has_other_counts: bool,
}

impl Counts {
    /// Reads a usage object. No two dialects give one name two meanings, except `input_tokens`.
    pub(in crate::wire) fn read(&mut self, usage: Json<'_>) {
        let (mut input_tokens, mut input_has_details) = (None, false);
        for (key, value) in usage.fields() {
            let slot = match key {
                b"input_tokens" => &mut input_tokens,
                b"prompt_tokens" | b"promptTokenCount" | b"prompt_eval_count" => &mut self.whole_input,
                b"inputTokens" | b"inputTokenCount" => &mut self.fresh_input,
                b"toolUsePromptTokenCount" => &mut self.tool_input,
                b"cache_read_input_tokens" | b"cacheReadInputTokens" | b"cacheReadInputTokenCount" => &mut self.cached,
                b"cachedContentTokenCount" | b"prompt_cache_hit_tokens" => &mut self.cached,
                b"cached_tokens" | b"num_cached_tokens" => &mut self.cached,
                b"cache_creation_input_tokens" | b"cacheWriteInputTokens" => &mut self.cache_write,
                b"cacheWriteInputTokenCount" => &mut self.cache_write,
                b"completion_tokens" | b"output_tokens" | b"outputTokens" | b"outputTokenCount" => &mut self.output,
                b"candidatesTokenCount" | b"eval_count" => &mut self.output,
                b"reasoning_tokens" => &mut self.reasoning,
                b"thoughtsTokenCount" => &mut self.thoughts,
                b"total_tokens" => &mut self.total,
                b"prompt_tokens_details" | b"input_tokens_details" => {
                    input_has_details = value.is_object();
                    self.read_details(value);
                    continue;
                }
                b"completion_tokens_details" | b"output_tokens_details" => {
                    self.read_details(value);
                    continue;
                }
                _ => {
                    self.has_other_counts |= value.count() > Some(0);
                    continue;
                }
            };
            *slot = value.count().or(*slot);
        }
        // Responses counts the cache in `input_tokens`, and Messages does not.
        let slot = if input_has_details { &mut self.whole_input } else { &mut self.fresh_input };
        *slot = input_tokens.or(*slot);
    }

    fn read_details(&mut self, details: Json<'_>) {
        for (key, value) in details.fields() {
            let slot = match key {
                b"cached_tokens" => &mut self.cached,
                b"cache_write_tokens" => &mut self.cache_write,
                b"reasoning_tokens" | b"thinking_tokens" => &mut self.reasoning,
                _ => continue,
            };
            *slot = value.count().or(*slot);
        }
    }

    /// Bedrock Invoke reports usage in headers, whatever the model's own format.
    pub(in crate::wire) fn read_bedrock_headers(&mut self, headers: &HeaderMap) {
        for (name, slot) in [
            ("x-amzn-bedrock-input-token-count", &mut self.fresh_input),
            ("x-amzn-bedrock-output-token-count", &mut self.output),
            ("x-amzn-bedrock-cache-read-input-token-count", &mut self.cached),
            ("x-amzn-bedrock-cache-write-input-token-count", &mut self.cache_write),
        ] {
            *slot = headers.get(name).and_then(|value| value.to_str().ok()?.trim().parse().ok()).or(*slot);
        }
    }

    /// An embedding has no output, so its total is its input.
    pub(in crate::wire) fn settle_as_embedding(&mut self) {
        self.whole_input = self.whole_input.or(self.total);
        self.output = self.output.or(self.whole_input.and(Some(0)));
    }

    /// xAI and Gemini's compatible endpoint count reasoning in the total but not in `completion_tokens`.
    fn reasoning_only_in_total(&self) -> Option<u64> {
        let surplus = self.total?.checked_sub(self.whole_input?)?.checked_sub(self.output?)?;
        self.reasoning.map_or(!self.has_other_counts, |reasoning| reasoning == surplus).then_some(surplus)
    }

    pub(in crate::wire) fn usage(&self) -> Option<Usage> {
        let with_cache = self.fresh_input.and_then(|fresh| sum([Some(fresh), self.cached, self.cache_write]));
        let input = sum([self.whole_input.or(with_cache), self.tool_input]);
        let output = sum([self.output, self.thoughts.or_else(|| self.reasoning_only_in_total())]);
        let reasoning = self.reasoning.or(self.thoughts);
        input.or(output)?;
        Some(Usage { input, cached: self.cached, cache_write: self.cache_write, output, reasoning })
    }
}

/// The sum of the counts that are known, if any is.
fn sum<const N: usize>(counts: [Option<u64>; N]) -> Option<u64> {
    counts.into_iter().flatten().reduce(u64::saturating_add)
}
