//! The holder of a key.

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

    /// The one workspace that its key opens.
    pub fn workspace(&self) -> &Workspace {
        &self.0.0
    }

    /// Its key.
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

    /// How events name it.
    pub fn actor(&self) -> Actor {
        let Key { id, name, role, .. } = self.key();
        Actor {
            kind: role.actor_kind(),
            id: name.clone(),
            key: Some(id.clone()),
            vouched_by: Voucher::Server,
        }
    }

    /// The only agent whose actions this caller may see, if it may not see all.
    pub(crate) fn confined_to(&self) -> Option<&str> {
        (self.key().role == Role::Agent).then(|| self.name())
    }

    /// Every operation asks this of its own view, so nothing is recorded after a revocation.
    pub fn confirm(&self, view: &View<'_>) -> Result<()> {
        if view.has(&record_keys::key(&self.key().id))? {
            Ok(())
        } else {
            Err(GateError::Unauthenticated)
        }
    }
}
