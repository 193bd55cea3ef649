//! OpenAI.

use crate::provider::profile::{HeaderWindow, Profile};
use crate::provider::time::MINUTE;
use crate::provider::{ChargeRule, Counting};
use crate::types::Dialect::*;

pub(super) const PROFILE: Profile = Profile {
    name: "openai",
    dialects: &[Responses, Chat, Completions, Embeddings],
    hosts: &["api.openai.com"],
    counting: Counting {
        rule: ChargeRule::LargerOfPromptAndCap,
        prompt_by_bytes: true,
        day_resets_in: None,
        ..Counting::UNKNOWN
    },
    shared_tiers: &["priority", "fast"],
    // On some accounts the request headers describe the daily bucket.
    request_window: HeaderWindow::Usually(MINUTE),
    token_window: HeaderWindow::Usually(MINUTE),
    ..Profile::PLAIN
};
