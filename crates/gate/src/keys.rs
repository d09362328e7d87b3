//! Keys, each of which opens one workspace.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use wardkey_evidence::event::Actor;
use wardkey_evidence::{Hash, Timestamp};
use wardkey_ledger::{Transaction, Workspace};
use wardkey_policy::record::Notice;
use wardkey_policy::{Permission, Role};

use crate::notice::announce;
use crate::{Account, Caller, Gate, GateError, Result, limits, names};

pub(crate) const MAX_KEYS: usize = 10_000;
const PLAYGROUND: &str = "console playground";

/// A key as its holder has it: `wk_WORKSPACE_RANDOM`. With 256 random bits, a plain hash is enough
/// to store it by.
pub struct Secret {
    workspace: Workspace,
    text: String,
}

impl Secret {
    /// A new one, which opens nothing until it is enrolled.
    pub fn generate(workspace: Workspace) -> Result<Self> {
        Ok(Self {
            text: format!("wk_{workspace}_{}", wardkey_ledger::random()?),
            workspace,
        })
    }

    /// Reads one that has the right form.
    pub fn parse(text: &str) -> Option<Self> {
        let (workspace, random) = text.strip_prefix("wk_")?.rsplit_once('_')?;
        random.parse::<Hash>().ok()?;
        Some(Self {
            workspace: workspace.parse().ok()?,
            text: text.to_owned(),
        })
    }

    /// The text to hand to its holder.
    pub fn expose(&self) -> &str {
        &self.text
    }

    pub(crate) fn workspace(&self) -> &Workspace {
        &self.workspace
    }

    pub(crate) fn hash(&self) -> Hash {
        Hash::of(&self.text)
    }

    fn id(&self) -> String {
        id_of(&self.hash())
    }
}

pub(crate) fn id_of(hash: &Hash) -> String {
    format!("key_{hash:.20}")
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Secret({})", self.id())
    }
}

/// A live key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Key {
    /// Names it in events.
    pub id: String,
    /// Its holder. Agent keys of one name are one agent, so a key can be replaced.
    pub name: String,
    /// What it may do.
    pub role: Role,
    /// When it was made.
    pub created_at: Timestamp,
    /// Present if it is a person's account, which no secret opens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account: Option<Account>,
    hash: Hash,
}

/// Saves a read for each request. It cannot keep a revoked key alive: see [`Caller::confirm`].
#[derive(Default)]
pub(crate) struct KnownCallers(Mutex<HashMap<Hash, Caller>>);

impl KnownCallers {
    fn lock(&self) -> MutexGuard<'_, HashMap<Hash, Caller>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Gate {
    /// Finds the holder of a key.
    pub async fn authenticate(&self, secret: &str) -> Result<Caller> {
        let secret = Secret::parse(secret).ok_or(GateError::Unauthenticated)?;
        let hash = secret.hash();
        if let Some(caller) = self.callers.lock().get(&hash) {
            return Ok(caller.clone());
        }
        let record = names::key(&secret.id());
        let key = self
            .ledger
            .read(&secret.workspace, move |view| view.get::<Key>(&record))
            .await?;
        let caller = Caller::new(
            secret.workspace,
            key.filter(|key| key.hash == hash)
                .ok_or(GateError::Unauthenticated)?,
        );
        let mut known = self.callers.lock();
        if known.len() >= MAX_KEYS {
            known.clear();
        }
        known.insert(hash, caller.clone());
        Ok(caller)
    }

    /// Enrols the operator's admin key, unless it has been before: a revoked one stays revoked.
    pub async fn enrol_operator(&self, secret: Secret) -> Result<()> {
        self.ledger
            .write(&Workspace::default(), move |tx| {
                let marker = names::operator(&secret.id());
                if !tx.has(&marker)? {
                    tx.put(marker, &true)?;
                    enrol(
                        tx,
                        secret.hash(),
                        "admin".to_owned(),
                        Role::Admin,
                        Actor::server(),
                    )?;
                }
                Ok(())
            })
            .await
    }

    /// Makes a key for the caller's workspace. Its secret is not kept.
    pub async fn create_key(
        &self,
        caller: &Caller,
        name: String,
        role: Role,
    ) -> Result<(Key, Secret)> {
        limits::name("name", &name)?;
        let secret = Secret::generate(caller.workspace().clone())?;
        self.write(caller, Permission::Administer, move |tx, caller| {
            Ok((
                enrol(tx, secret.hash(), name, role, caller.actor())?,
                secret,
            ))
        })
        .await
    }

    /// The agent as which a reviewer tries a pipeline. Nobody has its secret. What it asks of a model is
    /// budgeted and recorded like any agent's.
    pub async fn playground(&self, caller: &Caller) -> Result<Caller> {
        self.write(caller, Permission::TryPipelines, |tx, _| {
            let known = tx
                .get::<String>(names::PLAYGROUND)?
                .map(|id| tx.get(&names::key(&id)))
                .transpose()?
                .flatten();
            let make = || {
                enrol(
                    tx,
                    wardkey_ledger::random()?,
                    PLAYGROUND.to_owned(),
                    Role::Agent,
                    Actor::server(),
                )
            };
            let key: Key = known.map_or_else(make, Ok)?;
            tx.put(names::PLAYGROUND.to_owned(), &key.id)?;
            Ok(Caller::new(tx.workspace().clone(), key))
        })
        .await
    }

    /// Revokes a key. The chain keeps its history.
    pub async fn revoke_key(&self, caller: &Caller, id: String) -> Result<Key> {
        let write = self.write(caller, Permission::Administer, move |tx, caller| {
            if id == caller.key().id {
                return Err(GateError::Conflict(
                    "a key may not revoke itself, lest no admin be left; use another admin key"
                        .to_owned(),
                ));
            }
            let key = tx.get::<Key>(&names::key(&id))?;
            let key = key.ok_or(GateError::NotFound(
                "there is no such live key; `wardkey key list` shows their ids",
            ))?;
            limits::count_down(tx, names::KEY_COUNT)?;
            tx.remove(names::key(&id));
            announce(tx, Notice::KeyRevoked { id }, caller.actor(), None)?;
            Ok(key)
        });
        write
            .await
            .inspect(|key| drop(self.callers.lock().remove(&key.hash)))
    }

    /// The workspace's live keys, oldest first.
    pub async fn keys(&self, caller: &Caller) -> Result<Vec<Key>> {
        let mut keys: Vec<Key> = self
            .read(caller, Permission::Audit, |view, _| {
                Ok(view.under(names::KEYS, MAX_KEYS)?)
            })
            .await?;
        keys.sort_by_key(|key| key.created_at);
        Ok(keys)
    }
}

/// Records the key whose secret has this hash.
pub(crate) fn enrol(
    tx: &mut Transaction<'_>,
    hash: Hash,
    name: String,
    role: Role,
    actor: Actor,
) -> Result<Key> {
    limits::count_up(tx, names::KEY_COUNT, MAX_KEYS, "live keys in a workspace")?;
    let key = Key {
        id: id_of(&hash),
        name,
        role,
        created_at: tx.now(),
        account: None,
        hash,
    };
    tx.put(names::key(&key.id), &key)?;
    if role == Role::Agent {
        tx.put(names::agent(&key.name), &true)?;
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
