//! Tower layers that keep calls to LLM APIs inside the providers' rate limits.

// No panic on anything a caller, a provider or a store sends.
#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::unreachable))]

mod ledger;
mod pool;
mod provider;
mod quota;
mod terms;
mod wire;

#[cfg(fuzzing)]
pub mod fuzz;
pub mod plan;
#[cfg(feature = "sim")]
pub mod sim;

#[cfg(feature = "metrics")]
pub use ledger::Metrics;
pub use ledger::{Entry, JsonLines, Mark, Sink, report};
pub use pool::{Limiter, LimiterBuilder, Permit, PermitRequest};
pub use provider::{ChargeRule, ErrorView, Provider, Refill, UnknownProvider};
pub use quota::{LimitSnapshot, LimitSource, Limits, Percentiles, PoolSnapshot, Ramp, Snapshot, UsageSnapshot};
pub use terms::{
    AttemptRecord, Bound, CallOptions, Capability, ConfigError, Delivered, Event, Failure, FailureClass, FinalStatus,
    Price, Priority, Record, Refusal, RefusalReason, Scope, SkippedRoute, Usage,
};
#[cfg(feature = "bpe-openai")]
pub use wire::O200k;
pub use wire::{Dialect, Estimator};
