//! A route's flex tier, and what is known of its capacity for each model.
//!
//! This is apart from the route's health and from its pools, which the standard tier may share.

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::select;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::{Route, RouteSettings};
use crate::types::{ConfigError, lock};

/// Probes are a tenth of the shortage's age apart, within these bounds.
const PROBE_GAP: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(30));
/// The gap for a model that has no flex tier, and the most that a hint can make it.
const LONGEST_GAP: Duration = Duration::from_secs(600);
/// An answer on flex can take minutes, so a probe counts as served once it outlasts this, and three refusals.
const LEAST_SILENCE: Duration = Duration::from_secs(2);
/// Callers choose the names.
const MOST_MODELS: usize = 1024;

#[derive(Debug, Default)]
pub(crate) struct Flex {
    pub(crate) standard_after: Option<Duration>,
    shortages: Mutex<HashMap<Arc<str>, Shortage>>,
    /// Models that flex has served.
    supported: Mutex<HashSet<Arc<str>>>,
    changed: Notify,
}

#[derive(Clone, Copy, Debug)]
struct Shortage {
    since: Instant,
    next_probe: Instant,
    /// When the attempt was sent that was refused last, and how long that took.
    last_refused: (Instant, Duration),
    is_unsupported: bool,
}

/// Leave to send on the flex tier.
pub(crate) enum FlexTurn {
    /// No shortage is known.
    Free,
    /// The shortage is over if this attempt is not refused within that time.
    Probe(Duration),
}

impl Route {
    /// Sends low-priority calls that name no service tier on the flex tier of OpenAI, Azure or Gemini, at half price.
    ///
    /// While flex has no capacity, calls wait and a few probes go. A call goes at the standard price once it is
    /// `standard_after` old, or in time for its deadline. With neither, it never does, and fails at its `max_wait`.
    /// For a model that has no flex tier, the same happens with no wait.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tower_llm_limits::{Provider, Route};
    ///
    /// let within_reason = Route::new("main", Provider::openai()).flex(Duration::from_secs(600));
    /// let only_at_half_price = Route::new("main", Provider::openai()).flex(None);
    /// ```
    #[must_use]
    pub fn flex(self, standard_after: impl Into<Option<Duration>>) -> Self {
        let flex = Flex { standard_after: standard_after.into(), ..Flex::default() };
        self.with(|route| route.flex = Some(Arc::new(flex)))
    }
}

impl RouteSettings {
    pub(super) fn check_flex(&self) -> Result<(), ConfigError> {
        match self.flex.is_none() || ["openai", "azure", "gemini", "generic"].contains(&self.provider.built_in_name()) {
            true => Ok(()),
            false => Err(ConfigError::new("flex", "works with OpenAI, Azure and Gemini, and not with this provider")),
        }
    }
}

impl Flex {
    pub(crate) fn is_unsupported(&self, model: &str) -> bool {
        lock(&self.shortages).get(model).is_some_and(|it| it.is_unsupported && Instant::now() < it.next_probe)
    }

    /// The error is the time of the next probe.
    pub(crate) fn try_turn(&self, model: &str) -> Result<FlexTurn, Instant> {
        let (mut shortages, now) = (lock(&self.shortages), Instant::now());
        let Some(shortage) = shortages.get_mut(model) else { return Ok(FlexTurn::Free) };
        if now < shortage.next_probe {
            return Err(shortage.next_probe);
        }
        shortage.next_probe = now + shortage.gap(now);
        Ok(FlexTurn::Probe(LEAST_SILENCE.max(shortage.last_refused.1 * 3)))
    }

    /// `None` if the model turns out to have no flex tier.
    pub(crate) async fn turn(&self, model: &str) -> Option<FlexTurn> {
        loop {
            let changed = pin!(self.changed.notified());
            match self.try_turn(model) {
                Ok(turn) => return Some(turn),
                Err(_) if self.is_unsupported(model) => return None,
                Err(next_probe) => _ = select(changed, pin!(sleep_until(next_probe))).await,
            }
        }
    }

    pub(crate) fn was_full(&self, model: &Arc<str>, sent: Instant, hint: Option<Duration>) {
        self.refused(model, sent, hint, false);
    }

    /// If flex has served the model, the fault is that one request's, and must not cost other callers their discount.
    pub(crate) fn was_rejected(&self, model: &Arc<str>, sent: Instant) {
        if !lock(&self.supported).contains(model) {
            self.refused(model, sent, None, true);
            self.changed.notify_waiters();
        }
    }

    fn refused(&self, model: &Arc<str>, sent: Instant, hint: Option<Duration>, is_unsupported: bool) {
        let (mut shortages, now) = (lock(&self.shortages), Instant::now());
        if shortages.len() >= MOST_MODELS && !shortages.contains_key(model) {
            let stalest = shortages.iter().min_by_key(|(_, it)| it.last_refused.0).map(|(model, _)| model.clone());
            stalest.iter().for_each(|model| _ = shortages.remove(model));
        }
        let earlier = shortages.get(model);
        let since = earlier.map_or(now, |earlier| earlier.since);
        let last_refused = earlier.map(|it| it.last_refused).filter(|last| last.0 > sent).unwrap_or((sent, now - sent));
        let mut shortage = Shortage { since, next_probe: now, last_refused, is_unsupported };
        shortage.next_probe += shortage.gap(now).max(hint.unwrap_or_default().min(LONGEST_GAP));
        shortages.insert(model.clone(), shortage);
    }

    pub(crate) fn served(&self, model: &Arc<str>, sent: Instant) {
        self.has_capacity(model, sent);
        let mut supported = lock(&self.supported);
        if supported.len() < MOST_MODELS {
            supported.insert(model.clone());
        }
    }

    /// An attempt from before the last refusal says nothing of the capacity now.
    pub(crate) fn has_capacity(&self, model: &str, sent: Instant) {
        let mut shortages = lock(&self.shortages);
        if shortages.get(model).is_some_and(|shortage| shortage.last_refused.0 < sent) {
            shortages.remove(model);
            self.changed.notify_waiters();
        }
    }
}

impl Shortage {
    fn gap(&self, now: Instant) -> Duration {
        if self.is_unsupported { LONGEST_GAP } else { ((now - self.since) / 10).clamp(PROBE_GAP.0, PROBE_GAP.1) }
    }
}
