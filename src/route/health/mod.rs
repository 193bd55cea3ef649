//! Whether a route can serve a model, judged by the attempts sent to it.

mod circuit;
mod hanging;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use self::circuit::{Circuit, RestPolicy};
use self::hanging::OpenAttempts;
use crate::types::snapshot::RestingSnapshot;
use crate::types::{Failure, FailureClass, lock};

/// Callers choose the model's name, so only this many are remembered for a route.
const MOST_MODELS: usize = 1024;
/// From this many rejections in a row, it may be the account that is rejected.
const REJECTIONS_IN_A_ROW: u32 = 2;

/// The class of a rest for rejecting what others serve.
const BARRED: FailureClass = FailureClass::Permission;

/// A provider may answer in these ways for an account that it has blocked.
fn is_a_rejection(failure: &Failure) -> bool {
    matches!(failure.class, FailureClass::InvalidRequest | FailureClass::NotFound)
}

/// The health of one route and of each model on it.
#[derive(Debug, Default)]
pub(crate) struct RouteHealth {
    whole: Arc<WholeRoute>,
    access: Mutex<Option<u32>>,
    models: Mutex<HashMap<Option<Arc<str>>, Arc<Health>>>,
}

/// What fails for all models at once: the connection, and the source of credentials.
#[derive(Debug, Default)]
struct WholeRoute {
    circuit: Mutex<Circuit>,
    rest_started: Notify,
}

impl RouteHealth {
    /// `moves_on` says whether calls leave the route after a class of failure. No other class may make them avoid it.
    pub(crate) fn of(&self, model: Option<&Arc<str>>, moves_on: impl Fn(FailureClass) -> bool) -> Arc<Health> {
        let (mut models, model) = (lock(&self.models), model.cloned());
        if let Some(known) = models.get(&model) {
            return known.clone();
        }
        if models.len() >= MOST_MODELS {
            models.clear();
        }
        let account_errors = [FailureClass::Auth, FailureClass::Billing, FailureClass::Permission];
        let ignored = account_errors.into_iter().filter(|class| !moves_on(*class)).collect();
        let health =
            Arc::new(Health { whole: self.whole.clone(), circuit: Mutex::default(), open: Mutex::default(), ignored });
        models.insert(model, health.clone());
        health
    }

    /// A new key may be just what cures a route, so it does not wait for a probe.
    pub(crate) fn note_access(&self, access: u32) {
        if lock(&self.access).replace(access).is_some_and(|before| before != access) {
            lock(&self.whole.circuit).succeed();
            lock(&self.models).values().for_each(|health| *lock(&health.circuit) = Circuit::default());
        }
    }

    /// Everything that rests. Empty when the route is healthy.
    pub(crate) fn resting(&self, now: Instant) -> Vec<RestingSnapshot> {
        let describe = |circuit: &Mutex<Circuit>, model: &Option<Arc<str>>, is_whole_route: bool| {
            let (cause, next_probe) = lock(circuit).rest()?;
            Some(RestingSnapshot {
                model: model.clone(),
                is_whole_route,
                cause,
                next_probe_in: next_probe.duration_since(now),
            })
        };
        let models = lock(&self.models);
        let models = models.iter().filter_map(|(model, health)| describe(&health.circuit, model, false));
        describe(&self.whole.circuit, &None, true).into_iter().chain(models).collect()
    }
}

/// The health of one model on one route.
#[derive(Debug)]
pub(crate) struct Health {
    whole: Arc<WholeRoute>,
    circuit: Mutex<Circuit>,
    open: Mutex<OpenAttempts>,
    ignored: Vec<FailureClass>,
}

impl Health {
    fn circuits(&self) -> [&Mutex<Circuit>; 2] {
        [&self.whole.circuit, &self.circuit]
    }

    pub(crate) fn is_down(&self) -> bool {
        self.circuits().into_iter().any(|circuit| lock(circuit).rest().is_some())
    }

    /// What the model rests for, unless the whole route is down.
    pub(crate) fn cause(&self) -> Option<FailureClass> {
        let [whole, own] = self.circuits().map(|circuit| lock(circuit).rest());
        own.filter(|_| whole.is_none()).map(|(cause, _)| cause)
    }

    /// When a call may go there. `None` if it is up, or a probe is due.
    pub(crate) fn rests_until(&self, now: Instant) -> Option<Instant> {
        let next_probe = self.circuits().into_iter().filter_map(|circuit| Some(lock(circuit).rest()?.1)).max()?;
        (next_probe > now).then_some(next_probe)
    }

    pub(crate) fn rest_left(&self, now: Instant) -> Option<Duration> {
        self.rests_until(now).map(|end| end - now)
    }

    /// Ends once it is down.
    pub(crate) async fn gone_down(&self) {
        loop {
            let rest_started = self.whole.rest_started.notified();
            if self.is_down() {
                return;
            }
            rest_started.await;
        }
    }

    pub(crate) fn sent(&self, now: Instant) {
        lock(&self.open).sent(now);
    }

    pub(crate) fn cancelled(&self, sent_at: Instant, now: Instant) {
        lock(&self.open).cancelled(sent_at, now);
    }

    /// Starts a rest if its attempts have stopped coming back. Returns whether it did.
    pub(crate) fn rest_if_hanging(&self, now: Instant) -> bool {
        let is_hanging = lock(&self.open).are_hanging(now) && !self.is_down();
        is_hanging
            && self.announce(lock(&self.circuit).fail(
                &Failure::new(FailureClass::Timeout),
                RestPolicy::SERVES_NOTHING,
                now,
            ))
    }

    /// The answer, or a stream's first output, has come this long after the attempt was sent.
    pub(crate) fn served(&self, took: Duration) {
        lock(&self.open).served(took, Instant::now());
        lock(&self.whole.circuit).succeed();
        let mut circuit = lock(&self.circuit);
        circuit.succeed();
        (circuit.was_serving, circuit.rejections) = (true, 0);
    }

    /// Returns whether this started a rest. An error that says nothing against the route, such as a 400, ends one.
    pub(crate) fn failed(&self, failure: &Failure, was_answered: bool, now: Instant) -> bool {
        lock(&self.open).failed();
        let mut whole = lock(&self.whole.circuit);
        if !was_answered && (failure.class == FailureClass::Transport || whole.rest().is_some()) {
            return self.announce(whole.fail(failure, RestPolicy::OUTAGE, now));
        }
        if was_answered {
            whole.succeed();
        }
        let mut circuit = lock(&self.circuit);
        let is_barred =
            circuit.rejections >= REJECTIONS_IN_A_ROW && circuit.rest().is_some_and(|(cause, _)| cause == BARRED);
        circuit.rejections = circuit.rejections.saturating_add(u32::from(is_a_rejection(failure)));
        match RestPolicy::after(failure, circuit.was_serving).filter(|_| !self.ignored.contains(&failure.class)) {
            Some(policy) => self.announce(circuit.fail(failure, policy, now)),
            None if failure.class.is_throttle() => self.announce(circuit.throttle(failure, now)),
            None if is_barred && is_a_rejection(failure) => {
                circuit.fail(&Failure::new(BARRED), RestPolicy::BARRED, now)
            }
            None => {
                circuit.succeed();
                false
            }
        }
    }

    /// Whether it rejects so much that the request should be tried elsewhere, to see which of the two is at fault.
    pub(crate) fn may_be_barred(&self, failure: &Failure) -> bool {
        is_a_rejection(failure)
            && !self.ignored.contains(&BARRED)
            && lock(&self.circuit).rejections >= REJECTIONS_IN_A_ROW
    }

    /// A request that it rejected was served elsewhere. Returns whether that started a rest.
    pub(crate) fn barred(&self, now: Instant) -> bool {
        let mut circuit = lock(&self.circuit);
        let is_new = circuit.rest().is_none() && circuit.rejections >= REJECTIONS_IN_A_ROW;
        is_new && self.announce(circuit.fail(&Failure::new(BARRED), RestPolicy::BARRED, now))
    }

    /// A request that it rejected was rejected elsewhere too.
    pub(crate) fn not_shown_barred(&self) {
        let mut circuit = lock(&self.circuit);
        if circuit.rest().is_none() {
            circuit.rejections = 0;
        }
    }

    /// The route's source gave no credentials.
    pub(crate) fn lacks_credentials(&self, now: Instant) {
        self.announce(lock(&self.whole.circuit).fail(
            &Failure::new(FailureClass::Auth),
            RestPolicy::NO_CREDENTIALS,
            now,
        ));
    }

    fn announce(&self, rest_started: bool) -> bool {
        if rest_started {
            self.whole.rest_started.notify_waiters();
        }
        rest_started
    }

    /// Leave to try it while it is down, if a probe is due.
    pub(crate) fn probe(self: &Arc<Self>, now: Instant) -> Option<Probe> {
        let mut circuits = self.circuits().map(lock);
        let next_probe = circuits.iter().filter_map(|circuit| Some(circuit.rest()?.1)).max()?;
        let numbers = (next_probe <= now).then(|| circuits.each_mut().map(|circuit| circuit.start_probe(now)))?;
        Some(Probe { health: self.clone(), numbers, started: now })
    }
}

/// A probe that ends with no report, because it was cancelled or refused, lets the next call probe.
pub(crate) struct Probe {
    health: Arc<Health>,
    numbers: [Option<u64>; 2],
    started: Instant,
}

impl Drop for Probe {
    fn drop(&mut self) {
        for (circuit, number) in self.health.circuits().into_iter().zip(self.numbers) {
            number.into_iter().for_each(|number| lock(circuit).end_probe(number, self.started));
        }
    }
}
