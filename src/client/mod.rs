//! Adapters for HTTP clients and SDKs that are not `http` services themselves.

#[cfg(feature = "reqwest-middleware")]
mod middleware;
#[cfg(feature = "reqwest")]
mod reqwest;

#[cfg(feature = "reqwest")]
pub use self::reqwest::{ReqwestFuture, ReqwestService};
#[cfg(feature = "reqwest-middleware")]
pub use middleware::LlmMiddleware;
