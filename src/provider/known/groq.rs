//! Groq.

use crate::provider::profile::{HeaderWindow, Profile};
use crate::provider::time::{DAY, MINUTE};
use crate::provider::{ChargeRule, Counting};
use crate::types::Dialect::*;

pub(super) const PROFILE: Profile = Profile {
    name: "groq",
    dialects: &[Chat, Responses],
    hosts: &["api.groq.com"],
    counting: Counting {
        rule: ChargeRule::PromptPlusCap,
        cache_reads_are_free: true,
        day_resets_in: None,
        ..Counting::UNKNOWN
    },
    request_window: HeaderWindow::Always(DAY),
    token_window: HeaderWindow::Always(MINUTE),
    ..Profile::PLAIN
};
