//! Asks a Chat stream to report its usage, without which its cost can only be estimated.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::admit::cost::{ModelHistory, Target};
use crate::call::Outcome;
use crate::call::Outgoing;
use crate::call::Transport;
use crate::call::Verdict;
use crate::call::attempt::admission::AttemptPermit;
use crate::call::attempt::send::attempt;
use crate::dialect::{Dialect, RequestFacts, with_usage_requested};
use crate::route::is_signed;
use crate::types::FailureClass;

pub(in crate::call) struct UsageRequest {
    asking: Box<Outgoing>,
    history: Option<Arc<ModelHistory>>,
    server: u64,
}

impl UsageRequest {
    /// `None` if there is no need to ask, or no way.
    pub(in crate::call) fn of(request: &Outgoing, target: &Target) -> Option<Self> {
        let (facts, context) = (request.facts(), &request.context);
        // Under a price, a caller that declines usage must not thereby escape its bill.
        let wanted = match facts.include_usage {
            Some(asked) => !asked && target.model.tariff.is_some(),
            None => {
                target.model.tariff.is_some()
                    || context.assignment.route.as_ref().is_some_and(|route| route.settings().asks_for_usage)
            }
        };
        let can_ask = facts.stream && matches!(facts.dialect, Some(Dialect::Chat | Dialect::Completions));
        if !(wanted && can_ask) || context.observes() || is_signed(&request.head) {
            return None;
        }
        let history = context.policy.pricer.as_ref().map(|pricer| pricer.history(facts));
        // Azure takes the option, except beside a data source.
        let server = xxh3_64_with_seed(target.owner.as_bytes(), facts.hidden_input.into());
        if history.as_ref().is_some_and(|history| history.rejects_usage(server)) {
            return None;
        }
        let body = with_usage_requested(request.read.body.as_ref()?)?;
        let mut asking = Box::new(request.clone());
        asking.replace(Some(body), RequestFacts { include_usage: Some(true), ..facts.clone() });
        asking.context.hides_usage_chunk = true;
        Some(Self { asking, history, server })
    }

    /// Sends the caller's own request after all, if the server rejects the option.
    pub(in crate::call) async fn send(
        self,
        original: &Outgoing,
        target: Arc<Target>,
        transport: &mut dyn Transport,
        mut held: Vec<AttemptPermit>,
    ) -> Outcome {
        held.iter_mut().for_each(|permit| permit.extend_to(original, &self.asking));
        let outcome = attempt(&self.asking, target.clone(), transport, held).await;
        if !blames_the_option(&outcome) || original.context.call.attempts_left() == 0 {
            return outcome;
        }
        let outcome = attempt(original, target, transport, Vec::new()).await;
        // Only this proves that the option was the cause.
        if let (Verdict::Served | Verdict::Streaming, Some(history)) = (outcome.verdict, self.history) {
            history.note_rejection(self.server);
        }
        outcome
    }
}

fn blames_the_option(outcome: &Outcome) -> bool {
    let body = outcome.reply.as_ref().ok().and_then(|response| response.body().as_whole()).unwrap_or_default();
    matches!(outcome.verdict, Verdict::Failed(failed) if failed.failure.class == FailureClass::InvalidRequest)
        && ["stream_options", "include_usage"].iter().any(|name| memchr::memmem::find(body, name.as_bytes()).is_some())
}
