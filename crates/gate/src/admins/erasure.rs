//! Erases an action's private payloads, and what its session has stored.

use wardkey_policy::Permission;

use crate::server::upkeep::erase;
use crate::sessions::{inputs, values};
use crate::{ActionId, AdminOperations, Caller, Result, Summary};

impl AdminOperations<'_> {
    /// Erases an action's private payloads and its session's stored values and inputs, and cancels
    /// the action if it is not claimed yet.
    pub async fn erase(self, caller: &Caller, id: ActionId) -> Result<Summary> {
        self.gate
            .update(caller, Permission::Administer, id, |tx, caller, record| {
                values::erase(tx, &record.action().subject().session)?;
                inputs::erase(tx, &record.action().subject().session)?;
                erase(tx, record, caller.actor())
            })
            .await
    }
}
