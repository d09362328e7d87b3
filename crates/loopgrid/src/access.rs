//! Who is asking, and what they may do.

use axum::http::StatusCode;
use wardkey_evidence::event::{Actor, ActorKind, Voucher};
use wardkey_gate::Caller;
use wardkey_ledger::{View, Workspace};
use wardkey_policy::{Permission, Role};

use crate::scope::Scope;
use crate::{Error, Result, key};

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
    /// The one workspace that it opens, if it does not open all.
    pub(crate) fn workspace(&self) -> Option<&Workspace> {
        match self {
            Self::Open => None,
            Self::Key { workspace, .. } => Some(workspace),
            Self::Caller(caller) => Some(caller.workspace()),
        }
    }

    /// Whether it stands for whoever runs the server, as Core's platform key does.
    pub(crate) fn is_operator(&self) -> bool {
        match self {
            Self::Open => true,
            Self::Key { .. } => false,
            Self::Caller(caller) => {
                caller.key().role == Role::Admin && *caller.workspace() == Workspace::default()
            }
        }
    }

    /// An agent's key of the gate's has no scope: it may see only that agent's own actions.
    pub(crate) fn require(&self, scope: Scope) -> Result<()> {
        let has = match self {
            Self::Open => true,
            Self::Key { scopes, .. } => scopes.contains(&scope) || scopes.contains(&Scope::Admin),
            Self::Caller(caller) => caller.key().role.may(match scope {
                Scope::Read => Permission::ReadAll,
                Scope::Review => Permission::Review,
                Scope::Ingest | Scope::Admin => Permission::Administer,
            }),
        };
        let lack = || {
            let remedy = "an admin makes one that has it with POST /api/v1/workspaces/{id}/keys";
            Error::new(
                StatusCode::UNAUTHORIZED,
                format_args!("this key lacks the scope `{}`; {remedy}", scope.as_str()),
            )
        };
        has.then_some(()).ok_or_else(lack)
    }

    /// Every write asks this of its own view, so nothing is recorded after a revocation.
    pub(crate) fn confirm(&self, view: &View<'_>) -> Result<()> {
        match self {
            Self::Key { workspace, id, .. } if workspace == view.workspace() => {
                key::live(view, id)?.map(drop).ok_or_else(unknown_key)
            }
            Self::Caller(caller) if caller.workspace() == view.workspace() => {
                Ok(caller.confirm(view)?)
            }
            _ => Ok(()),
        }
    }

    /// An actor whom its holder names.
    pub(crate) fn asserts(&self, kind: ActorKind, id: String) -> Actor {
        Actor {
            kind,
            id,
            key: self.key_id().map(str::to_owned),
            vouched_by: Voucher::Host,
        }
    }

    /// A part of the server, at its holder's request.
    pub(crate) fn asks(&self, part: &str) -> Actor {
        Actor {
            vouched_by: Voucher::Server,
            ..self.asserts(ActorKind::System, part.to_owned())
        }
    }

    /// How the journal names it.
    pub(crate) fn name(&self) -> &str {
        self.key_id().unwrap_or("local-demo")
    }

    /// The id and the name of its key.
    pub(crate) fn key(&self) -> Option<(&str, &str)> {
        match self {
            Self::Open => None,
            Self::Key { id, name, .. } => Some((id, name)),
            Self::Caller(caller) => Some((&caller.key().id, &caller.key().name)),
        }
    }

    fn key_id(&self) -> Option<&str> {
        self.key().map(|(id, _)| id)
    }
}
