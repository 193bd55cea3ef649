//! Where a request can go, what each place offers, and whether it is up. Only a source of credentials does I/O.

mod address;
#[cfg(feature = "confine")]
mod allowed_paths;
mod assignment;
mod choices;
mod contract;
mod credentials;
mod definition;
mod dialects;
mod eligibility;
mod error_rule;
mod flex;
mod health;
mod memory;
mod models;
mod path;
mod request;
mod rewrite;
mod translation;

pub(crate) use address::{BaseUrl, below};
pub(crate) use assignment::Assignment;
pub use contract::Contract;
pub use credentials::Credential;
pub(crate) use credentials::{Credentials, Issued, read_variable};
pub use definition::Route;
pub(crate) use definition::RouteSettings;
pub(crate) use eligibility::{PINNED, RouteEntry, eligible_routes, has_more_room, home, sdk_family};
pub use error_rule::ErrorRule;
pub(crate) use flex::{Flex, FlexTurn};
pub(crate) use health::{Health, RouteHealth};
pub(crate) use memory::RouteMemory;
pub(crate) use request::{CREDENTIAL_HEADERS, QUOTA_HEADERS, Routable, is_signed};
pub(crate) use rewrite::{Rewritten, model_sent, rewrite};
pub(crate) use translation::rewrite_translated;
