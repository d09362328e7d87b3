//! Accepts connections. `axum::serve` is not used, because it limits neither how many there are nor
//! how long they stay idle.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::serve::Listener;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use wardkey_console::Peer;

use super::stall::StallLimitedStream;

const MAX_CONNECTIONS: usize = 20_000;
/// How long to wait for the head of the next request. This outlasts the minute for which most
/// proxies keep an idle connection, so that they close first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_HEAD_BYTES: usize = 64 << 10;

/// Raises the process's limit on open files, and listens on `address`.
pub(crate) async fn bind(address: &str) -> anyhow::Result<TcpListener> {
    // Many systems limit a process to 1,024 open files, and a stream takes two. If the limit cannot
    // be raised, the server runs with it as it is.
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        let wanted = maximum.unwrap_or(u64::MAX).min(3 * MAX_CONNECTIONS as u64);
        let _ = setrlimit(
            Resource::Nofile,
            Rlimit {
                current: current.map(|limit| limit.max(wanted)),
                maximum,
            },
        );
    }
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address} (choose another with --listen)"))
}

/// Accepts connections until `stop` completes. The future that it returns closes each connection
/// once its request is answered, and completes when the last has closed.
pub(crate) async fn serve(
    mut listener: TcpListener,
    router: Router,
    stop: impl Future<Output = ()>,
) -> impl Future<Output = ()> {
    let mut stop = pin!(stop);
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let connections = GracefulShutdown::new();
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES);
    loop {
        let (stream, peer) = tokio::select! {
            accepted = Listener::accept(&mut listener) => accepted,
            () = &mut stop => break,
        };
        let Ok(slot) = Arc::clone(&slots).try_acquire_owned() else {
            continue;
        };
        let _ = stream.set_nodelay(true);
        let routes = TowerToHyperService::new(router.clone());
        let service = service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(Peer(peer.ip()));
            routes.call(request)
        });
        let connection = connections
            .watch(http.serve_connection(TokioIo::new(StallLimitedStream::new(stream)), service));
        tokio::spawn(async move {
            // A client that disconnects or sends invalid HTTP is not worth logging.
            let _ = connection.await;
            drop(slot);
        });
    }
    connections.shutdown()
}
