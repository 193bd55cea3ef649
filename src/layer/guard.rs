//! Holds a stream's preamble back, and turns a cut or a stall into a typed error.
//!
//! The layer only leaves its policy in the call. `call/response/classify.rs` holds the preamble, and `stream.rs` beside it
//! watches the rest.

use std::time::Duration;

use crate::call::{Configured, Mergeable, Policy, Stage, StreamPolicy, stage_layer};
use crate::types::ConfigError;

/// Makes a stream either fail unseen or never be replayed.
///
/// It holds the headers and the preamble (role deltas, `message_start`, pings) until the first output, so an error
/// before then can be retried without the caller seeing it. Output passes on at once. After that the call is
/// committed: a cut, a stall or an error event ends the body in a [`BodyError`](crate::BodyError).
///
/// ```
/// use std::time::Duration;
/// use tower_llm_limits::StreamGuardLayer;
///
/// let layer = StreamGuardLayer::new().idle_timeout(Duration::from_secs(30));
/// ```
#[derive(Clone, Debug, Default)]
pub struct StreamGuardLayer(Configured<StreamPolicy>);

impl Default for StreamPolicy {
    fn default() -> Self {
        Self {
            max_hold: StreamGuardLayer::HOLD,
            max_hold_bytes: StreamGuardLayer::HOLD_BYTES,
            idle_timeout: Duration::from_secs(15 * 60),
            progress_timeout: Duration::from_secs(60 * 60),
            first_output_timeout: None,
        }
    }
}

impl StreamGuardLayer {
    pub(crate) const HOLD: Duration = Duration::from_secs(15);
    pub(crate) const HOLD_BYTES: usize = 1 << 20;

    /// A guard with the default times.
    pub fn new() -> Self {
        Self::default()
    }

    /// Bounds how long, and how many bytes of, a preamble is held. The defaults are 15 s and 1 MiB.
    ///
    /// Releasing the preamble commits the call, as output does.
    #[must_use]
    pub fn max_hold(self, time: Duration, bytes: usize) -> Self {
        Self(self.0.with(move |policy| (policy.max_hold, policy.max_hold_bytes) = (time, bytes)))
    }

    /// Bounds the wait for any bytes of a stream. Time that the reader takes does not count.
    ///
    /// The default is 15 minutes, since a model may think in silence. It only clears dead connections.
    #[must_use]
    pub fn idle_timeout(self, timeout: Duration) -> Self {
        Self(self.0.with(move |policy| policy.idle_timeout = timeout))
    }

    /// Bounds the wait for output, keep-alives aside, and for headers or a whole response. The default is an hour.
    #[must_use]
    pub fn progress_timeout(self, timeout: Duration) -> Self {
        Self(self.0.with(move |policy| policy.progress_timeout = timeout))
    }

    /// Gives up on a stream that has no output this long after it was sent. By default there is no such limit.
    ///
    /// The call moves to the next route, or is retried if there is none. The preamble is held for all of this time,
    /// whatever [`max_hold`](Self::max_hold) says. A request with side effects cannot go again, so it is left to run.
    #[must_use]
    pub fn first_output_timeout(self, timeout: Duration) -> Self {
        Self(self.0.with(move |policy| policy.first_output_timeout = Some(timeout)))
    }
}

impl Mergeable for StreamGuardLayer {
    fn and(&self, later: &Self) -> Self {
        Self(self.0.and(&later.0))
    }
}

impl Stage for StreamGuardLayer {
    fn check(&self) -> Result<(), ConfigError> {
        let timeouts = [
            ("idle_timeout", Some(self.0.idle_timeout)),
            ("progress_timeout", Some(self.0.progress_timeout)),
            ("first_output_timeout", self.0.first_output_timeout),
        ];
        let zero = timeouts.into_iter().find(|(_, timeout)| *timeout == Some(Duration::ZERO));
        zero.map_or(Ok(()), |(key, _)| Err(ConfigError::new(key, "must be above zero")))
    }

    fn add_to(&self, policy: &mut Policy) {
        policy.stream_policy = (!policy.observes()).then(|| self.0.shared());
    }
}

stage_layer!(StreamGuardLayer);
