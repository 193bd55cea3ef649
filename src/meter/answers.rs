//! What an answer teaches: the limits and levels in its headers, and those that its error states.

use super::constants::{MOST_SHOWN, READING_LASTS, TERM};
use super::gauge::{Form, Shape};
use super::inferred::Stated;
use super::shown::Shown;
use super::{Charge, ProviderMeter, Sent};
use crate::provider::Refill;
use crate::types::units::{MINUTE, Secs};
use crate::types::{Failure, FailureClass, Meter, Reading};

/// One response, or a failure with none.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Answer<'a> {
    pub(crate) readings: &'a [Reading],
    pub(crate) failure: Option<Failure>,
    /// The call left long after it was logged, so its readings describe no moment that we know.
    pub(crate) left_late: bool,
    pub(crate) is_retry: bool,
}

/// The provider's limiter turned the call away, so it counted no tokens.
fn is_a_limit(class: FailureClass) -> bool {
    class.is_throttle() || matches!(class, FailureClass::DailyQuota | FailureClass::RequestTooLarge)
}

/// A proxy's own page, with the status that nginx gives both to a full limit and to an outage.
fn may_be_a_limit(failure: &Failure) -> bool {
    failure.bare && failure.class == FailureClass::Overloaded
}

impl ProviderMeter {
    /// Returns the failure as it is now understood: a bare 503 may be a throttle, and a hint may mean nothing.
    pub(crate) fn answered(&mut self, now: Secs, sent: &mut Sent, answer: Answer<'_>) -> Option<Failure> {
        let turned_away = answer.failure.is_some_and(|failure| is_a_limit(failure.class) || may_be_a_limit(&failure));
        let is_below_prompt = |reading: &Reading| {
            matches!(reading.meter, Meter::Tokens | Meter::InputTokens)
                && reading.limit.is_some_and(|limit| (limit as f64) < sent.size.prompt)
        };
        // Whatever the error says, a prompt that is larger than the whole limit was not charged.
        let never_fitted = answer.failure.is_some() && answer.readings.iter().any(is_below_prompt);
        if (turned_away || never_fitted) && !std::mem::replace(&mut sent.is_withdrawn, true) {
            self.record.log.withdraw(now, sent.place, &sent.size, now - sent.at, true);
        }
        // An error's text can restate a limit that headers show, and what is left of it.
        let in_text = answer.failure.and_then(|failure| failure.stated);
        let restated = in_text.filter(|text| self.shown.iter().any(|shown| shown.is_stated_by(text)));
        // A provider that is down charges nothing, and the room that it shows would invite a flood.
        let shows_level =
            !answer.left_late && (turned_away || answer.failure.is_none_or(|failure| !failure.class.is_outage()));
        let mut explained = restated.is_some();
        for reading in answer.readings.iter().chain(&restated) {
            explained |= self.read(now, sent, reading, shows_level);
        }
        self.stop.answered(sent.at, answer.failure.is_none());
        let Some(failure) = answer.failure else {
            self.caution.accepted(now, sent.at, sent.in_doubt);
            self.inferred.iter_mut().for_each(|limit| limit.is_proven |= answer.is_retry);
            return None;
        };
        let stated = in_text.filter(|text| self.shown.iter().all(|shown| shown.meter != text.meter));
        let stated = stated.and_then(|text| {
            let window = text.window?.as_secs_f64();
            Some(Stated { meter: text.meter, limit: text.limit? as f64, window }).filter(|_| window <= MINUTE)
        });
        match failure.class {
            _ if failure.is_own => {}
            FailureClass::DailyQuota => self.stop.park(now, sent.at, &failure),
            FailureClass::RequestTooLarge => stated.into_iter().for_each(|stated| self.assume_stated(now, stated)),
            _ if turned_away => return Some(self.refused(now, sent, failure, explained, stated, answer.is_retry)),
            _ => {}
        }
        Some(failure)
    }

    /// Returns whether the reading shows too little room for the call.
    fn read(&mut self, now: Secs, sent: &Sent, reading: &Reading, shows_level: bool) -> bool {
        // A remainder with no limit beside it could describe any span.
        let Some(limit) = reading.limit.filter(|limit| *limit > 0).map(|limit| limit as f64) else { return false };
        let window = reading.window.map(|window| window.as_secs_f64()).filter(|window| *window > 0.0);
        let is_alike = |shown: &Shown| {
            shown.meter == reading.meter && shown.named_window.unwrap_or(MINUTE) == window.unwrap_or(MINUTE)
        };
        let is_same = |shown: &Shown| {
            let is_unnamed = window.is_none() || shown.named_window.is_none();
            shown.limit == limit && (is_alike(shown) || shown.meter == reading.meter && is_unnamed)
        };
        let latest = (0..self.shown.len()).filter(|at| is_alike(&self.shown[*at]));
        let latest = latest.max_by(|a, b| self.shown[*a].heard_at.total_cmp(&self.shown[*b].heard_at));
        let found = self.shown.iter().position(is_same).or(latest);
        if found.is_some_and(|at| !self.shown[at].believes(sent.at, limit)) {
            return false;
        }
        let at = found.filter(|at| self.shown[*at].is_near(limit)).unwrap_or_else(|| {
            self.shown.truncate(MOST_SHOWN - 1);
            self.shown.push(Shown::new(now, reading.meter, limit, &self.record.counting));
            self.shown.len() - 1
        });
        let shown = &mut self.shown[at];
        let before = (shown.limit, shown.named_window);
        let reset = reading.reset.map(|reset| reset.as_secs_f64());
        shown.restate(now, sent.at, limit, window);
        let is_short = reading.remaining.is_some_and(|left| shows_level && shown.read(now, sent, left as f64, reset));
        let has_changed = before != (shown.limit, shown.named_window);
        if self.shown.iter().filter(|shown| is_alike(shown)).count() > 1 {
            self.drop_replaced(now, at, is_alike);
        }
        if has_changed {
            self.assume_short_check(now);
        }
        is_short
    }

    /// Headers that gave one limit now give another. It has changed, unless their windows differ: then there are two,
    /// and the headers show one at a time.
    fn drop_replaced(&mut self, now: Secs, latest: usize, is_alike: impl Fn(&Shown) -> bool) {
        let context = self.record.at(now, &self.caution);
        let (limit, window) = (self.shown[latest].limit, self.shown[latest].window(&context));
        self.shown.retain_mut(|other| {
            let is_replaced = is_alike(other)
                && other.limit != limit
                && (now > other.heard_at + READING_LASTS || other.window(&context) == window);
            if is_replaced {
                tracing::info!(meter = ?other.meter, from = other.limit, to = limit, "the provider's limit has changed");
            }
            !is_replaced
        });
    }

    /// Takes on a limit that was stated with no refusal of ours to judge it by.
    pub(super) fn assume_stated(&mut self, now: Secs, stated: Stated) {
        let (counting, weight) = (self.record.counting, self.record.output_weight);
        let form = if counting.refill == Refill::Continuous { Form::Bucket } else { Form::Sliding };
        let inferred = self.inferred_for(now, stated.subject());
        let charge = Charge::documented(&counting, stated.meter, weight);
        inferred.assume(
            now,
            Shape::new(form, stated.window),
            charge,
            stated.limit / stated.window,
            stated.limit,
            TERM.0,
        );
        inferred.state(now, stated);
    }
}
