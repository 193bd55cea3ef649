//! What candidates are judged against: the log, the provider's documents, and what the user has stated.

use super::caution::Caution;
use super::constants::DOCUMENTED;
use super::log::Log;
use crate::provider::Counting;
use crate::types::units::Secs;

/// What the user has stated of a pool, as far as it bears on the provider's meter.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Given {
    pub(crate) rpm: Option<f64>,
    /// Some limit is stated, so the pool need not feel its way.
    pub(crate) has_limit: bool,
    /// Other processes send to the same meter.
    pub(crate) is_shared: bool,
    /// This process's part of the meter while it cannot hear of the others. They are taken to send as it does.
    pub(crate) share: f64,
    /// The part of a limit stated in an error that is to be used.
    pub(crate) safety_factor: f64,
}

/// What every limit needs in order to judge its candidates.
#[derive(Clone, Copy, Debug)]
pub(super) struct MeterContext<'a> {
    pub(super) now: Secs,
    pub(super) log: &'a Log,
    pub(super) counting: &'a Counting,
    pub(super) output_weight: f64,
    pub(super) given: Given,
    /// The lowest limit on requests a minute that the user or the headers have stated.
    pub(super) rpm: Option<f64>,
    /// Calls that cannot wait for long have been waiting.
    pub(super) is_hurried: bool,
    /// Calls that were sent before this, and are still in the log, were accepted.
    pub(super) accepted_until: Secs,
}

impl MeterContext<'_> {
    /// What the provider's documents are worth. Of a host that has none, one guess is as good as another.
    pub(super) fn documents_lead(&self) -> f64 {
        let Counting { rule, refill, cache_reads_are_free, .. } = *self.counting;
        let is_unknown = rule == Counting::UNKNOWN.rule && refill == Counting::UNKNOWN.refill && !cache_reads_are_free;
        if is_unknown { 0.0 } else { DOCUMENTED }
    }
}

/// The log, and what is needed to read it.
#[derive(Debug)]
pub(super) struct History {
    pub(super) log: Log,
    pub(super) counting: Counting,
    pub(super) output_weight: f64,
    pub(super) given: Given,
    pub(super) rpm: Option<f64>,
    pub(super) hurried_until: Secs,
}

impl History {
    pub(super) fn at(&self, now: Secs, caution: &Caution) -> MeterContext<'_> {
        let Self { log, counting, output_weight, given, rpm, hurried_until } = self;
        let accepted_until = now - caution.silence();
        MeterContext {
            now,
            log,
            counting,
            output_weight: *output_weight,
            given: *given,
            rpm: *rpm,
            is_hurried: now < *hurried_until,
            accepted_until,
        }
    }
}
