//! Putting together the next round trip.

use std::collections::BTreeMap;

use super::{Asked, Fleet, SentReport};
use crate::admit::fleet::exchange::{CallChange, Offline, ScopeReport, Slots, StoreReport, amounts};
use crate::admit::fleet::{Rule, SharedScopes};
use crate::types::units::{Cost, DAY, MINUTE, ScopeId, Secs, Unit};

/// Bounds on one script's work, during which the store serves nobody else.
const MOST_ASKS: usize = 256;
const MOST_NEWS: usize = 128;
/// A pool follows the other processes for this long after its last call.
const WATCHED_FOR: Secs = MINUTE;
/// Any further pools hear of the other processes only when they ask for a call.
const MOST_FOLLOWED: usize = 64;
/// JSON has no infinity.
const MOST_PATIENCE: Secs = 366.0 * DAY;

impl Fleet {
    /// Starts a round trip, which must end in [`Self::replied`], [`Self::failed`] or [`Self::abandon_report`].
    pub(crate) fn report(&mut self, now: Secs, roll_call: bool, scopes: &mut impl SharedScopes) -> Option<StoreReport> {
        if roll_call {
            self.renew_watched(now, scopes);
            self.renew_counts();
        }
        let (mut order, mut positions) = (Vec::new(), BTreeMap::new());
        let mut position_of = |scope: ScopeId| {
            *positions.entry(scope).or_insert_with(|| {
                order.push(scope);
                order.len()
            })
        };
        let (mut batch, mut asks) = (SentReport::default(), Vec::new());
        while asks.len() < MOST_ASKS
            && let Some((id, serial)) = self.asking.pop_front()
        {
            let Some(applicant) = self.applicants.get(&id).filter(|applicant| applicant.serial == serial) else {
                continue;
            };
            let is_held = |scope: ScopeId| self.records.get(&scope).is_some_and(|record| record.holder.is_some());
            if applicant.holds.is_none() && applicant.scopes.all().any(is_held) {
                self.send_back(now, id);
                continue;
            }
            let (cost, patience) = (applicant.quote.reserve, applicant.patience(now).min(MOST_PATIENCE));
            let positions = applicant.scopes.all().map(&mut position_of).collect();
            asks.push(CallChange { scopes: positions, cost: amounts(cost), patience });
            batch.asks.push(Asked { id, serial, scopes: applicant.scopes, cost });
        }
        // While the store is lost, a report only finds out whether it is back.
        let news = if self.is_asked() { MOST_NEWS } else { 0 };
        self.unreported.iter().take(news).for_each(|scope| _ = position_of(*scope));
        let reports = order.into_iter().map(|scope| self.report_scope(now, scope, &mut batch, scopes));
        let scopes = reports.collect::<Option<Vec<_>>>()?;
        let holds =
            self.holds.iter().take(news).map(|hold| Some((hold.key.clone(), serde_json::to_string(hold).ok()?)));
        let holds = holds.collect::<Option<Vec<_>>>()?;
        self.urgent = !self.asking.is_empty() || !self.unreported.is_empty() || self.holds.len() > holds.len();
        self.under_way = Some(SentReport { holds: holds.len(), ..batch });
        Some(StoreReport { holds, ..StoreReport::new(roll_call, scopes, asks) })
    }

    fn renew_watched(&mut self, now: Secs, scopes: &impl SharedScopes) {
        let mut followed = 0;
        self.watched.retain(|&scope| {
            let Some(record) = self.records.get(&scope) else { return false };
            let recent = matches!(scope, ScopeId::Pool(pool) if now < scopes.used_at(pool) + WATCHED_FOR);
            followed += usize::from(recent);
            let holds_slots = scopes.slots_held(scope).is_some_and(|held| held > 0);
            (recent && followed <= MOST_FOLLOWED) || holds_slots || record.reserved.0 > 0
        });
        self.unreported.extend(&self.watched);
    }

    fn report_scope(
        &mut self,
        now: Secs,
        scope: ScopeId,
        batch: &mut SentReport,
        scopes: &mut impl SharedScopes,
    ) -> Option<ScopeReport> {
        let record = self.records.get_mut(&scope)?;
        let (mut rules, slots) = scopes.fleet_limits(now, scope);
        for rule in &mut rules {
            let is_same = |last: &&Rule| last.id == rule.id && (last.is_calendar() || last.capacity == rule.capacity);
            let last = record.rules.iter().find(is_same);
            rule.used = rule.used.max(last.map_or(0.0, |last| last.used_after(now - record.heard_at, now)));
        }
        self.unreported.remove(&scope);
        self.watched.insert(scope);
        record.users += 1;
        record.slots = slots;
        let changes = std::mem::take(&mut record.changes);
        let changed = changes.values().fold(Cost::default(), |sum, (_, change)| sum + *change);
        record.changes_sent = changed;
        let (edits, receipts): (Vec<_>, Vec<_>) = record.edits.drain(..).unzip();
        batch.receipts.extend(receipts);
        let held = scopes.slots_held(scope).unwrap_or(0) + record.reserved.0;
        let mut report = ScopeReport {
            key: record.key.clone(),
            born: record.born,
            rules: rules.clone(),
            changes: changes.into_values().map(|(at, change)| (now - at, amounts(change))).collect(),
            edits: edits.iter().flatten().map(|edit| (Rule::id_of(edit.kind), edit.replaces, edit.amount)).collect(),
            offline: record.offline.map(|spent| Offline { since: record.heard_at, spent: amounts(spent) }),
            slots: slots.map(|limit| Slots { limit, held, in_line: record.holder.is_some() }),
            ..ScopeReport::default()
        };
        if let ScopeId::Pool(pool) = scope {
            report.access = scopes.access(pool);
            report.unproduced = scopes.unproduced(pool) + record.reserved.1[Unit::Output];
            if std::mem::take(&mut record.has_readings) {
                let uncounted = record.siblings.iter().fold(record.reserved.1, |sum, entry| sum + entry.1.net);
                report.known = Some(amounts(record.total + changed - uncounted));
                (report.levels, report.learned) = scopes.findings(now, pool);
                let stop = scopes.stop(now, pool).filter(|_| std::mem::take(&mut record.has_stop));
                report.stop = stop.map(|block| (block.bound, block.wait));
            }
        }
        batch.scopes.push((scope, rules, changed));
        Some(report)
    }
}
