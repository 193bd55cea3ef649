//! Chooses the member of a group that a call goes to, at its turn in the group's queue.

use std::sync::{Arc, OnceLock};

use tokio::time::Instant;

use crate::admit::cost::{GroupAdmissionRequest, MemberAsk};
use crate::call::Next;
use crate::call::Outgoing;
use crate::call::Read;
use crate::call::Wait;
use crate::call::attempt::admission::{self, AttemptPermit};
use crate::dialect::RequestFacts;
use crate::limiter::Grant;
use crate::route::{Health, Route};
use crate::types::{Refusal, RefusalReason};

impl Outgoing {
    /// The call as `route` would get it, naming `model`. The body is rewritten only for the member that is chosen.
    pub(crate) fn for_member(&self, route: &Route, model: Option<&Arc<str>>, health: &Health) -> MemberAsk {
        let (route, own) = (route.settings(), &self.read.facts);
        let model = model.filter(|model| own.model.as_ref() != Some(model));
        let facts = model.map(|model| {
            Arc::new(RequestFacts {
                model: Some(model.clone()),
                renamed_from: own.asked_model().cloned(),
                ..(**own).clone()
            })
        });
        let mut input = self.input();
        if let Some((facts, pricer)) =
            facts.clone().zip(self.context.policy.pricer.as_ref()).filter(|_| input.correction.is_some())
        {
            // Estimates are corrected for each model as it is sent.
            let renamed = Read { body: None, compressed: None, facts, counted: OnceLock::new() };
            input.correction = pricer.estimate(&renamed).correction;
        }
        let facts = facts.unwrap_or_else(|| own.clone());
        let target = admission::target_on(self, Some(route), &facts);
        MemberAsk { target, facts, input, weight: route.weight, rest_left: health.rest_left(Instant::now()) }
    }

    /// Waits for the group, and returns the member's position and its permit. The context's route is any member.
    pub(crate) async fn choose_member(&self, group: GroupAdmissionRequest) -> Result<(usize, Option<Grant>), Refusal> {
        let (context, unpaced) = (&self.context, choose_unpaced(&group));
        let (Some(handle), Some(any)) = (context.policy.limiters.first(), group.members.first()) else {
            return Ok((unpaced, None));
        };
        if context.call.state().record.attempt_count == 0 {
            self.describe(&self.input());
        }
        let (queue, ask) =
            (admission::queue_name(context, &any.target), admission::ask(self, &any.target, &any.input, true));
        let waiting = context.call.waiting(Wait::Queue);
        let admitted = context.hold.unless_shed(std::pin::pin!(handle.limiter.admit_to_group(ask, group))).await;
        drop(waiting);
        let mut state = context.call.state();
        match admitted.and_then(|admitted| admitted) {
            Ok(grant) => {
                if let Some((bound, scope)) = grant.waited_for() {
                    (state.record.bound, state.record.bound_scope) = (Some(bound), Some(scope));
                }
                state.ticket = Some((queue, grant.ticket()));
                Ok((grant.member(), Some(grant)))
            }
            // The hook makes the request fit one member.
            Err(refusal) if refusal.reason == RefusalReason::ExceedsLimit && handle.shrink.is_some() => {
                Ok((unpaced, None))
            }
            Err(refusal) => {
                (state.record.bound, state.record.bound_scope) = (refusal.bound, refusal.scope);
                Err(refusal)
            }
        }
    }
}

impl Next<'_> {
    /// Has the next attempt, which is to be `request`, use this permit.
    pub(crate) fn hold(&mut self, request: &Outgoing, grant: Grant) {
        *self.held = vec![AttemptPermit::new(grant, admission::target(request), request)];
    }
}

/// The best member that does not rest, by stated weights alone.
fn choose_unpaced(group: &GroupAdmissionRequest) -> usize {
    let order = group.preference(&group.weights(&[]));
    let awake = order.iter().find(|at| group.members[**at].rest_left.is_none());
    awake.or(order.first()).copied().unwrap_or(0)
}
