//! The gateway's shared state: the current config, and the servers and tools that are in service.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use reqwest::Url;
use tokio::sync::broadcast;
use wardkey_fields::Fields;
use wardkey_gate::{Caller, Change, Gate, GateError};
use wardkey_policy::record::Part;
use wardkey_runtime::Runtime;
use wardkey_shares::Pool;

use crate::config::Text;
use crate::definition::MAX_LISTED_NAME_BYTES;
use crate::rpc::Note;
use crate::secrets::Secrets;
use crate::sessions::Sessions;
use crate::tools::builtin::{Kind, Sandbox};
use crate::tools::{Runner, Tool};
use crate::upstream::{Context, News, Server, Status};
use crate::{CALLBACK_PATH, Setup, lock, names};

/// The memory budget of one key's requests and streams in progress. Each takes at least a minimum share.
pub(crate) const MEMORY_BUDGET_BYTES: usize = 512 << 20;
const QUEUED_NEWS: usize = 256;

/// Where this Wardkey server is, on the network and on disk.
pub struct Site {
    /// The URL at which people reach the server, without a final slash.
    pub public_url: String,
    /// The address of the console, whose pages connect accounts.
    pub console: Url,
    /// The server's data folder and config file, which no confined process may see.
    pub protected_paths: Vec<PathBuf>,
}

impl Site {
    pub(crate) fn console_url(&self, path: &str) -> Url {
        let mut url = self.console.clone();
        url.set_path(path);
        url
    }
}

/// How one MCP server is doing.
pub struct Health {
    /// The server's name in the config.
    pub name: String,
    /// One of `starting`, `up`, `down` and `held`.
    pub status: &'static str,
    /// Why the server is down.
    pub cause: Option<String>,
    /// The names of the server's tools that are in service.
    pub tools: Vec<String>,
}

/// The MCP gateway over one gate.
pub struct Gateway {
    pub(crate) gate: Arc<Gate>,
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) site: Site,
    pub(crate) secrets: Arc<Secrets>,
    pub(crate) news: broadcast::Sender<News>,
    pub(crate) memory_budget: Pool,
    pub(crate) sessions: Sessions,
    running: Mutex<Arc<Running>>,
}

/// One config, with the servers and the sandbox that were started for it.
#[derive(Default)]
pub(crate) struct Running {
    pub(crate) setup: Setup,
    pub(crate) servers: BTreeMap<String, Arc<Server>>,
    pub(crate) sandbox: Option<Arc<Sandbox>>,
    secret_paths: Vec<PathBuf>,
}

/// Why a tool cannot be called.
pub(crate) enum Unavailable {
    Unknown,
    OutOfService(String),
}

impl Gateway {
    /// Creates a gateway that serves nothing until [`Self::reconfigure`] is called.
    pub fn new(gate: Arc<Gate>, runtime: Arc<Runtime>, site: Site) -> Self {
        Self {
            gate,
            runtime,
            site,
            secrets: Arc::default(),
            news: broadcast::Sender::new(QUEUED_NEWS),
            memory_budget: Pool::new(MEMORY_BUDGET_BYTES),
            sessions: Sessions::default(),
            running: Mutex::default(),
        }
    }

    /// Serves later requests by `setup`. A server whose section is unchanged keeps running.
    pub fn reconfigure(&self, setup: Setup) {
        // Every secret is learned at the start, since one tool may come across another's secret.
        for secret in &setup.secrets {
            let learned = match secret.plain() {
                Some(plain) => self.secrets.learn(plain),
                None => self.secrets.reveal(secret).map(drop),
            };
            if let Err(fault) = learned {
                tracing::warn!("{fault}");
            }
        }
        let files = setup.secrets.iter().filter_map(|text| {
            if let Text::File(from) = text {
                Some(&from.file)
            } else {
                None
            }
        });
        let secret_paths = Vec::from_iter(self.site.protected_paths.iter().chain(files).cloned());
        let context = Context {
            gate: Arc::clone(&self.gate),
            secrets: Arc::clone(&self.secrets),
            news: self.news.clone(),
            secret_paths: secret_paths.clone(),
            oauth_redirect: self.site.console_url(CALLBACK_PATH),
        };
        let before = self.running();
        let servers = BTreeMap::from_iter(setup.servers.iter().map(|(name, config)| {
            let has_same_confinement =
                config.sandbox.is_none() || before.secret_paths == secret_paths;
            let kept = before
                .servers
                .get(name)
                .filter(|server| server.config == *config && has_same_confinement);
            let start = || Arc::new(Server::start(name.clone(), config.clone(), context.clone()));
            (name.clone(), kept.cloned().unwrap_or_else(start))
        }));
        let sandbox = setup
            .sandbox
            .clone()
            .map(|config| Arc::new(Sandbox::new(config, secret_paths.clone())));
        if let Some(sandbox) = sandbox.clone() {
            tokio::spawn(async move {
                if let Err(fault) = sandbox.jail().await {
                    tracing::error!("the sandbox's tools will refuse every call: {fault}");
                }
            });
        }
        *lock(&self.running) = Arc::new(Running {
            setup,
            servers,
            sandbox,
            secret_paths,
        });
        self.announce_tools();
    }

    /// The policy's name for the tool that clients know as `name`, if the gateway runs that tool.
    pub fn serves(&self, name: &str) -> Option<String> {
        let running = self.running();
        running
            .setup
            .serves(name)
            .then(|| running.unshortened(name))
    }

    /// Tells the clients that listen to list the tools again, as after a change of policy.
    pub fn announce_tools(&self) {
        let _ = self.news.send(News {
            server: String::new(),
            note: Note::new(Note::TOOLS_CHANGED, Fields::default()),
        });
    }

    /// Refreshes every server. Returns the health of each, and the changes that wait for approval.
    pub async fn refresh_health(
        &self,
        caller: &Caller,
    ) -> Result<(Vec<Health>, Vec<Change>), GateError> {
        let running = self.running();
        self.gate.for_admins().changes(caller, Vec::new()).await?;
        join_all(running.servers.values().map(|server| server.refreshed())).await;
        let health = |server: &Arc<Server>| {
            let (status, cause, tools) = match server.status() {
                Status::Starting => ("starting", None, Vec::new()),
                Status::Down(cause) => ("down", Some(cause), Vec::new()),
                Status::Held => ("held", None, Vec::new()),
                Status::Up(offer) => (
                    "up",
                    None,
                    offer.tools.values().map(|tool| tool.name.clone()).collect(),
                ),
            };
            Health {
                name: server.name.clone(),
                status,
                cause,
                tools,
            }
        };
        let changes = self.changes(caller).await?;
        Ok((running.servers.values().map(health).collect(), changes))
    }

    /// The changes that were waiting for approval when each server was last refreshed.
    pub async fn changes(&self, caller: &Caller) -> Result<Vec<Change>, GateError> {
        self.gate
            .for_admins()
            .changes(caller, self.running().servers.keys().cloned().collect())
            .await
    }

    /// Pins the changes that have these digests, and puts what they held back in service.
    pub async fn approve(
        &self,
        caller: &Caller,
        digests: Vec<String>,
    ) -> Result<Vec<Change>, GateError> {
        let running = self.running();
        let approved = self
            .gate
            .for_admins()
            .approve_changes(caller, running.servers.keys().cloned().collect(), digests)
            .await?;
        let is_changed = |server: &&Arc<Server>| {
            approved
                .iter()
                .any(|change| change.definition.server == server.name)
        };
        join_all(
            running
                .servers
                .values()
                .filter(is_changed)
                .map(|server| server.reconsider()),
        )
        .await;
        Ok(approved)
    }

    /// Waits until no call is running. A call may outlast its client.
    pub async fn drained(&self) {
        self.memory_budget.idle().await;
    }

    pub(crate) fn running(&self) -> Arc<Running> {
        Arc::clone(&lock(&self.running))
    }

    /// The tool of this name, as it is in service now.
    pub(crate) async fn tool(&self, name: &str) -> Result<Tool, Unavailable> {
        let running = self.running();
        if let Some(tool) = running.setup.http_tools.get(name) {
            return Ok(Tool {
                definition: Some(Arc::clone(&tool.definition)),
                runner: Runner::Http(tool.clone()),
            });
        }
        if let Some((sandbox, kind)) = running.sandbox.as_ref().zip(Kind::named(name)) {
            sandbox.jail().await.map_err(Unavailable::OutOfService)?;
            let definition = sandbox
                .definitions
                .iter()
                .find(|(defined, _)| *defined == kind)
                .map(|(_, definition)| Arc::clone(definition));
            return Ok(Tool {
                definition,
                runner: Runner::Builtin(Arc::clone(sandbox), kind),
            });
        }
        let (server, upstream_name) = running.owner(name).ok_or(Unavailable::Unknown)?;
        let offer = server.ready().await.map_err(Unavailable::OutOfService)?;
        if offer.held.contains(&Part::Tool(upstream_name.to_owned())) {
            let why = "the tool has changed, and is out of service until a person approves that";
            return Err(Unavailable::OutOfService(why.to_owned()));
        }
        let definition = Some(Arc::clone(
            offer.tools.get(upstream_name).ok_or(Unavailable::Unknown)?,
        ));
        let connection = Arc::clone(&offer.connection);
        Ok(Tool {
            definition,
            runner: Runner::Upstream {
                connection,
                method: "tools/call",
                name: Some(upstream_name.to_owned()),
                end_user: None,
            },
        })
    }
}

impl Running {
    /// The whole name of the tool that is listed as `name`.
    pub(crate) fn unshortened(&self, name: &str) -> String {
        let status = self
            .owner(name)
            .filter(|_| name.len() == MAX_LISTED_NAME_BYTES)
            .map(|(server, _)| server.status());
        let Some(Status::Up(offer)) = status else {
            return name.to_owned();
        };
        offer
            .tools
            .values()
            .find(|tool| tool.listed_name == name)
            .map_or(name, |tool| &tool.name)
            .to_owned()
    }

    /// The server that has the tool or prompt `name`, and the name without that server's prefix.
    pub(crate) fn owner<'a>(&self, name: &'a str) -> Option<(&Arc<Server>, &'a str)> {
        self.servers
            .values()
            .find_map(|server| Some((server, names::own_name(&server.name, name)?)))
    }
}
