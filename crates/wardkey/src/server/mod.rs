//! Wires a data folder, a config file and a socket to the gate.

mod listen;
mod reload;

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use tokio::net::TcpListener;
use wardkey_gate::{Gate, GateError, Secret};
use wardkey_ledger::{Clock, Ledger, Workspace};
use wardkey_mcp::Site;

use crate::api;
use crate::config::Usable;
use crate::doors::Doors;
use reload::ConfigFile;

const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);
/// Checking a bundle evaluates a policy, whose evaluators recurse.
const STACK_BYTES: usize = 8 << 20;

pub(crate) const ADMIN_KEY_FILE: &str = "admin.key";

#[derive(Debug, clap::Args)]
pub(crate) struct Settings {
    /// The policy of the default workspace. Changes apply without a restart
    #[arg(long, value_name = "FILE", default_value = crate::cli::DEFAULT_CONFIG)]
    pub(crate) config: PathBuf,
    /// The folder for the ledger and its keys
    #[arg(long, value_name = "DIR", default_value = "wardkey-data")]
    pub(crate) data: PathBuf,
    /// The address to serve plain HTTP on. Put a TLS proxy before any but a loopback one
    #[arg(long, value_name = "ADDR", default_value = crate::cli::DEFAULT_ADDRESS)]
    pub(crate) listen: String,
    /// Where people reach this server, for the links that it gives [default: http://ADDR]
    #[arg(long, value_name = "URL")]
    pub(crate) public_url: Option<reqwest::Url>,
}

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
}

pub(crate) fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()
}

impl Server {
    pub(crate) async fn start(settings: &Settings) -> anyhow::Result<Self> {
        let listener = TcpListener::bind(&settings.listen).await;
        let listener = listener.with_context(|| {
            format!("cannot listen on {} (choose another with --listen)", settings.listen)
        })?;
        let address = listener.local_addr()?;
        let public_url =
            settings.public_url.as_ref().map_or_else(|| format!("http://{address}"), ToString::to_string);
        let public_url = public_url.trim_end_matches('/');
        let console = wardkey_console::Site::new(public_url.parse().context("--public-url is no URL")?);
        let is_local = address.ip().is_loopback() && console.is_local();
        let (config, Usable { policy, models, tools, loopgrid }) =
            ConfigFile::open(&settings.config, is_local)?;

        let ledger = Arc::new(Ledger::open_sqlite(&settings.data, Clock::system())?);
        let gate = Arc::new(Gate::new(Arc::clone(&ledger)));
        reload::activate(&gate, policy).await?;
        gate.abandon_dispatches().await?;
        let admin_file = settings.data.join(ADMIN_KEY_FILE);
        let invitation = if admin_file.exists() { None } else { Some(gate.invite_operator().await?) };
        gate.enrol_operator(admin_key(&admin_file)?).await?;

        let own_paths = vec![settings.data.clone(), settings.config.clone()];
        let doors =
            Doors::new(gate, ledger, models, tools, Site { public_url: public_url.to_owned(), own_paths });
        doors.loopgrid.configure(loopgrid).await?;
        let invitation = invitation.map(|token| console.invitation_link(token.expose()));
        let router = api::router(doors.clone(), public_url, console.clone())?
            .merge(doors.console(console.clone()))
            .merge(wardkey_loopgrid::router(Arc::clone(&doors.loopgrid)));
        Ok(Self { address, console, invitation, listener, router, doors, config })
    }

    /// Serves until `stop`, and then lets the requests in progress finish.
    pub(crate) async fn run(self, stop: impl Future<Output = ()>) {
        tokio::select! {
            () = listen::serve(self.listener, self.router, stop) => {}
            () = self.config.follow(&self.doors) => {}
            () = self.doors.models.deliver() => {}
            () = keep_up("deadlines and retention could not be applied", || self.doors.gate.upkeep()) => {}
            () = keep_up("the index could not be updated", || self.doors.gate.update_index()) => {}
            () = keep_up("the chain could not be checked", || self.doors.loopgrid.patrol()) => {}
            () = keep_up("notices could not be posted", || self.doors.models.post_notices()) => {}
        }
    }
}

/// The file is written before its key is enrolled, so no crash can leave a key that nobody has.
/// Whoever can write to the folder could read the ledger's secrets, so removing the file is a safe
/// way to get a new admin key.
fn admin_key(path: &Path) -> anyhow::Result<Secret> {
    let name = path.display();
    match std::fs::read_to_string(path) {
        Ok(text) => Secret::parse(text.trim())
            .with_context(|| format!("{name} holds no key; remove it to get a new one")),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let secret = Secret::generate(Workspace::default())?;
            let line = format!("{}\n", secret.expose());
            wardkey_ledger::create_private_file(path, line.as_bytes())
                .with_context(|| format!("cannot write {name}"))?;
            tracing::info!("wrote a new admin key to {name}");
            Ok(secret)
        }
        Err(error) => Err(error).with_context(|| format!("cannot read {name}")),
    }
}

async fn keep_up<F: Future<Output = Result<(), GateError>>>(failure: &str, chore: impl Fn() -> F) {
    loop {
        if let Err(error) = chore().await {
            tracing::error!(%error, "{failure}");
        }
        tokio::time::sleep(UPKEEP_INTERVAL).await;
    }
}
