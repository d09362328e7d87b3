//! Keys, each of which opens one workspace.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use wardkey_evidence::event::Actor;
use wardkey_evidence::passkey::Passkey;
use wardkey_evidence::{Hash, Timestamp};
use wardkey_ledger::{Index, Transaction, View, Workspace};
use wardkey_policy::record::{CompanyIdentity, NewKey, Notice};
use wardkey_policy::{PROVIDER_GROUP, Role};

use crate::notices::announce;
use crate::{Caller, GateError, Result, limits, record_keys};

/// How many live keys a workspace may have.
pub(crate) const MAX_KEYS: usize = 10_000;
const MAX_AGENTS: usize = 256;
/// For how long an expired key stays listed, before the server revokes it.
const EXPIRED_DAYS: u32 = 30;
const EXPIRING: &str = "key expiring";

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

    /// The workspace that the secret is for.
    pub fn workspace(&self) -> &Workspace {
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
    /// The only agents that the key may see and act on. Absent: all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agents: Option<BTreeSet<String>>,
    /// When the key stops working.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
    /// Present if only the company's provider opens the key. Its groups are those of the last sign-in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<CompanyIdentity>,
    /// Whether the provider has given the account no role since its last sign-in.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_suspended: bool,
    /// When the key was last used. Only a list of keys has this.
    #[serde(skip)]
    pub last_used_at: Option<Timestamp>,
    /// The hash of the key's secret.
    pub(crate) hash: Hash,
}

impl Key {
    pub(crate) fn has_expired(&self, view: &View<'_>) -> bool {
        self.expires_at.is_some_and(|end| end <= view.now())
    }

    /// The groups of the key's holder at the company's provider.
    pub fn groups(&self) -> &BTreeSet<String> {
        static NONE: BTreeSet<String> = BTreeSet::new();
        self.identity
            .as_ref()
            .map_or(&NONE, |identity| &identity.groups)
    }

    pub(crate) fn save(&self, tx: &mut Transaction<'_>) -> Result<()> {
        let record = record_keys::key(&self.id);
        let Some(end) = self.expires_at else {
            return Ok(tx.put(record, self)?);
        };
        let index = Index {
            status: EXPIRING.into(),
            owner: String::new(),
            due: Some(end.plus_days(EXPIRED_DAYS)),
        };
        Ok(tx.put_indexed(record, self, index)?)
    }
}

/// What a new key may do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "they are those of a key")]
pub struct Rights {
    pub role: Role,
    pub agents: Option<BTreeSet<String>>,
    pub expires_at: Option<Timestamp>,
}

impl From<Role> for Rights {
    fn from(role: Role) -> Self {
        Self {
            role,
            agents: None,
            expires_at: None,
        }
    }
}

impl Rights {
    /// Refuses rights that mean nothing.
    pub fn check(&self) -> Result<()> {
        let Some(agents) = &self.agents else {
            return Ok(());
        };
        if !matches!(self.role, Role::Reviewer | Role::Auditor | Role::Observer) {
            return Err(GateError::Invalid(
                "only a reviewer, an auditor or an observer can be limited to `agents`".to_owned(),
            ));
        }
        if agents.is_empty() {
            return Err(GateError::Invalid(
                "`agents` is empty; name some, or leave it out for all".to_owned(),
            ));
        }
        limits::count("agents", agents.len(), MAX_AGENTS)?;
        agents
            .iter()
            .try_for_each(|agent| limits::name("agents", agent))
    }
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
    rights: impl Into<Rights>,
    identity: Option<CompanyIdentity>,
    actor: Actor,
) -> Result<Key> {
    let Rights {
        role,
        agents,
        expires_at,
    } = rights.into();
    if name.starts_with(PROVIDER_GROUP) {
        return Err(GateError::Invalid(format!(
            "a name that starts with `{PROVIDER_GROUP}` stands for a group; choose another"
        )));
    }
    if expires_at.is_some_and(|end| end <= tx.now()) {
        return Err(GateError::Invalid(
            "`expires_at` has passed; give a time to come".to_owned(),
        ));
    }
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
        agents,
        expires_at,
        identity,
        is_suspended: false,
        last_used_at: None,
        hash,
    };
    key.save(tx)?;
    if role == Role::Agent {
        tx.put(record_keys::agent(&key.name), &true)?;
    }
    let made = NewKey {
        id: key.id.clone(),
        name: key.name.clone(),
        role,
        agents: key.agents.clone(),
        expires_at,
        identity: key
            .identity
            .as_ref()
            .map(|identity| identity.with_groups(|_| false)),
    };
    announce(tx, Notice::KeyCreated(Box::new(made)), actor, None)?;
    Ok(key)
}

/// Removes a live key, and gives the position of the event that says so.
pub(crate) fn revoke(tx: &mut Transaction<'_>, id: String, actor: Actor) -> Result<u64> {
    limits::count_down(tx, record_keys::KEY_COUNT)?;
    tx.remove(record_keys::key(&id));
    tx.remove(record_keys::key_use(&id));
    let (_, seq) = announce(tx, Notice::KeyRevoked { id }, actor, None)?;
    Ok(seq)
}

/// Whether the workspace has been given its first key, which is an admin's.
pub fn has_admin(view: &View<'_>) -> Result<bool> {
    Ok(view.has(record_keys::KEY_COUNT)?)
}
