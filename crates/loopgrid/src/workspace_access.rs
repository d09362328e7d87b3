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
    /// Opens `workspace`, if `access` has `scope` and is not bound to another workspace.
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

    /// Opens a workspace for managing its keys, which needs the admin scope. The operator may also
    /// open any workspace that has no admin of the gate's, which is how a workspace that this door
    /// made gets its first key.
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

    /// Finds the workspace that holds a decision, and opens it. The key's own workspace is opened
    /// without a search if it fits the id's hint.
    pub(crate) async fn access_to_decision<'a>(
        &'a self,
        access: &'a Access,
        scope: Scope,
        id: &DecisionId,
    ) -> Result<WorkspaceAccess<'a>> {
        access.require(scope)?;
        if let Some(workspace) = access
            .workspace()
            .filter(|workspace| id.may_be_in(workspace))
        {
            return self.workspace_access(access, scope, workspace.clone());
        }
        for workspace in self.ledger.workspaces().await? {
            if !id.may_be_in(&workspace) {
                continue;
            }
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
    /// Makes the workspace if it does not exist. A key's own workspace always exists.
    pub(crate) async fn create_if_missing(self) -> Result<Self> {
        if self.access.workspace() != Some(&self.workspace) {
            self.door
                .gate
                .for_admins()
                .ensure_workspace(&self.workspace)
                .await?;
        }
        Ok(self)
    }

    /// Runs `job` on a snapshot of the workspace.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Snapshot<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.door
            .ledger
            .read(self.access.requester(&self.workspace), job)
            .await
    }

    /// Runs `job` in a transaction, after checking there that the workspace exists and the key is
    /// still live.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Transaction<'_>, &WriteContext) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let ledger = &self.door.ledger;
        let is_strict = self.door.settings().strict;
        let context = WriteContext {
            access: self.access.clone(),
            is_strict,
            tagger: ledger.tagger(&self.workspace),
        };
        let write = ledger.write(self.access.requester(&self.workspace), move |tx| {
            if tx.size() == 0 {
                return Err(Error::not_found("there is no such workspace; check its id"));
            }
            context.access.confirm(tx)?;
            job(tx, &context)
        });
        write.await
    }

    /// Queues a change to the tally that counts a read. Nobody waits for the write, so evidence
    /// stays readable when the disk is full.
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
