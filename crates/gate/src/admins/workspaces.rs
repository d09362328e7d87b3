//! Making workspaces.

use wardkey_evidence::event::Actor;
use wardkey_ledger::{Transaction, Workspace};
use wardkey_policy::document::Document;
use wardkey_policy::record::Notice;
use wardkey_policy::{Permission, Policy, Role};

use crate::controls::rollback;
use crate::identity::keys::enrol;
use crate::notices::announce;
use crate::{
    AdminOperations, Caller, GateError, Key, Result, Secret, has_admin, limits, record_keys,
};

const MAX_WORKSPACES: usize = 1_000;

impl AdminOperations<'_> {
    /// Makes a workspace with an empty policy, under which every call needs review, and returns its
    /// first admin key. A workspace that [`Self::ensure_workspace`] made gets its first admin key
    /// this way too.
    pub async fn create_workspace(
        self,
        caller: &Caller,
        workspace: Workspace,
    ) -> Result<(Key, Secret)> {
        caller.require(Permission::Administer)?;
        if *caller.workspace() != Workspace::default() {
            return Err(GateError::NotOperator("make a workspace"));
        }
        self.gate.confirm(caller).await?;
        self.create_if_missing(&workspace, Some(caller.clone()))
            .await?;
        let secret = Secret::generate(workspace.clone())?;
        self.gate
            .ledger
            .write(&workspace, move |tx| {
                if has_admin(tx)? {
                    return Err(GateError::Conflict(
                        "a workspace of that name exists; choose another".to_owned(),
                    ));
                }
                let key = enrol(
                    tx,
                    secret.hash(),
                    "admin".to_owned(),
                    Role::Admin,
                    None,
                    Actor::server(),
                )?;
                Ok((key, secret))
            })
            .await
    }

    /// Makes a workspace unless it exists. It has no key of the gate's, so nobody can act in it
    /// yet.
    pub async fn ensure_workspace(self, workspace: &Workspace) -> Result<()> {
        self.create_if_missing(workspace, None).await
    }

    /// Registers a workspace and gives it an empty policy, unless it already has events.
    async fn create_if_missing(self, workspace: &Workspace, caller: Option<Caller>) -> Result<()> {
        if self
            .gate
            .ledger
            .read(workspace, |view| Ok::<_, GateError>(view.size() > 0))
            .await?
        {
            return Ok(());
        }
        let name = workspace.to_string();
        self.gate
            .ledger
            .write(&Workspace::default(), move |tx| {
                register(tx, name, caller.as_ref())
            })
            .await?;

        let empty = Policy::compile(Document::default())
            .map_err(|_| GateError::damaged("the empty policy does not compile"))?;
        let cache = self.gate.policies.clone();
        self.gate
            .ledger
            .write(workspace, move |tx| {
                if tx.size() > 0 {
                    return Ok(());
                }
                cache.activate(tx, empty, Actor::server(), None)?;
                rollback::announce_earlier_loss(tx)
            })
            .await
    }
}

/// Counts and announces a workspace once, however many ask for it at a time.
fn register(tx: &mut Transaction<'_>, name: String, caller: Option<&Caller>) -> Result<()> {
    if let Some(caller) = caller {
        caller.confirm(tx)?;
    }
    if !tx.has(&record_keys::workspace(&name))? {
        tx.put(record_keys::workspace(&name), &true)?;
        limits::count_up(
            tx,
            record_keys::WORKSPACE_COUNT,
            MAX_WORKSPACES,
            "workspaces",
        )?;
        announce(
            tx,
            Notice::WorkspaceCreated { name },
            caller.map_or_else(Actor::server, Caller::actor),
            None,
        )?;
    }
    Ok(())
}
