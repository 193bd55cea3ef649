//! Dialects: what requests, responses and streams say. Nothing here does I/O.

mod dialect;

pub use dialect::Dialect;
