//! All the layers in the right order, built in code or from a configuration file.

mod config;
mod layer;

pub use config::Config;
pub use layer::{LlmBuilder, LlmLayer};
