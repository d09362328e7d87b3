//! The state that all requests share: the config in force, and the room for those in progress.

use std::sync::{Arc, OnceLock, PoisonError, RwLock};
use std::time::Duration;

use axum::http::StatusCode;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use wardkey_gate::{Caller, Gate};
use wardkey_ledger::Workspace;
use wardkey_policy::Permission;
use wardkey_policy::budget::Spend;
use wardkey_protocols::Usage;

use crate::{Failure, Prices, Result, Serves, Setup};

/// For the requests in progress, each of which takes at least a share.
const ROOM_BYTES: usize = 1 << 30;

const SHARE_BYTES: usize = ROOM_BYTES / 4_096;

/// The model gateway over one gate.
pub struct Runtime {
    pub gate: Arc<Gate>,
    /// Where people reach this server, without a final slash.
    pub public_url: String,
    pub(crate) has_mail: Notify,
    pub(crate) serves: OnceLock<Serves>,
    setup: RwLock<Arc<Setup>>,
    room: Arc<Semaphore>,
}

impl Runtime {
    /// One with no upstream until it is configured. Keep polling [`Self::deliver`] for as long as it serves.
    pub fn new(gate: Arc<Gate>, public_url: String) -> Self {
        let (setup, room) = (RwLock::default(), Arc::new(Semaphore::new(ROOM_BYTES)));
        Self {
            gate,
            public_url,
            has_mail: Notify::new(),
            serves: OnceLock::new(),
            setup,
            room,
        }
    }

    /// Tells it, once, how to know the tools that the MCP gateway runs.
    pub fn know_served_tools(
        &self,
        serves: impl Fn(&str) -> Option<String> + Send + Sync + 'static,
    ) {
        self.serves.get_or_init(|| Arc::new(serves));
    }

    /// Serves later requests by `setup`. Those in progress keep theirs.
    pub fn reconfigure(&self, setup: Setup) {
        *self.setup.write().unwrap_or_else(PoisonError::into_inner) = ready(setup);
    }

    /// What a model call that a host made itself takes from its budgets, and its cost if its model has a price.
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

    /// The config that a caller's request is served by, and its place among those in progress.
    pub fn enter(
        &self,
        caller: &Caller,
        bytes: usize,
    ) -> Result<(Arc<Setup>, OwnedSemaphorePermit)> {
        caller.require(Permission::Act)?;
        let (setup, workspace) = (self.setup(), caller.workspace());
        if !setup.workspaces.contains(workspace) {
            let message = format_args!(
                "the workspace `{workspace}` may not use the gateway; add it to gateway.workspaces"
            );
            return Err(Failure::new(StatusCode::FORBIDDEN, "forbidden", message));
        }
        let place = Arc::clone(&self.room)
            .try_acquire_many_owned(bytes.clamp(SHARE_BYTES, ROOM_BYTES) as u32)
            .map_err(|_| {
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

fn ready(setup: Setup) -> Arc<Setup> {
    setup
        .unset_secrets()
        .for_each(|fault| tracing::warn!("{fault}"));
    if setup.has_upstreams() {
        Prices::load();
    }
    Arc::new(setup)
}
