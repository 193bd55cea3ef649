//! Who may go, and when. Nothing here reads a clock or does I/O: every decision takes `now`.

mod ask;
mod brakes;
mod bucket;
mod budget;
mod calendar;
mod charge;
mod cost;
mod engine;
#[cfg_attr(not(feature = "redis"), allow(dead_code, unreachable_pub))]
mod exchange;
mod guess;
mod limits;
mod meters;
mod mirror;
mod outsider;
mod pricing;
mod queue;
mod ramp;
mod samples;
mod sends;
mod settings;
mod snapshot;
mod window;

pub(crate) use ask::{Ask, Target, Ticket};
pub(crate) use charge::nominal_charge;
pub(crate) use engine::{Admission, Arrival, Engine, WaiterId};
#[cfg_attr(not(feature = "redis"), allow(unreachable_pub))]
pub use exchange::OutagePolicy;
#[cfg(feature = "redis")]
pub(crate) use exchange::{Reply, Report};
pub use limits::Limits;
pub use ramp::Ramp;
pub(crate) use settings::Settings;
pub use snapshot::{LimitSnapshot, LimitSource, Percentiles, PoolSnapshot, Snapshot, StoreState, UsageSnapshot};

/// A span in seconds, or an instant as seconds since the Unix epoch on a clock that never runs backwards.
pub(crate) type Secs = f64;

/// Calls sent this close together can reach the provider in any order.
const NEAR: Secs = 0.1;
const MINUTE: Secs = 60.0;
const DAY: Secs = 86_400.0;
/// A wait below this is a rounding error.
const INSTANT: Secs = 1e-6;

/// Converts without panicking: what is negative becomes zero, and what is too large saturates.
pub(crate) fn duration(span: Secs) -> std::time::Duration {
    std::time::Duration::try_from_secs_f64(span.max(0.0)).unwrap_or(std::time::Duration::MAX)
}
