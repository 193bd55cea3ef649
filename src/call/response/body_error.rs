use std::error::Error;
use std::fmt;

use crate::types::{Delivered, Failure, FailureClass, Usage};

pub(crate) type BoxError = Box<dyn Error + Send + Sync>;

/// How a body came to an early end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BodyErrorKind {
    /// The connection failed.
    Transport,
    /// The body ended before the stream's last event.
    Truncated,
    /// The provider sent an error event, which has been passed on.
    Provider,
    /// No bytes came within `idle_timeout`.
    Idle,
    /// No output came within `progress_timeout`.
    NoProgress,
    /// The call's deadline passed.
    Deadline,
    /// A route of another dialect said something that the caller's cannot.
    Untranslatable,
}

/// A response that was interrupted after it had reached the caller.
///
/// The layers never replay such a call. It is for the caller to restart, continue or give up, and
/// [`delivered`](Self::delivered) says what it has already been given.
#[derive(Debug)]
pub struct BodyError(Box<Interruption>);

#[derive(Debug)]
struct Interruption {
    kind: BodyErrorKind,
    failure: Failure,
    delivered: Delivered,
    usage: Option<Usage>,
    source: Option<BoxError>,
}

impl BodyError {
    pub(in crate::call) fn new(kind: BodyErrorKind) -> Self {
        let failure = Failure::new(match kind {
            BodyErrorKind::Transport | BodyErrorKind::Truncated => FailureClass::Transport,
            BodyErrorKind::Provider => FailureClass::ServerError,
            BodyErrorKind::Untranslatable => FailureClass::Unrecognized,
            BodyErrorKind::Idle | BodyErrorKind::NoProgress | BodyErrorKind::Deadline => FailureClass::Timeout,
        });
        Self(Box::new(Interruption { kind, failure, delivered: Delivered::default(), usage: None, source: None }))
    }

    pub(in crate::call) fn provider(failure: Failure) -> Self {
        let mut error = Self::new(BodyErrorKind::Provider);
        error.0.failure = failure;
        error
    }

    pub(in crate::call) fn transport(source: BoxError) -> Self {
        let mut error = Self::new(BodyErrorKind::Transport);
        // Another client may have wrapped the error of a layer further in.
        if let Some(inner) = Self::find(&*source) {
            *error.0 = Interruption { source: None, ..*inner.0 };
        }
        error.0.source = Some(source);
        error
    }

    pub(in crate::call) fn after(mut self, delivered: Delivered, usage: Option<Usage>) -> Self {
        (self.0.delivered, self.0.usage) = (delivered, usage);
        self
    }

    /// Finds this error among the causes of another, since reqwest, hyper and axum each wrap it.
    pub fn find<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a Self> {
        std::iter::successors(Some(error), |&error| error.source()).find_map(|error| error.downcast_ref())
    }

    /// How the body ended.
    pub fn kind(&self) -> BodyErrorKind {
        self.0.kind
    }

    /// The class of the failure, and any hint that came with it.
    pub fn failure(&self) -> Failure {
        self.0.failure
    }

    /// What the caller had been given.
    pub fn delivered(&self) -> Delivered {
        self.0.delivered
    }

    /// The usage that had been reported so far.
    pub fn usage(&self) -> Option<Usage> {
        self.0.usage
    }
}

impl fmt::Display for BodyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = match self.0.kind {
            BodyErrorKind::Transport => "the connection failed",
            BodyErrorKind::Truncated => "the stream ended before its last event",
            BodyErrorKind::Provider => "the provider sent an error",
            BodyErrorKind::Idle => "no bytes came within idle_timeout",
            BodyErrorKind::NoProgress => "no output came within progress_timeout",
            BodyErrorKind::Deadline => "the call's deadline passed",
            BodyErrorKind::Untranslatable => "the answer cannot be translated",
        };
        let (class, events) = (self.0.failure.class, self.0.delivered.output_events);
        write!(f, "response interrupted ({class}) after {events} output events: {cause}")
    }
}

impl Error for BodyError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
