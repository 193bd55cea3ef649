//! Cerebras. Its limit headers name their own windows.

use crate::provider::profile::Profile;
use crate::provider::{ChargeRule, Counting};

pub(super) const PROFILE: Profile = Profile {
    name: "cerebras",
    hosts: &["api.cerebras.ai"],
    counting: Counting { rule: ChargeRule::PromptPlusCapThenUsage, day_resets_in: None, ..Counting::UNKNOWN },
    ..Profile::PLAIN
};
