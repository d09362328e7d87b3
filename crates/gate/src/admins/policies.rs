//! Activating a policy.

use wardkey_evidence::Hash;
use wardkey_evidence::event::Actor;
use wardkey_ledger::Workspace;
use wardkey_policy::{Permission, Policy};

use crate::controls::policies::Stored;
use crate::{ActivePolicy, AdminOperations, Caller, Result, record_keys};

impl AdminOperations<'_> {
    /// Makes `policy` govern the caller's workspace. If it already does, nothing is recorded.
    pub async fn activate(self, caller: &Caller, policy: Policy) -> Result<ActivePolicy> {
        let cache = self.gate.policies.clone();
        let digest = policy.digest();
        let is_shared = self.gate.ledger.is_shared();
        self.gate
            .write(caller, Permission::ActivatePolicy, move |tx, caller| {
                // If this policy was once a config file's, the cluster goes back to that file, and
                // follows later edits of it.
                let file =
                    (is_shared && tx.has(&record_keys::policy_file(&digest))?).then_some(digest);
                cache.activate(tx, policy, caller.actor(), file)
            })
            .await
    }

    /// Makes the config file's policy govern the default workspace, unless the file says what it
    /// said last time. So a restart does not undo a later [`Self::activate`].
    ///
    /// Each node of a cluster has its own file. A file that the ledger has left behind is taken
    /// again only if it is an edit of the latest file, whose digest is then `edited`. So neither a
    /// node that starts with an old file nor one that is late to see a change takes the policy
    /// back.
    pub async fn follow_file(self, policy: Policy, edited: Option<Hash>) -> Result<ActivePolicy> {
        let cache = self.gate.policies.clone();
        let file = policy.digest();
        let is_shared = self.gate.ledger.is_shared();
        self.gate
            .ledger
            .write(&Workspace::default(), move |tx| {
                let stored = tx.get::<Stored>(record_keys::POLICY)?;
                let latest = stored.as_ref().and_then(|stored| stored.file);
                let is_old =
                    is_shared && edited != latest && tx.has(&record_keys::policy_file(&file))?;
                for seen in latest.iter().chain([&file]) {
                    tx.put(record_keys::policy_file(seen), &true)?;
                }
                let is_kept = is_old || latest == Some(file);
                if let Some(Stored { id, .. }) = &stored
                    && !is_kept
                    && latest.is_some_and(|latest| ![latest, file].contains(&id.digest))
                {
                    tracing::warn!(
                        version = id.version,
                        "the config file's policy has changed, and replaces one that an admin activated. The console's \
                         Policy page still has that version"
                    );
                }
                match stored.filter(|_| is_kept) {
                    Some(stored) => {
                        cache.keep_if(tx.workspace(), policy, stored.id.digest);
                        cache.active(tx)
                    }
                    None => cache.activate(tx, policy, Actor::server(), Some(file)),
                }
            })
            .await
    }
}
