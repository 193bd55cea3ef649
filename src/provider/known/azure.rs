//! Azure OpenAI, standard deployments.

use crate::provider::profile::{HeaderWindow, KeyStyle, Profile};
use crate::provider::time::{HOUR, MINUTE};
use crate::provider::{ChargeRule, Counting, Refill};
use crate::types::Dialect::*;

pub(super) const PROFILE: Profile = Profile {
    name: "azure",
    dialects: &[Responses, Chat, Completions, Embeddings],
    claude_dialects: &[Messages],
    otel_name: Some("azure.ai.openai"),
    hosts: &[
        "openai.azure.com",
        "openai.azure.us",
        "cognitiveservices.azure.com",
        "api.cognitive.microsoft.com",
        "ai.azure.com",
    ],
    key_style: KeyStyle::Header("api-key"),
    counting: Counting {
        rule: ChargeRule::PromptPlusCap,
        refill: Refill::ByWindow,
        prompt_by_bytes: true,
        spaces_requests: true,
        ..Counting::UNKNOWN
    },
    claude: Some(super::anthropic::PROFILE.counting),
    shared_tiers: &["priority", "fast", "flex"],
    request_window: HeaderWindow::Always(MINUTE),
    token_window: HeaderWindow::Always(MINUTE),
    reset_may_be_millis: true,
    // The text still blames the token rate limit, so only the wait gives it away.
    daily_from_hint: Some(HOUR),
    ..Profile::PLAIN
};
