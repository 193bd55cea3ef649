//! The shared limiter: the lock, the timer and the permits around [`crate::quota`]'s decisions.

mod admit;
mod builder;
mod grant;
mod limiter;
mod permit;
#[cfg(feature = "redis")]
mod redis;
mod shared;
#[cfg(test)]
mod tests;

pub use builder::LimiterBuilder;
pub(crate) use grant::Grant;
pub use limiter::Limiter;
pub use permit::{Permit, PermitRequest};

pub(crate) use crate::quota::{Ask, Target, Ticket};
