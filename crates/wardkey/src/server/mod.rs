//! Wires a ledger, a config file and a socket to the gate.

pub(crate) mod admin_key;
pub(crate) mod keeper;
pub(crate) mod listen;
pub(crate) mod logging;
pub(crate) mod unlock;

mod chores;
mod observe;
mod reload;
mod settings;
mod stall;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::{Router, middleware};
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use wardkey_ledger::Ledger;
use wardkey_mcp::Site;

use crate::api::{self, Status};
use crate::config::Usable;
use crate::doors::Doors;
use keeper::CheckpointKeeper;
use reload::ConfigFile;

pub(crate) use settings::{Settings, Storage};

/// The stack size of the runtime's threads. Checking a bundle evaluates a policy, whose evaluators
/// recurse.
const STACK_BYTES: usize = 8 << 20;
const LAST_CHECKPOINT_TIMEOUT: Duration = Duration::from_secs(2);

/// A server that is ready, and has yet to take its first request.
pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    pub(crate) console: wardkey_console::Site,
    /// The link by which the first admin joins the console, if this start made the admin key.
    pub(crate) invitation: Option<String>,
    listener: TcpListener,
    router: Router,
    doors: Doors,
    config: ConfigFile,
    keeper: CheckpointKeeper,
    status: Arc<Status>,
    linger: Duration,
    grace: Duration,
}

/// Builds the Tokio runtime that a server needs.
pub(crate) fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        .build()
}

impl Server {
    /// Binds the socket, opens the ledger, checks it for a rollback and applies the config file.
    pub(crate) async fn start(settings: &Settings) -> anyhow::Result<Self> {
        let listener = listen::bind(&settings.listen).await?;
        let address = listener.local_addr()?;
        let public_url = settings
            .public_url
            .as_ref()
            .map_or_else(|| format!("http://{address}"), ToString::to_string);
        let public_url = public_url.trim_end_matches('/');
        let console =
            wardkey_console::Site::new(public_url.parse().context("--public-url is no URL")?);
        let is_local = address.ip().is_loopback() && console.is_local();
        let (config, Usable { policy, sections }) = ConfigFile::open(&settings.config, is_local)?;

        let data = &settings.storage.data;
        let status = Arc::new(Status::new(observe::metrics()?));
        let site = Site {
            public_url: public_url.to_owned(),
            console: console.url("/"),
            protected_paths: vec![data.clone(), settings.config.clone()],
        };
        let location = settings.storage.location()?;
        let doors = Doors::new(Ledger::open(&location)?, site);
        let gate = &doors.gate;
        let keeper = CheckpointKeeper::open(data)?;
        keeper::check_files_for_rollback(gate, &settings.checkpoint).await?;
        keeper.check_for_rollback(gate).await?;
        doors
            .configure(sections, config.activate_first(gate, policy))
            .await?;
        gate.for_server().abandon_dispatches().await?;
        let admin_file = location.key_file(admin_key::FILE);
        let is_by_company = doors
            .identity
            .provider()
            .is_some_and(|provider| provider.excludes_invited_accounts());
        let invitation = if is_by_company || admin_file.path().exists() {
            None
        } else {
            Some(gate.for_people().invite_operator().await?)
        };
        gate.for_admins()
            .enrol_operator(admin_key::read_or_make(&admin_file)?)
            .await?;

        let invitation = invitation.map(|token| console.invitation_link(token.expose()));
        let router = api::router(
            doors.clone(),
            public_url,
            console.clone(),
            Arc::clone(&status),
        )?
        .merge(doors.console(console.clone()))
        .merge(wardkey_loopgrid::router(Arc::clone(&doors.loopgrid)))
        .merge(wardkey_transparency::router(Arc::clone(&doors.log)))
        .layer(middleware::from_fn(observe::observe));
        // Reading the config and the price list takes far more memory than they keep.
        mimalloc::collect(true);
        let linger = Duration::from_secs(settings.linger.into());
        let grace = Duration::from_secs(settings.grace.into());
        Ok(Self {
            address,
            console,
            invitation,
            listener,
            router,
            doors,
            config,
            keeper,
            status,
            linger,
            grace,
        })
    }

    /// Serves until `stop`, and then lets the requests, streams and tool calls in progress finish.
    pub(crate) async fn run(self, stop: impl Future<Output = ()>) {
        let Self {
            listener,
            router,
            doors,
            config,
            keeper,
            status,
            linger,
            grace,
            ..
        } = self;
        let stop = async {
            stop.await;
            tracing::info!("stopping");
            status.mark_stopping();
            sleep(linger).await;
            doors.gate.stop_waiting();
        };
        let serve = async {
            let closing = listen::serve(listener, router, stop).await;
            let drain = async {
                closing.await;
                doors.mcp.drained().await;
            };
            if timeout(grace, drain).await.is_err() {
                tracing::warn!("some requests outlasted --grace, and were cut off");
            }
        };
        tokio::select! {
            () = serve => {}
            () = config.follow(&doors) => {}
            () = chores::run(&doors, &keeper) => {}
            () = status.run_metrics_upkeep() => {}
        }
        let _ = timeout(
            LAST_CHECKPOINT_TIMEOUT,
            keeper.renew(&doors.gate, &doors.ledger),
        )
        .await;
    }
}
