//! Tells a line's own failure from one that would meet any line, by what happens to the lines around it.
//!
//! Rejections come back sooner than answers, so lines are judged in the order in which they were sent.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::answer::Cause;
use super::survey::LineStep;

/// This many lines in a row that fail for one cause are not blamed. They stop the run if they are its first.
pub(super) const LONG_ROW: usize = 10;
/// The run also stops at this many in a row that name the account's key or credit,
const ACCOUNT_ROW: usize = 3;
/// and at this many that are rejected in words which a blocked account could get.
const REJECTED_ROW: usize = 50;
/// While nothing is served, only this many failures are kept in mind.
const MOST_UNDECIDED: usize = 4096;

/// A line's place in the order of sending.
pub(super) type SendOrder = u64;
/// Lines that one route serves do not show that another's account works.
pub(super) type RouteName = Option<Arc<str>>;

/// `T` is a failed line's result, which is held back until it is known whether the line failed for good.
pub(super) struct Blame<T> {
    sent: SendOrder,
    first_new: Option<SendOrder>,
    last_served: HashMap<RouteName, SendOrder>,
    failed: BTreeMap<SendOrder, Failed<T>>,
    decided: Vec<(T, bool)>,
}

struct Failed<T> {
    cause: Cause,
    route: RouteName,
    step: LineStep,
    /// The first line that was sent after this one had failed.
    followed_by: SendOrder,
    undecided: Option<T>,
}

impl<T> Blame<T> {
    pub(super) fn new() -> Self {
        Self { sent: 0, first_new: None, last_served: HashMap::new(), failed: BTreeMap::new(), decided: Vec::new() }
    }

    pub(super) fn has_served(&self) -> bool {
        !self.last_served.is_empty()
    }

    pub(super) fn send(&mut self, step: LineStep) -> SendOrder {
        self.first_new = self.first_new.or((step == LineStep::Send).then_some(self.sent));
        self.sent += 1;
        self.sent - 1
    }

    pub(super) fn served(&mut self, turn: SendOrder, route: RouteName) {
        self.failed.retain(|_, failed| {
            let is_followed = failed.followed_by <= turn;
            let is_its_own = is_followed && failed.route == route;
            self.decided.extend(failed.undecided.take_if(|_| is_its_own).map(|result| (result, true)));
            !is_followed || failed.undecided.is_some()
        });
        self.last_served.entry(route).and_modify(|last| *last = turn.max(*last)).or_insert(turn);
    }

    /// Returns why the run should stop, if it should.
    pub(super) fn failed(
        &mut self,
        turn: SendOrder,
        step: LineStep,
        cause: Cause,
        route: RouteName,
        result: T,
    ) -> Option<String> {
        let (followed_by, undecided) = (self.sent, Some(result));
        self.failed.insert(turn, Failed { cause: cause.clone(), route, step, followed_by, undecided });
        let row = self.row_around(turn, &cause);
        let (is_long, is_first) = (row.len() >= LONG_ROW, self.first_new.is_some_and(|first| row.contains(&first)));
        // Lines that failed before must not keep the rest of the file from ever being sent.
        let new = row.iter().filter(|turn| self.failed[turn].step == LineStep::Send).count();
        for turn in row.into_iter().filter(|other| is_long || *other == turn && !cause.is_a_rejection()) {
            let result = self.failed.get_mut(&turn).and_then(|failed| failed.undecided.take());
            self.decided.extend(result.map(|result| (result, false)));
        }
        if self.failed.len() > MOST_UNDECIDED {
            let oldest = self.failed.pop_first().and_then(|(_, failed)| failed.undecided);
            self.decided.extend(oldest.map(|result| (result, false)));
        }

        let advice = "The results file has the answers. Mend the cause and run again";
        if cause.names_the_account() && new >= ACCOUNT_ROW {
            Some("check the key and the account's credit".into())
        } else if is_first && new >= LONG_ROW && !self.has_served() {
            Some(format!("the first {new} calls all failed with {cause}. {advice}"))
        } else {
            let may_be_blocked = cause.may_be_the_accounts() && new >= REJECTED_ROW;
            may_be_blocked.then(|| format!("{new} calls in a row failed with {cause}. {advice}"))
        }
    }

    /// The lines next to `turn`, and that one, which have failed for `cause`. It looks no further than any rule needs.
    fn row_around(&self, turn: SendOrder, cause: &Cause) -> Vec<SendOrder> {
        let is_alike = |turn: &SendOrder| self.failed.get(turn).is_some_and(|failed| failed.cause == *cause);
        let before = (0..turn).rev().take_while(is_alike).take(REJECTED_ROW);
        before.chain((turn..self.sent).take_while(is_alike).take(REJECTED_ROW)).collect()
    }

    /// Nothing more will be sent. If the last lines all failed alike, the account may have, and they show nothing.
    pub(super) fn finish(&mut self) {
        let last_served = self.last_served.values().copied().max();
        let at_end = self.failed.iter().filter(|(turn, _)| Some(**turn) > last_served);
        let at_end: Vec<Cause> = at_end.map(|(_, failed)| failed.cause.clone()).take(REJECTED_ROW).collect();
        for (turn, failed) in std::mem::take(&mut self.failed) {
            let alike = at_end.iter().filter(|cause| **cause == failed.cause).count();
            let is_amid_answers = self.last_served.get(&failed.route).is_some_and(|&last| match turn < last {
                true => alike < LONG_ROW,
                false => alike == 1 && Some(turn) > last_served,
            });
            self.decided.extend(failed.undecided.map(|result| (result, is_amid_answers)));
        }
    }

    /// The results that can now be written, and whether each is its line's own fault.
    pub(super) fn decided(&mut self) -> impl Iterator<Item = (T, bool)> {
        self.decided.drain(..)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rejection_is_for_good_only_once_its_own_route_has_served_a_later_line() {
        for (later, is_its_own) in [("a", true), ("b", false)] {
            let mut blame = Blame::new();
            let first = blame.send(LineStep::Send);
            blame.served(first, Some("a".into()));
            let rejected = blame.send(LineStep::Send);
            blame.failed(rejected, LineStep::Send, Cause::rejection(), Some("a".into()), ());
            let last = blame.send(LineStep::Send);
            blame.served(last, Some(later.into()));
            blame.finish();
            assert_eq!(Vec::from_iter(blame.decided()), [((), is_its_own)]);
        }
    }
}
