//! Mistral. Its limit headers name their own windows.

use crate::provider::profile::Profile;

pub(super) const PROFILE: Profile =
    Profile { name: "mistral", otel_name: Some("mistral_ai"), hosts: &["mistral.ai"], ..Profile::PLAIN };
