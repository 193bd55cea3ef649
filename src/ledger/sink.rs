//! Where entries go.

use super::Entry;

/// Receives every entry of a ledger.
///
/// A closure is a sink. So is a pair of sinks, which writes to both, and an `Option` of one.
///
/// ```
/// use std::sync::mpsc;
/// use tower_llm_limits::{Entry, JsonLines, Record, Sink};
///
/// let (sender, received) = mpsc::sync_channel(1024);
/// let forward = move |entry: &Entry| drop(sender.try_send(entry.clone()));
/// let both = (JsonLines::new(std::io::sink())?, forward);
///
/// both.write(&Entry::Call(Record::default()));
/// assert!(matches!(received.try_recv(), Ok(Entry::Call(_))));
/// # Ok::<(), std::io::Error>(())
/// ```
pub trait Sink: Send + Sync + 'static {
    /// Takes one entry.
    ///
    /// This runs on the caller's task, sometimes while a call is being dropped, so it must not block or panic.
    /// Hand slow work to a bounded queue, as [`JsonLines`](super::JsonLines) does.
    fn write(&self, entry: &Entry);
}

impl<F: Fn(&Entry) + Send + Sync + 'static> Sink for F {
    fn write(&self, entry: &Entry) {
        self(entry);
    }
}

impl<A: Sink, B: Sink> Sink for (A, B) {
    fn write(&self, entry: &Entry) {
        self.0.write(entry);
        self.1.write(entry);
    }
}

impl<S: Sink> Sink for Option<S> {
    fn write(&self, entry: &Entry) {
        if let Some(sink) = self {
            sink.write(entry);
        }
    }
}
