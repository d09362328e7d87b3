//! `wardkey serve`: runs the server until a signal stops it.

use crate::server::logging::Logging;
use crate::server::{self, Server, Settings};

#[derive(clap::Args)]
pub(super) struct Serve {
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    logging: Logging,
}

pub(super) fn run(Serve { settings, logging }: &Serve) -> anyhow::Result<()> {
    let _traces = logging.start()?;
    server::runtime()?.block_on(async {
        let stop = stop_signal()?;
        let server = Server::start(settings).await?;
        tracing::info!("listening on http://{}", server.address);
        if let Some(obstacle) = server.console.obstacle() {
tracing::warn!("nobody can sign in to the console. {obstacle}");
}
        // The link is a secret, and so is kept out of the log. A closed output does not stop the
        // server.
        if let Some(link) = &server.invitation {
            let _ = super::output::print(&format!(
                "Open this link to become the console's first admin. It works once:\n{link}"
            ));
        }
        if !server.address.ip().is_loopback() {
            tracing::warn!(
                "this address is not loopback and the server speaks plain HTTP; put a TLS proxy before it"
            );
        }
        server.run(stop).await;
        Ok(())
    })
}

/// Returns a future that completes on SIGINT or SIGTERM.
#[cfg(unix)]
pub(super) fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Returns a future that completes on Ctrl-C.
#[cfg(not(unix))]
pub(super) fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
