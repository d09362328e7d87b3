//! The authenticated holder of a key, and what it may do and see.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use tokio::sync::watch;
use wardkey_evidence::Hash;
use wardkey_evidence::event::{Actor, Voucher};
use wardkey_ledger::{Priority, Requester, View, Workspace};
use wardkey_policy::{Permission, Role};
use wardkey_shares::Holder;

use crate::{GateError, Key, Result, record_keys};

/// How the name of each default session of MCP requests starts.
pub(crate) const MCP_SESSIONS: &str = "mcp/";

/// The holder of a key. Only [`crate::Gate::authenticate`] makes one.
#[derive(Clone, Debug)]
pub struct Caller {
    identity: Arc<Identity>,
    end_user: Option<Arc<VerifiedUser>>,
}

/// The end user that a caller's token names. The caller acts for nobody else.
#[derive(Debug)]
pub(crate) struct VerifiedUser {
    pub(crate) name: String,
    /// The user's tag across sessions.
    pub(crate) tag: Hash,
    pub(crate) issuer: String,
    /// Whether the token stays with a host, and out of its user's hands.
    pub(crate) is_with_host: bool,
}

#[derive(Debug)]
struct Identity {
    workspace: Workspace,
    key: Key,
    requester: Requester,
    is_revoked: watch::Sender<bool>,
    /// When the key was last used, if that is not on record yet.
    used_at: Mutex<Option<Instant>>,
}

/// People stop and settle what agents start, so their writes have the ledger's reserve.
impl From<&Caller> for Requester {
    fn from(caller: &Caller) -> Self {
        let priority = match caller.key().role {
            Role::Agent => Priority::Ordinary,
            _ => Priority::Reserved,
        };
        caller.requester(priority)
    }
}

impl Caller {
    pub(crate) fn new(workspace: Workspace, key: Key) -> Self {
        let identity = Arc::new(Identity {
            requester: Requester::new(workspace.clone(), &key.id),
            workspace,
            key,
            is_revoked: watch::Sender::default(),
            used_at: Mutex::default(),
        });
        Self {
            identity,
            end_user: None,
        }
    }

    pub(crate) fn for_user(self, end_user: Option<VerifiedUser>) -> Self {
        Self {
            end_user: end_user.map(Arc::new),
            ..self
        }
    }

    pub(crate) fn verified_user(&self) -> Option<&VerifiedUser> {
        self.end_user.as_deref()
    }

    /// The name of the end user that the caller's token names.
    pub fn verified_end_user(&self) -> Option<&str> {
        self.verified_user().map(|user| user.name.as_str())
    }

    /// Refuses a token that its end user may hold, for something that only a host may do.
    pub fn require_host(&self, what: &'static str) -> Result<()> {
        match self.verified_user() {
            Some(user) if !user.is_with_host => Err(GateError::NotHost(what)),
            _ => Ok(()),
        }
    }

    /// The end user of a request that gives the name `stated`. It may not contradict a token.
    pub fn end_user(&self, stated: Option<String>) -> Result<Option<String>> {
        match (self.verified_end_user(), stated) {
            (Some(verified), Some(stated)) if verified != stated => Err(GateError::OtherEndUser),
            (verified, stated) => Ok(verified.map(str::to_owned).or(stated)),
        }
    }

    /// Sets when the key was last used, and gives the time that it had.
    pub(crate) fn replace_use(&self, at: Option<Instant>) -> Option<Instant> {
        let mut used_at = self
            .identity
            .used_at
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut used_at, at)
    }

    /// Whose share of the server the caller's requests count toward.
    pub fn holder(&self) -> &Holder {
        self.identity.requester.holder()
    }

    pub(crate) fn requester(&self, priority: Priority) -> Requester {
        self.identity.requester.clone().with(priority)
    }

    /// Waits until this process learns that the caller's key is revoked.
    pub async fn revoked(&self) {
        let _ = self
            .identity
            .is_revoked
            .subscribe()
            .wait_for(|is_revoked| *is_revoked)
            .await;
    }

    pub(crate) fn mark_revoked(&self) {
        self.identity.is_revoked.send_replace(true);
    }

    /// Whether a request of the caller's is waiting in [`Self::revoked`].
    pub(crate) fn is_active(&self) -> bool {
        self.identity.is_revoked.receiver_count() > 0
    }

    /// The one workspace that the caller's key opens.
    pub fn workspace(&self) -> &Workspace {
        &self.identity.workspace
    }

    /// The key that the caller holds.
    pub fn key(&self) -> &Key {
        &self.identity.key
    }

    /// Refuses a caller who lacks `permission`.
    pub fn require(&self, permission: Permission) -> Result<()> {
        let Key { role, agents, .. } = self.key();
        if !role.may(permission) {
            Err(GateError::Forbidden(*role, permission))
        } else if agents.is_some() && !permission.is_by_agent() {
            Err(GateError::Limited(permission))
        } else {
            Ok(())
        }
    }

    /// Whether the caller has `permission`.
    pub fn may(&self, permission: Permission) -> bool {
        self.require(permission).is_ok()
    }

    pub(crate) fn name(&self) -> &str {
        &self.key().name
    }

    /// The caller as events name it.
    pub fn actor(&self) -> Actor {
        let Key { id, name, role, .. } = self.key();
        Actor {
            kind: role.actor_kind(),
            id: name.clone(),
            key: Some(id.clone()),
            vouched_by: Voucher::Server,
        }
    }

    /// The session for this caller's MCP requests that name none. Each end user has their own.
    pub fn mcp_session(&self, end_user: Option<&str>) -> String {
        let id = &self.key().id;
        match end_user {
            Some(name) => format!("{MCP_SESSIONS}{id}/{:.32}", Hash::of(name)),
            None => format!("{MCP_SESSIONS}{id}"),
        }
    }

    /// The only agents whose actions this caller may see, if it may not see all.
    pub fn confined_to(&self) -> Option<BTreeSet<String>> {
        match self.key().role {
            Role::Agent => Some(BTreeSet::from([self.name().to_owned()])),
            _ => self.key().agents.clone(),
        }
    }

    /// Whether the caller may see what the agent of this name does.
    pub fn sees_agent(&self, agent: &str) -> bool {
        match self.key().role {
            Role::Agent => self.name() == agent,
            _ => self
                .key()
                .agents
                .as_ref()
                .is_none_or(|agents| agents.contains(agent)),
        }
    }

    /// Refuses a caller whose key has been revoked, has expired or has other rights now. Every operation checks this in its
    /// own view, so nothing is recorded after that.
    pub fn confirm(&self, view: &View<'_>) -> Result<()> {
        let key = self.key();
        let record = record_keys::key(&key.id);
        // Only the company's provider changes a key's rights.
        let is_live = match key.identity {
            Some(_) => view.get::<Key>(&record)?.is_some_and(|now| {
                !now.is_suspended && (now.role, &now.agents) == (key.role, &key.agents)
            }),
            None => view.has(&record)?,
        };
        if is_live && !key.has_expired(view) {
            Ok(())
        } else {
            Err(GateError::Unauthenticated)
        }
    }
}
