//! Reads as much of a response as it takes to know whether the attempt failed.

use std::collections::VecDeque;
use std::future::ready;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::Either::{self, Left, Right};
use http::header::CONTENT_LENGTH;
use http::response::Parts;
use http::{Response, StatusCode};
use http_body_util::BodyExt;
use serde::de::IgnoredAny;
use tokio::time::Instant;

use crate::call::AttemptFailure;
use crate::call::Body;
use crate::call::BodyError;
use crate::call::BodyErrorKind;
use crate::call::BoxFuture;
use crate::call::Context;
use crate::call::Outcome;
use crate::call::Verdict;
use crate::call::attempt::lifecycle::Attempt;
use crate::call::body::{Gathering, Prefixed};
use crate::call::deadline::{body_until, earliest, timed_out, until};
use crate::call::request::headers;
use crate::call::response::stream::Watched;
use crate::dialect::{Judgement, Scanner, judge_response};
use crate::types::{Failure, FailureClass, Refusal, RefusalReason};

/// A larger JSON response goes on to the caller unread.
const MAX_RESPONSE_BYTES: usize = 32 << 20;
/// An error's status already decides, so its body is not worth a long wait.
const MAX_ERROR_BYTES: usize = 1 << 20;
const MAX_ERROR_TIME: Duration = Duration::from_secs(5);

/// Only the reading of a whole answer is inline. The others take room for a stream's state, or are rare.
pub(in crate::call) fn judge(
    mut attempt: Box<Attempt>,
    response: Response<Body>,
    give_up: Option<Instant>,
) -> Either<impl Future<Output = Outcome>, BoxFuture<'static, Outcome>> {
    if let Some(&refusal) = response.extensions().get::<Refusal>().filter(|refusal| !refusal.may_have_run()) {
        attempt.withdraw();
        return Right(Box::pin(ready(Outcome { reply: Ok(response), verdict: Verdict::Refused(refusal) })));
    }
    let (head, body) = response.into_parts();
    let has_moved = head.status.is_redirection() && attempt.dialect().is_some() && attempt.target.is_llm;
    if head.status.is_client_error() || head.status.is_server_error() || has_moved {
        return Right(Box::pin(error(attempt, head, body, give_up)));
    }
    attempt.answered(&head, None);
    if !attempt.target.is_llm {
        Arc::make_mut(&mut attempt.context.policy).stream_policy = None;
        return Right(Box::pin(streamed(attempt, head, body, None)));
    }
    let facts = &attempt.read.facts;
    let scanner = Scanner::new(&attempt.target.provider, facts.endpoint, facts.stream, &head.headers);
    let expects_json = facts.endpoint.owes_an_answer() && !facts.stream;
    if scanner.is_none() && (expects_json || headers::is_json(&head.headers)) {
        Left(whole(attempt, head, body, give_up))
    } else {
        Right(Box::pin(streamed(attempt, head, body, scanner)))
    }
}

fn read(attempt: &Attempt, head: &Parts, body: &[u8]) -> Judgement {
    let (provider, endpoint) = (&attempt.target.provider, attempt.read.facts.endpoint);
    judge_response(provider, endpoint, head.status, &head.headers, body, SystemTime::now())
}

fn conclude(mut attempt: Box<Attempt>, head: Parts, body: Body, judgement: Judgement) -> Outcome {
    attempt.usage = judgement.usage;
    attempt.provider_request_id = attempt.provider_request_id.take().or(judgement.request_id);
    let verdict = match judgement.failure {
        Some(failure) => {
            // A proxy also answers 503 when the connection behind it breaks, after the request may have run.
            let is_busy = matches!(head.status.as_u16(), 503 | 529) && !failure.bare;
            let is_unwelcome = failure.class.needs_a_person() || failure.class == FailureClass::NotFound;
            let is_providers_word = attempt.target.is_llm && (is_busy || head.status.is_client_error() && is_unwelcome);
            let did_not_run = head.status == 429 || is_providers_word;
            Verdict::Failed(AttemptFailure { did_not_run, paced: attempt.is_paced(), ..AttemptFailure::new(failure) })
        }
        None => {
            attempt.serving();
            attempt.note_stored(&judgement.stored_ids);
            Verdict::Served
        }
    };
    Outcome { reply: Ok(Response::from_parts(head, body)), verdict }
}

async fn error(mut attempt: Box<Attempt>, mut head: Parts, body: Body, give_up: Option<Instant>) -> Outcome {
    let mut gathering = Gathering::new(body);
    let filled = until(earliest(give_up, Some(MAX_ERROR_TIME)), gathering.fill(MAX_ERROR_BYTES)).await;
    if !matches!(filled, Some(Ok(_))) {
        gathering.cut();
        head.headers.remove(CONTENT_LENGTH);
    }
    let mut judgement = read(&attempt, &head, gathering.bytes());
    if head.status.is_redirection() {
        judgement.failure = Some(Failure::new(FailureClass::NotFound));
    }
    judgement.failure = attempt.answered(&head, judgement.failure);
    conclude(attempt, head, gathering.into_body(), judgement)
}

async fn whole(mut attempt: Box<Attempt>, head: Parts, body: Body, give_up: Option<Instant>) -> Outcome {
    let mut gathering = Gathering::new(body);
    match until(give_up, gather(&mut gathering, &attempt.context, headers::declared_length(&head.headers))).await {
        None => timed_out(attempt),
        Some(Err(_)) => broken(attempt),
        Some(Ok(false)) => Box::pin(streamed(attempt, head, gathering.into_body(), None)).await,
        Some(Ok(true)) => {
            let mut judgement = read(&attempt, &head, gathering.bytes());
            if let Some(failure) = judgement.failure {
                judgement.failure = Some(attempt.failed(failure));
            } else if judgement.usage.is_none()
                && attempt.read.facts.endpoint.owes_an_answer()
                && stops_short(&head, gathering.bytes())
            {
                return broken(attempt);
            }
            if let Some(result) = judgement.job_result.take() {
                Box::pin(attempt.settle_job(result)).await;
            }
            conclude(attempt, head, gathering.into_body(), judgement)
        }
    }
}

/// Reads to the end (`true`), unless the answer is too large, or a relay's budget has no room for it.
async fn gather(gathering: &mut Gathering, context: &Context, declared: Option<u64>) -> Result<bool, BodyError> {
    if context.open_batch.is_some() {
        return gathering.fill(crate::call::merged::MAX_RESPONSE_BYTES).await;
    }
    if !context.policy.settings.relays {
        return gathering.fill(MAX_RESPONSE_BYTES).await;
    }
    let (hold, declared) = (context.hold.for_answer(), declared.unwrap_or(0).try_into().unwrap_or(usize::MAX));
    loop {
        let so_far = gathering.bytes().len();
        if so_far.max(declared) > MAX_RESPONSE_BYTES || !hold.try_resize(so_far.max(declared)) {
            gathering.map_bytes(|start| hold.until_dropped(start));
            return Ok(false);
        }
        if gathering.fill(so_far).await? {
            return Ok(true);
        }
    }
}

/// A body that ends when its connection closes can be cut without any error, and so can one of only keep-alives.
fn stops_short(head: &Parts, body: &[u8]) -> bool {
    head.status == StatusCode::OK
        && headers::is_json(&head.headers)
        && !headers::is_compressed(&head.headers)
        && serde_json::from_slice::<IgnoredAny>(body).is_err_and(|error| error.is_eof())
}

fn broken(mut attempt: Box<Attempt>) -> Outcome {
    let failure = attempt.failed(Failure::new(FailureClass::Transport));
    Outcome::stand_in(
        AttemptFailure { paced: attempt.is_paced(), ..AttemptFailure::new(failure) },
        RefusalReason::BrokenResponse,
        attempt.dialect(),
    )
}

/// Under a guard, holds the preamble back until output shows that the attempt is good.
async fn streamed(attempt: Box<Attempt>, mut head: Parts, body: Body, scanner: Option<Scanner>) -> Outcome {
    // A caller opens a session's stream before it sends anything, and must have the headers to go on.
    let has_preamble = scanner.is_some() && head.status == StatusCode::OK && attempt.read.facts.endpoint.usage_is_new();
    let policy = attempt.context.policy.stream_policy.clone().filter(|_| has_preamble);
    let (dialect, paced, deadline) = (attempt.dialect(), attempt.is_paced(), attempt.context.deadline());
    let output_due = attempt.output_due();
    let mut watched = Watched::new(attempt, body, scanner);
    if watched.is_scanned() {
        head.headers.remove(CONTENT_LENGTH);
    }
    let (mut held, mut held_bytes) = (VecDeque::new(), 0);
    if let Some(policy) = policy {
        let release_at = output_due.or_else(|| earliest(None, Some(policy.max_hold)));
        let holds = output_due.is_some() || !policy.max_hold.is_zero();
        while holds && watched.is_in_preamble() && held_bytes <= policy.max_hold_bytes {
            let Some(Some(Ok(frame))) = until(release_at, watched.frame()).await else { break };
            // The frame itself takes room too, which bounds a preamble of tiny chunks.
            held_bytes += frame.data_ref().map_or(0, |data| data.len().max(size_of_val(&frame)));
            held.push_back(frame);
        }
        let started_slowly = watched.is_in_preamble() && output_due.is_some_and(|due| due <= Instant::now());
        if started_slowly {
            watched.give_up();
        }
        if let Some((kind, failure)) = watched.failure_before_output() {
            let failed = AttemptFailure {
                paced,
                started_slowly,
                is_final: kind == BodyErrorKind::Deadline,
                ..AttemptFailure::new(failure)
            };
            let reason = match kind {
                BodyErrorKind::Provider => {
                    let body = Prefixed::body(held, Body::default());
                    return Outcome { reply: Ok(Response::from_parts(head, body)), verdict: Verdict::Failed(failed) };
                }
                BodyErrorKind::Transport | BodyErrorKind::Truncated => RefusalReason::BrokenResponse,
                BodyErrorKind::Untranslatable => RefusalReason::Untranslatable,
                BodyErrorKind::Idle | BodyErrorKind::NoProgress => RefusalReason::Stalled,
                BodyErrorKind::Deadline => RefusalReason::Deadline,
            };
            return Outcome::stand_in(failed, reason, dialect);
        }
    }
    watched.commit();
    let body = Prefixed::body(held, body_until(deadline, watched));
    Outcome { reply: Ok(Response::from_parts(head, body)), verdict: Verdict::Streaming }
}
