//! The prompt cache.

use std::collections::HashMap;

use crate::sim::request::{Prefix, SimCall};
use crate::sim::settings::SimSettings;
use crate::sim::vendor::Input;

const LIFETIME: f64 = 300.0;
const SHORTEST: u64 = 1024;
const MOST_ENTRIES: usize = 50_000;

#[derive(Debug, Default)]
pub(in crate::sim) struct Cache {
    /// From when, and until when, each prefix can be read.
    entries: HashMap<u64, (f64, f64)>,
    swept: f64,
}

/// The prefixes of a call that the cache looks at, shortest first, with their tokens.
fn candidates<'a>(call: &'a SimCall, settings: &'a SimSettings) -> impl DoubleEndedIterator<Item = (&'a Prefix, u64)> {
    let marked = call.prefixes.iter().rposition(|prefix| prefix.marked).map_or(0, |last| last + 1);
    let count = if settings.vendor.caches_unasked() { call.prefixes.len() } else { marked };
    let sized = call.prefixes[..count].iter().map(|prefix| (prefix, prefix.size.tokens(settings.bytes_per_token)));
    sized.filter(|&(_, tokens)| tokens >= SHORTEST)
}

impl Cache {
    pub(in crate::sim) fn split(&self, call: &SimCall, settings: &SimSettings, now: f64) -> Input {
        let overhead = if call.tool_bytes > 0 { settings.vendor.tool_overhead() } else { 0 };
        let total = call.size.tokens(settings.bytes_per_token) + overhead;
        let live = |prefix: &Prefix| self.entries.get(&prefix.hash).is_some_and(|&(from, to)| from <= now && now < to);
        let read = candidates(call, settings).rfind(|(prefix, _)| live(prefix)).map_or(0, |(_, tokens)| tokens);
        if settings.vendor.caches_unasked() {
            let read = read - read % 128;
            return Input { fresh: total - read, written: 0, read };
        }
        let cached = candidates(call, settings).next_back().map_or(0, |(_, tokens)| tokens);
        Input { fresh: total - cached, written: cached - read, read }
    }

    /// Keeps an admitted call's prefixes. New ones cannot be read until `ready`, when its response begins.
    pub(in crate::sim) fn store(&mut self, call: &SimCall, settings: &SimSettings, now: f64, ready: f64) {
        if now - self.swept > LIFETIME / 10.0 {
            self.entries.retain(|_, &mut (_, until)| now < until);
            self.swept = now;
        }
        for (prefix, _) in candidates(call, settings) {
            let old = self.entries.get(&prefix.hash).filter(|&&(_, until)| now < until).map(|&(from, _)| from);
            let wanted = prefix.marked || settings.vendor.caches_unasked();
            if old.is_some() || (wanted && self.entries.len() < MOST_ENTRIES) {
                self.entries.insert(prefix.hash, (old.unwrap_or(ready).min(ready), now + LIFETIME));
            }
        }
    }
}
