//! The options of `wardkey serve`.

use std::path::PathBuf;

use anyhow::anyhow;
use wardkey_ledger::Location;

use super::unlock;

#[derive(clap::Args)]
pub(crate) struct Settings {
    /// The policy of the default workspace. Changes apply without a restart
    #[arg(long, value_name = "FILE", default_value = crate::defaults::DEFAULT_CONFIG)]
    pub(crate) config: PathBuf,
    #[command(flatten)]
    pub(crate) storage: Storage,
    /// The address to serve plain HTTP on. Put a TLS proxy before any but a loopback one
    #[arg(long, value_name = "ADDR", default_value = crate::defaults::DEFAULT_ADDRESS)]
    pub(crate) listen: String,
    /// Where people reach this server, for the links that it gives [default: http://ADDR]
    #[arg(long, value_name = "URL")]
    pub(crate) public_url: Option<reqwest::Url>,
    /// A checkpoint that was kept elsewhere. If the ledger has lost any of its events, its workspace is halted
    #[arg(long, value_name = "FILE")]
    pub(crate) checkpoint: Vec<PathBuf>,
    /// After the signal to stop, keep serving this long while /readyz fails, so that a load balancer can turn away
    #[arg(long, value_name = "SECONDS", default_value_t = 0)]
    pub(crate) linger: u16,
    /// After that, how long requests and streams in progress may take
    #[arg(long, value_name = "SECONDS", default_value_t = 25)]
    pub(crate) grace: u16,
}

impl Settings {
    /// Returns the settings of a throwaway server, for the demo.
    pub(crate) fn scratch(config: PathBuf, data: PathBuf, listen: String) -> Self {
        let storage = Storage {
            data,
            database: None,
            unlock_command: None,
        };
        Self {
            config,
            storage,
            listen,
            public_url: None,
            checkpoint: Vec::new(),
            linger: 0,
            grace: 1,
        }
    }
}

/// Where a ledger is.
#[derive(clap::Args)]
pub(crate) struct Storage {
    /// The folder for the ledger's keys, and for the ledger unless it is in PostgreSQL
    #[arg(long, value_name = "DIR", default_value = "wardkey-data")]
    pub(crate) data: PathBuf,
    /// The PostgreSQL database, as postgres://USER@HOST/DATABASE. Without it, the ledger is in SQLite
    // The URL stays a string here, since clap would quote one that it refuses, password and all.
    #[arg(
        long,
        value_name = "URL",
        env = "WARDKEY_DATABASE",
        hide_env_values = true
    )]
    pub(crate) database: Option<String>,
    /// A shell command that prints the secret with which the folder's keys are locked, such as a vault's client
    #[arg(
        long,
        value_name = "COMMAND",
        env = "WARDKEY_UNLOCK_COMMAND",
        hide_env_values = true
    )]
    pub(crate) unlock_command: Option<String>,
}

impl Storage {
    /// Parses the options into the ledger's location, and runs any unlock command.
    pub(crate) fn location(&self) -> anyhow::Result<Location> {
        let database = self.database.as_deref().map(str::parse).transpose();
        let mut location = Location {
            folder: self.data.clone(),
            database: database.map_err(|fault| anyhow!("--database: {fault}"))?,
            unlock_key: None,
            clocks: None,
        };
        let is_new = !location.secrets().path().exists();
        let key = if is_new {
            unlock::steady_key
        } else {
            unlock::key
        };
        location.unlock_key = self.unlock_command.as_deref().map(key).transpose()?;
        location.secrets().require_lock()?;
        Ok(location)
    }
}
