//! Together AI. Its limits move with recent use.

use crate::provider::profile::Profile;

pub(super) const PROFILE: Profile =
    Profile { name: "together", hosts: &["api.together.xyz", "api.together.ai"], ..Profile::PLAIN };
