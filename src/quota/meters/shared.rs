//! What a pool tells its siblings in other processes, and takes from them.

use super::Meters;
use crate::quota::LimitSource;
use crate::quota::Secs;
use crate::quota::budget::Stamp;
use crate::quota::cost::{Cost, Kind, Period};
use crate::quota::exchange::{LearnedLimit, Level, Rule, numbered_unit, unit_number};
use crate::quota::window::SPAN;

/// What the other processes did in a pool between two round trips.
#[derive(Clone, Copy, Debug)]
pub(in crate::quota) struct Siblings {
    /// Their sends, less their refunds.
    pub(in crate::quota) net: Cost,
    /// The round trips were close enough together to say when.
    pub(in crate::quota) recent: bool,
    /// The output that they had reserved at the end. Its refund is no gift from the provider.
    pub(in crate::quota) unproduced: f64,
}

impl Meters {
    /// Counts the siblings' net sends, so that readings do not blame them on an outsider.
    pub(in crate::quota) fn count_siblings(&mut self, stamp: Stamp, siblings: Siblings) {
        let Siblings { net, recent, unproduced } = siblings;
        self.siblings_unproduced = unproduced;
        if net == Cost::default() {
            return;
        }
        self.guess.count_siblings(net);
        if !recent {
            // Refill has long made up for most of it, and the next reading shows how much.
            self.sends.total += net;
            return;
        }
        let sent = net.zip(net, |amount, _| amount.max(0.0));
        self.count_send(stamp, sent);
        self.siblings_racing = (stamp.at, self.racing_siblings(stamp.at) + sent);
        self.budget.count_siblings(stamp, sent);
        let refunded = net - sent;
        for mirror in self.mirrors.iter_mut().filter(|mirror| refunded[mirror.unit] < 0.0) {
            mirror.adjust(stamp.at, stamp, refunded[mirror.unit]);
        }
        self.sends.total += refunded;
    }

    pub(in crate::quota) fn guessed_rule(&self) -> Option<Rule> {
        self.guess.shared_rule()
    }

    pub(in crate::quota) fn last_minute(&self, now: Secs) -> Cost {
        self.sends.since(now - SPAN)
    }

    pub(in crate::quota) fn levels(&self, now: Secs) -> Vec<Level> {
        self.mirrors.iter().filter_map(|mirror| mirror.report(now, self.sends.total[mirror.unit])).collect()
    }

    pub(in crate::quota) fn learned_limits(&self, now: Secs) -> Vec<LearnedLimit> {
        let limits = self.learned.iter().map(|learned| LearnedLimit {
            unit: unit_number(learned.kind.unit),
            daily: learned.kind.period == Period::Day,
            limit: learned.limit,
            in_error: learned.source == LimitSource::Error,
            age: now - learned.at,
        });
        limits.collect()
    }

    /// Takes on a limit that a sibling has learned, unless this pool has seen for itself since.
    pub(in crate::quota) fn adopt(&mut self, now: Secs, theirs: LearnedLimit) {
        let Some(unit) = numbered_unit(theirs.unit).filter(|_| theirs.limit > 0.0) else { return };
        let kind = Kind::new(unit, if theirs.daily { Period::Day } else { Period::Minute });
        let at = now - theirs.age.max(0.0);
        if !self.learned.iter().any(|ours| ours.kind == kind && (ours.at >= at || ours.limit == theirs.limit)) {
            self.learn(at, kind, theirs.limit, theirs.source());
        }
    }
}
