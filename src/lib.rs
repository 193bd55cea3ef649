//! Tower layers that keep calls to LLM APIs inside the providers' rate limits.

// No panic on anything a caller, a provider or a store sends.
#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::unreachable))]

mod call;
mod client;
mod fallback;
mod guard;
mod ledger;
mod limit;
mod pool;
mod provider;
mod quota;
mod reserve;
mod retry;
mod route;
mod stack;
mod terms;
mod wire;

#[cfg(fuzzing)]
pub mod fuzz;
pub mod plan;
#[cfg(feature = "sim")]
pub mod sim;

pub use call::{
    Body, BodyError, BodyErrorKind, CallLayer, CallReport, Delivery, LlmService, ResponseExt, ResponseFuture,
};
#[cfg(feature = "reqwest-middleware")]
pub use client::LlmMiddleware;
#[cfg(feature = "async-openai")]
pub use client::{AsyncOpenAiFuture, AsyncOpenAiService};
#[cfg(feature = "reqwest")]
pub use client::{ReqwestFuture, ReqwestService};
pub use fallback::FallbackLayer;
pub use guard::StreamGuardLayer;
#[cfg(feature = "metrics")]
pub use ledger::Metrics;
pub use ledger::{Entry, JsonLines, LedgerLayer, Mark, Sink, report};
pub use limit::{Oversized, RateLimitLayer};
pub use pool::{Limiter, LimiterBuilder, Permit, PermitRequest};
pub use provider::{ChargeRule, ErrorView, Provider, Refill, UnknownProvider};
pub use quota::{LimitSnapshot, LimitSource, Limits, Percentiles, PoolSnapshot, Ramp, Snapshot, UsageSnapshot};
pub use reserve::TokenReservationLayer;
pub use retry::{Backoff, ClassifiedRetryLayer};
pub use route::{Contract, Route};
pub use stack::{Config, LlmBuilder, LlmLayer};
pub use terms::{
    AttemptRecord, Bound, CallOptions, Capability, ConfigError, Delivered, Event, Failure, FailureClass, FinalStatus,
    Price, Priority, Record, Refusal, RefusalReason, Scope, SkippedRoute, Usage,
};
#[cfg(feature = "bpe-openai")]
pub use wire::O200k;
pub use wire::{Dialect, Estimator};
