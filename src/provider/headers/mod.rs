//! Limit headers, read into one form.
//!
//! A window that neither a name nor a reset shows is left unknown for the meter to find, and is not taken for a minute.
//! Times are measured from the response's `date`. A limit of 0 means unknown, except on a throttle.

mod ietf;
mod names;
#[cfg(test)]
mod tests;
mod window;

use std::time::SystemTime;

use http::HeaderMap;

use self::names::{HeaderField, Label};
use super::Provider;
use super::time::{parse_number, parse_span, parse_wait, seconds, whole_number};
use crate::types::{Meter, Reading};

/// More limits than this in one response are ignored.
const MAX_BUCKETS: usize = 16;
/// Larger counts are placeholders for "no limit".
const MAX_COUNT: u64 = 10_u64.pow(15);

/// One limit, with its window exactly as the headers gave it.
#[derive(Clone, Copy)]
pub(super) struct HeaderBucket {
    pub(super) reading: Reading,
    /// The reset is when room comes, rather than when the bucket is full.
    pub(super) reset_is_wait: bool,
}

/// The text of the headers that share a label.
#[derive(Default)]
struct Texts<'a> {
    limit: Option<&'a str>,
    remaining: Option<&'a str>,
    reset: Option<&'a str>,
    period: Option<&'a str>,
}

impl Provider {
    /// What a response's headers say about the provider's limits: at most one reading for each meter and window.
    pub(crate) fn readings(&self, headers: &HeaderMap, now: SystemTime) -> Vec<Reading> {
        let buckets = self.buckets(headers, now);
        let mut readings: Vec<Reading> = Vec::with_capacity(buckets.len());
        for new in buckets.iter().map(|bucket| bucket.reading).filter(|new| new.limit.or(new.remaining).is_some()) {
            match readings.iter_mut().find(|old| (old.meter, old.window) == (new.meter, new.window)) {
                Some(old) if new.remaining.unwrap_or(u64::MAX) < old.remaining.unwrap_or(u64::MAX) => *old = new,
                Some(_) => {}
                None => readings.push(new),
            }
        }
        readings
    }

    pub(super) fn buckets(&self, headers: &HeaderMap, now: SystemTime) -> Vec<HeaderBucket> {
        let mut groups: Vec<(Label, Texts<'_>)> = Vec::new();
        let mut has_ietf_fields = false;
        for (name, value) in headers {
            has_ietf_fields |= matches!(name.as_str(), "ratelimit" | "ratelimit-policy");
            let Some((label, field)) = names::parse(name.as_str()) else { continue };
            let at = groups.iter().position(|(known, _)| *known == label).unwrap_or(groups.len());
            if at == groups.len() && at < MAX_BUCKETS {
                groups.push((label, Texts::default()));
            }
            let Some((_, texts)) = groups.get_mut(at) else { continue };
            *match field {
                HeaderField::Limit => &mut texts.limit,
                HeaderField::Remaining => &mut texts.remaining,
                HeaderField::Reset => &mut texts.reset,
                HeaderField::Period => &mut texts.period,
            } = value.to_str().ok();
        }
        drop_derived_total(&mut groups);
        let mut buckets: Vec<_> =
            groups.iter().map(|(label, texts)| self.bucket(*label, texts, headers, now)).collect();
        if has_ietf_fields {
            buckets.extend(ietf::buckets(headers));
            for HeaderBucket { reading, .. } in &mut buckets {
                reading.window = reading.window.or_else(|| ietf::window_of(headers, reading.limit?));
            }
        }
        buckets
    }

    fn bucket(&self, label: Label, texts: &Texts<'_>, headers: &HeaderMap, now: SystemTime) -> HeaderBucket {
        let limit = texts.limit.and_then(parse_count);
        // A limit of zero beside an answer is a placeholder, and so is its remainder.
        let remaining = texts.remaining.and_then(parse_count).filter(|_| limit != Some(0));
        let reset = texts.reset.and_then(|text| match parse_number(text) {
            Some(count) if self.profile.reset_may_be_millis && count > 60.0 => Some(seconds(count / 1000.0)),
            _ => parse_wait(text, headers, now),
        });
        let stated = label.window.or_else(|| texts.period.and_then(parse_span)).filter(|window| !window.is_zero());
        let limit = limit.filter(|&limit| limit > 0);
        let mut reading = Reading { meter: label.meter, limit, remaining, reset, window: stated };
        let reset_is_wait = label.family == names::HeaderFamily::Bare;
        if stated.is_none() && !reset_is_wait {
            reading.window = window::find(self.profile, &reading);
        }
        HeaderBucket { reading, reset_is_wait }
    }
}

fn parse_count(text: &str) -> Option<u64> {
    // An older IETF draft appends policies to the number.
    let number = || text.split([',', ';']).next().filter(|number| *number == text || text.contains('='));
    whole_number(text).or_else(|| Some(parse_number(number()?)? as u64)).filter(|&count| count < MAX_COUNT)
}

/// Anthropic's `tokens` headers only restate its input and output meters, unless a workspace limit is tighter.
fn drop_derived_total(groups: &mut Vec<(Label, Texts<'_>)>) {
    let is = |label: &Label, meter| label.family == names::HeaderFamily::Anthropic && label.meter == meter;
    let limit = |meter| groups.iter().find(|(label, _)| is(label, meter))?.1.limit.and_then(parse_count);
    let Some((input, output)) = limit(Meter::InputTokens).and_then(|input| Some((input, limit(Meter::OutputTokens)?)))
    else {
        return;
    };
    if limit(Meter::Tokens).is_none_or(|total| total >= input + output || total == input || total == output) {
        groups.retain(|(label, _)| !is(label, Meter::Tokens));
    }
}
