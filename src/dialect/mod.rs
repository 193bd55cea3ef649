//! Dialects: what requests, responses and streams say. Nothing here does I/O.

mod endpoint;
mod error_body;
mod estimate;
#[cfg(fuzzing)]
pub mod fuzz;
mod model_list;
mod near;
#[cfg(feature = "confine")]
pub(crate) mod objects;
mod quota;
mod request;
mod response;
mod rewrite;
mod stream;
pub(crate) mod translate;

pub use crate::types::Dialect;
pub(crate) use endpoint::{Endpoint, Job, Work};
pub(crate) use error_body::error_body;
pub use estimate::Estimator;
#[cfg(feature = "bpe-openai")]
pub use estimate::O200k;
pub(crate) use model_list::{Listed, ModelList};
#[cfg(test)]
pub(crate) use request::CachePrefix;
pub(crate) use request::{
    Affinity, InnerCalls, RequestFacts, count_input, index_bytes, read_form, read_request, resolve_path,
    with_model_in_form,
};
pub use response::decompress;
pub(crate) use response::{
    JobResult, Judgement, READABLE_ENCODINGS, decompress_while, judge_response, provider_request_id,
};
pub(crate) use rewrite::{
    with_model_added, with_model_in_body, with_model_in_path, with_output_cap, with_tier_added, with_usage_requested,
};
pub(crate) use stream::{Scanner, StreamState, UsageChunkFilter};
