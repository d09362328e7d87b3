//! Reading the active policy.

use wardkey_ledger::Workspace;
use wardkey_policy::Permission;

use crate::controls::policies::Stored;
use crate::{ActivePolicy, Caller, Gate, Result, record_keys};

impl Gate {
    /// The version of the default workspace's policy, which another node may have changed.
    pub async fn policy_version(&self) -> Result<u32> {
        let stored = self
            .ledger
            .read(&Workspace::default(), |view| {
                view.get::<Stored>(record_keys::POLICY)
            })
            .await?;
        Ok(stored.map_or(0, |stored| stored.id.version))
    }

    /// The policy that governs the caller's workspace.
    pub async fn policy(&self, caller: &Caller) -> Result<ActivePolicy> {
        let cache = self.policies.clone();
        self.read(caller, Permission::ReadPolicy, move |view, _| {
            cache.active(view)
        })
        .await
    }
}
