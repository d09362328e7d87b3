//! The gate, the two gateways over it, and LoopGrid's API beside it.

use std::sync::Arc;
use std::time::Duration;

use wardkey_gate::{Caller, Gate, Turn};
use wardkey_ledger::{Ledger, Workspace};
use wardkey_mcp::{Host, Site};
use wardkey_models::Setup;
use wardkey_policy::Policy;
use wardkey_processors::{ToolUse, Vault, async_trait};

#[derive(Clone)]
pub(crate) struct Doors {
    pub(crate) gate: Arc<Gate>,
    pub(crate) models: Arc<wardkey_models::Gateway>,
    pub(crate) mcp: Arc<wardkey_mcp::Gateway>,
    pub(crate) loopgrid: Arc<wardkey_loopgrid::Door>,
}

impl Doors {
    pub(crate) fn new(
        gate: Arc<Gate>,
        ledger: Arc<Ledger>,
        models: Setup,
        tools: wardkey_mcp::Setup,
        site: Site,
    ) -> Self {
        let loopgrid = Arc::new(wardkey_loopgrid::Door::new(Arc::clone(&gate), ledger));
        let models =
            Arc::new(wardkey_models::Gateway::new(Arc::clone(&gate), models, site.public_url.clone()));
        let mcp = Arc::new(wardkey_mcp::Gateway::new(Arc::clone(&gate), Models(Arc::clone(&models)), site));
        mcp.reconfigure(tools);
        Self { gate, models, mcp, loopgrid }
    }

    pub(crate) fn console(&self, site: wardkey_console::Site) -> axum::Router {
        let Self { gate, models, mcp, loopgrid } = self.clone();
        wardkey_console::router(
            wardkey_console::Doors { gate, models, mcp, loopgrid, compile_draft: crate::config::draft },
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
        self.0.screen_result(caller, turn, call, texts).await.map_err(|failure| failure.message)
    }
}
