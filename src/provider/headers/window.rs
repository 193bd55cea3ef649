//! Finds the span that a limit covers when its header's name does not say.

use std::time::Duration;

use crate::provider::profile::{HeaderWindow, Profile};
use crate::provider::time::{DAY, HOUR, MINUTE};
use crate::types::{Meter, Reading};

pub(super) fn find(profile: &Profile, reading: &Reading) -> Option<Duration> {
    // A remainder with no limit beside it may belong to any window.
    let limit = reading.limit?;
    match if reading.meter == Meter::Requests { profile.request_window } else { profile.token_window } {
        HeaderWindow::Always(window) => Some(window),
        HeaderWindow::Usually(window) => shown_by_reset(limit, reading).or(Some(window)),
        HeaderWindow::Unknown => shown_by_reset(limit, reading),
    }
}

/// A bucket that refills continuously is full again after `window * used / limit`.
fn shown_by_reset(limit: u64, reading: &Reading) -> Option<Duration> {
    let used = limit.checked_sub(reading.remaining?).filter(|&used| used > 0)? as f64;
    let reset = reading.reset.filter(|reset| !reset.is_zero())?;
    // The remainder is rounded to a whole unit and the reset to a millisecond.
    let fits = |window: &Duration| {
        let each = window.as_secs_f64() / limit as f64;
        let (least, most) = ((used - 1.0).max(1.0) * each * 0.8 - 0.001, (used + 1.0) * each * 1.2 + 0.001);
        (least..=most).contains(&reset.as_secs_f64())
    };
    // A countdown to the end of a fixed minute can fit a longer window by chance.
    let candidates: &[Duration] = match reset {
        _ if reset > MINUTE => &[MINUTE, DAY, HOUR],
        _ if reset.subsec_nanos() > 0 => &[MINUTE, DAY],
        _ => &[MINUTE],
    };
    candidates.iter().copied().find(fits)
}
