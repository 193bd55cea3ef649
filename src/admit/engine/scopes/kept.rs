//! Counts and holds that outlast their scope: from an earlier process, for a later one, or while the scope is idle.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::{Owner, Scopes};
use crate::admit::cost::Hold;
use crate::admit::engine::counts::{Count, CountOwner, Saved};
use crate::admit::limits::Budget;
use crate::types::units::{Cost, ScopeId, Secs, SortedTime, Stamp, Unit};
use crate::types::{Bound, BudgetKind};

/// Callers choose names, so of the scopes that have never had a cap, only this many largest spenders keep their counts.
const MOST_NEVER_CAPPED: usize = 10_000;
/// A hold that finds no room stays counted in full.
const MOST_HOLDS: usize = 10_000;

impl Scopes {
    /// Starts from what an earlier process saved. A scope takes its own counts when it is made.
    pub(in crate::admit::engine) fn restore(&mut self, now: Secs, Saved { counts, holds }: Saved) {
        for Count { of, limit, used, until } in counts {
            let budget = self.kept.entry(of).or_insert_with_key(|of| Budget::new(of.scope));
            budget.restore(now, limit, used, until);
            budget.is_wanted = true;
        }
        self.holds = holds.into_iter().map(|hold| (hold.key.clone(), hold)).collect();
    }

    /// Gives a new scope what was counted for it before. Returns whether there was any.
    pub(super) fn take_kept(&mut self, now: Secs, scope: ScopeId) -> bool {
        let owner = (!self.kept.is_empty()).then(|| self.count_owner(scope)).flatten();
        let Some(mut earlier) = owner.and_then(|owner| self.kept.remove(&owner)) else { return false };
        self.budget_of(scope).absorb(now, &mut earlier);
        true
    }

    /// Keeps the counts of a scope that is about to be evicted, unless a shared store does.
    pub(super) fn keep_counts(&mut self, now: Secs, scope: ScopeId) {
        if !self.is_shared
            && self.budget_of(scope).counts(now).next().is_some()
            && let Some(owner) = self.count_owner(scope)
        {
            let mut counted = Budget::new(owner.scope);
            counted.absorb(now, self.budget_of(scope));
            self.kept.insert(owner, counted);
        }
    }

    pub(super) fn prune_kept(&mut self, now: Secs) {
        self.holds.retain(|_, hold| now < hold.at + Hold::<CountOwner>::LIFETIME);
        self.kept.retain(|_, budget| budget.counts(now).next().is_some());
        if self.kept.values().filter(|budget| !budget.is_wanted).count() > MOST_NEVER_CAPPED {
            let spend = |budget: &mut Budget| budget.counts(now).map(|count| count.1).fold(0.0, f64::max);
            let spare = self.kept.iter_mut().filter(|(_, budget)| !budget.is_wanted);
            let mut spare: Vec<_> = spare.map(|(of, it)| (Reverse(SortedTime::from(spend(it))), of.clone())).collect();
            spare.select_nth_unstable(MOST_NEVER_CAPPED);
            spare[MOST_NEVER_CAPPED..].iter().for_each(|(_, of)| drop(self.kept.remove(of)));
        }
        self.kept.shrink_to(2 * self.kept.len());
    }

    /// All that a state file holds, if any of it may have changed since this was last asked.
    ///
    /// The file is read after a crash, which cuts the calls in flight. So it has the spend that `cutting` would add.
    pub(in crate::admit::engine) fn changed_counts(
        &mut self,
        cutting: impl FnOnce() -> HashMap<ScopeId, f64>,
    ) -> Option<Saved> {
        let (now, cutting) = (self.counts_changed_at.take()?, cutting());
        // Most have a day's spend and a month's. Growing in steps would copy megabytes, and leave holes in the heap.
        let mut counts = Vec::with_capacity(2 * (self.kept.len() + self.count()));
        for (of, budget) in &mut self.kept {
            counts.extend(budget.counts(now).map(|(limit, used, until)| Count { of: of.clone(), limit, used, until }));
        }
        let scopes = self.pools.keys().map(ScopeId::Pool).chain(self.nested.keys().map(ScopeId::Nested));
        for scope in scopes.collect::<Vec<_>>() {
            let Some(of) = self.count_owner(scope) else { continue };
            let own = self.budget_of(scope).counts(now);
            let more =
                |limit: BudgetKind| cutting.get(&scope).filter(|_| limit.bound() == Bound::Spend).unwrap_or(&0.0);
            counts.extend(own.map(|(limit, used, until)| Count {
                of: of.clone(),
                limit,
                used: used + more(limit),
                until,
            }));
        }
        Some(Saved { counts, holds: self.holds.values().cloned().collect() })
    }

    pub(in crate::admit::engine) fn edit_count(
        &mut self,
        now: Secs,
        scope: ScopeId,
        kind: BudgetKind,
        edit: impl FnOnce(f64) -> f64,
    ) {
        self.budget_of(scope).edit_count(now, kind, edit);
        self.changed.push(scope);
        self.counts_changed_at = Some(now);
    }

    pub(in crate::admit::engine) fn add_hold(&mut self, hold: Hold<CountOwner>) {
        if self.holds.len() < MOST_HOLDS {
            self.holds.insert(hold.key.clone(), hold);
        }
    }

    /// Replaces what is held with `cost`, in every scope that counts it.
    pub(in crate::admit::engine) fn settle_hold(&mut self, now: Secs, key: &str, cost: f64) {
        let Some(hold) = self.holds.remove(key) else { return };
        let (stamp, mut change) = (Stamp { at: hold.at, turn: 0 }, Cost::default());
        change[Unit::Money] = cost - hold.amount;
        for of in hold.of {
            let scope = self.scope_of(&of);
            self.changed.extend(scope);
            let budget = match scope {
                Some(scope) => self.budget_of(scope),
                None => self.kept.entry(of).or_insert_with_key(|of| Budget::new(of.scope)),
            };
            budget.keep_count(BudgetKind::SpendPerDay);
            budget.keep_count(BudgetKind::SpendPerMonth);
            budget.adjust(now, stamp, change);
        }
        self.counts_changed_at = Some(now);
    }

    fn scope_of(&self, of: &CountOwner) -> Option<ScopeId> {
        if let Some(owner) = of.spanning_pools() {
            return self.nested_ids.get(&owner).copied().map(ScopeId::Nested);
        }
        let key = of.pool_key()?;
        let Some(&pool) = self.pool_ids.get(&key) else {
            return self
                .nested_ids
                .get(&Owner::AllKeys(key))
                .filter(|_| of.share.is_none())
                .copied()
                .map(ScopeId::Nested);
        };
        let Some(workload) = &of.share else { return Some(ScopeId::Pool(pool)) };
        let mut shares = self.pools[pool].shares.iter();
        shares.find(|share| share.0.as_deref().unwrap_or_default() == &**workload).map(|share| ScopeId::Nested(share.1))
    }
}
