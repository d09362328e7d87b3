//! The routes for keys, and for the workspaces that they open.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use wardkey_evidence::Timestamp;
use wardkey_gate::{Rights, Secret};
use wardkey_policy::Role;
use wardkey_policy::record::CompanyIdentity;

use super::extract::{By, Fields, Id};
use super::spec::KeyRole;
use super::{Api, Problem, Reply, Shared};

pub(super) fn routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::new()
        .routes(routes!(create_key, list_keys))
        .routes(routes!(revoke_key))
        .routes(routes!(invite, list_invitations))
        .routes(routes!(end_invitation))
        .routes(routes!(create_workspace))
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Key {
    pub(crate) id: String,
    pub(crate) name: String,
    #[schema(value_type = KeyRole)]
    pub(crate) role: Role,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    /// When it stops working.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub(crate) expires_at: Option<Timestamp>,
    /// Its last request, or an account's last sign-in. Another node's may be a minute late.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub(crate) last_used_at: Option<Timestamp>,
    /// The only agents that it may see and act on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) agents: Option<BTreeSet<String>>,
    /// The `issuer`, `subject` and `groups` of a person or a client of the company's provider.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub(crate) identity: Option<CompanyIdentity>,
    /// For a person's account, the fingerprint of its passkey.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) passkey: Option<String>,
    /// The secret. It is shown once, when the key is made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) key: Option<String>,
}

impl From<wardkey_gate::Key> for Key {
    fn from(
        wardkey_gate::Key {
            id,
            name,
            role,
            created_at,
            account,
            expires_at,
            last_used_at,
            agents,
            identity,
            ..
        }: wardkey_gate::Key,
    ) -> Self {
        Self {
            id,
            name,
            role,
            created_at,
            expires_at,
            last_used_at,
            agents,
            identity,
            passkey: account.map(|account| account.passkey.fingerprint().to_string()),
            key: None,
        }
    }
}

fn with_secret((key, secret): (wardkey_gate::Key, Secret)) -> axum::Json<Key> {
    axum::Json(Key {
        key: Some(secret.expose().to_owned()),
        ..key.into()
    })
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Keys {
    pub(crate) keys: Vec<Key>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct KeyRequest {
    /// Its holder. For an agent, this is the name that the policy knows it by.
    name: String,
    #[schema(value_type = KeyRole)]
    role: Role,
    /// Limits a reviewer, an auditor or an observer to these agents.
    agents: Option<BTreeSet<String>>,
    /// When the key stops working. An invitation takes none.
    #[schema(value_type = Option<String>, format = DateTime)]
    expires_at: Option<Timestamp>,
}

impl KeyRequest {
    fn into_parts(self) -> (String, Rights) {
        let Self {
            name,
            role,
            agents,
            expires_at,
        } = self;
        (
            name,
            Rights {
                role,
                agents,
                expires_at,
            },
        )
    }
}

/// Make a key for this workspace
#[utoipa::path(post, path = "/v1/keys", tag = "keys", request_body = KeyRequest,
    responses((status = OK, description = "The key, with its secret", body = Key)))]
async fn create_key(
    State(api): Shared,
    By(caller): By,
    Fields(request): Fields<KeyRequest>,
) -> Reply<Key> {
    let (name, rights) = request.into_parts();
    Ok(with_secret(
        api.gate
            .for_admins()
            .create_key(&caller, name, rights)
            .await?,
    ))
}

/// List the live keys
#[utoipa::path(get, path = "/v1/keys", tag = "keys", responses((status = OK, description = "The keys, oldest first", body = Keys)))]
async fn list_keys(State(api): Shared, By(caller): By) -> Reply<Keys> {
    Ok(axum::Json(Keys {
        keys: api
            .gate
            .for_admins()
            .keys(&caller)
            .await?
            .into_iter()
            .map(Key::from)
            .collect(),
    }))
}

/// Revoke a key
#[utoipa::path(delete, path = "/v1/keys/{id}", tag = "keys", params(("id" = String, Path)),
    responses((status = OK, description = "The key that was revoked", body = Key)))]
async fn revoke_key(State(api): Shared, By(caller): By, Id(id): Id<String>) -> Reply<Key> {
    Ok(axum::Json(
        api.gate.for_admins().revoke_key(&caller, id).await?.into(),
    ))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct WorkspaceRequest {
    #[schema(pattern = "^[a-z0-9_-]{1,64}$")]
    name: String,
}

/// Make a workspace
#[utoipa::path(post, path = "/v1/workspaces", tag = "keys", request_body = WorkspaceRequest,
    responses((status = OK, description = "Its first admin key, with its secret", body = Key)))]
async fn create_workspace(
    State(api): Shared,
    By(caller): By,
    Fields(request): Fields<WorkspaceRequest>,
) -> Reply<Key> {
    Ok(with_secret(
        api.gate
            .for_admins()
            .create_workspace(&caller, request.name.parse().map_err(Problem::invalid)?)
            .await?,
    ))
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Invitation {
    /// It works once, within a week.
    pub(crate) url: String,
}

/// Invite a person to the console
#[utoipa::path(post, path = "/v1/invitations", tag = "keys", request_body = KeyRequest,
    responses((status = OK, description = "The link, which is shown only here", body = Invitation)))]
async fn invite(
    State(api): Shared,
    By(caller): By,
    Fields(request): Fields<KeyRequest>,
) -> Reply<Invitation> {
    let (name, rights) = request.into_parts();
    let token = api.gate.for_people().invite(&caller, name, rights).await?;
    Ok(axum::Json(Invitation {
        url: api.console.invitation_link(token.expose()),
    }))
}

/// An invitation that can still be used.
#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct OpenInvitation {
    pub(crate) id: String,
    /// Null if its holder chooses a name, as the first admin does.
    pub(crate) name: Option<String>,
    #[schema(value_type = KeyRole)]
    pub(crate) role: Role,
    pub(crate) by: String,
    #[schema(value_type = String, format = DateTime)]
    pub(crate) expires_at: Timestamp,
}

impl From<(wardkey_gate::Invitation, Timestamp)> for OpenInvitation {
    fn from((invitation, expires_at): (wardkey_gate::Invitation, Timestamp)) -> Self {
        Self {
            id: invitation.id(),
            name: invitation.name,
            role: invitation.role,
            by: invitation.by.id,
            expires_at,
        }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Invitations {
    pub(crate) invitations: Vec<OpenInvitation>,
}

/// List the invitations that can still be used
#[utoipa::path(get, path = "/v1/invitations", tag = "keys",
    responses((status = OK, description = "The invitations, oldest first, without their links", body = Invitations)))]
async fn list_invitations(State(api): Shared, By(caller): By) -> Reply<Invitations> {
    let open = api.gate.for_people().invitations(&caller).await?;
    Ok(axum::Json(Invitations {
        invitations: open.into_iter().map(OpenInvitation::from).collect(),
    }))
}

/// End an invitation
#[utoipa::path(delete, path = "/v1/invitations/{id}", tag = "keys", params(("id" = String, Path)),
    responses((status = OK, description = "The invitation that was ended", body = OpenInvitation)))]
async fn end_invitation(
    State(api): Shared,
    By(caller): By,
    Id(id): Id<String>,
) -> Reply<OpenInvitation> {
    let ended = api.gate.for_people().end_invitation(&caller, &id).await?;
    Ok(axum::Json(ended.into()))
}
