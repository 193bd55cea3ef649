//! OpenRouter. It sends limit headers only with its own 429s.

use crate::provider::profile::Profile;

pub(super) const PROFILE: Profile = Profile { name: "openrouter", hosts: &["openrouter.ai"], ..Profile::PLAIN };
