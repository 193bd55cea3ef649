//! The llama.cpp server. It is self-hosted and has no meter.

use crate::provider::profile::Profile;

pub(super) const PROFILE: Profile = Profile { name: "llamacpp", ..Profile::PLAIN };
