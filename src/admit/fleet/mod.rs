//! How several processes share their counts. Nothing here does I/O: `limiter/redis` carries the messages.

#![cfg_attr(not(feature = "redis"), allow(dead_code, unreachable_pub, unused_imports))]

pub(crate) mod exchange;
mod local;
mod member;
mod rule;
mod scopes;

pub use exchange::OutagePolicy;
pub(crate) use exchange::{LearnedLimit, Level, StoreReply, StoreReport};
pub(crate) use member::{CountEdit, Fleet, Notice};
pub(crate) use rule::{Rule, RuleShape};
pub(crate) use scopes::{SharedScopes, SiblingSends, record_key};
