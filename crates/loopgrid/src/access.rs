//! Who is asking, and what they may do.

use axum::http::StatusCode;
use wardkey_evidence::event::{Actor, ActorKind, Voucher};
use wardkey_gate::Caller;
use wardkey_http::admission::Sender;
use wardkey_ledger::{Requester, View, Workspace};
use wardkey_policy::{Permission, Role};
use wardkey_shares::Holder;

use crate::scope::Scope;
use crate::{Error, Result, key};

/// The authenticated sender of a request.
#[derive(Clone, Debug)]
pub(crate) enum Access {
    /// Somebody on this machine, in open mode.
    Open,
    /// The holder of one of the door's keys.
    Key {
        workspace: Workspace,
        id: String,
        name: String,
        scopes: Vec<Scope>,
    },
    /// The holder of one of the gate's keys, or a person in the console.
    Caller(Caller),
}

pub(crate) fn unknown_key() -> Error {
    Error::new(
        StatusCode::UNAUTHORIZED,
        "the key is missing, unknown, expired or revoked; send a live one as `X-LoopGrid-Key`",
    )
}

impl Access {
    /// The workspace that the sender's key is bound to, or `None` in open mode, which opens all.
    pub(crate) fn workspace(&self) -> Option<&Workspace> {
        match self {
            Self::Open => None,
            Self::Key { workspace, .. } => Some(workspace),
            Self::Caller(caller) => Some(caller.workspace()),
        }
    }

    /// Whether the sender stands for whoever runs the server, as Core's platform key does.
    pub(crate) fn is_operator(&self) -> bool {
        match self {
            Self::Open => true,
            Self::Key { .. } => false,
            Self::Caller(caller) => {
                caller.key().role == Role::Admin && *caller.workspace() == Workspace::default()
            }
        }
    }

    /// Refuses a sender who lacks `scope`. An agent's key of the gate's has no scope: it may see
    /// only that agent's own actions.
    pub(crate) fn require(&self, scope: Scope) -> Result<()> {
        let has_scope = match self {
            Self::Open => true,
            Self::Key { scopes, .. } => scopes.contains(&scope) || scopes.contains(&Scope::Admin),
            Self::Caller(caller) => {
                caller.key().agents.is_none()
                    && caller.may(match scope {
                        Scope::Read => Permission::ReadAll,
                        Scope::Review => Permission::Review,
                        Scope::Ingest | Scope::Admin => Permission::Administer,
                    })
            }
        };
        if has_scope {
            return Ok(());
        }
        let remedy = "an admin makes one that has it with POST /api/v1/workspaces/{id}/keys";
        Err(Error::new(
            StatusCode::UNAUTHORIZED,
            format_args!("this key lacks the scope `{}`; {remedy}", scope.as_str()),
        ))
    }

    /// Refuses a key that is no longer live. Every write checks this in its own view, so nothing is
    /// recorded after a revocation.
    pub(crate) fn confirm(&self, view: &View<'_>) -> Result<()> {
        match self {
            Self::Key { workspace, id, .. } if workspace == view.workspace() => {
                match key::live(view, id)? {
                    Some(_) => Ok(()),
                    None => Err(unknown_key()),
                }
            }
            Self::Caller(caller) if caller.workspace() == view.workspace() => {
                Ok(caller.confirm(view)?)
            }
            _ => Ok(()),
        }
    }

    /// An actor whom the sender names, and for whom only the host vouches.
    pub(crate) fn asserted_actor(&self, kind: ActorKind, id: String) -> Actor {
        Actor {
            kind,
            id,
            key: self.key_id().map(str::to_owned),
            vouched_by: Voucher::Host,
        }
    }

    /// An actor for a part of the server that acts at the sender's request.
    pub(crate) fn system_actor(&self, part: &str) -> Actor {
        Actor {
            vouched_by: Voucher::Server,
            ..self.asserted_actor(ActorKind::System, part.to_owned())
        }
    }

    /// The sender's name in the journal.
    pub(crate) fn name(&self) -> &str {
        self.key_id().unwrap_or("local-demo")
    }

    /// The sender as a user of `workspace`'s part of the ledger.
    pub(crate) fn requester(&self, workspace: &Workspace) -> Requester {
        Requester::new(workspace.clone(), self.key_id().unwrap_or("open"))
    }

    fn key_id(&self) -> Option<&str> {
        self.key().map(|(id, _)| id)
    }
}

impl Sender for Access {
    fn key(&self) -> Option<(&str, &str)> {
        match self {
            Self::Open => None,
            Self::Key { id, name, .. } => Some((id, name)),
            Self::Caller(caller) => Some((&caller.key().id, &caller.key().name)),
        }
    }

    fn holder(&self) -> Holder {
        let workspace = self.workspace().cloned().unwrap_or_default();
        self.requester(&workspace).holder().clone()
    }

    async fn revoked(&self) {
        match self {
            Self::Caller(caller) => caller.revoked().await,
            Self::Open | Self::Key { .. } => std::future::pending().await,
        }
    }
}
