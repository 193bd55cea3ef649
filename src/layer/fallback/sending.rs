//! One request to one route: fitted to it, sent, and its outcome brought back to the caller's dialect.

use super::failover::{Failover, TierTerms};
use super::tier::TierMember;
use super::{skipping, translating};
use crate::call::{AttemptFailure, Next, Outcome, Outgoing, Verdict};
use crate::dialect::translate::Translation;
use crate::route::{Rewritten, RouteEntry, rewrite, rewrite_translated};
use crate::types::{Event, FailureClass};

pub(super) struct RouteRequest {
    pub(super) request: Box<Outgoing>,
    /// `None` if the route gets the caller's own dialect.
    pub(super) translation: Option<Box<Translation>>,
}

impl<'a> Failover<'a> {
    /// `None` if the route cannot take the request after all, and the record then says why.
    pub(super) fn request_for(&self, member: &TierMember<'a>, terms: TierTerms) -> Option<RouteRequest> {
        let (route, home) = (&member.entry.route, &self.home.route);
        let translation = translating::translate(self.original, route.settings(), member.drops_all);
        let translation = translation.inspect_err(|reason| skipping::skip(self.original, member.entry, reason)).ok()?;
        let mut request = Box::new(self.original.clone());
        let rewritten = match &translation {
            Some(translation) => rewrite_translated(&mut request.head, route, home, translation),
            None => rewrite(self.original, &mut request.head, route, home),
        };
        let Some(Rewritten { content, assignment }) = rewritten else {
            skipping::skip(self.original, member.entry, "invalid_uri");
            return None;
        };
        if let Some((body, facts)) = content {
            request.replace(body, facts);
        }
        let context = &mut request.context;
        context.assignment = assignment;
        terms.apply_to(&mut context.assignment);
        translating::note_doubt(self.original, self.ahead.iter(), &mut context.assignment);
        context.assignment.health = Some(member.health.clone());
        context.route_state = (self.layer.entries.len() > 1).then(|| self.layer.route_state.clone());
        Some(RouteRequest { request, translation })
    }

    /// A credential that is rejected earns one refresh and one more try.
    pub(super) async fn send(&mut self, request: &mut Outgoing, entry: &'a RouteEntry, next: &mut Next<'_>) -> Outcome {
        if entry.equals(self.at) && self.answer.is_none() {
            // A group has no first member, so the ledger must not take its choice for a fallback.
            request.context.call.state().record.route_requested = Some(entry.settings().name.clone());
        } else if !entry.is(self.at) {
            let [from, to] = [self.at, entry].map(|entry| entry.settings().name.clone());
            let reason = skipping::reason_for_leaving(self.original, &from);
            request.context.tell(&Event::FallingBack { from, to, reason });
        }
        self.at = entry;
        request.context.assignment.renews_credentials =
            request.context.assignment.credentials.is_some() && request.read.body.is_some();
        let first = next.once().run(request).await;
        let is_rejected = |why: &AttemptFailure| why.failure.class == FailureClass::Auth && request.may_follow(why);
        if !request.context.assignment.renews_credentials
            || !matches!(&first.verdict, Verdict::Failed(why) if is_rejected(why))
        {
            return first;
        }
        drop(first);
        request.context.assignment.renews_credentials = false;
        next.once().run(request).await
    }

    /// The record tells what the last attempt left out.
    pub(super) async fn bring_back(&mut self, sent: &RouteRequest, entry: &RouteEntry, outcome: Outcome) -> Outcome {
        self.has_translated |= sent.translation.is_some();
        if self.has_translated && !matches!(outcome.verdict, Verdict::Refused(_)) {
            translating::note_losses(&sent.request, sent.translation.as_deref());
        }
        let Some(translation) = &sent.translation else { return outcome };
        Box::pin(outcome.translated(&translation.replies, &entry.settings().provider, &sent.request)).await
    }
}
