//! Ollama, self-hosted or in its cloud.

use crate::provider::profile::Profile;

pub(super) const PROFILE: Profile = Profile { name: "ollama", hosts: &["ollama.com"], ..Profile::PLAIN };
