use std::fmt::Debug;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};

use bytes::Bytes;
use http::request::Parts;
use http_body::SizeHint;

use crate::call::AnyError;
use crate::call::Body;
use crate::call::Context;
use crate::call::Outcome;
use crate::call::Outgoing;
use crate::call::Policy;
use crate::call::attempt::admission::AttemptPermit;
use crate::call::attempt::send;
use crate::types::ConfigError;

pub(crate) type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// One layer's part in a call. It is not generic, so it is compiled once.
pub(crate) trait Stage: Debug + Send + Sync + 'static {
    /// Names the first setting that cannot work.
    fn check(&self) -> Result<(), ConfigError> {
        Ok(())
    }

    /// Leaves the layer's settings for its calls.
    fn add_to(&self, _policy: &mut Policy) {}

    /// Does what each call needs before its body is read.
    fn enter(&self, _context: &mut Context, _head: &mut Parts) {}

    /// Decides where the request goes, and how often.
    fn run<'a>(&'a self, request: &'a Outgoing, next: Next<'a>) -> BoxFuture<'a, Outcome> {
        next.run(request)
    }

    /// A stage that only watches leaves a body that it cannot hold to the layers further in.
    fn only_watches(&self) -> bool {
        false
    }
}

/// The inner service, with the caller's own body, behind erased types.
pub(crate) trait Transport: Send {
    fn body_size(&self) -> SizeHint;

    fn take_body(&mut self) -> Body;

    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), AnyError>>;

    /// With no `body`, sends the caller's own, which can go only once.
    fn send(&mut self, head: Parts, body: Option<Bytes>) -> BoxFuture<'_, Result<http::Response<Body>, AnyError>>;

    /// The same for the calls of one service and its clones.
    fn service_id(&self) -> usize;

    /// The same service with no body, unless it is only borrowed.
    fn detach(&self) -> Option<Box<dyn Transport>> {
        None
    }
}

/// The stages further in, and the service below them.
pub(crate) struct Next<'a> {
    pub(in crate::call) stages: &'a [Arc<dyn Stage>],
    pub(in crate::call) transport: &'a mut dyn Transport,
    /// Permits that an outer layer took. The first attempt uses them.
    pub(in crate::call) held: &'a mut Vec<AttemptPermit>,
}

impl<'a> Next<'a> {
    pub(crate) fn run(self, request: &'a Outgoing) -> BoxFuture<'a, Outcome> {
        match self.stages.split_first() {
            Some((stage, stages)) => stage.run(request, Next { stages, ..self }),
            None => send::admit_and_send(request, self.transport, std::mem::take(self.held)),
        }
    }

    /// Lends the rest of the stack for one attempt.
    pub(crate) fn once(&mut self) -> Next<'_> {
        Next { stages: self.stages, transport: self.transport, held: self.held }
    }

    /// Whether a limiter further out has admitted the request.
    pub(crate) fn is_admitted(&self) -> bool {
        !self.held.is_empty()
    }

    pub(crate) fn service_id(&self) -> usize {
        self.transport.service_id()
    }

    pub(crate) fn detach(&self) -> Option<Detached> {
        Some(Detached { transport: self.transport.detach()?, stages: self.stages.to_vec(), held: Vec::new() })
    }
}

/// The rest of the stack, for a request that may outlive its caller.
pub(crate) struct Detached {
    stages: Vec<Arc<dyn Stage>>,
    transport: Box<dyn Transport>,
    held: Vec<AttemptPermit>,
}

impl Detached {
    pub(crate) fn next(&mut self) -> Next<'_> {
        Next { stages: &self.stages, transport: &mut *self.transport, held: &mut self.held }
    }
}
