//! The body of a simulated response.

use std::error::Error;
use std::fmt;
use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::stream::{BoxStream, Stream, StreamExt};
use http_body::{Body, Frame, SizeHint};

pub(super) type SimFrame = Result<Frame<Bytes>, SimBodyError>;

/// The body of a response from a [`Simulator`](super::Simulator). Dropping it hangs up on the call.
pub struct SimBody(SimBodyKind);

enum SimBodyKind {
    Whole(Bytes),
    /// The mutex is never locked. It makes the body `Sync`, which reqwest asks for.
    Timed(Mutex<BoxStream<'static, SimFrame>>),
}

impl SimBody {
    pub(super) fn whole(bytes: impl Into<Bytes>) -> Self {
        Self(SimBodyKind::Whole(bytes.into()))
    }

    /// Empty if the body comes in pieces.
    pub(super) fn as_whole(&self) -> &[u8] {
        if let SimBodyKind::Whole(bytes) = &self.0 { bytes } else { &[] }
    }

    pub(super) fn timed(pieces: impl Stream<Item = SimFrame> + Send + 'static) -> Self {
        Self(SimBodyKind::Timed(Mutex::new(pieces.fuse().boxed())))
    }
}

impl Body for SimBody {
    type Data = Bytes;
    type Error = SimBodyError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<SimFrame>> {
        match &mut self.get_mut().0 {
            SimBodyKind::Whole(bytes) => {
                Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(std::mem::take(bytes)))))
            }
            SimBodyKind::Timed(pieces) => pieces.get_mut().unwrap_or_else(PoisonError::into_inner).poll_next_unpin(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(&self.0, SimBodyKind::Whole(bytes) if bytes.is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            SimBodyKind::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            SimBodyKind::Timed(_) => SizeHint::new(),
        }
    }
}

impl fmt::Debug for SimBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SimBody").finish_non_exhaustive()
    }
}

/// A response broke off: by a simulated fault, or because the real server's did, which is then the source.
#[derive(Debug)]
pub struct SimBodyError(pub(super) Option<Box<dyn Error + Send + Sync>>);

impl fmt::Display for SimBodyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the connection closed before the response ended")
    }
}

impl Error for SimBodyError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.as_deref().map(|source| source as _)
    }
}
