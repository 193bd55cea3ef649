//! What the layers ask of every call. It is put together when they are stacked, and their calls share it.

use std::fmt;
use std::sync::Arc;

use crate::call::settings::CallSettings;
use crate::call::{LimiterRef, Pricer, Stage, StreamPolicy};
use crate::types::Mode;

#[derive(Clone, Default)]
pub(crate) struct Policy {
    pub(in crate::call) settings: Arc<CallSettings>,
    pub(crate) limiters: Vec<Arc<LimiterRef>>,
    pub(crate) pricer: Option<Arc<dyn Pricer>>,
    pub(crate) stream_policy: Option<Arc<StreamPolicy>>,
}

impl Policy {
    pub(crate) fn observes(&self) -> bool {
        self.settings.mode == Mode::Observe
    }

    /// The most memory that the bodies of all calls may take.
    pub(in crate::call) fn max_held_bytes(&self) -> usize {
        self.settings.max_held_bytes.unwrap_or_else(|| {
            let bodies = self.settings.max_body.saturating_mul(4).max(1 << 30);
            let need = self.limiters.iter().map(|handle| handle.max_queue_bytes).fold(bodies, usize::max);
            need.saturating_add(need / 4)
        })
    }
}

/// The stages of one layer, from the outside in.
pub(crate) struct Stages {
    pub(in crate::call) list: Box<[Arc<dyn Stage>]>,
    /// For a call that has passed no other layer of ours.
    pub(in crate::call) policy: Arc<Policy>,
    pub(in crate::call) only_watch: bool,
}

impl Stages {
    pub(crate) fn of(stages: impl IntoIterator<Item = Arc<dyn Stage>>) -> Arc<Self> {
        let list: Box<[_]> = stages.into_iter().collect();
        let (policy, only_watch) = (added_to(Policy::default(), &list), list.iter().all(|stage| stage.only_watches()));
        Arc::new(Self { list, policy, only_watch })
    }

    /// For a call that comes with the policy of layers further out.
    pub(in crate::call) fn policy_within(&self, outer: &Policy) -> Arc<Policy> {
        added_to(outer.clone(), &self.list)
    }
}

fn added_to(mut policy: Policy, stages: &[Arc<dyn Stage>]) -> Arc<Policy> {
    stages.iter().for_each(|stage| stage.add_to(&mut policy));
    Arc::new(policy)
}

impl fmt::Debug for Stages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.list.fmt(f)
    }
}
