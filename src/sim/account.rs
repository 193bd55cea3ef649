//! The state that a simulator's clones share, and the door that every call comes through.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fastrand::Rng;
use http::{HeaderMap, Response};
use tokio::time::Instant;

use super::batches::{self, BatchStore};
use super::fault::Schedule;
use super::hints::Hints;
use super::meter::{Cache, DAY, Denial, Meters, Origin, SimGauge};
use super::reply::{errors, headers};
use super::request::{Api, SimCall, UnreadRequest};
use super::settings::SimSettings;
use super::ticket::OpenSimCall;
use super::{Fault, Report, ScriptedReply, SimBody};

/// Output is cut short here even without a cap, as a model's is.
const LONGEST_OUTPUT: u64 = 128_000;

#[derive(Debug)]
pub(super) struct Account {
    pub(super) settings: SimSettings,
    started: Instant,
    /// In whole seconds, so that rounded timestamps fall the same way in every run.
    pub(super) started_on: SystemTime,
    state: Mutex<AccountState>,
}

#[derive(Debug)]
pub(super) struct AccountState {
    pub(super) meters: Meters,
    pub(super) schedule: Schedule,
    pub(super) replies: VecDeque<ScriptedReply>,
    pub(super) report: Report,
    /// Output of the calls that were served or are under way.
    pub(super) output_charged: u64,
    pub(super) store: BatchStore,
    pub(super) rng: Rng,
    cache: Cache,
    hints: Hints,
}

/// A call that got past the limits, and what chance has in store for it.
pub(super) struct Admitted {
    pub(super) ticket: OpenSimCall,
    pub(super) headers: HeaderMap,
    pub(super) fault: Option<Fault>,
    pub(super) latency: f64,
    /// Tokens in each choice.
    pub(super) length: u64,
    pub(super) script: Option<ScriptedReply>,
}

/// Any number of seconds as a duration that can be added to a clock.
pub(super) fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.min(3650.0 * DAY)).unwrap_or_default()
}

pub(super) async fn pause(length: f64) {
    if length > 0.0 {
        tokio::time::sleep(seconds(length)).await;
    }
}

impl Account {
    pub(super) fn new(settings: SimSettings) -> Self {
        let mut rng = Rng::with_seed(settings.seed);
        let state = AccountState {
            meters: Meters::new(&settings, &mut rng),
            schedule: Schedule::default(),
            replies: VecDeque::new(),
            report: Report::default(),
            output_charged: 0,
            store: BatchStore::default(),
            cache: Cache::default(),
            hints: Hints::default(),
            rng,
        };
        let started_on = UNIX_EPOCH + Duration::from_secs(UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
        Self { settings, started: Instant::now(), started_on, state: Mutex::new(state) }
    }

    /// The state as of now, and the seconds since the start.
    pub(super) fn lock(&self) -> (MutexGuard<'_, AccountState>, f64) {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let now = self.started.elapsed().as_secs_f64();
        state.meters.advance(now);
        (state, now)
    }

    pub(super) fn wall_clock(&self) -> SystemTime {
        self.started_on + self.started.elapsed()
    }

    /// Carries a request over the network, then admits it or answers with the vendor's error.
    pub(super) async fn receive(
        self: &Arc<Self>,
        fingerprint: u64,
        call: Result<SimCall, UnreadRequest>,
    ) -> Result<Admitted, Box<Response<SimBody>>> {
        let (id, mut rng) = self.note_sent(fingerprint);
        pause(self.settings.network * rng.f64()).await;

        let (mut state, now) = self.lock();
        let api = call.as_ref().map_or(Api::Messages, |call| call.api);
        let model = call.as_ref().map(|call| call.model.clone()).unwrap_or_default();
        let verdict = call
            .map_err(|(fault, why)| Denial { origin: Origin::Unreadable(why), ..Denial::bare(fault) })
            .and_then(|call| self.admit(&mut state, now, id, call, &mut rng));
        let headers = headers::on_arrival(self.settings.vendor, &state.meters, id, self.wall_clock());
        let denial = match verdict {
            Ok(admitted) => return Ok(Admitted { headers, ..admitted }),
            Err(denial) => denial,
        };
        state.report.note_failure(denial.fault);
        let (response, hint) = errors::response(&self.settings, &denial, api, &model, headers, self.wall_clock());
        state.report.throttled += u64::from(response.status() == 429);
        if let Some(hint) = hint {
            state.hints.give(fingerprint, response.status().as_u16(), seconds(now) + hint);
        }
        Err(Box::new(response))
    }

    fn note_sent(&self, fingerprint: u64) -> (u64, Rng) {
        let (mut state, now) = self.lock();
        state.report.attempts += 1;
        let id = state.report.attempts;
        state.report.calls_during_hints += u64::from(state.hints.running(seconds(now)));
        if let Some(early) = state.hints.came_back(fingerprint, id, seconds(now)) {
            state.report.note_early(early);
        }
        (id, state.rng.fork())
    }

    fn admit(
        self: &Arc<Self>,
        state: &mut AccountState,
        now: f64,
        id: u64,
        mut call: SimCall,
        rng: &mut Rng,
    ) -> Result<Admitted, Denial> {
        let settings = &self.settings;
        let input = state.cache.split(&call, settings, now);
        let charge = settings.vendor.arrival_charge(&call, input);
        let fault = state.schedule.next(now, &settings.fault_rates, rng.f64());
        let fault = fault.filter(|fault| call.flex || !fault.is_of_flex());
        if let Some(fault) = fault.filter(|fault| !fault.follows_admission()) {
            return Err(self.injected(&state.meters, fault, charge, now));
        }
        state.meters.admit(charge, input.uncached())?;
        state.report.tokens_charged = state.report.tokens_charged.saturating_add(charge);

        let latency = settings.latency.sample(rng);
        state.cache.store(&call, settings, now, now + latency);
        call.prefixes = Vec::new();
        let length = self.output_length(&call, rng);
        let script = (fault.is_none() && call.api != Api::Embeddings).then(|| state.replies.pop_front()).flatten();
        let length = script.as_ref().map_or(length, ScriptedReply::tokens);
        let ticket = OpenSimCall::new(Arc::clone(self), id, call, input, charge);
        Ok(Admitted { ticket, headers: HeaderMap::new(), fault, latency, length, script })
    }

    /// Tokens in each choice.
    pub(super) fn output_length(&self, call: &SimCall, rng: &mut Rng) -> u64 {
        let longest = if call.api == Api::Embeddings { 0 } else { call.cap.unwrap_or(u64::MAX).min(LONGEST_OUTPUT) };
        (self.settings.output.sample(rng).round() as u64).max(1).min(longest)
    }

    fn injected(&self, meters: &Meters, fault: Fault, charge: u64, now: f64) -> Denial {
        use Fault::*;
        let hint = self.settings.fault_hint;
        match fault {
            DailyRequests | DailyTokens => meters.describe(fault, charge, DAY - now % DAY),
            RateRequests | RateTokens | RateOutputTokens | Concurrency | Acceleration | Overloaded | Unavailable => {
                Denial { wait: (hint > 0.0).then_some(hint), ..meters.describe(fault, charge, hint) }
            }
            _ => Denial::bare(fault),
        }
    }

    pub(super) fn report(&self) -> Report {
        let (mut state, now) = self.lock();
        batches::advance(self, &mut state, now);
        let AccountState { meters, report, .. } = &*state;
        let ours =
            |gauge: &Option<SimGauge>, hidden| gauge.as_ref().map(|gauge| gauge.allowance().saturating_sub(hidden));
        let allowance = ours(&meters.tokens, meters.hidden_tokens);
        let uses = [
            (report.served + meters.in_flight, ours(&meters.requests, meters.hidden_requests)),
            (report.tokens_charged, allowance),
            (state.output_charged, ours(&meters.output, 0)),
        ];
        let shares = uses.into_iter().filter_map(|(used, allowed)| Some(used as f64 / allowed?.max(1) as f64));
        let mut report = report.clone();
        (report.in_flight, report.allowance, report.quota_use) = (meters.in_flight, allowance, shares.reduce(f64::max));
        report
    }
}
