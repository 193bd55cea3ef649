//! Where a request can go, what each place offers, and whether it is up. Nothing here does I/O.

mod address;
mod contract;
mod definition;
mod health;

pub(crate) use address::BaseUrl;
pub use contract::Contract;
pub use definition::Route;
pub(crate) use definition::RouteSettings;
pub(crate) use health::Health;
