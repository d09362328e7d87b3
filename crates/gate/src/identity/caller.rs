//! The authenticated holder of a key, and what it may do and see.

use std::sync::Arc;

use wardkey_evidence::event::{Actor, Voucher};
use wardkey_ledger::{View, Workspace};
use wardkey_policy::{Permission, Role};

use crate::{GateError, Key, Result, record_keys};

/// The holder of a key. Only [`crate::Gate::authenticate`] makes one.
#[derive(Clone, Debug)]
pub struct Caller(Arc<(Workspace, Key)>);

impl Caller {
    pub(crate) fn new(workspace: Workspace, key: Key) -> Self {
        Self(Arc::new((workspace, key)))
    }

    /// The one workspace that the caller's key opens.
    pub fn workspace(&self) -> &Workspace {
        &self.0.0
    }

    /// The key that the caller holds.
    pub fn key(&self) -> &Key {
        &self.0.1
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

    /// The session for this caller's MCP requests that name none.
    pub fn mcp_session(&self) -> String {
        format!("mcp/{}", self.key().id)
    }

    /// The only agent whose actions this caller may see, if it may not see all.
    pub(crate) fn confined_to(&self) -> Option<&str> {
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
