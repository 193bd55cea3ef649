//! Fireworks AI. Its limits move with recent use, and the window of its headers is in doubt.

use crate::provider::profile::Profile;

pub(super) const PROFILE: Profile = Profile { name: "fireworks", hosts: &["fireworks.ai"], ..Profile::PLAIN };
