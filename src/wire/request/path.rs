//! What a request's path says besides its dialect.

use std::ops::Range;

use crate::wire::dialect::{endpoint, split_verb};

/// Where the path names the model, as Azure's, Google's and Bedrock's do.
pub(in crate::wire) fn model_span(path: &str) -> Option<Range<usize>> {
    let (parent, last) = endpoint(path);
    let span = if let Some((model, _)) = split_verb(last) {
        let in_collection = matches!(parent.rsplit_once('/')?.1, "models" | "tunedModels" | "endpoints");
        in_collection.then_some(parent.len() + 1..parent.len() + 1 + model.len())?
    } else if matches!(last, "converse" | "converse-stream" | "invoke" | "invoke-with-response-stream") {
        // An ARN has slashes of its own, which not every client encodes.
        parent.find("/model/")? + "/model/".len()..parent.len()
    } else {
        const AZURE: &str = "/openai/deployments/";
        let rest = parent.contains(AZURE).then(|| parent.split_once(AZURE))??.1;
        let start = parent.len() - rest.len();
        start..start + rest.find('/').unwrap_or(rest.len())
    };
    (!span.is_empty()).then_some(span)
}

/// The endpoint streams whatever the body says.
pub(super) fn streams(path: &str) -> bool {
    let (_, last) = endpoint(path);
    let verb = split_verb(last).map_or(last, |(_, verb)| verb);
    matches!(verb, "streamGenerateContent" | "streamRawPredict" | "converse-stream" | "invoke-with-response-stream")
}

/// The endpoint takes a whole prompt but only counts or screens it, outside the model's token limit.
pub(super) fn is_free(path: &str) -> bool {
    let (_, last) = endpoint(path);
    let (name, verb) = split_verb(last).unwrap_or((last, ""));
    verb == "countTokens"
        || matches!(name, "count_tokens" | "count-tokens" | "input_tokens" | "tokenize" | "moderations")
}
