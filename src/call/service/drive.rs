//! The start and the end of a call's way through one layer.

use std::sync::Arc;

use http::request::Parts;
use http::{HeaderName, HeaderValue, Response};
use tracing::{Instrument, Span};

use crate::call::AnyError;
use crate::call::Body;
use crate::call::BoxFuture;
use crate::call::CallReport;
use crate::call::Context;
use crate::call::Next;
use crate::call::Outcome;
use crate::call::Outgoing;
use crate::call::Read;
use crate::call::Stages;
use crate::call::Transport;
use crate::call::Verdict;
use crate::call::attempt::admission::AttemptPermit;
use crate::call::request::handoff::Handoff;
use crate::call::request::headers;
use crate::call::request::read;
use crate::call::request::signature;
use crate::call::response::relay;
use crate::call::span;
use crate::call::state::{Call, OpenCall};
use crate::route::Route;
use crate::types::{CallOptions, FinalStatus};

const QUEUED: HeaderName = HeaderName::from_static("x-llm-limits-queued-ms");
/// The usual value, which then takes no allocation.
const NOT_QUEUED: HeaderValue = HeaderValue::from_static("0");

/// Runs one call through `stages`. It joins an outer layer's call at once, before the future is first polled.
///
/// One allocation holds the request, the transport and all that the call keeps on its way through this layer.
pub(crate) fn drive<'a>(
    stages: Arc<Stages>,
    head: Parts,
    mut transport: impl Transport + 'a,
) -> BoxFuture<'a, Result<Response<Body>, AnyError>> {
    let mut passage = Passage::begin(stages, head);
    Box::pin(async move { passage.run(&mut transport).await })
}

/// A call in one layer.
struct Passage {
    stages: Arc<Stages>,
    request: Outgoing,
    /// Permits that an outer layer took.
    held: Vec<AttemptPermit>,
    /// The outer layer that waits for the verdict, and what it read of the request.
    outer: Option<(Handoff, Arc<Read>)>,
    span: Span,
    /// Declared last, so that the call ends only after its permits are back.
    _open: OpenCall,
}

impl Passage {
    fn begin(stages: Arc<Stages>, mut head: Parts) -> Self {
        let offered = head.extensions.remove::<Handoff>().and_then(|handoff| Some((handoff.take()?, handoff)));
        let (open, mut context, held, outer) = match offered {
            Some((attempt, handoff)) => {
                let (mut context, held, read) = attempt.take_over();
                context.policy = stages.policy_within(&context.policy);
                (context.call.hold_open(), context, held, Some((handoff, read)))
            }
            None => {
                let open = Call::start();
                let context = Context::new(open.0.clone(), stages.policy.clone());
                (open, context, Vec::new(), None)
            }
        };
        if let Some(options) = head.extensions.remove::<CallOptions>() {
            context.options = Arc::new(options);
        }
        context.assignment.route = head.extensions.get::<Route>().cloned().or(context.assignment.route);
        stages.list.iter().for_each(|stage| stage.enter(&mut context, &mut head));
        context.open_hold();
        context.signed_until = context.signed_until.or_else(|| signature::usable_until(&head));
        let span = identify(&context, &head).filter(|_| outer.is_none()).unwrap_or_else(Span::none);
        Self { stages, request: Outgoing { head, read: Read::placeholder(), context }, held, outer, span, _open: open }
    }

    async fn run(&mut self, transport: &mut dyn Transport) -> Result<Response<Body>, AnyError> {
        let running = match read::read(&self.request, transport, self.outer.as_ref(), self.stages.only_watch).await {
            Ok(read) => {
                span::name(&self.span, &read.facts);
                self.request.read = read;
                Next { stages: &self.stages.list, transport, held: &mut self.held }.run(&self.request)
            }
            Err(refusal) => {
                let dialect = self.request.context.policy.settings.endpoint_of(&self.request.head).dialect;
                Box::pin(std::future::ready(Outcome::refused(refusal, dialect)))
            }
        };
        let mut outcome = running.instrument(std::mem::replace(&mut self.span, Span::none())).await;
        match &self.outer {
            Some((handoff, _)) => handoff.report(outcome.verdict),
            None => {
                conclude(&self.request.context.call, &mut outcome);
                relay::prepare(&self.request, &mut outcome);
            }
        }
        outcome.reply
    }
}

/// Writes who is calling into the record, and returns the call's span.
fn identify(context: &Context, head: &Parts) -> Option<Span> {
    let (options, mut state) = (&context.options, context.call.state());
    let record = &mut state.record;
    if let Some(id) = &options.request_id {
        record.request_id = id.clone();
    }
    (record.tenant, record.workload) = (options.tenant.clone(), options.workload.clone());
    (record.priority, record.labels) = (options.priority.unwrap_or_default(), options.labels.clone());
    record.sdk_retry_count = headers::sdk_retry_count(&head.headers).or(record.sdk_retry_count);
    state.span.clone()
}

fn conclude(call: &Arc<Call>, outcome: &mut Outcome) {
    let mut state = call.state();
    if let Ok(response) = &mut outcome.reply {
        response.extensions_mut().insert(CallReport(call.clone()));
        if !state.record.was_observed() {
            let queued = state.record.queue_delay_ms;
            response.headers_mut().insert(QUEUED, if queued == 0 { NOT_QUEUED } else { queued.into() });
        }
    }
    let (status, refusal) = match outcome.verdict {
        // The body says how it ends.
        Verdict::Streaming => return,
        Verdict::Served => (FinalStatus::Success, None),
        Verdict::Refused(refusal) => (FinalStatus::Refused, Some(refusal)),
        Verdict::Failed(failed) => {
            state.failure = Some(failed.failure);
            (FinalStatus::Failed, failed.stand_in)
        }
    };
    state.record.final_status = status;
    state.record.refusal = refusal.map(|refusal| refusal.reason);
}
