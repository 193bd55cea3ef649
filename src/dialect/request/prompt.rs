//! The walk over everything that the model will read. One walk serves all dialects, whose keys seldom clash.

use super::cache::Prefixes;
use super::counter::TokenCounter;
use super::facts::RequestFacts;
use super::fields::Fields;
use super::json::{Text, Value};
use super::media::{self, Media};
use super::{settings, tools};
use crate::dialect::{Dialect, Work};
use crate::types::Capability;

/// A chat template wraps each message in a role and delimiters, and then opens the reply.
const TOKENS_PER_MESSAGE: u64 = 4;
const TOKENS_TO_OPEN_REPLY: u64 = 3;

pub(super) struct Prompt<'f, M> {
    facts: &'f mut RequestFacts,
    counter: M,
    prefixes: Option<Prefixes>,
    /// Tokens that are neither text nor media: delimiters, JSON punctuation and input given as token ids.
    other_tokens: u64,
    token_ids: u64,
    text_bytes: u64,
    messages: u64,
    attachments: u64,
    has_signed_thinking: bool,
}

impl<'f, M: TokenCounter> Prompt<'f, M> {
    pub(super) fn new(facts: &'f mut RequestFacts, counter: M, prefixes: Option<Prefixes>) -> Self {
        Self {
            facts,
            counter,
            prefixes,
            other_tokens: 0,
            token_ids: 0,
            text_bytes: 0,
            messages: 0,
            attachments: 0,
            has_signed_thinking: false,
        }
    }

    /// Adds what the prompt says to the facts. It is read in the order in which providers cache it.
    pub(super) fn read(mut self, fields: &Fields<'_>) {
        self.definitions(fields);
        if self.facts.dialect != Some(Dialect::Responses) {
            // Only there does OpenAI's limiter charge for definitions.
            self.text_bytes = 0;
        }
        if fields.system.is_set() {
            self.message(fields.system);
        }
        self.turns(fields.messages);
        if self.facts.dialect == Some(Dialect::Responses) {
            self.turns(fields.input);
            self.content(fields.prompt.get("variables"));
        } else {
            self.plain(fields.input);
            self.plain(fields.prompt);
        }
        if self.facts.endpoint.work == Work::Embeds {
            // Google sends one content, or a batch in which each entry has its content beside its settings.
            fields.to_embed.items().for_each(|entry| self.content(entry.get("content").or(entry)));
            if !fields.to_embed.is_array() {
                self.content(fields.to_embed);
            }
        }
        self.plain(fields.context);
        self.content(fields.suffix);
        self.content(fields.documents);
        self.images(fields.images);
        if fields.cache_control.is_set() {
            self.mark();
        }
        self.facts.longest_input = self.longest_input(fields);
        self.finish();
    }

    /// The tokens are shared out by the inputs' bytes, since the estimate samples the text and has no count for each.
    fn longest_input(&self, fields: &Fields<'_>) -> Option<u64> {
        let reads_each_alone =
            self.facts.endpoint.work == Work::Embeds || self.facts.dialect == Some(Dialect::Completions);
        let list = [fields.input, fields.prompt, fields.to_embed]
            .into_iter()
            .find(|list| reads_each_alone && list.is_array())?;
        // A list of numbers is one input, given as token ids.
        let inputs = list.items().filter(|item| !item.is_number());
        let size = |value: Value<'_>| value.as_text().map_or_else(|| value.numbers().count(), Text::len) as u64;
        let sizes = inputs.map(|input| input.descendants().map(size).sum::<u64>());
        let (longest, total) = sizes.fold((0, 0), |(longest, total), size| (size.max(longest), total + size));
        self.tokens().saturating_mul(longest).checked_div(total)
    }

    fn finish(self) {
        let total = self.tokens();
        self.facts.pinned_only_by_thinking = self.has_signed_thinking && !self.facts.pinned;
        self.facts.pinned |= self.has_signed_thinking;
        let chat = u64::from(self.messages > 0);
        self.facts.input_tokens = total.saturating_add(chat * TOKENS_TO_OPEN_REPLY);
        self.facts.tokens_by_bytes =
            self.text_bytes / 4 + self.messages + chat + self.token_ids + self.attachments * media::FLAT_TOKENS;
        self.facts.cache_prefixes = self.prefixes.map(|prefixes| prefixes.finish(total)).unwrap_or_default();
    }

    fn tokens(&self) -> u64 {
        self.counter.tokens().saturating_add(self.other_tokens + self.facts.media_tokens)
    }

    fn definitions(&mut self, fields: &Fields<'_>) {
        for tool in [fields.tools, fields.functions, fields.tool_config.get("tools")].into_iter().flat_map(Value::items)
        {
            self.tool(tool);
        }
        // Google accepts a lone object for a list.
        if fields.tools.is_object() {
            self.tool(fields.tools);
        }
        if fields.hosted_tools.is_set() {
            self.facts.needs.insert(Capability::Tools);
            self.hosted_tool();
        }
        let schema = settings::output_schema(fields);
        if schema.is_set() {
            self.facts.needs.insert(Capability::JsonSchema);
            self.json(schema);
        }
    }

    fn tool(&mut self, tool: Value<'_>) {
        self.facts.needs.insert(Capability::Tools);
        if tools::is_hosted(tool) {
            self.hosted_tool();
            self.facts.pinned |= tools::uses_stored_state(tool);
        }
        let mut marked = false;
        for (key, value) in tool.members() {
            match &*key.word() {
                b"cache_control" | b"cachePoint" => marked = value.is_set(),
                // An MCP server's credentials are no part of the prompt, and must not reach an estimator.
                b"type" | b"authorization" | b"headers" => {}
                _ => self.json(value),
            }
        }
        if marked {
            self.mark();
        }
    }

    fn hosted_tool(&mut self) {
        self.facts.repeatable = false;
        self.facts.leaves_state = true;
        self.facts.hidden_input = true;
    }

    fn turns(&mut self, turns: Value<'_>) {
        if turns.is_set() && !turns.is_array() {
            self.message(turns);
        }
        turns.items().for_each(|turn| self.message(turn));
    }

    fn message(&mut self, message: Value<'_>) {
        if self.prefixes.is_some() {
            let (role, tokens) = (message.get("role").word(), self.tokens());
            if let Some(prefixes) = &mut self.prefixes {
                if *role == *b"assistant" {
                    prefixes.assistant_speaks(tokens);
                }
                prefixes.absorb(&role);
            }
        }
        self.messages += 1;
        self.other_tokens += TOKENS_PER_MESSAGE;
        self.content(message);
    }

    /// Input with no chat template: text or token ids, alone or in a batch.
    fn plain(&mut self, input: Value<'_>) {
        if input.is_number() {
            let ids = input.numbers().count() as u64;
            self.token_ids += ids;
            self.other_tokens += ids;
        } else if input.is_array() {
            input.items().for_each(|item| self.plain(item));
        } else {
            self.content(input);
        }
    }

    fn content(&mut self, value: Value<'_>) {
        if let Some(text) = value.as_text() {
            self.text(text);
        } else if value.is_object() {
            self.part(value);
        } else {
            value.items().for_each(|item| self.content(item));
        }
    }

    fn part(&mut self, part: Value<'_>) {
        let kind = part.get("type").word();
        match (&*kind, media::kind_of_name(&kind)) {
            (_, Some(kind)) => self.attachment(kind, part),
            (b"redacted_thinking", _) => self.signed_thinking(true),
            (b"reasoning.encrypted" | b"item_reference" | b"container_upload", _) => self.held_by_provider(),
            (kind, None) => {
                // A reference to an item may leave its type out.
                let is_only_an_id = kind.is_empty() && self.facts.dialect == Some(Dialect::Responses);
                let is_only_an_id = is_only_an_id && part.members().nth(1).is_none();
                if (kind == b"reasoning" || is_only_an_id) && part.get("id").is_set() {
                    self.held_by_provider();
                }
                part.members()
                    .filter(|(_, value)| value.is_set())
                    .for_each(|(key, value)| self.member(&key.word(), value));
            }
        }
        if self.prefixes.is_some() && (part.get("cache_control").is_set() || part.get("cachePoint").is_set()) {
            self.mark();
        }
    }

    fn member(&mut self, key: &[u8], value: Value<'_>) {
        match key {
            b"type" | b"role" | b"status" | b"id" | b"call_id" | b"tool_call_id" | b"tool_use_id" | b"toolUseId"
            | b"cache_control" | b"cachePoint" | b"annotations" | b"citations" | b"logprobs" => {}
            b"signature" => self.signed_thinking(false),
            b"redactedContent" => self.signed_thinking(true),
            b"thoughtSignature" | b"thought_signature" => self.facts.pinned = true,
            b"encrypted_content" | b"file_id" | b"container_id" => self.held_by_provider(),
            // The caller's own data, in which no key means anything to the provider.
            b"input" | b"args" | b"arguments" | b"json" | b"response" => self.json(value),
            b"images" => self.images(value),
            b"inlineData" | b"inline_data" | b"fileData" | b"file_data" => {
                let mime = value.get("mimeType").or(value.get("mime_type")).word();
                self.attachment(media::kind_of_mime(&mime), value);
            }
            _ => match media::kind_of_name(key) {
                Some(kind) if value.is_object() => self.attachment(kind, value),
                _ => self.content(value),
            },
        }
    }

    fn signed_thinking(&mut self, is_redacted: bool) {
        self.facts.hidden_input |= is_redacted;
        match self.facts.endpoint.family {
            [Dialect::Gemini] => self.facts.pinned = true,
            _ => self.has_signed_thinking = true,
        }
    }

    fn held_by_provider(&mut self) {
        self.facts.pinned = true;
        self.facts.hidden_input = true;
    }

    /// A schema or a tool's arguments, which the model reads as JSON. Each key and value brings one token of syntax.
    fn json(&mut self, value: Value<'_>) {
        if let Some(text) = value.as_text() {
            return self.text(text);
        }
        for inner in value.descendants().filter(|inner| !inner.is_object() && !inner.is_array()) {
            let whole = (!inner.is_number()).then(|| inner.as_text().unwrap_or_else(|| Text::new(inner.raw(), false)));
            for text in inner.numbers().map(|number| Text::new(number, false)).chain(whole) {
                self.other_tokens += 1;
                self.text(text);
            }
        }
    }

    fn text(&mut self, text: Text<'_>) {
        if let Some(prefixes) = &mut self.prefixes {
            prefixes.absorb(text.raw());
        }
        match Media::of_data_url(text) {
            Some(media) => self.media(&media),
            None => self.text_bytes += self.counter.add(text),
        }
    }

    /// Bare base64, as Ollama takes it.
    fn images(&mut self, images: Value<'_>) {
        for image in images.items().chain(images.as_text().map(|_| images)) {
            self.attachment(Capability::Images, image);
        }
    }

    fn attachment(&mut self, kind: Capability, part: Value<'_>) {
        let source = part.get("source");
        let written_out = match &*source.get("type").word() {
            b"text" => source.get("data"),
            _ => source.get("content").or(source.get("text")),
        };
        if written_out.is_set() {
            self.facts.needs.insert(kind);
            return self.content(written_out);
        }
        if let Some(prefixes) = &mut self.prefixes {
            let members = part.members().filter(|(key, _)| *key.word() != *b"cache_control");
            let strings = members.flat_map(|(_, value)| value.descendants()).chain([part]).filter_map(Value::as_text);
            strings.for_each(|text| prefixes.absorb(text.raw()));
        }
        self.media(&Media::read(kind, part));
    }

    fn media(&mut self, media: &Media) {
        self.attachments += 1;
        self.facts.needs.insert(media.kind);
        self.facts.media_tokens += media.tokens(self.facts.dialect);
        self.facts.pinned |= media.stored;
        self.facts.hidden_input |= media.is_of_unknown_length();
    }

    fn mark(&mut self) {
        let tokens = self.tokens();
        if let Some(prefixes) = &mut self.prefixes {
            prefixes.mark(tokens);
        }
    }
}
