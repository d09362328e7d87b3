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
        let cache = self.policies.clone();
        self.write(caller, Permission::Administer, move |tx, caller| {
            cache.activate(tx, policy, caller.actor(), None)
        })
        .await
    }

    /// Makes the config file's policy govern the default workspace, unless the file says what it
    /// said last time. So a restart does not undo a later [`Self::activate`].
    pub async fn follow_file(&self, policy: Policy) -> Result<ActivePolicy> {
        let (cache, file) = (self.policies.clone(), Some(policy.digest()));
        self.ledger
            .write(&Workspace::default(), move |tx| match tx.get::<Stored>(names::POLICY)? {
                Some(stored) if stored.file == file => {
                    cache.keep_if(tx.workspace(), policy, stored.id.digest);
                    cache.active(tx)
                }
                _ => cache.activate(tx, policy, Actor::server(), file),
            })
            .await
    }

    /// The policy that governs the caller's workspace.
    pub async fn policy(&self, caller: &Caller) -> Result<ActivePolicy> {
        let cache = self.policies.clone();
        self.read(caller, Permission::ReadAll, move |view, _| cache.active(view)).await
    }
}

/// The last policy compiled for each workspace. It is used only if its digest is the active one's.
#[derive(Clone, Default)]
pub(crate) struct PolicyCache(Arc<Mutex<HashMap<Workspace, Arc<Policy>>>>);

impl PolicyCache {
    pub(crate) fn active(&self, view: &View<'_>) -> Result<ActivePolicy> {
        let Stored { id, seq, .. } =
            view.get(names::POLICY)?.ok_or_else(|| GateError::damaged("no policy is active"))?;
        let cached = self.lock().get(view.workspace()).filter(|policy| policy.digest() == id.digest).cloned();
        let compile =
            || self.keep_if(view.workspace(), Policy::from_json(view.private(seq).ok()??).ok()?, id.digest);
        let policy =
            cached.or_else(compile).ok_or_else(|| GateError::damaged("the active policy cannot be read"))?;
        Ok(ActivePolicy { id, policy, seq })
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
                let id =
                    PolicyId { version: before.as_ref().map_or(1, |before| before.id.version + 1), digest };
                (
                    id,
                    announce(tx, Notice::PolicyActivated(id), actor, Some(Private::lasting(policy.json())?))?
                        .1,
                )
            }
        };
        tx.put(
            names::POLICY.to_owned(),
            &Stored { id, seq, file: file.or(before.and_then(|before| before.file)) },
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
