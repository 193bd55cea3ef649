//! The vocabulary that every other module shares.

mod capability;
mod failure;
mod reading;
mod usage;

pub use capability::Capability;
pub use failure::{Failure, FailureClass};
pub(crate) use reading::{Meter, Reading};
pub use usage::{Delivered, Usage};
