//! Which policy governs a workspace. The ledger says; memory only saves compiling it again.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use wardkey_evidence::Hash;
use wardkey_evidence::event::Actor;
use wardkey_ledger::{Private, Transaction, View, Workspace};
use wardkey_policy::record::{Notice, PolicyId};
use wardkey_policy::{Permission, Policy};

use crate::notice::announce;
use crate::{Caller, Gate, GateError, Result, names};

/// A workspace's policy of the moment.
#[derive(Clone)]
pub struct ActivePolicy {
    /// Its version and digest.
    pub id: PolicyId,
    /// The policy.
    pub policy: Arc<Policy>,
    /// Where its activation is.
    pub(crate) seq: u64,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    id: PolicyId,
    seq: u64,
    /// The digest of the config file as it was last seen.
    file: Option<Hash>,
}

impl Gate {
    /// Makes `policy` govern the caller's workspace. If it already does, nothing is recorded.
    pub async fn activate(&self, caller: &Caller, policy: Policy) -> Result<ActivePolicy> {
        let (cache, digest, is_shared) = (
            self.policies.clone(),
            policy.digest(),
            self.ledger.is_shared(),
        );
        self.write(caller, Permission::Administer, move |tx, caller| {
            // A cluster that goes back to an earlier file follows the edits of that one.
            let file = (is_shared && tx.has(&names::policy_file(&digest))?).then_some(digest);
            cache.activate(tx, policy, caller.actor(), file)
        })
        .await
    }

    /// Makes the config file's policy govern the default workspace, unless the file says what it said last time. So a
    /// restart does not undo a later [`Self::activate`].
    ///
    /// Each node of a cluster has its own file. One that the ledger has left behind is taken again only if it is an edit of
    /// the latest, whose digest is `edited`. So neither a node that starts with an old file nor one that is late to see
    /// a change takes the policy back.
    pub async fn follow_file(&self, policy: Policy, edited: Option<Hash>) -> Result<ActivePolicy> {
        let (cache, file, is_shared) = (
            self.policies.clone(),
            policy.digest(),
            self.ledger.is_shared(),
        );
        self.ledger
            .write(&Workspace::default(), move |tx| {
                let stored = tx.get::<Stored>(names::POLICY)?;
                let latest = stored.as_ref().and_then(|stored| stored.file);
                let is_old = is_shared && edited != latest && tx.has(&names::policy_file(&file))?;
                for seen in latest.iter().chain([&file]) {
                    tx.put(names::policy_file(seen), &true)?;
                }
                match stored.filter(|_| is_old || latest == Some(file)) {
                    Some(stored) => {
                        cache.keep_if(tx.workspace(), policy, stored.id.digest);
                        cache.active(tx)
                    }
                    None => cache.activate(tx, policy, Actor::server(), Some(file)),
                }
            })
            .await
    }

    /// The version of the default workspace's policy, which another node may have changed.
    pub async fn policy_version(&self) -> Result<u32> {
        let stored = self
            .ledger
            .read(&Workspace::default(), |view| {
                view.get::<Stored>(names::POLICY)
            })
            .await?;
        Ok(stored.map_or(0, |stored| stored.id.version))
    }

    /// The policy that governs the caller's workspace.
    pub async fn policy(&self, caller: &Caller) -> Result<ActivePolicy> {
        let cache = self.policies.clone();
        self.read(caller, Permission::ReadAll, move |view, _| {
            cache.active(view)
        })
        .await
    }
}

/// The last policy compiled for each workspace. It is used only if its digest is the active one's.
#[derive(Clone, Default)]
pub(crate) struct PolicyCache(Arc<Mutex<HashMap<Workspace, Arc<Policy>>>>);

impl PolicyCache {
    pub(crate) fn active(&self, view: &View<'_>) -> Result<ActivePolicy> {
        let Stored { id, seq, .. } = view
            .get(names::POLICY)?
            .ok_or_else(|| GateError::damaged("no policy is active"))?;
        let cached = self
            .lock()
            .get(view.workspace())
            .filter(|policy| policy.digest() == id.digest)
            .cloned();
        let compile =
            |json| self.keep_if(view.workspace(), Policy::from_json(json).ok()?, id.digest);
        let policy = if cached.is_some() {
            cached
        } else {
            view.private(seq)?.and_then(compile)
        };
        let policy =
            policy.ok_or_else(|| GateError::damaged("the active policy cannot be read"))?;
        Ok(ActivePolicy { id, policy, seq })
    }

    /// The one that was active when this process last looked.
    pub(crate) fn last(&self, workspace: &Workspace) -> Option<Arc<Policy>> {
        self.lock().get(workspace).cloned()
    }

    pub(crate) fn activate(
        &self,
        tx: &mut Transaction<'_>,
        policy: Policy,
        actor: Actor,
        file: Option<Hash>,
    ) -> Result<ActivePolicy> {
        let (before, digest) = (tx.get::<Stored>(names::POLICY)?, policy.digest());
        let (id, seq) = match &before {
            Some(before) if before.id.digest == digest => (before.id, before.seq),
            _ => {
                let id = PolicyId {
                    version: before.as_ref().map_or(1, |before| before.id.version + 1),
                    digest,
                };
                (
                    id,
                    announce(
                        tx,
                        Notice::PolicyActivated(id),
                        actor,
                        Some(Private::lasting(policy.json())?),
                    )?
                    .1,
                )
            }
        };
        tx.put(
            names::POLICY.to_owned(),
            &Stored {
                id,
                seq,
                file: file.or(before.and_then(|before| before.file)),
            },
        )?;
        self.keep_if(tx.workspace(), policy, digest);
        self.active(tx)
    }

    fn keep_if(&self, workspace: &Workspace, policy: Policy, digest: Hash) -> Option<Arc<Policy>> {
        let policy = Some(Arc::new(policy)).filter(|policy| policy.digest() == digest)?;
        self.lock().insert(workspace.clone(), Arc::clone(&policy));
        Some(policy)
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Workspace, Arc<Policy>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
