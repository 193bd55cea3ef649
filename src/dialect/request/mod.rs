//! Reads a request once, in place, into the facts that the layers decide on.
//!
//! It has its own JSON reader, which copies nothing, so that a rewrite keeps every other byte. That takes linear time and
//! 16 bytes for each key and value. Below 128 levels of nesting, tools and arguments count as plain text and other
//! content is left out. Names are cut to 256 bytes, and copies (`n`, `best_of`, prompts) are read as at most 65,536.

mod affinity;
mod cache;
mod costs;
mod counter;
mod facts;
mod fields;
pub(super) mod form;
pub(super) mod json;
mod media;
mod models;
pub(super) mod path;
mod prompt;
mod settings;
pub(super) mod stored;
#[cfg(test)]
mod tests;
mod tools;

pub(crate) use affinity::Affinity;
use cache::Prefixes;
pub(crate) use costs::InnerCalls;
use counter::Delegate;
#[cfg(test)]
pub(crate) use facts::CachePrefix;
pub(crate) use facts::RequestFacts;
use fields::Fields;
pub(crate) use form::{read_form, with_model_in_form};
pub(crate) use json::index_bytes;
use json::{Document, Value};
pub(crate) use path::resolve_path;
use prompt::Prompt;

use super::estimate::{Estimator, Sampler};
use super::{Dialect, Endpoint, Work};

/// Reads a request. On an unknown path, it is read as far as it resembles Chat.
///
/// A body that is not a JSON object adds nothing to what the path says, but that it is unreadable.
pub(crate) fn read_request(endpoint: impl Into<Endpoint>, path: &str, body: &[u8]) -> RequestFacts {
    let endpoint = endpoint.into();
    let Some(document) = Document::parse(body) else {
        return RequestFacts::unreadable(endpoint, path, "the body is not one JSON object");
    };
    let (root, fields) = (document.root(), Fields::of(document.root()));
    let (unreadable, path) = (path::doubt(path), &*resolve_path(path));
    let mut facts = RequestFacts { unreadable, ..read_settings(endpoint, path, &fields) };
    models::note_all(&mut facts, root);
    costs::note(&mut facts, path, root, &fields);
    if facts.priced {
        let prefixes = Prefixes::if_marked(root, facts.model.as_deref());
        Prompt::new(&mut facts, Sampler::new(), prefixes).read(&fields);
    } else if endpoint.work == Work::Counts {
        // A prompt costs nothing here, but what it refers to must exist where it is counted.
        let mut prompt = facts.clone();
        Prompt::new(&mut prompt, Sampler::new(), None).read(&fields);
        (facts.pinned, facts.pinned_only_by_thinking) = (prompt.pinned, prompt.pinned_only_by_thinking);
    }
    if facts.pinned || endpoint.is_stored {
        facts.stored_ids = stored::ids(endpoint.stored_id(path), root, &fields);
    }
    facts
}

fn read_settings(endpoint: Endpoint, path: &str, fields: &Fields<'_>) -> RequestFacts {
    let (dialect, model) = (endpoint.dialect, settings::model(path, fields));
    let output_cap = settings::output_cap(endpoint, fields);
    let has_prompt = fields.messages.is_set() || fields.input.is_set() || fields.prompt.is_set();
    let priced = match endpoint.work {
        Work::Generates | Work::Embeds => true,
        Work::Computes | Work::Runs | Work::Unknown => output_cap.is_some() || model.is_some() && has_prompt,
        Work::Counts | Work::Screens | Work::Stores | Work::Reads => false,
    };
    let has_llm_shape = match endpoint.work {
        // Chat services and surveys have these paths too, and a field such as `message` or `input`.
        Work::Generates if matches!(dialect, Some(Dialect::Messages | Dialect::Responses)) => {
            output_cap.is_some() || model.is_some() && (has_prompt || fields.stored_context.is_set())
        }
        Work::Generates | Work::Embeds | Work::Counts | Work::Screens | Work::Computes => has_prompt || model.is_some(),
        Work::Runs | Work::Unknown => priced,
        Work::Stores | Work::Reads => false,
    };
    // Outside Gemini, `agent` and `environment` are some gateway's labels.
    let agent = if endpoint.family == [Dialect::Gemini] { fields.google_agent } else { fields.agent_id };
    let held_input = [
        fields.prompt.get("id"),
        fields.stored_context,
        fields.continuation,
        fields.conversation,
        agent,
        fields.thread.get("previous_message_id"),
    ];
    let hidden_input = held_input.into_iter().any(Value::is_set);
    let has_effects = fields.background.is_set() || fields.conversation.is_set() || agent.is_set();
    let asks_to_keep = fields.store.as_bool().unwrap_or(endpoint.keeps_answer || fields.thread.is_set());
    RequestFacts {
        endpoint,
        dialect,
        priced,
        has_llm_shape,
        model,
        tier: settings::tier(fields),
        stream: settings::stream(dialect, path, fields),
        output_cap: output_cap.filter(|_| priced),
        copies: if priced { settings::copies(dialect, fields) } else { 0 },
        repeatable: endpoint.is_always_repeatable() || endpoint.work == Work::Generates && !has_effects,
        pinned: hidden_input || fields.container.is_set() || fields.account_bound.is_set(),
        hidden_input,
        leaves_state: endpoint.is_stored || asks_to_keep || fields.container.is_set(),
        include_usage: fields.stream_options.get("include_usage").as_bool(),
        ..RequestFacts::default()
    }
}

/// The input tokens of the request that `facts` were read from, with its text counted by `estimator`.
pub(crate) fn count_input(facts: &RequestFacts, body: &[u8], estimator: &dyn Estimator) -> u64 {
    let Some(document) = facts.priced.then(|| Document::parse(body)).flatten() else { return facts.input_tokens };
    let mut counted = RequestFacts { endpoint: facts.endpoint, dialect: facts.dialect, ..RequestFacts::default() };
    let counter = Delegate { estimator, model: facts.model.as_deref(), tokens: 0 };
    Prompt::new(&mut counted, counter, None).read(&Fields::of(document.root()));
    counted.input_tokens
}
