//! Reads a request's body once, within the cap on its size and the budget for all bodies.

use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use http::Method;
use http::header::CONTENT_TYPE;
use http::request::Parts;

use crate::call::Context;
use crate::call::Outgoing;
use crate::call::Read;
use crate::call::Transport;
use crate::call::body::Gathering;
use crate::call::deadline::until;
use crate::call::request::handoff::Handoff;
use crate::call::request::headers;
use crate::dialect::{Endpoint, RequestFacts, decompress_while, index_bytes, read_form, read_request};
use crate::types::{Refusal, RefusalReason};

/// `known` is what an outer layer read. It still holds if the URI and the bytes are the very same.
pub(in crate::call) async fn read(
    Outgoing { head, context, .. }: &Outgoing,
    transport: &mut dyn Transport,
    known: Option<&(Handoff, Arc<Read>)>,
    only_watching: bool,
) -> Result<Arc<Read>, Refusal> {
    let (cap, endpoint) = (context.policy.settings.max_body, context.policy.settings.endpoint_of(head));
    let is_json = headers::is_json(&head.headers) || endpoint.owes_an_answer() && !is_form(head);
    let may_call_a_model = is_json || !(head.method.is_safe() || head.method == Method::DELETE || stores_a_file(head));
    let size = transport.body_size();
    let length = size.exact().or_else(|| headers::declared_length(&head.headers));
    if length.is_none_or(|length| length > cap as u64) && (!is_json || only_watching) {
        let mut facts = RequestFacts::unread(endpoint, head.uri.path());
        if may_call_a_model && !head.method.is_safe() {
            facts.unreadable = Some("the body has no content-length, or is larger than max_body");
        }
        return Ok(Read::new(None, facts));
    }
    if length.unwrap_or(size.lower()) > cap as u64 {
        return Err(too_large(cap));
    }
    let gathered = until(context.deadline(), gather(transport, context)).await;
    let body = gathered.unwrap_or(Err(Refusal::new(RefusalReason::Deadline)))?;
    understand(head, context, (endpoint, may_call_a_model), body, known)
}

fn understand(
    head: &Parts,
    context: &Context,
    (endpoint, may_call_a_model): (Endpoint, bool),
    body: Bytes,
    known: Option<&(Handoff, Arc<Read>)>,
) -> Result<Arc<Read>, Refusal> {
    let path = head.uri.path();
    let renamed = known.map(|known| &known.1.facts).filter(|facts| facts.renamed_from.is_some());
    if let Some((handoff, read)) = known
        && *handoff.uri() == head.uri
        && read.facts.endpoint == endpoint
        && read.as_sent().is_some_and(|held| std::ptr::eq(&held[..], &body[..]))
    {
        context.hold.resize(read.held_bytes())?;
        return Ok(read.clone());
    }
    if body.is_empty() || !may_call_a_model {
        return Ok(Read::new(Some(body), RequestFacts::unread(endpoint, path)));
    }
    let (plain, compressed) = match headers::is_compressed(&head.headers) {
        false => (body, None),
        true => match inflate(head, &body, context)? {
            Ok(plain) => (plain, Some(body)),
            Err(cause) => return Ok(Read::new(Some(body), RequestFacts::unreadable(endpoint, path, cause))),
        },
    };
    let held = plain.len() + compressed.as_ref().map_or(0, Bytes::len);
    // A server that expects JSON may pay no heed to the content type.
    let is_form = !plain.trim_ascii_start().starts_with(b"{") && is_form(head);
    let mut facts = match is_form.then(|| head.headers.get(CONTENT_TYPE)).flatten() {
        Some(media) => read_form(endpoint, path, media.as_bytes(), &plain),
        None => {
            context.hold.resize(held + index_bytes(&plain))?;
            read_request(endpoint, path, &plain)
        }
    };
    facts.renamed_from =
        renamed.filter(|outer| outer.model == facts.model).and_then(|outer| outer.renamed_from.clone());
    context.hold.resize(held)?;
    Ok(Arc::new(Read { body: Some(plain), compressed, facts: Arc::new(facts), counted: Default::default() }))
}

fn too_large(cap: usize) -> Refusal {
    Refusal { limit: Some(cap as u64), ..Refusal::new(RefusalReason::BodyTooLarge) }
}

fn is_form(head: &Parts) -> bool {
    let kind = headers::media_type(&head.headers).and_then(|media| media.split('/').next());
    kind.is_some_and(|kind| kind.eq_ignore_ascii_case("multipart"))
}

fn stores_a_file(head: &Parts) -> bool {
    matches!(head.uri.path().trim_end_matches('/').rsplit('/').next(), Some("files" | "parts"))
}

async fn gather(transport: &mut dyn Transport, context: &Context) -> Result<Bytes, Refusal> {
    let mut gathering = Gathering::new(transport.take_body());
    loop {
        let so_far = gathering.bytes().len();
        let filled = context.hold.unless_shed(pin!(gathering.fill(so_far))).await?;
        if filled.map_err(|_| Refusal::new(RefusalReason::UnreadableBody))? {
            return Ok(gathering.take_bytes());
        }
        if gathering.bytes().len() > context.policy.settings.max_body {
            return Err(too_large(context.policy.settings.max_body));
        }
        context.hold.resize(gathering.bytes().len())?;
    }
}

/// The plain bytes, or why they cannot be had.
fn inflate(head: &Parts, body: &[u8], context: &Context) -> Result<Result<Bytes, &'static str>, Refusal> {
    let mut held = Ok(());
    let plain = decompress_while(&head.headers, body, |size| {
        size <= context.policy.settings.max_body && {
            held = context.hold.resize(body.len() + size);
            held.is_ok()
        }
    });
    held.map(|()| plain.map(Bytes::from))
}
