//! Which policy governs a workspace. The ledger decides that; the cache only saves compiling the
//! policy again.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use wardkey_evidence::Hash;
use wardkey_evidence::event::Actor;
use wardkey_ledger::{Private, Transaction, View, Workspace};
use wardkey_policy::Policy;
use wardkey_policy::record::{Notice, PolicyId};

use crate::notices::announce;
use crate::{GateError, Result, record_keys};

/// The policy that governs a workspace now.
#[derive(Clone)]
pub struct ActivePolicy {
    /// The policy's version and digest.
    pub id: PolicyId,
    /// The compiled policy.
    pub policy: Arc<Policy>,
    /// The digest of the policy in the server's config file, if that governs this workspace and is
    /// another policy.
    pub other_in_file: Option<Hash>,
    /// The position of the event that activated the policy.
    pub(crate) seq: u64,
}

/// The record that says which policy is active.
#[derive(Serialize, Deserialize)]
pub(crate) struct Stored {
    pub(crate) id: PolicyId,
    seq: u64,
    /// The digest of the config file as it was last seen.
    pub(crate) file: Option<Hash>,
}

/// The last policy compiled for each workspace. It is used only if its digest is the active one's.
#[derive(Clone, Default)]
pub struct PolicyCache(Arc<Mutex<HashMap<Workspace, Arc<Policy>>>>);

impl PolicyCache {
    /// The policy that is active in `view`. It is compiled only if the cache does not have it.
    pub fn active(&self, view: &View<'_>) -> Result<ActivePolicy> {
        let Stored { id, seq, file } = view
            .get(record_keys::POLICY)?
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
        Ok(ActivePolicy {
            id,
            policy,
            other_in_file: file.filter(|file| *file != id.digest),
            seq,
        })
    }

    /// The policy that was active when this process last looked. It may be out of date.
    pub(crate) fn last(&self, workspace: &Workspace) -> Option<Arc<Policy>> {
        self.lock().get(workspace).cloned()
    }

    /// Makes `policy` the active one. Only a changed policy gets a new version and an event.
    /// `file`, if given, replaces the stored digest of the config file.
    pub(crate) fn activate(
        &self,
        tx: &mut Transaction<'_>,
        policy: Policy,
        actor: Actor,
        file: Option<Hash>,
    ) -> Result<ActivePolicy> {
        let before = tx.get::<Stored>(record_keys::POLICY)?;
        let digest = policy.digest();
        let (id, seq) = match &before {
            Some(before) if before.id.digest == digest => (before.id, before.seq),
            _ => {
                let id = PolicyId {
                    version: before.as_ref().map_or(1, |before| before.id.version + 1),
                    digest,
                };
                let private = Private::lasting(policy.json())?;
                let (_, seq) = announce(tx, Notice::PolicyActivated(id), actor, Some(private))?;
                (id, seq)
            }
        };
        tx.put(
            record_keys::POLICY.to_owned(),
            &Stored {
                id,
                seq,
                file: file.or(before.and_then(|before| before.file)),
            },
        )?;
        self.keep_if(tx.workspace(), policy, digest);
        self.active(tx)
    }

    /// Caches and returns `policy` if it has this digest.
    pub(crate) fn keep_if(
        &self,
        workspace: &Workspace,
        policy: Policy,
        digest: Hash,
    ) -> Option<Arc<Policy>> {
        if policy.digest() != digest {
            return None;
        }
        let policy = Arc::new(policy);
        self.lock().insert(workspace.clone(), Arc::clone(&policy));
        Some(policy)
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Workspace, Arc<Policy>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
