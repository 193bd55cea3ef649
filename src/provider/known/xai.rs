//! xAI.

use crate::provider::profile::{HeaderWindow, Profile};
use crate::provider::time::MINUTE;
use crate::types::Dialect::*;

pub(super) const PROFILE: Profile = Profile {
    name: "xai",
    dialects: &[Chat, Responses, Completions, Embeddings],
    otel_name: Some("x_ai"),
    hosts: &["api.x.ai"],
    token_window: HeaderWindow::Usually(MINUTE),
    ..Profile::PLAIN
};
