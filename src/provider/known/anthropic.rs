//! Anthropic.

use crate::provider::profile::{HeaderWindow, KeyStyle, Profile};
use crate::provider::time::MINUTE;
use crate::provider::{ChargeRule, Counting};
use crate::types::Dialect::*;

pub(super) const PROFILE: Profile = Profile {
    name: "anthropic",
    dialects: &[Messages],
    hosts: &["api.anthropic.com"],
    key_style: KeyStyle::Header("x-api-key"),
    counting: Counting {
        rule: ChargeRule::Usage,
        cache_reads_are_free: true,
        rounds_tokens_to: 1000,
        ..Counting::UNKNOWN
    },
    request_window: HeaderWindow::Always(MINUTE),
    token_window: HeaderWindow::Always(MINUTE),
    ..Profile::PLAIN
};
