//! Accepts connections, and closes those that are slow to ask for anything or to read the answer.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::BoxError;
use axum::response::Response;
use axum::serve::Listener;
use bytes::Bytes;
use http::header::CONNECTION;
use http::{HeaderValue, Request, Version};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use super::download;
use super::proxy::Proxy;
use super::workers::Workers;
use crate::process;

/// For the ledger, key files, Redis, DNS and the runtime.
const SPARE_FILES: usize = 64;
/// What a connection buffers in each direction. It bounds a request's headers too.
const BUFFER_BYTES: usize = 128 << 10;

/// A batch opens thousands of connections at once, which overflows the default backlog.
pub(super) fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(4096)
}

/// Returns the connections that were open when the port closed.
pub(super) async fn serve_until(
    stop: impl Future,
    mut listener: TcpListener,
    workers: &Workers,
    proxy: Arc<Proxy>,
) -> GracefulShutdown {
    // Each caller may need a second descriptor, for its provider. Those beyond that wait in the backlog.
    let files = process::most_open_files().saturating_sub(SPARE_FILES + workers.open_files());
    let most = (files / 2).clamp(1, Semaphore::MAX_PERMITS);
    let (slots, open) = (Arc::new(Semaphore::new(most)), GracefulShutdown::new());
    let accepting = async {
        while let Ok(permit) = slots.clone().acquire_owned().await {
            // axum's way of accepting waits out a shortage of file descriptors.
            let (stream, _) = Listener::accept(&mut listener).await;
            let Ok(stream) = stream.into_std() else { continue };
            workers.serve(connection(stream, ConnectionSlot { permit, most }, proxy.clone(), open.watcher()));
        }
    };
    tokio::select! { () = accepting => {}, _ = stop => {} }
    open
}

/// One of the `most` connections that may be open.
struct ConnectionSlot {
    permit: OwnedSemaphorePermit,
    most: usize,
}

impl ConnectionSlot {
    /// Idle connections must never take all the slots.
    fn may_be_kept(&self) -> bool {
        self.permit.semaphore().available_permits() >= self.most / 4
    }
}

/// What a connection's requests tell it.
struct Link {
    slot: ConnectionSlot,
    has_asked: AtomicBool,
    reader_stalled: Notify,
}

async fn connection(stream: std::net::TcpStream, slot: ConnectionSlot, proxy: Arc<Proxy>, watcher: Watcher) {
    let Ok(stream) = TcpStream::from_std(stream) else { return };
    stream.set_nodelay(true).ok();
    // With megabytes in the kernel's buffer, a slow reader would look like one that has stopped.
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&stream).set_tcp_notsent_lowat(BUFFER_BYTES as u32).ok();
    let timeout = proxy.settings().header_timeout;
    let mut http = Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new()).header_read_timeout(timeout).max_buf_size(BUFFER_BYTES);
    http.http2().timer(TokioTimer::new()).keep_alive_interval(timeout).max_send_buf_size(BUFFER_BYTES);

    let link = Arc::new(Link { slot, has_asked: false.into(), reader_stalled: Notify::new() });
    let told = link.clone();
    let service = tower::service_fn(move |request| answer(request, proxy.clone(), told.clone()));
    let connection = watcher.watch(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service)));

    // hyper's timer starts only once the first bytes have told it that this is HTTP/1.
    let silent = async {
        tokio::time::sleep(timeout).await;
        if link.has_asked.load(Ordering::Relaxed) {
            std::future::pending::<()>().await;
        }
    };
    tokio::select! {
        biased;
        _ = connection => {}
        () = silent => {}
        () = link.reader_stalled.notified() => {}
    }
}

async fn answer<B>(request: Request<B>, proxy: Arc<Proxy>, link: Arc<Link>) -> Result<Response, Infallible>
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
{
    link.has_asked.store(true, Ordering::Relaxed);
    // An HTTP/2 connection carries other calls too, so it outlives one that stalls.
    let (is_alone, patience) = (request.version() < Version::HTTP_2, proxy.settings().upload_timeout);
    let mut response = proxy.answer(request).await;
    if is_alone && !link.slot.may_be_kept() {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    let link = is_alone.then_some(link);
    let on_stall = move || link.iter().for_each(|link| link.reader_stalled.notify_one());
    Ok(response.map(|body| download::watched(body, patience, on_stall)))
}
