//! A call arrives for a group.

use super::{Candidate, GroupCall, GroupPhase};
use crate::admit::cost::{AdmissionRequest, GroupAdmissionRequest};
use crate::admit::engine::arrive::place_of;
use crate::admit::engine::check::{Judge, Priced};
use crate::admit::engine::serve::shortest;
use crate::admit::engine::{Arrival, Engine, QueuedCall};
use crate::types::units::{Cost, PoolId, Secs};
use crate::types::{Bound, Refusal, RefusalReason};

/// Limits of different kinds are compared by how many calls of this size they allow in a minute.
const TYPICAL_INPUT: f64 = 1500.0;
const TYPICAL_OUTPUT: f64 = 500.0;
const TYPICAL_SECONDS: f64 = 10.0;

impl Engine {
    pub(crate) fn arrive_at_group(
        &mut self,
        now: Secs,
        ask: AdmissionRequest,
        group: GroupAdmissionRequest,
        listens: bool,
    ) -> Arrival {
        self.advance(now);
        self.enter_group(now, ask, group, listens).unwrap_or_else(|refusal| Arrival::Decided(Err(refusal)))
    }

    fn enter_group(
        &mut self,
        now: Secs,
        ask: AdmissionRequest,
        group: GroupAdmissionRequest,
        listens: bool,
    ) -> Result<Arrival, Refusal> {
        self.store_refusal().map_or(Ok(()), Err)?;
        let asks: Vec<AdmissionRequest> = group.members.iter().map(|member| member.apply_to(&ask)).collect();
        let pools: Vec<PoolId> = asks.iter().map(|ask| self.scopes.pool_for(now, ask)).collect();
        let line = self.line_for(pools.clone());
        for (pool, member) in pools.iter().zip(&group.members) {
            self.scopes.meters(*pool).rests_until = now + member.rest_left.unwrap_or_default().as_secs_f64();
        }
        self.passes_over(now, line, &ask).map_or(Ok(()), Err)?;
        let capacities: Vec<_> = pools.iter().map(|pool| self.capacity(now, *pool)).collect();
        let order = group.preference(&group.weights(&capacities));

        let mut judge = Judge::new(now, &mut self.scopes, &self.fleet);
        let mut refusal = (0, Refusal::new(RefusalReason::NoEligibleRoute));
        let price =
            |&at: &usize| Some((at, judge.price(pools[at], &asks[at]).map_err(|why| refusal = (at, why)).ok()?));
        let mut able: Vec<_> = order.iter().filter_map(price).collect();
        let is_awake = |at: usize| group.members[at].rest_left.is_none();
        if able.iter().any(|(at, _)| is_awake(*at)) {
            able.retain(|(at, _)| is_awake(*at));
        }
        let Some(&(first, priced)) = able.first() else {
            let (at, why) = refusal;
            return Err(pools.get(at).map_or(why, |pool| self.explain_and_count(now, *pool, &asks[at], why)));
        };
        let ticket = ask.ticket.unwrap_or_else(|| self.queue.next_ticket());
        let place = place_of(&ask, &priced, ticket, judge.scopes.settings());
        self.queue.note_arrival(now, line, listens, || place.clone());

        // However the calls ahead are divided, some member gets at least its share of them.
        let largest = capacities.iter().flatten().copied().fold(1.0, f64::max);
        let capacity = |at: usize| capacities[at].unwrap_or(largest);
        let total: f64 = able.iter().map(|(at, _)| capacity(*at)).sum();
        let share = |at: usize| (capacity(at) / total).min(1.0);
        let least_waits = able.iter().map(|(at, priced)| {
            let own_line = self.lines.of(pools[*at]).first().copied().filter(|own| *own != line);
            let ahead = |line, side| self.queue.least_ahead(line, side, &place);
            judge.least_wait(priced, |side| match side {
                _ if ask.ticket.is_some() => Cost::default(),
                Some(_) => ahead(line, side),
                None => ahead(line, None) * share(*at) + own_line.map(|own| ahead(own, None)).unwrap_or_default(),
            })
        });
        let least_wait = shortest(least_waits);
        let grace = judge.store.map_or(0.0, |store| store.grace());

        let candidate = |&at: &usize| Candidate {
            ask: group.members[at].clone(),
            position: at,
            pool: pools[at],
            share: share(at),
            has_prompt: group.cached_at == Some(at),
            denial: None,
        };
        let cached = able.iter().find(|(at, _)| group.cached_at == Some(*at)).map(|(_, priced)| *priced);
        let (candidates, may_visit) = (order.iter().map(candidate).collect(), group.cached_at.is_some());
        let group = Some(Box::new(GroupCall {
            candidates,
            may_visit,
            may_visit_early: true,
            chosen: first,
            phase: GroupPhase::Choosing,
        }));
        let call = QueuedCall {
            patient_until: now + ask.max_wait.as_secs_f64(),
            ask: asks[first].clone(),
            pool: pools[first],
            arrived_at: line,
            group,
        };
        let arrival = self.enqueue(now, call, (line, place), least_wait, grace, listens);
        if let Some(Priced { scopes, quote, .. }) = cached.filter(|_| !matches!(arrival, Arrival::Decided(Err(_)))) {
            self.cached_demand.note(now, scopes.pool, quote.likely);
        }
        Ok(arrival)
    }

    /// Typical calls a minute, by the tightest limit that is known.
    fn capacity(&mut self, now: Secs, pool: PoolId) -> Option<f64> {
        let limits = self.scopes.meters(pool).snapshot(now).into_iter();
        let calls = limits.filter_map(|limit| match limit.bound {
            Bound::Requests => Some(limit.limit),
            Bound::Tokens => Some(limit.limit / (TYPICAL_INPUT + TYPICAL_OUTPUT)),
            Bound::InputTokens => Some(limit.limit / TYPICAL_INPUT),
            Bound::OutputTokens => Some(limit.limit / TYPICAL_OUTPUT),
            Bound::Concurrency => Some(limit.limit * 60.0 / TYPICAL_SECONDS),
            _ => None,
        });
        calls.filter(|calls| calls.is_finite() && *calls > 0.0).reduce(f64::min)
    }
}
