//! Keys, each of which opens one workspace.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use wardkey_evidence::event::Actor;
use wardkey_evidence::passkey::Passkey;
use wardkey_evidence::{Hash, Timestamp};
use wardkey_ledger::{Transaction, View, Workspace};
use wardkey_policy::Role;
use wardkey_policy::record::Notice;

use crate::notices::announce;
use crate::{Caller, Result, limits, record_keys};

/// How many live keys a workspace may have.
pub(crate) const MAX_KEYS: usize = 10_000;

/// A key as its holder has it: `wk_WORKSPACE_RANDOM`. With 256 random bits, a plain hash is enough
/// to store it by.
pub struct Secret {
    pub(crate) workspace: Workspace,
    text: String,
}

impl Secret {
    /// Makes a new secret, which opens nothing until it is enrolled.
    pub fn generate(workspace: Workspace) -> Result<Self> {
        Ok(Self {
            text: format!("wk_{workspace}_{}", wardkey_ledger::random()?),
            workspace,
        })
    }

    /// Reads a secret, if `text` has the right form. The key need not exist.
    pub fn parse(text: &str) -> Option<Self> {
        let (workspace, random) = text.strip_prefix("wk_")?.rsplit_once('_')?;
        random.parse::<Hash>().ok()?;
        Some(Self {
            workspace: workspace.parse().ok()?,
            text: text.to_owned(),
        })
    }

    /// The secret's text, to hand to its holder.
    pub fn expose(&self) -> &str {
        &self.text
    }

    pub(crate) fn workspace(&self) -> &Workspace {
        &self.workspace
    }

    pub(crate) fn hash(&self) -> Hash {
        Hash::of(&self.text)
    }

    pub(crate) fn id(&self) -> String {
        id_of(&self.hash())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Secret({})", self.id())
    }
}

/// A live key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Key {
    /// The id by which events name the key.
    pub id: String,
    /// The holder's name. Agent keys of one name are one agent, so a key can be replaced.
    pub name: String,
    /// What the key may do.
    pub role: Role,
    /// When the key was made.
    pub created_at: Timestamp,
    /// Present if the key is a person's account, which no secret opens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account: Option<Account>,
    /// The hash of the key's secret.
    pub(crate) hash: Hash,
}

/// What makes a key a person's account.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Account {
    /// The one passkey that opens the account.
    pub passkey: Passkey,
    /// The position of the account's `passkey_enrolled` event.
    pub(crate) enrolment: u64,
}

/// A cache of callers by the hash of their secret, which saves a read for each request. It cannot
/// keep a revoked key alive: see [`Caller::confirm`].
#[derive(Default)]
pub(crate) struct KnownCallers(Mutex<HashMap<Hash, Caller>>);

impl KnownCallers {
    pub(crate) fn lock(&self) -> MutexGuard<'_, HashMap<Hash, Caller>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The id of the key whose secret has this hash.
pub(crate) fn id_of(hash: &Hash) -> String {
    format!("key_{hash:.20}")
}

/// Records the key whose secret has this hash.
pub(crate) fn enrol(
    tx: &mut Transaction<'_>,
    hash: Hash,
    name: String,
    role: Role,
    actor: Actor,
) -> Result<Key> {
    limits::count_up(
        tx,
        record_keys::KEY_COUNT,
        MAX_KEYS,
        "live keys in a workspace",
    )?;
    let key = Key {
        id: id_of(&hash),
        name,
        role,
        created_at: tx.now(),
        account: None,
        hash,
    };
    tx.put(record_keys::key(&key.id), &key)?;
    if role == Role::Agent {
        tx.put(record_keys::agent(&key.name), &true)?;
    }
    announce(
        tx,
        Notice::KeyCreated {
            id: key.id.clone(),
            name: key.name.clone(),
            role,
        },
        actor,
        None,
    )?;
    Ok(key)
}

/// Whether the workspace has been given its first key, which is an admin's.
pub fn has_admin(view: &View<'_>) -> Result<bool> {
    Ok(view.has(record_keys::KEY_COUNT)?)
}
