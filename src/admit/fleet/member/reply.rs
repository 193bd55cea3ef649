//! Acting on what the store has answered.

use super::{Asked, Fleet, Notice};
use crate::admit::fleet::Rule;
use crate::admit::fleet::exchange::{ScopeReply, StoreObstacle, StoreReply, StoreVerdict, cost};
use crate::admit::fleet::{SharedScopes, SiblingSends};
use crate::types::units::{Block, Cost, MINUTE, ScopeId, Secs, SeenBlock, Unit};

/// Other processes' sends that were gathered over longer than this are too vague in time to put in a bucket.
const RECENT: Secs = 3.0;
/// A process that waits for a slot asks again after a tenth of the time that it has waited, within these bounds.
const SLOT_POLL: (Secs, Secs) = (0.01, 0.1);
/// Other denials are asked again at least this often, as a refund or a new limit may have made room.
const RECHECK: Secs = 1.0;

impl Fleet {
    /// Ends a round trip.
    pub(crate) fn replied(&mut self, now: Secs, reply: StoreReply, scopes: &mut impl SharedScopes) {
        let Some(batch) = self.under_way.take() else { return };
        self.rounds += 1;
        let reported: Vec<ScopeId> = batch.scopes.iter().map(|scope| scope.0).collect();
        for (told, answer) in batch.scopes.into_iter().zip(reply.scopes) {
            self.hear_scope(now, told, answer, scopes);
        }
        for (asked, verdict) in batch.asks.into_iter().zip(reply.verdicts) {
            self.hear_verdict(now, asked, verdict);
        }
        reported.into_iter().for_each(|scope| self.review_holder(now, scope));
        self.count_processes(now, reply.processes, scopes);
        self.holds.drain(..batch.holds);
        batch.receipts.into_iter().for_each(|receipt| _ = receipt.send(()));
    }

    fn hear_scope(
        &mut self,
        now: Secs,
        (scope, mut rules, changed): (ScopeId, Vec<Rule>, Cost),
        answer: ScopeReply,
        scopes: &mut impl SharedScopes,
    ) {
        let Some(record) = self.records.get_mut(&scope) else { return };
        let total = cost(answer.total);
        if let ScopeId::Pool(pool) = scope {
            // The store's figures are rounded to 14 digits.
            let by_others = |all: f64, own: f64| Some(all - own).filter(|net| net.abs() > 1e-3).unwrap_or(0.0);
            // A record that is new to us has no earlier total, but the others' refunds are still to come.
            let net = if record.born == answer.born {
                (total - record.total).zip(changed, by_others)
            } else {
                Cost::default()
            };
            let (recent, unproduced) = (now < record.heard_at + RECENT, answer.unproduced.max(0.0));
            record.count_calls(0.0, net[Unit::Requests].max(0.0));
            record.siblings.push_back((self.rounds, SiblingSends { net, recent, unproduced }));
            if record.reserved.0 == 0 {
                record.pass_on_siblings(now, pool, self.rounds, scopes);
            }
            scopes.adopt(now, pool, answer.learned, answer.stop);
            self.notices.push_back(Notice::Wake(scope, now));
        }
        rules.iter_mut().zip(answer.used).for_each(|(rule, used)| rule.used = used);
        record.changes_sent = Cost::default();
        record.users -= 1;
        (record.offline, record.inherited, record.slots_used) = (None, false, answer.slots_used);
        (record.heard_at, record.born, record.total, record.rules) = (now, answer.born, total, rules);
        record.clear_at = now + answer.clear_in.max(0.0);
    }

    fn hear_verdict(&mut self, now: Secs, asked: Asked, verdict: StoreVerdict) {
        let Asked { id, serial, scopes, cost } = asked;
        let applicant = self.applicants.get_mut(&id).filter(|applicant| applicant.serial == serial);
        let charged = matches!(verdict, StoreVerdict::Go | StoreVerdict::Reserved(_));
        for scope in scopes.all().filter(|_| charged) {
            let Some(record) = self.records.get_mut(&scope) else { continue };
            record.total += cost;
            if applicant.is_some() {
                record.reserved = (record.reserved.0 + 1, record.reserved.1 + cost);
            }
        }
        let Some(applicant) = applicant else {
            if charged {
                self.give_back(scopes, now, cost);
            }
            return;
        };
        applicant.charged = charged.then_some((self.rounds, now));
        let (waited, patience) = (now - applicant.applied_at, applicant.patience(now));
        let may_shrink = applicant.quote.reserve != applicant.quote.likely;
        match verdict {
            StoreVerdict::Go => self.set_due(id, Some(now)),
            StoreVerdict::Reserved(obstacle) => {
                self.hold(now, asked, obstacle);
                self.set_due(id, Some(now + obstacle.wait.unwrap_or(0.0).max(0.0)));
            }
            StoreVerdict::Denied(obstacle) => {
                let holds = self.hold(now, asked, obstacle);
                // Where calls reserve more than they are likely to use, refunds may cut a wait short.
                let hope = if may_shrink && obstacle.bound.counts_tokens() { MINUTE } else { 0.0 };
                let hopeless = !obstacle.is_guess && obstacle.wait.is_some_and(|wait| wait > patience + hope);
                if patience == 0.0 || hopeless {
                    self.notices.push_back(Notice::TooLate(id));
                    self.withdraw(now, id);
                } else if holds {
                    let poll = (waited / 10.0).clamp(SLOT_POLL.0, SLOT_POLL.1);
                    let pause = obstacle.wait.map_or(poll, |wait| (wait / 2.0).clamp(SLOT_POLL.0, RECHECK));
                    self.set_due(id, Some(now + pause.min(patience)));
                } else {
                    self.send_back(now, id);
                }
            }
            StoreVerdict::Skipped => self.send_back(now, id),
        }
    }

    /// Notes what the applicant waits for. Returns whether it is the first to wait for that.
    fn hold(&mut self, now: Secs, Asked { id, scopes, .. }: Asked, obstacle: StoreObstacle) -> bool {
        let Some(scope) = scopes.all().nth(obstacle.scope.wrapping_sub(1)) else { return false };
        let Some(record) = self.records.get_mut(&scope) else { return false };
        let StoreObstacle { bound, wait, limit, rate, is_guess, .. } = obstacle;
        let wait = wait.filter(|_| !is_guess).unwrap_or(f64::INFINITY).max(0.0);
        let seen = SeenBlock { block: Block { wait, bound, scope: record.whose, limit, rate }, at: now };
        self.notices.push_back(Notice::Held(id, seen));
        self.applicants.entry(id).and_modify(|applicant| applicant.obstacle = Some(seen));
        record.width = 1;
        let is_first = record.holder.is_none_or(|holder| holder == id);
        self.set_hold(now, id, is_first.then_some(scope));
        is_first
    }

    /// Once refunds have paid for everything that is reserved, the holder need not wait out its time.
    fn review_holder(&mut self, now: Secs, scope: ScopeId) {
        let Some(id) = self.records.get(&scope).and_then(|record| record.holder) else { return };
        let Some(applicant) = self.applicants.get(&id).filter(|applicant| applicant.has_consent()) else { return };
        let records = applicant.scopes.all().filter_map(|scope| self.records.get(&scope));
        self.hasten(id, records.map(|record| record.clear_at).fold(now, f64::max));
    }
}
