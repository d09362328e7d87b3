//! The gate, and every way in to it and its ledger.

use std::sync::Arc;
use std::time::Duration;

use wardkey_gate::{Caller, Gate, GateError, Turn};
use wardkey_http::rate::RateLimiter;
use wardkey_ledger::{Ledger, Workspace};
use wardkey_mcp::{Host, Site};
use wardkey_policy::Policy;
use wardkey_processors::{ToolUse, Vault, async_trait};

use crate::config::Sections;

#[derive(Clone)]
pub(crate) struct Doors {
    pub(crate) ledger: Arc<Ledger>,
    pub(crate) gate: Arc<Gate>,
    pub(crate) models: Arc<wardkey_models::Gateway>,
    pub(crate) mcp: Arc<wardkey_mcp::Gateway>,
    pub(crate) loopgrid: Arc<wardkey_loopgrid::Door>,
    pub(crate) log: Arc<wardkey_transparency::Log>,
    pub(crate) rates: Arc<RateLimiter>,
}

impl Doors {
    /// They serve nothing but the gate until they are configured.
    pub(crate) fn new(ledger: Ledger, site: Site) -> Self {
        let (ledger, rates) = (Arc::new(ledger), Arc::default());
        let gate = Arc::new(Gate::new(Arc::clone(&ledger)));
        let models = Arc::new(wardkey_models::Gateway::new(
            Arc::clone(&gate),
            site.public_url.clone(),
        ));
        let mcp = Arc::new(wardkey_mcp::Gateway::new(
            Arc::clone(&gate),
            Models(Arc::clone(&models)),
            site,
        ));
        let served = Arc::downgrade(&mcp);
        models.know_served_tools(move |tool| served.upgrade()?.serves(tool));
        Self {
            mcp,
            loopgrid: Arc::new(wardkey_loopgrid::Door::new(
                Arc::clone(&gate),
                Arc::clone(&ledger),
                Arc::clone(&rates),
            )),
            log: Arc::new(wardkey_transparency::Log::new(Arc::clone(&ledger))),
            ledger,
            gate,
            models,
            rates,
        }
    }

    /// Applies a config file. A new tool is served only under the policy that was written for it, so only once
    /// `activation` has succeeded.
    pub(crate) async fn configure(
        &self,
        Sections {
            models,
            tools,
            loopgrid,
            log,
            rates,
        }: Sections,
        activation: impl Future<Output = Result<(), GateError>>,
    ) -> Result<(), GateError> {
        self.models.reconfigure(models);
        self.log.configure(log);
        self.rates.configure(rates);
        let activated = activation.await.map(|()| self.mcp.reconfigure(tools));
        activated.and(self.loopgrid.configure(loopgrid).await)
    }

    pub(crate) fn console(&self, site: wardkey_console::Site) -> axum::Router {
        let Self {
            gate,
            models,
            mcp,
            loopgrid,
            ..
        } = self.clone();
        wardkey_console::router(
            wardkey_console::Doors {
                gate,
                models,
                mcp,
                loopgrid,
                compile_draft: crate::config::draft,
            },
            site,
        )
    }
}

/// The model gateway has the pipelines, and the models that their processors ask.
struct Models(Arc<wardkey_models::Gateway>);

#[async_trait]
impl Host for Models {
    fn admits(&self, workspace: &Workspace) -> bool {
        self.0.admits(workspace)
    }

    fn hold(&self) -> Duration {
        self.0.hold()
    }

    fn screens(&self, policy: &Policy, agent: &str) -> bool {
        self.0.screens_results(policy, agent)
    }

    async fn screen(
        &self,
        caller: &Caller,
        turn: &Turn,
        call: (ToolUse, String),
        texts: Vec<String>,
    ) -> Result<(Vec<String>, Vault), String> {
        self.0
            .screen_result(caller, turn, call, texts)
            .await
            .map_err(|failure| failure.message)
    }
}
