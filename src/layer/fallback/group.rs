//! Choosing among the members of a group.

use super::failover::{Failover, TierTerms};
use super::stored;
use super::tier::TierMember;
use crate::admit::cost::GroupAdmissionRequest;
use crate::call::{BoxFuture, Outgoing};
use crate::dialect::{Affinity, Work};
use crate::limiter::Grant;
use crate::route::{RouteEntry, model_sent};
use crate::types::Refusal;

/// `None` if there is neither a group nor a holder of signed reasoning to find with it.
pub(super) fn affinity(entries: &[RouteEntry], request: &Outgoing) -> Option<Affinity> {
    let (facts, has_group) = (request.facts(), entries.iter().any(|entry| entry.settings().group.is_some()));
    let has_a_choice = has_group || facts.pinned && entries.len() > 1;
    let has_turns = matches!(facts.endpoint.work, Work::Generates | Work::Counts);
    Affinity::of(request.read.body.as_ref().filter(|_| has_a_choice && has_turns)?, facts.model.as_deref())
}

/// A member's position and its permit.
type Choice = Result<(usize, Option<Grant>), Refusal>;

/// Waits for a member. `None` if there is no choice to make.
pub(super) fn choose<'a>(
    failover: &Failover<'a>,
    members: &[TierMember<'a>],
    terms: TierTerms,
) -> Option<BoxFuture<'a, Choice>> {
    let [any, _, ..] = members else { return None };
    let mut request = failover.original.clone();
    let context = &mut request.context;
    terms.apply_to(&mut context.assignment);
    context.assignment.route = Some(any.entry.route.clone());
    failover.layer.route_state.lend_limiter(context);
    let last = failover.affinity.and_then(|affinity| failover.layer.route_state.memory.recall(affinity.conversation?));
    let ask = |TierMember { entry, health, .. }: &TierMember<'_>| {
        let model = model_sent(failover.original, entry.settings(), failover.home.settings());
        request.for_member(&entry.route, model, health)
    };
    let group = GroupAdmissionRequest {
        members: members.iter().map(ask).collect(),
        cached_at: members.iter().position(|member| Some(member.entry.key()) == last),
        seed: failover.affinity.and_then(|affinity| affinity.prefix).unwrap_or_else(|| fastrand::u64(..)),
    };
    Some(Box::pin(async move { request.choose_member(group).await }))
}

/// The conversation's next turn should come to this member too.
pub(super) fn remember(failover: &Failover<'_>, entry: &RouteEntry) {
    let route = entry.settings();
    let facts = failover.original.facts();
    // Signed reasoning must still find its way back to the member that signed it.
    let generates = facts.endpoint.work == Work::Generates && !(facts.pinned && route.translation(facts).is_some());
    stored::note_conversation(failover.layer, failover.affinity.filter(|_| route.group.is_some() && generates), entry);
}
