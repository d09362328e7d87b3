//! Takes connections. `axum::serve` would do, but it limits neither their number nor their silence.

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

use super::stall::Impatient;

const MAX_CONNECTIONS: usize = 20_000;
/// For the head of the next request. It outlasts the minute for which most proxies keep an idle
/// connection, so that they close first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_HEAD_BYTES: usize = 64 << 10;

pub(crate) async fn bind(address: &str) -> anyhow::Result<TcpListener> {
    // Many systems start a process with 1,024 files, and a stream takes two. One that cannot be raised stays.
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        let wanted = maximum.unwrap_or(u64::MAX).min(3 * MAX_CONNECTIONS as u64);
        let _ = setrlimit(
            Resource::Nofile,
            Rlimit {
                current: current.map(|own| own.max(wanted)),
                maximum,
            },
        );
    }
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address} (choose another with --listen)"))
}

/// Takes connections until `stop`. What it then gives closes each once its request is answered, and ends with the last.
pub(crate) async fn serve(
    mut listener: TcpListener,
    router: Router,
    stop: impl Future<Output = ()>,
) -> impl Future<Output = ()> {
    let (mut stop, room, connections) = (
        pin!(stop),
        Arc::new(Semaphore::new(MAX_CONNECTIONS)),
        GracefulShutdown::new(),
    );
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES);
    loop {
        let (stream, peer) = tokio::select! {
            accepted = Listener::accept(&mut listener) => accepted,
            () = &mut stop => break,
        };
        let Ok(place) = Arc::clone(&room).try_acquire_owned() else {
            continue;
        };
        let _ = stream.set_nodelay(true);
        let routes = TowerToHyperService::new(router.clone());
        let service = service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(Peer(peer.ip()));
            routes.call(request)
        });
        let connection =
            connections.watch(http.serve_connection(TokioIo::new(Impatient::new(stream)), service));
        tokio::spawn(async move {
            // A client that leaves or speaks nonsense is no news.
            let _ = connection.await;
            drop(place);
        });
    }
    connections.shutdown()
}
