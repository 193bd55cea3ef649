//! One call on its way through the layers.
//!
//! Every layer is a list of [`Stage`]s inside the same service, [`LlmService`]. It reads the request once, the
//! stages decide where and how often it goes, and `attempt` admits and sends each attempt. Layers that are
//! stacked by hand pass the call inward in a `Handoff`, so the innermost one does the sending for all of them. That is
//! why their order cannot make them replay output or skip admission.

mod attempt;
mod body;
mod configured;
mod deadline;
mod merged;
mod policy;
mod request;
mod response;
mod service;
mod settings;
mod span;
mod state;

pub(crate) use attempt::admission::{InnerPricer, LimiterRef, Pricer};
pub use attempt::info::AttemptInfo;
pub(crate) use attempt::outcome::{AnyError, AttemptFailure, Outcome, Verdict};
pub(crate) use attempt::routing::RouteState;
pub use attempt::transport_error::Delivery;
pub use body::Body;
pub(crate) use configured::{Configured, Mergeable};
pub(crate) use merged::{MergedCall, OpenBatch, Portion, Sharer};
pub(crate) use policy::{Policy, Stages};
pub(crate) use request::outgoing::{Context, Outgoing, Read};
pub(crate) use response::body_error::BoxError;
pub use response::body_error::{BodyError, BodyErrorKind};
pub use response::report::{CallReport, ResponseExt};
pub(crate) use response::stream::StreamPolicy;
pub(crate) use service::drive::drive;
#[cfg(feature = "reqwest-middleware")]
pub(crate) use service::restore_error;
pub(crate) use service::stage::{BoxFuture, Detached, Next, Stage, Transport};
pub use service::{LlmService, RequestBody, ResponseFuture};
pub(crate) use service::{StageSource, stage_layer};
pub use settings::CallLayer;
pub(crate) use state::{Observer, Wait};
