//! One step of a call's way: a single route, or the members of a group.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::route::{Health, RouteEntry};

#[derive(Clone)]
pub(super) struct TierMember<'a> {
    pub(super) entry: &'a RouteEntry,
    /// For the model of this call.
    pub(super) health: Arc<Health>,
    pub(super) has_throttled: bool,
    /// It has rejected a translation, and gets the next without the settings that it may drop.
    pub(super) drops_all: bool,
}

/// Why the call is at this tier.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Visit {
    InOrder,
    /// It left early in the hope of something better, and found nothing.
    Return,
    /// The tier is down, but every other has refused the call.
    LastResort,
}

pub(super) struct Tier<'a> {
    pub(super) members: Vec<TierMember<'a>>,
    pub(super) visit: Visit,
    /// How long the call had waited when it came here.
    waited_before: Option<Duration>,
}

impl<'a> Tier<'a> {
    pub(super) fn new(members: Vec<TierMember<'a>>, visit: Visit) -> Self {
        Self { members, visit, waited_before: None }
    }

    /// A group stands where its first member does.
    pub(super) fn in_order(members: impl Iterator<Item = TierMember<'a>>) -> VecDeque<Self> {
        let mut tiers = VecDeque::<Self>::new();
        for member in members {
            match tiers.iter_mut().find(|tier| tier.members.iter().any(|other| other.entry.equals(member.entry))) {
                Some(tier) => tier.members.push(member),
                None => tiers.push_back(Self::new(vec![member], Visit::InOrder)),
            }
        }
        tiers
    }

    /// The position of each member that is neither up nor due for a probe, and when it will be due.
    pub(super) fn rests(&self, now: Instant) -> Vec<(usize, Instant)> {
        self.members.iter().enumerate().filter_map(|(at, member)| Some((at, member.health.rests_until(now)?))).collect()
    }

    /// The call's total wait at which it moves on. A group's time is the shortest that a member states.
    pub(super) fn wait_limit(&mut self, waited: Duration, by_default: Option<Duration>) -> Option<Duration> {
        let stated = self.members.iter().filter_map(|member| member.entry.settings().spill_after).min();
        Some(self.waited_before.get_or_insert(waited).saturating_add(stated.or(by_default)?))
    }
}
