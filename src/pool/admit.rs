//! Waiting for admission.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use super::shared::Shared;
use super::{Ask, Grant, Limiter};
use crate::quota::{Admission, Arrival, WaiterId, duration};
use crate::terms::{Event, Listener, Refusal};

/// A place in a queue, given up on drop.
struct Place<'a> {
    shared: &'a Arc<Shared>,
    id: Option<WaiterId>,
}

impl Place<'_> {
    async fn verdict(mut self) -> Result<Admission, Refusal> {
        poll_fn(|context| {
            let verdict =
                self.id.and_then(|id| self.shared.wait_with(|engine| engine.collect(id, Some(context.waker()))));
            self.id = self.id.filter(|_| verdict.is_none());
            verdict.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.shared.with(|engine, now| engine.cancel(now, id));
        }
    }
}

impl Limiter {
    /// Waits until the attempt fits every limit, or refuses it by its `max_wait` at the latest. Cancel-safe.
    pub(crate) async fn admit(&self, mut ask: Ask) -> Result<Grant, Refusal> {
        let (shared, listener) = (&self.shared, ask.listener.take());
        let (place, since) = match shared.with(|engine, now| (engine.arrive(now, ask), now)) {
            (Arrival::Decided(verdict), _) => return verdict.map(|admission| Grant::new(shared.clone(), admission)),
            (Arrival::Queued(id, event), now) => {
                let place = Place { shared, id: Some(id) };
                self.tell(listener.as_ref(), &event);
                (place, now)
            }
        };
        let admission = place.verdict().await?;
        let grant = Grant::new(shared.clone(), admission);
        self.tell(listener.as_ref(), &Event::Admitted { waited: duration(admission.at - since) });
        Ok(grant)
    }

    fn tell(&self, listener: Option<&Listener>, event: &Event) {
        listener.into_iter().chain(&self.shared.listener).for_each(|listener| listener.tell(event));
    }
}
