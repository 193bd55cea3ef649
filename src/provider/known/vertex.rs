//! Google Vertex AI.

use crate::provider::ChargeRule;
use crate::provider::profile::Profile;
use crate::terms::FailureClass;

pub(super) const PROFILE: Profile = Profile {
    name: "vertex",
    otel_name: Some("gcp.vertex_ai"),
    hosts: &["*aiplatform.googleapis.com", "aiplatform.*.rep.googleapis.com"],
    counting: super::gemini::PROFILE.counting,
    rule_by_model: &[("claude", ChargeRule::Usage)],
    // With no quota named, it is the pool shared by all customers that is busy.
    throttle_phrases: &[
        ("resource exhausted", FailureClass::Overloaded),
        ("resource has been exhausted", FailureClass::Overloaded),
    ],
    ..Profile::PLAIN
};
