//! The one task that talks to the store for a limiter, one round trip at a time.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::runtime::{self, Handle};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};

use super::Options;
use super::connection::{Address, Connection, RedisTrouble};
use crate::admit::engine::{Engine, LimiterSettings};
use crate::admit::fleet::{Fleet, OutagePolicy};
use crate::limiter::Limiter;
use crate::limiter::shared::Shared;
use crate::types::units::Secs;
use crate::types::{ConfigError, Event, Listener, lock};

/// How often leases are renewed, and how often a lost store is tried.
const ROLL_CALL: Duration = Duration::from_secs(1);
/// With twice the timeout, how long a silent process keeps its slots and is counted in the fleet.
const LEASE: Duration = Duration::from_secs(4);
/// Nobody waits on a connection that is made during an outage, so it may take this long.
const SLOW_CONNECT: Duration = Duration::from_secs(5);

/// A task that is this late is taken to be on a runtime that stands idle, and another runtime takes over.
const LATE: Secs = 0.25;

/// Which task talks to the store.
#[derive(Clone, Copy, Debug, Default)]
struct Duty {
    /// `None` if no task does.
    runtime: Option<runtime::Id>,
    /// Counts the tasks, so that one which has been replaced can tell.
    task: u64,
    /// When it will next have run, if its runtime does.
    due: Secs,
    is_resting: bool,
}

pub(in crate::limiter) struct Store {
    pub(super) address: Address,
    /// A copy of the task's, while it works.
    pub(super) connection: Mutex<Option<Connection>>,
    /// Names this limiter among the fleet's.
    process: String,
    pub(super) timeout: Duration,
    policy: OutagePolicy,
    duty: Mutex<Duty>,
    lost: AtomicBool,
    pub(in crate::limiter) has_work: Notify,
    pub(super) trip_ended: Notify,
}

impl Store {
    /// `None` if the options name no server.
    pub(in crate::limiter) fn new(options: &Options) -> Result<Option<Self>, ConfigError> {
        Ok(options.address()?.map(|address| Self {
            address,
            // Seeded by the operating system, so containers that start alike still differ.
            process: format!("{:016x}", RandomState::new().hash_one(0)),
            timeout: options.timeout,
            policy: options.policy,
            connection: Mutex::default(),
            duty: Mutex::default(),
            lost: AtomicBool::new(false),
            has_work: Notify::new(),
            trip_ended: Notify::new(),
        }))
    }

    /// Makes the limiter that uses this store. Inside a runtime it joins at once, and otherwise at its first call.
    pub(in crate::limiter) fn serve(self, settings: LimiterSettings, listener: Option<Listener>) -> Limiter {
        let mut shared = Shared::new(settings, listener);
        shared.with(|engine, now| engine.share_through(now, Fleet::new(self.policy, self.timeout.as_secs_f64())));
        shared.store = Some(Arc::new(self));
        let shared = Arc::new(shared);
        Self::start(&shared);
        Limiter { shared, saver: None, calls: Arc::default() }
    }

    /// Makes sure that a task runs, on the current runtime if need be. If it is on another, says when to check again.
    pub(in crate::limiter) fn start(shared: &Arc<Shared>) -> Option<Secs> {
        let (store, runtime) = (shared.store.as_ref()?, Handle::try_current().ok()?);
        let mut duty = lock(&store.duty);
        if duty.runtime == Some(runtime.id()) {
            return None;
        }
        let now = shared.now();
        if duty.runtime.is_some() && now < duty.due + LATE {
            if duty.is_resting {
                duty.due = duty.due.min(now);
                store.has_work.notify_one();
            }
            return Some(LATE / 2.0);
        }
        *duty = Duty { runtime: Some(runtime.id()), task: duty.task + 1, due: now, is_resting: false };
        let task = duty.task;
        drop(duty);
        runtime.spawn(
            SyncTask { shared: shared.clone(), store: store.clone(), task, connection: None, spare: None }.run(),
        );
        None
    }

    pub(in crate::limiter) async fn flush(shared: &Arc<Shared>) {
        let Some(store) = &shared.store else { return };
        Self::start(shared);
        let drained = async {
            loop {
                let trip_ended = store.trip_ended.notified();
                if !shared.with(|engine, _| engine.fleet().is_some_and(|fleet| fleet.hurry_report())) {
                    return;
                }
                trip_ended.await;
            }
        };
        // Calls that are still running may never stop making news.
        _ = timeout(2 * store.timeout, drained).await;
    }
}

struct SyncTask {
    shared: Arc<Shared>,
    store: Arc<Store>,
    task: u64,
    connection: Option<Connection>,
    /// A connection that has failed. It may be stuck on a host that vanished, so a new one is tried first.
    spare: Option<Connection>,
}

impl SyncTask {
    async fn run(mut self) {
        self.abandon_report();
        let mut next_roll_call = Instant::now();
        // The task outlives the last handle and permit by long enough to report their end.
        while Arc::strong_count(&self.shared) > 1 && self.is_on_duty() {
            let roll_call = Instant::now() >= next_roll_call;
            if roll_call {
                next_roll_call = Instant::now() + ROLL_CALL;
            } else if !self.fleet_has(Fleet::has_urgent_report) {
                self.back_within(ROLL_CALL, true);
                _ = timeout_at(next_roll_call, self.store.has_work.notified()).await;
                continue;
            }
            if let Err(cause) = self.exchange(roll_call).await {
                self.fail(&cause);
            }
            self.store.trip_ended.notify_waiters();
        }
        while !self.is_lost() && self.fleet_has(Fleet::has_unreported) && self.exchange(false).await.is_ok() {}
    }

    fn is_on_duty(&self) -> bool {
        lock(&self.store.duty).task == self.task
    }

    fn is_lost(&self) -> bool {
        self.store.lost.load(Ordering::Relaxed)
    }

    fn back_within(&self, time: Duration, is_resting: bool) {
        let mut duty = lock(&self.store.duty);
        if duty.task == self.task {
            (duty.due, duty.is_resting) = (self.shared.now() + time.as_secs_f64(), is_resting);
        }
    }

    /// A task that has been replaced leaves the engine alone.
    fn with<T>(&self, act: impl FnOnce(&mut Engine, Secs) -> Option<T>) -> Option<T> {
        self.shared.with(|engine, now| self.is_on_duty().then(|| act(engine, now))?)
    }

    fn fleet_has(&self, what: fn(&Fleet) -> bool) -> bool {
        self.with(|engine, _| Some(what(engine.fleet()?))).unwrap_or(false)
    }

    fn abandon_report(&self) {
        self.with(|engine, now| engine.fleet().map(|fleet| fleet.abandon_report(now)));
    }

    async fn exchange(&mut self, roll_call: bool) -> Result<(), RedisTrouble> {
        let (store, late) = (self.store.clone(), |_| RedisTrouble::from("it did not answer in time"));
        if self.connection.is_none() {
            let limit = if self.is_lost() { store.timeout.max(SLOW_CONNECT) } else { store.timeout };
            self.back_within(limit, false);
            let new = timeout(limit, store.address.connect()).await.unwrap_or_else(|elapsed| Err(late(elapsed)));
            let spare = self.spare.take();
            self.connection = Some(new.or_else(|cause| spare.ok_or(cause))?);
            lock(&store.connection).clone_from(&self.connection);
        }
        self.back_within(store.timeout, false);
        let report = self.with(|engine, now| engine.report(now, roll_call));
        let Some((report, connection)) = report.zip(self.connection.as_mut()) else { return Ok(()) };
        let member = (store.process.as_str(), LEASE + 2 * store.timeout);
        let reply =
            timeout(store.timeout, connection.exchange(&store.address, member, &report)).await.map_err(late)??;
        let has_unreported = self.with(|engine, now| {
            engine.store_replied(now, reply);
            Some(engine.fleet()?.has_unreported())
        });
        // A store that is out of memory answers an empty report, and fails every other.
        let works = has_unreported.is_some_and(|has_unreported| report.keys().next().is_some() || !has_unreported);
        if works && store.lost.swap(false, Ordering::Relaxed) {
            tracing::info!("the shared store answers again");
            self.tell(&Event::StoreRejoined);
        }
        Ok(())
    }

    fn fail(&mut self, cause: &str) {
        self.spare = self.connection.take().filter(Connection::mends_itself);
        *lock(&self.store.connection) = None;
        let was_lost = self.with(|engine, now| {
            engine.store_failed(now);
            Some(self.store.lost.swap(true, Ordering::Relaxed))
        });
        if was_lost == Some(false) {
            tracing::warn!(cause, policy = ?self.store.policy, "the shared store is lost");
            self.tell(&Event::StoreLost);
        }
    }

    fn tell(&self, event: &Event) {
        self.shared.listener.iter().for_each(|listener| listener.tell(event));
    }
}

impl Drop for SyncTask {
    /// Its runtime may have shut down. A waiter on another runtime starts a new task when it is polled.
    fn drop(&mut self) {
        self.abandon_report();
        if let Some(mut duty) = Some(lock(&self.store.duty)).filter(|duty| duty.task == self.task) {
            duty.runtime = None;
        }
        self.shared.with(|engine, _| engine.wake_all());
    }
}
