//! The authenticated holder of a key, and what it may do and see.

use std::sync::Arc;

use tokio::sync::watch;
use wardkey_evidence::Hash;
use wardkey_evidence::event::{Actor, Voucher};
use wardkey_ledger::{Priority, Requester, View, Workspace};
use wardkey_policy::{Permission, Role};
use wardkey_shares::Holder;

use crate::{GateError, Key, Result, record_keys};

/// The holder of a key. Only [`crate::Gate::authenticate`] makes one.
#[derive(Clone, Debug)]
pub struct Caller(Arc<Identity>);

#[derive(Debug)]
struct Identity {
    workspace: Workspace,
    key: Key,
    requester: Requester,
    is_revoked: watch::Sender<bool>,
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
        Self(Arc::new(Identity {
            requester: Requester::new(workspace.clone(), &key.id),
            workspace,
            key,
            is_revoked: watch::Sender::default(),
        }))
    }

    /// Whose share of the server the caller's requests count toward.
    pub fn holder(&self) -> &Holder {
        self.0.requester.holder()
    }

    pub(crate) fn requester(&self, priority: Priority) -> Requester {
        self.0.requester.clone().with(priority)
    }

    /// Waits until this process learns that the caller's key is revoked.
    pub async fn revoked(&self) {
        let _ = self
            .0
            .is_revoked
            .subscribe()
            .wait_for(|is_revoked| *is_revoked)
            .await;
    }

    pub(crate) fn mark_revoked(&self) {
        self.0.is_revoked.send_replace(true);
    }

    /// Whether a request of the caller's is waiting in [`Self::revoked`].
    pub(crate) fn is_active(&self) -> bool {
        self.0.is_revoked.receiver_count() > 0
    }

    /// The one workspace that the caller's key opens.
    pub fn workspace(&self) -> &Workspace {
        &self.0.workspace
    }

    /// The key that the caller holds.
    pub fn key(&self) -> &Key {
        &self.0.key
    }

    /// Refuses a caller whose role lacks `permission`.
    pub fn require(&self, permission: Permission) -> Result<()> {
        let role = self.key().role;
        if role.may(permission) {
            Ok(())
        } else {
            Err(GateError::Forbidden(role, permission))
        }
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
            Some(name) => format!("mcp/{id}/{:.32}", Hash::of(name)),
            None => format!("mcp/{id}"),
        }
    }

    /// The only agent whose actions this caller may see, if it may not see all.
    pub fn confined_to(&self) -> Option<&str> {
        (self.key().role == Role::Agent).then(|| self.name())
    }

    /// Refuses a caller whose key has been revoked. Every operation checks this in its own view, so
    /// nothing is recorded after a revocation.
    pub fn confirm(&self, view: &View<'_>) -> Result<()> {
        if view.has(&record_keys::key(&self.key().id))? {
            Ok(())
        } else {
            Err(GateError::Unauthenticated)
        }
    }
}
