//! Builds the gate and every way in to it and its ledger, and applies a config to them.

use std::sync::Arc;

use wardkey_evidence::Json;
use wardkey_gate::{Gate, GateError};
use wardkey_http::rate::RateLimiter;
use wardkey_ledger::{Ledger, Workspace};
use wardkey_mcp::Site;

use crate::config::Sections;
use crate::config::recorded::without_secrets;

/// The ledger, the gate, and the components through which requests reach them.
#[derive(Clone)]
pub(crate) struct Doors {
    pub(crate) ledger: Arc<Ledger>,
    pub(crate) gate: Arc<Gate>,
    pub(crate) runtime: Arc<wardkey_runtime::Runtime>,
    pub(crate) mcp: Arc<wardkey_mcp::Gateway>,
    pub(crate) loopgrid: Arc<wardkey_loopgrid::Door>,
    pub(crate) log: Arc<wardkey_transparency::Log>,
    pub(crate) rates: Arc<RateLimiter>,
    pub(crate) identity: Arc<wardkey_identity::Identity>,
}

impl Doors {
    /// Builds the components on `ledger`. Only the gate serves anything until [`Self::configure`]
    /// is called.
    pub(crate) fn new(ledger: Ledger, site: Site) -> Self {
        let ledger = Arc::new(ledger);
        let rates = Arc::default();
        let gate = Arc::new(Gate::new(Arc::clone(&ledger)));
        let runtime = Arc::new(wardkey_runtime::Runtime::new(
            Arc::clone(&gate),
            site.public_url.clone(),
        ));
        let mcp = Arc::new(wardkey_mcp::Gateway::new(
            Arc::clone(&gate),
            Arc::clone(&runtime),
            site,
        ));
        let served = Arc::downgrade(&mcp);
        runtime.know_served_tools(move |tool| served.upgrade()?.serves(tool));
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
            runtime,
            rates,
            identity: Arc::default(),
        }
    }

    /// Applies a config file, once it is on record. A new tool is served only under the policy that was written for it,
    /// so only once `activation` has succeeded.
    pub(crate) async fn configure(
        &self,
        Sections {
            mut models,
            tools,
            loopgrid,
            log,
            rates,
            identity,
            written,
        }: Sections,
        activation: impl Future<Output = Result<(), GateError>>,
    ) -> Result<(), GateError> {
        let recorded = without_secrets(written, &self.ledger.tagger(&Workspace::default()));
        let recorded = Json::encode(&recorded)?.into_object()?;
        models.version = self.gate.for_server().record_config(recorded).await?;
        self.runtime.reconfigure(models);
        self.log.configure(log);
        self.rates.configure(rates);
        self.identity.configure(identity);
        let activated = activation.await;
        if activated.is_ok() {
            self.mcp.reconfigure(tools);
        }
        let loopgrid_configured = self.loopgrid.configure(loopgrid).await;
        activated.and(loopgrid_configured)
    }

    /// Builds the console's routes.
    pub(crate) fn console(&self, site: wardkey_console::Site) -> axum::Router {
        let Self {
            gate,
            runtime,
            mcp,
            loopgrid,
            identity,
            ..
        } = self.clone();
        wardkey_console::router(
            wardkey_console::Doors {
                gate,
                runtime,
                mcp,
                loopgrid,
                identity,
                compile_draft: crate::config::draft,
            },
            site,
        )
    }
}
