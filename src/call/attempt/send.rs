//! Admits one attempt, sends it, and waits for its headers.

use std::future::poll_fn;
use std::sync::Arc;

use http::Response;
use tokio::time::Instant;

use crate::admit::cost::Target;
use crate::call::AnyError;
use crate::call::AttemptFailure;
use crate::call::AttemptInfo;
use crate::call::Body;
use crate::call::BoxFuture;
use crate::call::Delivery;
use crate::call::Outcome;
use crate::call::Outgoing;
use crate::call::Transport;
use crate::call::Verdict;
use crate::call::attempt::admission::{self, AttemptPermit};
use crate::call::attempt::credentials;
use crate::call::attempt::flex::OnFlex;
use crate::call::attempt::lifecycle::Attempt;
use crate::call::attempt::transport_error;
use crate::call::deadline::{earliest, timed_out, timeout_reason, until};
use crate::call::request::handoff::{self, Offer};
use crate::call::request::headers;
use crate::call::request::stream_usage::UsageRequest;
use crate::call::response::classify;
use crate::route::is_signed;
use crate::types::{Failure, FailureClass, Refusal, RefusalReason};

pub(in crate::call) fn admit_and_send<'a>(
    request: &'a Outgoing,
    transport: &'a mut dyn Transport,
    held: Vec<AttemptPermit>,
) -> BoxFuture<'a, Outcome> {
    match OnFlex::of(request) {
        // Permits for the standard tier go back now, since the call may wait long.
        Some(on_flex) => Box::pin(on_flex.send(request, transport)),
        None => on_its_tier(request, transport, held),
    }
}

pub(super) fn on_its_tier<'a>(
    request: &'a Outgoing,
    transport: &'a mut dyn Transport,
    held: Vec<AttemptPermit>,
) -> BoxFuture<'a, Outcome> {
    let target = admission::target(request);
    match UsageRequest::of(request, &target) {
        Some(asking) => Box::pin(asking.send(request, target, transport, held)),
        None => Box::pin(attempt(request, target, transport, held)),
    }
}

pub(in crate::call) async fn attempt(
    request: &Outgoing,
    target: Arc<Target>,
    transport: &mut dyn Transport,
    mut held: Vec<AttemptPermit>,
) -> Outcome {
    let mut input = request.input();
    if request.context.call.state().record.attempt_count == 0 {
        request.describe(&input);
    }
    if request.context.deadline().is_some_and(|deadline| deadline <= Instant::now()) {
        return Outcome::refused(Refusal::new(RefusalReason::Deadline), request.dialect());
    }
    let admitted = match &request.context.assignment.credentials {
        Some(source) => Box::pin(credentials::admit(source, request, &target, &mut input, &mut held)).await,
        None => admission::admit(request, &target, &mut input, &mut held).await.map(|shrunk| (shrunk, None)),
    };
    let (shrunk, credential) = match admitted {
        Ok(admitted) => admitted,
        Err(refusal) => return Outcome::refused(refusal, request.dialect()),
    };
    if request.context.assignment.leaves_if_down
        && request.context.assignment.health.as_ref().is_some_and(|health| health.is_down())
    {
        return Outcome::refused(Refusal::route_down(), request.dialect());
    }
    if !held.is_empty()
        && request.context.open_batch.as_ref().is_some_and(|open_batch| !open_batch.is_current(&target.provider))
    {
        return std::future::pending().await;
    }
    let request = shrunk.as_deref().unwrap_or(request);
    let mut attempt = Attempt::new(request, target, input, held);
    attempt.credential = credential;
    let goes_once = !attempt.target.is_llm && request.context.options.repeatable != Some(true);
    // Boxed apart, so that a call in the queue does not carry room for this.
    let mut outcome = Box::pin(send(request, transport, attempt)).await;
    if let Verdict::Failed(failed) = &mut outcome.verdict {
        failed.is_final |= goes_once && !failed.did_not_run;
    }
    outcome
}

async fn send(request: &Outgoing, transport: &mut dyn Transport, mut attempt: Box<Attempt>) -> Outcome {
    let context = &request.context;
    let patience =
        context.policy.stream_policy.as_ref().filter(|_| attempt.target.is_llm).map(|policy| policy.progress_timeout);
    let give_up = earliest(context.deadline(), patience);

    let mut leads_to_ours = false;
    let ready = poll_fn(|cx| {
        let (ready, met_ours) = handoff::meets_one_of_ours(|| transport.poll_ready(cx));
        leads_to_ours |= met_ours;
        ready
    });
    match until(give_up, ready).await {
        Some(Ok(())) => {}
        Some(Err(error)) => {
            // In tower, a service that fails to get ready must not be used again.
            attempt.never_left();
            return transport_failure(attempt, error, Some(Delivery::Fatal));
        }
        None => return Outcome::refused(Refusal::new(timeout_reason(&attempt)), request.dialect()),
    }

    let mut head = request.head.clone();
    if let Some(issued) = &attempt.credential {
        head.headers.extend(issued.credential.header(&attempt.target.provider, request.facts().endpoint.key_dialect()));
    }
    let output_due = attempt.output_due();
    if context.observes() {
        // A call that meets no limiter is marked as observed too.
        context.note_dry_run(Ok(None));
    } else if !is_signed(&head) && request.read.body.is_some() {
        headers::narrow_accept_encoding(&mut head.headers, request.facts().stream);
    }
    head.extensions.insert(AttemptInfo::of_next(context));
    let offer = Offer::new(head.uri.clone(), attempt);
    head.extensions.insert(offer.handoff().clone());
    let mut pending = transport.send(head, request.read.as_sent().cloned());
    offer.mark_sent();

    let reply = match until(give_up.into_iter().chain(output_due).min(), &mut pending).await {
        Some(reply) => reply,
        None => match offer.handoff().take() {
            Some(attempt) => return timed_out(attempt),
            // A layer further in has the attempt, and keeps its time.
            None => (&mut pending).await,
        },
    };
    drop(pending);
    match (offer.handoff().take(), reply) {
        (Some(attempt), Ok(response)) => classify::judge(attempt, response, give_up).await,
        // Someone else's layer, between two of ours, turned the request away before it reached the inner one.
        (Some(mut attempt), Err(error)) if leads_to_ours => {
            attempt.never_left();
            transport_failure(attempt, error, Some(Delivery::Fatal))
        }
        (Some(attempt), Err(error)) => transport_failure(attempt, error, None),
        (None, reply) => Outcome { verdict: offer.verdict().unwrap_or_else(|| cut_short(&reply)), reply },
    }
}

/// Someone else's layer, between two of ours, answered in place of the inner one.
fn cut_short(reply: &Result<Response<Body>, AnyError>) -> Verdict {
    match reply {
        Ok(response) if response.status().is_success() => Verdict::Served,
        _ => Verdict::Failed(AttemptFailure::new(Failure::new(FailureClass::Transport))),
    }
}

fn transport_failure(mut attempt: Box<Attempt>, error: AnyError, known: Option<Delivery>) -> Outcome {
    let settings = attempt.context.policy.settings.clone();
    let (guess, class) = transport_error::recognise(&*error);
    let is_our_shortage = transport_error::lacks_descriptors(&*error);
    let guess = if is_our_shortage { Delivery::NotSent } else { guess };
    let delivery = known.or_else(|| settings.error_hook.as_ref()?(&*error)).unwrap_or(guess);
    let mut failed = AttemptFailure::new(Failure::new(class));
    (failed.did_not_run, failed.is_final) = (delivery == Delivery::NotSent, delivery == Delivery::Fatal);
    if failed.is_final || is_our_shortage {
        attempt.abandoned(failed.failure);
    } else {
        (failed.failure, failed.paced) = (attempt.failed(failed.failure), attempt.is_paced());
    }
    if failed.did_not_run {
        attempt.never_left();
    }
    if settings.errors_as_responses {
        return Outcome::stand_in(failed, RefusalReason::Transport, attempt.dialect());
    }
    Outcome { reply: Err(error), verdict: Verdict::Failed(failed) }
}
