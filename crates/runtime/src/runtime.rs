//! The state that all requests share: the config in force, and the room for those in progress.

use std::sync::{Arc, OnceLock, PoisonError, RwLock};
use std::time::Duration;

use axum::http::StatusCode;
use tokio::sync::Notify;
use wardkey_gate::{Caller, Gate};
use wardkey_ledger::Workspace;
use wardkey_policy::Permission;
use wardkey_policy::budget::Spend;
use wardkey_protocols::Usage;
use wardkey_shares::{Pool, Share};

use crate::{Failure, OfferedTools, Prices, Result, ServedToolLookup, Setup};

/// How many bytes one key's requests in progress may have together.
const ROOM_BYTES: usize = 1 << 30;

/// The least that one request takes of `ROOM_BYTES`, which also limits the number of requests.
const SHARE_BYTES: usize = ROOM_BYTES / 4_096;

/// The state that the gateways and the console share, over one gate.
pub struct Runtime {
    /// The gate that judges calls and keeps the ledger.
    pub gate: Arc<Gate>,
    /// Where people reach this server, without a final slash.
    pub public_url: String,
    /// The definitions of the tools that agents have offered.
    pub offered_tools: OfferedTools,
    /// Wakes [`Self::deliver`] when a processor has put a message in the outbox.
    pub(crate) has_mail: Notify,
    pub(crate) serves: OnceLock<ServedToolLookup>,
    setup: RwLock<Arc<Setup>>,
    room: Pool,
}

impl Runtime {
    /// Makes a runtime that has no upstream until it is configured. Keep polling [`Self::deliver`]
    /// for as long as it serves.
    pub fn new(gate: Arc<Gate>, public_url: String) -> Self {
        let setup = RwLock::default();
        let room = Pool::new(ROOM_BYTES);
        Self {
            gate,
            public_url,
            offered_tools: OfferedTools::default(),
            has_mail: Notify::new(),
            serves: OnceLock::new(),
            setup,
            room,
        }
    }

    /// Sets how to recognise the tools that the MCP gateway runs. Only the first call has an
    /// effect.
    pub fn know_served_tools(
        &self,
        serves: impl Fn(&str) -> Option<String> + Send + Sync + 'static,
    ) {
        self.serves.get_or_init(|| Arc::new(serves));
    }

    /// Serves later requests by `setup`. Requests in progress keep the setup that they began with.
    pub fn reconfigure(&self, setup: Setup) {
        *self.setup.write().unwrap_or_else(PoisonError::into_inner) = prepare(setup);
    }

    /// What a model call that a host made itself takes from its budgets, and its cost if its model
    /// has a price.
    pub fn price(
        &self,
        model: &str,
        input_tokens: u64,
        output_tokens: u64,
    ) -> (Spend, Option<u64>) {
        let usage = Usage::tokens(input_tokens, output_tokens);
        let cost = self.setup().prices.cost(model, None, &usage);
        (cost.spend(&usage), cost.known())
    }

    /// Whether the keys of `workspace` may use the gateways.
    pub fn admits(&self, workspace: &Workspace) -> bool {
        self.setup().workspaces.contains(workspace)
    }

    /// For how long a held call waits for its review, if its reply is not streamed.
    pub fn hold(&self) -> Duration {
        self.setup().hold(false)
    }

    /// Checks that `caller` may use the gateways, and takes room for a request of `bytes`. Returns
    /// the setup to serve it by, and a share that frees the room when it is dropped.
    pub fn enter(&self, caller: &Caller, bytes: usize) -> Result<(Arc<Setup>, Share)> {
        caller.require(Permission::Act)?;
        let setup = self.setup();
        let workspace = caller.workspace();
        if !setup.workspaces.contains(workspace) {
            let message = format_args!(
                "the workspace `{workspace}` may not use the gateway; add it to gateway.workspaces"
            );
            return Err(Failure::new(StatusCode::FORBIDDEN, "forbidden", message));
        }
        let place = self
            .room
            .take(caller.holder(), bytes.clamp(SHARE_BYTES, ROOM_BYTES))
            .ok_or_else(|| {
                Failure::new(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "overloaded",
                    "too many model calls are in progress; try again shortly",
                )
            })?;
        Ok((setup, place))
    }

    pub(crate) fn setup(&self) -> Arc<Setup> {
        Arc::clone(&self.setup.read().unwrap_or_else(PoisonError::into_inner))
    }
}

/// Warns of the secrets that `setup` lacks, and loads the price list if it has upstreams.
fn prepare(setup: Setup) -> Arc<Setup> {
    for fault in setup.unset_secrets() {
        tracing::warn!("{fault}");
    }
    if setup.has_upstreams() {
        Prices::load();
    }
    Arc::new(setup)
}
