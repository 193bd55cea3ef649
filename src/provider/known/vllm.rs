//! vLLM. It is self-hosted and has no meter.

use crate::provider::profile::Profile;

pub(super) const PROFILE: Profile = Profile { name: "vllm", ..Profile::PLAIN };
