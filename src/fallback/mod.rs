//! Moves a call to the next route that keeps its contract.

mod itinerary;
mod layer;
mod rewrite;

pub use layer::FallbackLayer;
