//! The callers. Each makes one call after another, and the same calls whichever client it is given.

use std::iter::Sum;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use http_body_util::Full;
use tokio::time::{Instant, sleep};
use tower::ServiceExt;
use tower_llm_limits::CallOptions;

use crate::cases::Case;
use crate::clients::{Call, Client};

const SIGMA: f64 = 0.9;
const PROSE: &str = "Please read the notes from this week and tell me in a few lines what was done and what is left. ";
const REST_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Travels with a call, and records when its latest attempt left.
#[derive(Clone, Default)]
pub(crate) struct Departure(Arc<Mutex<Option<Instant>>>);

impl Departure {
    pub(crate) fn stamp(call: Call) -> Call {
        *call.extensions().get::<Self>().expect("clients keep extensions").0.lock().unwrap() = Some(Instant::now());
        call
    }
}

#[derive(Clone)]
pub(crate) struct Crowd {
    pub(crate) size: u64,
    pub(crate) options: CallOptions,
    /// Multiplies the median prompt and cap.
    pub(crate) scale: f64,
    /// The mean time between a caller's calls.
    pub(crate) rest: Duration,
}

#[derive(Clone, Default)]
pub(crate) struct Tally {
    pub(crate) failed: u64,
    pub(crate) served: Vec<Served>,
}

#[derive(Clone, Copy)]
pub(crate) struct Served {
    /// When the attempt that succeeded left.
    pub(crate) left: Instant,
    wait: Duration,
    /// The larger of prompt and cap, which is what OpenAI charges.
    pub(crate) size: u64,
}

pub(crate) struct Running(Arc<Mutex<Tally>>);

impl Crowd {
    pub(crate) fn new(size: u64) -> Self {
        Self { size, options: CallOptions::new(), scale: 1.0, rest: Duration::ZERO }
    }

    pub(crate) fn start(self, case: &'static Case, client: &Client, seed: u64) -> Running {
        let (tally, mut rng) = (Arc::default(), Rng::with_seed(!seed));
        for _ in 0..self.size {
            tokio::spawn(self.clone().keep_calling(case, client.clone(), rng.fork(), Arc::clone(&tally)));
        }
        Running(tally)
    }

    async fn keep_calling(self, case: &Case, client: Client, mut rng: Rng, tally: Arc<Mutex<Tally>>) {
        loop {
            sleep(self.rest.mul_f64(2.0 * rng.f64())).await;
            let [tokens, cap] = [1000.0, 1500.0].map(|median| log_normal(&mut rng, median * self.scale));
            // A prompt of its own, so that none is cached.
            let mut prompt = format!("Job {}. {}", rng.u32(..), PROSE.repeat(tokens as usize * 4 / PROSE.len() + 1));
            prompt.truncate(tokens as usize * 4);
            let (url, body) = case.request(&prompt, cap);
            let (departure, asked) = (Departure::default(), Instant::now());
            let call = http::Request::post(url).header("content-type", "application/json");
            let call = call.extension(self.options.clone()).extension(departure.clone()).body(Full::from(body));
            let Ok(answer) = client.clone().oneshot(call.unwrap()).await;
            if answer.status().is_success() {
                let left = departure.0.lock().unwrap().expect("a served call was sent");
                tally.lock().unwrap().served.push(Served { left, wait: left - asked, size: tokens.max(cap) });
            } else {
                tally.lock().unwrap().failed += 1;
                sleep(REST_AFTER_FAILURE).await;
            }
        }
    }
}

fn log_normal(rng: &mut Rng, median: f64) -> u64 {
    let normal = (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos();
    (median * (SIGMA * normal).exp()).clamp(16.0, 100_000.0) as u64
}

impl Running {
    pub(crate) fn tally(&self) -> Tally {
        self.0.lock().unwrap().clone()
    }
}

impl Tally {
    pub(crate) fn calls(&self) -> u64 {
        self.failed + self.served.len() as u64
    }

    /// A quantile of the seconds that served calls spent queueing and backing off.
    pub(crate) fn wait(&self, quantile: f64) -> f64 {
        let mut waits: Vec<_> = self.served.iter().map(|call| call.wait).collect();
        waits.sort();
        waits.get((waits.len() as f64 * quantile) as usize).map_or(f64::NAN, Duration::as_secs_f64)
    }
}

impl Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), |mut all, one| {
            all.failed += one.failed;
            all.served.extend(one.served);
            all
        })
    }
}
