//! Any other host.

use crate::provider::profile::{KeyStyle, Profile};

pub(super) const PROFILE: Profile =
    Profile { name: "generic", key_style: KeyStyle::ByDialect { otherwise: "authorization" }, ..Profile::PLAIN };
