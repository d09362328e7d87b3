//! The only way from a request to a workspace's state.

use axum::http::StatusCode;
use wardkey_gate::has_admin;
use wardkey_ledger::{Prefetch, Snapshot, Transaction, Workspace};

use crate::access::Access;
use crate::scope::Scope;
use crate::tally::Tally;
use crate::write_context::WriteContext;
use crate::{DecisionId, Door, Error, Result, record_keys};

/// A workspace, for somebody who has been found to have a scope in it.
pub(crate) struct WorkspaceAccess<'a> {
    pub(crate) door: &'a Door,
    pub(crate) access: &'a Access,
    pub(crate) workspace: Workspace,
}

impl Door {
    pub(crate) fn workspace_access<'a>(
        &'a self,
        access: &'a Access,
        scope: Scope,
        workspace: Workspace,
    ) -> Result<WorkspaceAccess<'a>> {
        access.require(scope)?;
        match access.workspace() {
            Some(own) if *own != workspace => Err(Error::new(
                StatusCode::FORBIDDEN,
                format_args!(
                    "this key opens the workspace `{own}` and no other; give the client that as its workspace id"
                ),
            )),
            _ => Ok(WorkspaceAccess {
                door: self,
                access,
                workspace,
            }),
        }
    }

    /// For managing keys. The operator may do that in a workspace that has no admin of the gate's, which is how one
    /// that this door made gets its first key.
    pub(crate) async fn key_access<'a>(
        &'a self,
        access: &'a Access,
        workspace: Workspace,
    ) -> Result<WorkspaceAccess<'a>> {
        if access.is_operator() && !self.ledger.read(&workspace, |view| has_admin(view)).await? {
            return Ok(WorkspaceAccess {
                door: self,
                access,
                workspace,
            });
        }
        self.workspace_access(access, Scope::Admin, workspace)
    }

    /// The workspace that a decision is in, if it is anywhere.
    pub(crate) async fn access_to_decision<'a>(
        &'a self,
        access: &'a Access,
        scope: Scope,
        id: &DecisionId,
    ) -> Result<WorkspaceAccess<'a>> {
        access.require(scope)?;
        if let Some(own) = access.workspace().filter(|own| id.may_be_in(own)) {
            return self.workspace_access(access, scope, own.clone());
        }
        for workspace in self
            .ledger
            .workspaces()
            .await?
            .into_iter()
            .filter(|own| id.may_be_in(own))
        {
            let key = record_keys::decision(id);
            if self
                .ledger
                .read(&workspace, move |view| view.has(&key))
                .await?
            {
                return self.workspace_access(access, scope, workspace);
            }
        }
        Err(DecisionId::not_found())
    }
}

impl WorkspaceAccess<'_> {
    /// Makes the workspace if it does not exist, as one that a key opens does.
    pub(crate) async fn founded(self) -> Result<Self> {
        if self.access.workspace() != Some(&self.workspace) {
            self.door
                .gate
                .for_admins()
                .found_workspace(&self.workspace)
                .await?;
        }
        Ok(self)
    }

    pub(crate) async fn read<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Snapshot<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.door.ledger.read(&self.workspace, job).await
    }

    pub(crate) async fn write<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Transaction<'_>, &WriteContext) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (ledger, is_strict) = (&self.door.ledger, self.door.settings().strict);
        let context = WriteContext {
            access: self.access.clone(),
            is_strict,
            tagger: ledger.tagger(&self.workspace),
        };
        let write = ledger.write(&self.workspace, move |tx| {
            if tx.size() == 0 {
                return Err(Error::not_found("there is no such workspace; check its id"));
            }
            context.access.confirm(tx)?;
            job(tx, &context)
        });
        write.await
    }

    /// Counts a read. Nobody waits for that, so evidence stays readable when the disk is full.
    pub(crate) fn count(&self, change: fn(&mut Tally)) {
        let job = move |tx: &mut Transaction<'_>| {
            if tx.size() > 0 {
                Tally::update(tx, change).map(drop)
            } else {
                Ok(())
            }
        };
        let _ = self
            .door
            .ledger
            .queue(&self.workspace, Prefetch::default(), job);
    }
}
