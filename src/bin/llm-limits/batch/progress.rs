//! The progress bar, and the counts of a run.

use std::fmt;

use indicatif::{ProgressBar, ProgressStyle};
use tower_llm_limits::{PoolSnapshot, Scope, Snapshot};

use super::answer::LineAnswer;
use super::requests::Request;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Tally {
    pub(super) lines: u64,
    pub(super) served_before: u64,
    pub(super) rejected_before: u64,
    pub(super) bad: u64,
    pub(super) served: u64,
    pub(super) failed: u64,
    /// Of this run, where the routes have prices.
    pub(super) cost: Option<f64>,
}

impl Tally {
    pub(super) fn is_all_served(&self) -> bool {
        self.served + self.served_before == self.lines
    }

    pub(super) fn unsent(&self) -> u64 {
        self.lines - self.served_before - self.rejected_before - self.bad - self.served - self.failed
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { lines, served, served_before, failed, bad, rejected_before, cost } = self;
        write!(f, "{lines} lines: {served} served, {served_before} served before, {failed} failed, {bad} bad")?;
        if self.unsent() > 0 {
            write!(f, ", {} left", self.unsent())?;
        }
        if *rejected_before > 0 {
            write!(f, ", {rejected_before} rejected before (--retry-failed sends them again)")?;
        }
        cost.map_or(Ok(()), |cost| write!(f, "; cost {cost:.4}"))
    }
}

pub(super) struct BatchProgress<'a> {
    bar: &'a ProgressBar,
    warn: &'a mut dyn FnMut(String),
    pub(super) tally: Tally,
}

impl<'a> BatchProgress<'a> {
    pub(super) fn start(bar: &'a ProgressBar, tally: Tally, warn: &'a mut dyn FnMut(String)) -> Self {
        let style = ProgressStyle::with_template("{bar:20} {pos}/{len}, {eta} left{wide_msg}");
        bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        bar.set_length(tally.unsent());
        bar.reset();
        Self { bar, warn, tally }
    }

    pub(super) fn warn(&mut self, warning: String) {
        (self.warn)(warning);
    }

    pub(super) fn count(&mut self, request: &Request, answer: &LineAnswer) {
        self.bar.inc(1);
        self.tally.cost = self.tally.cost.into_iter().chain(answer.record.cost).reduce(|sum, cost| sum + cost);
        match &answer.failure {
            Some(cause) => {
                self.tally.failed += 1;
                self.warn(format!("line {}: {cause}", request.line));
            }
            None => self.tally.served += 1,
        }
    }

    /// `served_in_jobs` are lines whose results cannot be had until their jobs end.
    pub(super) fn show_jobs(&self, (running, waiting): (usize, usize), served_in_jobs: u64, most_cost: f64) {
        self.bar.set_position(self.tally.served + self.tally.failed + served_in_jobs);
        let cost = self.tally.cost.map(|cost| format!(", cost {cost:.4} so far")).unwrap_or_default();
        let bound = if most_cost > 0.0 { format!(" for at most {most_cost:.4},") } else { String::new() };
        self.bar.set_message(format!(", {running} jobs running{bound} and {waiting} waiting{cost}"));
    }

    pub(super) fn show(&self, snapshot: &Snapshot) {
        let busiest = snapshot.pools().iter().max_by_key(|pool| pool.queue_depth());
        let binding = busiest.and_then(PoolSnapshot::binding_limit).map(|it| (it.bound(), it.scope()));
        let binding = binding.map(|(bound, scope)| match scope {
            Scope::Pool => format!(", bound by {bound}"),
            scope => format!(", bound by the {}'s {bound}", scope.as_str()),
        });
        let cost = self.tally.cost.map(|cost| format!(", cost {cost:.4} so far"));
        self.bar.set_message(binding.into_iter().chain(cost).collect::<String>());
    }
}
