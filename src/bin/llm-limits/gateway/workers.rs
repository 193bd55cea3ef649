//! The threads that serve callers. Each has a runtime and an HTTP client of its own.
//!
//! A call runs through more code than a core's cache holds. Here it stays on one core, and calls that are ready together
//! take each step together. With one runtime whose threads steal tasks, the gateway serves a third fewer calls.

use std::error::Error;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::thread::{self, JoinHandle};

use futures_util::future::try_join_all;
use http::Request;
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;
use tower::Service;
use tower_llm_limits::Body;

use crate::outbound::Outbound;

/// They all share one limiter's lock, and each keeps idle connections to the providers.
const MOST_WORKERS: usize = 16;
/// A runtime's own descriptors.
const FILES_PER_WORKER: usize = 4;

/// Dropping them cancels what they still run, and waits for that.
pub(super) struct Workers(Vec<Worker>);

struct Worker {
    runtime: Handle,
    /// Each connection that it serves holds a clone.
    connections: Arc<()>,
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl Workers {
    pub(super) fn start() -> std::io::Result<Self> {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        (0..cores.min(MOST_WORKERS)).map(|_| Worker::start()).collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn open_files(&self) -> usize {
        self.0.len() * FILES_PER_WORKER
    }

    pub(super) async fn clients(&self) -> Result<WorkerClients, Box<dyn Error>> {
        // Side by side, since each reads the system's certificates.
        let own_client = || async { Outbound::new().map(|client| (Handle::current().id(), client)) };
        let clients = try_join_all(self.0.iter().map(|worker| worker.runtime.spawn(own_client()))).await?;
        Ok(WorkerClients(clients.into_iter().collect::<Result<_, _>>()?))
    }

    /// Gives it to the first of those with the fewest, so that a lone caller finds the provider's connection still open.
    pub(super) fn serve(&self, connection: impl Future<Output: Send> + Send + 'static) {
        if let Some(worker) = self.0.iter().min_by_key(|worker| Arc::strong_count(&worker.connections)) {
            let counted = worker.connections.clone();
            worker.runtime.spawn(async move {
                connection.await;
                drop(counted);
            });
        }
    }
}

impl Worker {
    fn start() -> std::io::Result<Self> {
        let own = runtime::Builder::new_current_thread().enable_all().build()?;
        let (runtime, (stop, stopped)) = (own.handle().clone(), oneshot::channel());
        let thread = thread::Builder::new().name("gateway-worker".into()).spawn(move || _ = own.block_on(stopped))?;
        Ok(Self { runtime, connections: Arc::default(), stop, thread })
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        let (stops, threads): (Vec<_>, Vec<_>) = self.0.drain(..).map(|worker| (worker.stop, worker.thread)).unzip();
        drop(stops);
        threads.into_iter().for_each(|thread| _ = thread.join());
    }
}

/// Sends through the client of the worker that calls it. It is one service, so the calls of all workers can be merged.
#[derive(Clone)]
pub(super) struct WorkerClients(Arc<[(runtime::Id, Outbound)]>);

impl Service<Request<Body>> for WorkerClients {
    type Response = <Outbound as Service<Request<Body>>>::Response;
    type Error = reqwest::Error;
    type Future = <Outbound as Service<Request<Body>>>::Future;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<reqwest::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let here = Handle::current().id();
        let own = self.0.iter().position(|(worker, _)| *worker == here).unwrap_or(0);
        self.0[own].1.send(request)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_connection_goes_to_the_first_of_the_least_busy_and_is_dropped_with_the_workers() {
        let workers = Workers((0..3).map(|_| Worker::start().unwrap()).collect());
        let (tell, told) = mpsc::channel();
        let open = || {
            let (tell, (close, closed)) = (tell.clone(), oneshot::channel::<()>());
            workers.serve(async move {
                tell.send(thread::current().id()).unwrap();
                closed.await
            });
            let thread = told.recv().unwrap();
            (workers.0.iter().position(|worker| worker.thread.thread().id() == thread).unwrap(), close)
        };
        let (places, mut closers): (Vec<_>, Vec<_>) = (0..5).map(|_| open()).unzip();
        assert_eq!(places, [0, 1, 2, 0, 1]);

        drop([closers.remove(4), closers.remove(1)]);
        while Arc::strong_count(&workers.0[1].connections) > 1 {
            thread::yield_now();
        }
        assert_eq!(open().0, 1);

        drop(workers);
        assert!(closers.iter().all(oneshot::Sender::is_closed));
    }
}
