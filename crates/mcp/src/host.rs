//! What this gateway shares with the model gateway, which it does not depend on.

use std::time::Duration;

use wardkey_gate::{Caller, Turn};
use wardkey_ledger::Workspace;
use wardkey_policy::Policy;
use wardkey_processors::{ToolUse, Vault, async_trait};

/// The settings and the pipelines of the server around the gateway.
#[async_trait]
pub trait Host: Send + Sync {
    /// Whether the keys of `workspace` may use the gateways, and so the operator's credentials.
    fn admits(&self, workspace: &Workspace) -> bool;

    /// For how long a held call waits for its review before it is answered.
    fn hold(&self) -> Duration;

    /// Whether any processor reads `agent`'s tool results.
    fn screens(&self, policy: &Policy, agent: &str) -> bool;

    /// Runs those processors on the texts of one call's result. Gives each text as the agent may see it, and the
    /// values behind any placeholders; or why it may see none.
    async fn screen(
        &self,
        caller: &Caller,
        turn: &Turn,
        call: (ToolUse, String),
        texts: Vec<String>,
    ) -> Result<(Vec<String>, Vault), String>;
}
