//! Charging a call to all of its scopes, and correcting that.

use super::{Owner, Scopes, rules};
use crate::admit::cost::{AdmissionRequest, Quote};
use crate::admit::engine::pool_meters::MeteredCall;
use crate::types::units::{Cost, ScopeId, ScopeSet, Secs, Stamp, is_long};
use crate::types::{Refusal, RefusalReason, Scope};

/// Where and when a call was charged.
#[derive(Clone, Copy, Debug)]
pub(in crate::admit::engine) struct ChargeSite {
    pub(in crate::admit::engine) scopes: ScopeSet,
    pub(in crate::admit::engine) stamp: Stamp,
    /// The part of its reservation that is likely to come back.
    pub(in crate::admit::engine) slack: Cost,
}

impl Scopes {
    /// Why the call could not be admitted however long it waited.
    pub(in crate::admit::engine) fn forbids(
        &self,
        set: ScopeSet,
        ask: &AdmissionRequest,
        quote: &Quote,
    ) -> Option<Refusal> {
        let pool = &self.pools[set.pool];
        let nested = set.nested().map(|id| &self.nested[id]).filter(|nested| !matches!(nested.owner, Owner::Share(..)));
        let nested = nested
            .map(|nested| (nested.budget.scope, nested.budget.exceeded(quote.least), nested.model_rule.as_deref()));
        let own = (Scope::Pool, pool.meters.exceeded(quote), Some(&pool.stated));
        nested.chain([own]).find_map(|(scope, exceeded, rule)| {
            let scope = Some(scope);
            if let Some(refusal) = rule.and_then(|rule| rules::objection(rule, ask)) {
                return Some(Refusal { scope, ..refusal });
            }
            let (bound, limit, excess) = exceeded?;
            // Clients take a 413 for a long prompt, and would shorten it in vain.
            let reason = if is_long(bound) { RefusalReason::BudgetSpent } else { RefusalReason::ExceedsLimit };
            Some(Refusal {
                bound: Some(bound),
                scope,
                limit: Some(limit as u64),
                excess_tokens: bound.counts_tokens().then_some(excess.ceil() as u64),
                ..Refusal::new(reason)
            })
        })
    }

    pub(crate) fn next_stamp(&mut self, now: Secs) -> Stamp {
        // Even numbers, which leaves one between any two for a debt that is added later.
        self.turn += 2;
        Stamp { at: now, turn: self.turn }
    }

    /// Takes the call's cost and a slot from each scope, whether or not they fit.
    pub(in crate::admit::engine) fn take(
        &mut self,
        now: Secs,
        scopes: ScopeSet,
        quote: Quote,
    ) -> (ChargeSite, MeteredCall) {
        let (stamp, slack) = (self.next_stamp(now), quote.reserve - quote.likely);
        scopes.nested().for_each(|id| self.nested[id].budget.take(stamp, quote.reserve, slack));
        let pool = &mut self.pools[scopes.pool];
        (pool.used_at, pool.accepted, self.counts_changed_at) = (now, pool.accepted + 1, Some(now));
        (ChargeSite { scopes, stamp, slack }, pool.meters.take(stamp, quote))
    }

    /// Passes on to the nested limits a change in the call's cost that the pool's meters have found.
    pub(in crate::admit::engine) fn correct(
        &mut self,
        now: Secs,
        ChargeSite { scopes, stamp, .. }: ChargeSite,
        change: Cost,
    ) {
        scopes.nested().for_each(|id| self.nested[id].budget.adjust(now, stamp, change));
        self.counts_changed_at = Some(now);
        // Room in the common share is also room for those who wait at their own.
        let shares = self.pools[scopes.pool].shares.iter().map(|share| ScopeId::Nested(share.1));
        self.changed.extend(scopes.all().chain(shares));
    }

    pub(in crate::admit::engine) fn note_room(&mut self, scopes: ScopeSet) {
        self.changed.extend(scopes.all());
    }

    /// Frees the call's slots in the nested limits.
    pub(in crate::admit::engine) fn release(&mut self, charge: ChargeSite) {
        charge.scopes.nested().for_each(|id| self.nested[id].budget.release(charge.slack));
    }
}
