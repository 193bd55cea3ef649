//! What a request can cost beside its own prompt and answer: other models, hosted tools, and work that is billed later.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::Method;
use xxhash_rust::xxh3::xxh3_64;

use super::facts::RequestFacts;
use super::fields::Fields;
use super::json::{Text, Value};
use super::settings::{MAX_NAME, name};
use super::{read_request, tools};
use crate::dialect::{Endpoint, Job, Work};

const MOST_INNER: usize = 256;
/// Stands in for how often a tool runs its model, where the request does not say.
const ASSUMED_USES: u64 = 4;
/// No picture takes more tokens.
const MOST_IMAGE_TOKENS: u64 = 16_000;
/// A prompt that is shorter is too short for any provider's cache.
const START_BYTES: usize = 2048;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct CostFacts {
    pub(crate) inner: Vec<InnerCalls>,
    /// The answer may come before the work is done, and then has no usage.
    pub(crate) in_background: bool,
    /// It is a batch, and `inner` is all of it.
    pub(crate) is_inline_batch: bool,
    /// It goes on from input that the provider holds.
    pub(crate) continues: bool,
    pub(crate) has_hosted_tool: bool,
    pub(crate) may_search: bool,
    /// A hosted tool has a fee that no response reports.
    pub(crate) has_unreported_fee: bool,
    /// A hash of how a long prompt starts, which all turns of a conversation share.
    pub(crate) prompt_start: Option<u64>,
}

/// Calls that the provider makes within a request: to an advisor, a fallback or a tool's model, or those of a batch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct InnerCalls {
    /// `None` for the request's own model.
    pub(crate) model: Option<Arc<str>>,
    pub(crate) tier: Option<Arc<str>>,
    pub(crate) calls: u64,
    /// Of each call. `None` if it reads the request's own prompt.
    pub(crate) input_tokens: Option<u64>,
    pub(crate) output_cap: Option<u64>,
    pub(crate) hidden_input: bool,
    pub(crate) makes_images: bool,
}

impl RequestFacts {
    /// Whether it runs a model, by the token or otherwise.
    pub(crate) fn runs_a_model(&self) -> bool {
        self.priced || self.endpoint.work == Work::Computes
    }

    /// Whether it starts paid work whose size the request does not show.
    pub(crate) fn is_unpriced_job(&self) -> bool {
        self.endpoint.job.is_some() && !self.costs.is_inline_batch
    }

    /// The stored response, conversation, cache or prompt that it goes on from.
    pub(crate) fn continued_id(&self) -> Option<&Arc<str>> {
        self.stored_ids.first().filter(|_| self.costs.continues)
    }
}

/// `facts` must hold the settings, and nothing of the prompt yet.
pub(super) fn note(facts: &mut RequestFacts, path: &str, root: Value<'_>, fields: &Fields<'_>) {
    if facts.endpoint.job == Some(Job::Batch) {
        return note_batch(facts, path, root);
    }
    if !facts.priced {
        return;
    }
    let costs = &mut facts.costs;
    (costs.continues, costs.in_background) =
        (facts.hidden_input, facts.endpoint.keeps_answer && fields.background.is_set());
    costs.prompt_start = start_of(fields.messages.or(fields.input));
    (costs.has_hosted_tool, costs.has_unreported_fee) = (fields.hosted_tools.is_set(), fields.hosted_tools.is_set());
    // A key may be repeated, and servers differ in which they heed.
    for tool in root.all("tools").flat_map(|tools| tools.items().chain(tools.is_object().then_some(tools))) {
        if tools::is_hosted(tool) {
            note_tool(costs, tool);
        }
    }
    for fallbacks in root.all("fallbacks").filter(|fallbacks| fallbacks.is_set()) {
        if !fallbacks.is_array() {
            facts.unreadable = Some("`fallbacks` leaves the choice of a model to the provider");
        }
        for entry in fallbacks.items() {
            let output_cap = entry.get("max_tokens").as_count().map(u64::from).or(facts.output_cap);
            let tier = text(entry.get("speed")).or_else(|| facts.tier.clone());
            let calls = InnerCalls { tier, calls: 1, output_cap, ..InnerCalls::default() };
            let models = entry.all("model").chain([entry]).filter_map(text);
            costs
                .inner
                .extend(models.take(MOST_INNER + 1).map(|model| InnerCalls { model: Some(model), ..calls.clone() }));
            costs.inner.truncate(MOST_INNER + 1);
        }
    }
    check_count(facts);
}

/// Hashes what the first texts stand for, however they are escaped.
fn start_of(prompt: Value<'_>) -> Option<u64> {
    if prompt.raw().len() < START_BYTES {
        return None;
    }
    let (mut start, mut buffer) = (Vec::with_capacity(START_BYTES), Text::RUN_BUFFER);
    for mut text in prompt.descendants().take(START_BYTES).filter_map(Value::as_text) {
        while let Some(run) = text.take_run(START_BYTES - start.len(), &mut buffer) {
            start.extend_from_slice(&run[..run.len().min(START_BYTES - start.len())]);
            if start.len() == START_BYTES {
                return Some(xxh3_64(&start));
            }
        }
    }
    None
}

fn check_count(facts: &mut RequestFacts) {
    if facts.costs.inner.len() > MOST_INNER {
        facts.costs.inner.truncate(MOST_INNER);
        facts.unreadable = Some("the request names too many models");
    }
}

fn text(value: Value<'_>) -> Option<Arc<str>> {
    name(&value.as_text()?.head(MAX_NAME))
}

fn note_tool(costs: &mut CostFacts, tool: Value<'_>) {
    costs.has_hosted_tool = true;
    // Gemini's tools have no type, and are named by their keys.
    for kind in tool.members().map(|(key, _)| key.word()).chain([tool.get("type").word()]) {
        let is = |names: &[&str]| names.iter().any(|name| kind.starts_with(name.as_bytes()));
        costs.may_search |= is(&["web_search", "google_search", "googleSearch"]);
        costs.has_unreported_fee |= is(&["file_search", "code_interpreter", "shell", "google_maps", "googleMaps"]);
    }
    let makes_images = *tool.get("type").word() == *b"image_generation";
    let calls = InnerCalls {
        calls: tool.get("max_uses").as_count().map_or(ASSUMED_USES, u64::from),
        output_cap: tool.get("max_tokens").as_count().map(u64::from).or(makes_images.then_some(MOST_IMAGE_TOKENS)),
        makes_images,
        ..InnerCalls::default()
    };
    let models = tool.all("model").filter_map(text).take((MOST_INNER + 1).saturating_sub(costs.inner.len()));
    costs.inner.extend(models.map(|model| InnerCalls { model: Some(model), ..calls.clone() }));
}

/// Reads each request of Anthropic's or Gemini's batch, and sums up those that are alike.
fn note_batch(facts: &mut RequestFacts, path: &str, root: Value<'_>) {
    let either = |object: Value<'_>, camel, snake| object.get(camel).or(object.get(snake)).is_set();
    let configs = || root.all("batch").flat_map(|batch| batch.all("inputConfig").chain(batch.all("input_config")));
    if configs().any(|config| either(config, "fileName", "file_name")) {
        return;
    }
    let of_gemini = configs().flat_map(|config| config.all("requests")).flat_map(|list| list.all("requests"));
    let entries = root.all("requests").chain(of_gemini).flat_map(Value::items);
    let verbs = [("asyncBatchEmbed", "/m:embedContent"), ("batchGenerate", "/m:generateContent")];
    let inner_path = verbs.into_iter().find(|(verb, _)| path.contains(verb)).map_or("/messages", |verb| verb.1);
    let (endpoint, mut sums) = (Endpoint::of(&Method::POST, inner_path), BTreeMap::<_, [u64; 3]>::new());
    for request in entries.flat_map(|entry| entry.all("params").chain(entry.all("request"))) {
        let one = read_request(endpoint, "/", request.raw());
        facts.unreadable = facts.unreadable.or(one.unreadable);
        facts.costs.has_unreported_fee |= one.costs.has_unreported_fee || one.costs.may_search;
        let own = InnerCalls { calls: one.copies, output_cap: one.output_cap, ..InnerCalls::default() };
        let models = [one.model].into_iter().chain(one.other_models.into_iter().map(Some));
        for InnerCalls { model, calls, output_cap, .. } in
            models.map(|model| InnerCalls { model, ..own.clone() }).chain(one.costs.inner)
        {
            // Gemini's entries repeat the path's model.
            let model =
                model.filter(|model| model.strip_prefix("models/").is_none_or(|it| Some(it) != facts.model.as_deref()));
            // Prompts of about one length have one price.
            let like = (model, one.hidden_input, output_cap.is_some(), one.input_tokens.checked_ilog2());
            if sums.len() <= MOST_INNER || sums.contains_key(&like) {
                let added = [1, one.input_tokens, output_cap.unwrap_or(0)].map(|each| each.saturating_mul(calls));
                let sum = sums.entry(like).or_default();
                *sum = std::array::from_fn(|at| sum[at].saturating_add(added[at]));
            }
        }
    }
    facts.costs.is_inline_batch = !sums.is_empty();
    let mean =
        |((model, hidden_input, is_capped, _), [calls, input, output]): ((_, _, bool, _), [u64; 3])| InnerCalls {
            model,
            tier: Some("batch".into()),
            calls,
            input_tokens: Some(input.div_ceil(calls.max(1))),
            output_cap: is_capped.then(|| output.div_ceil(calls.max(1))),
            hidden_input,
            makes_images: false,
        };
    facts.costs.inner = sums.into_iter().map(mean).collect();
    check_count(facts);
}
