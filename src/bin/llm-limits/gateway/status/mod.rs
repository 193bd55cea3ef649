//! `/status.json`, and the page that shows it.

mod history;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::Json;
use axum::response::{Html, IntoResponse, Response};
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS};
use serde::Serialize;
use tokio::time::{Instant, MissedTickBehavior};
use tower_llm_limits::{LlmLayer, Snapshot};

use self::history::StatusHistory;

const SAMPLE_EVERY: Duration = Duration::from_secs(history::STEP_SECONDS);

/// The browser itself refuses requests to elsewhere, and any text that a script would turn into markup.
const POLICY: &str = "default-src 'none'; connect-src 'self'; img-src data:; script-src 'unsafe-inline'; \
                      style-src 'unsafe-inline'; require-trusted-types-for 'script'; base-uri 'none'; \
                      form-action 'none'; frame-ancestors 'none'";

const PAGE: &str = concat!(
    include_str!("page.html"),
    "<script>\n",
    include_str!("words.js"),
    include_str!("verdicts.js"),
    include_str!("cards.js"),
    include_str!("page.js"),
    "</script>\n",
);

pub(super) fn page() -> Response {
    ([(CONTENT_SECURITY_POLICY, POLICY), (CACHE_CONTROL, "no-store")], Html(PAGE)).into_response()
}

#[derive(Clone)]
pub(super) struct Status {
    layers: LlmLayer,
    history: Arc<Mutex<StatusHistory>>,
}

impl Status {
    /// Takes samples for as long as the runtime lives.
    pub(super) fn start(layers: LlmLayer) -> Self {
        let status = Self { layers, history: Arc::default() };
        let sampled = status.clone();
        tokio::spawn(async move {
            let mut ticks = tokio::time::interval_at(Instant::now() + SAMPLE_EVERY, SAMPLE_EVERY);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                ticks.tick().await;
                let mut history = lock(&sampled.history);
                history.add(&sampled.snapshot());
            }
        });
        status
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        self.layers.snapshot()
    }

    pub(super) fn json(&self) -> Response {
        #[derive(Serialize)]
        struct StatusDocument {
            #[serde(flatten)]
            snapshot: Snapshot,
            step_seconds: u64,
            history: StatusHistory,
        }

        // The last sample is the step under way, so that the page's counts are those of this moment.
        let mut history = lock(&self.history).clone();
        let snapshot = self.snapshot();
        history.add(&snapshot);
        let document = StatusDocument { snapshot, step_seconds: history::STEP_SECONDS, history };
        ([(CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")], Json(document)).into_response()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
