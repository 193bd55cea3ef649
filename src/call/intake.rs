//! Reads a request's body once, within the cap.

use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;

use super::body::Gathering;
use super::exchange::until;
use super::handoff::Handoff;
use super::{Context, Read, Transport, headers};
use crate::terms::{Refusal, RefusalReason};
use crate::wire::{Dialect, RequestFacts, read_request};

/// `known` is what an outer layer read. It still holds if the URI and the bytes are the very same.
pub(super) async fn read(
    head: &Parts,
    dialect: Option<Dialect>,
    context: &Context,
    transport: &mut dyn Transport,
    known: Option<(Handoff, Arc<Read>)>,
    only_watching: bool,
) -> Result<Arc<Read>, Refusal> {
    let cap = context.settings.max_body;
    let too_large = Refusal { limit: Some(cap as u64), ..Refusal::new(RefusalReason::BodyTooLarge) };
    let size = transport.body_size();
    let length = size.exact().or_else(|| headers::declared_length(&head.headers));
    let is_upload = || headers::media_type(&head.headers).is_some_and(|media| media.starts_with("multipart/"));
    let is_json = headers::is_json(&head.headers) || dialect.is_some() && !is_upload();
    let unread = || RequestFacts { dialect, ..RequestFacts::default() };

    if length.is_none_or(|length| length > cap as u64) && (!is_json || only_watching) {
        return Ok(Read::new(None, unread()));
    }
    if length.unwrap_or(size.lower()) > cap as u64 {
        return Err(too_large);
    }
    let mut gathering = Gathering::new(transport.take_body());
    let body = match until(context.deadline(), gathering.fill(cap)).await {
        Some(Ok(true)) => gathering.take_bytes(),
        Some(Ok(false)) => return Err(too_large),
        Some(Err(_)) => return Err(Refusal::new(RefusalReason::UnreadableBody)),
        None => return Err(Refusal::new(RefusalReason::Deadline)),
    };
    let same = |held: &Bytes| std::ptr::eq(&held[..], &body[..]);
    if let Some((handoff, read)) = known
        && *handoff.uri() == head.uri
        && read.facts.dialect == dialect
        && read.body.as_ref().is_some_and(same)
    {
        return Ok(read);
    }
    let readable = is_json && !body.is_empty() && !headers::is_compressed(&head.headers);
    let facts = if readable { read_request(dialect, head.uri.path(), &body) } else { unread() };
    Ok(Read::new(Some(body), facts))
}
