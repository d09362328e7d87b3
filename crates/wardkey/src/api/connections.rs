//! The routes for accounts at tool servers that take OAuth.

use std::sync::Arc;

use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use wardkey_evidence::Timestamp;
use wardkey_mcp::Connected;

use super::extract::{By, Fields, Id, Options};
use super::{Api, Reply, Shared};

pub(super) fn routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::new()
        .routes(routes!(list_connections))
        .routes(routes!(connect, disconnect))
}

/// Whose accounts. With neither name, a server's own.
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Whose {
    /// An agent's key leaves this out.
    agent: Option<String>,
    end_user: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct LinkRequest {
    /// An agent's key leaves this out.
    agent: Option<String>,
    /// Without it, the link is for the server's own account.
    end_user: Option<String>,
    /// For an admin: whether the account is for requests whose token names the end user.
    #[serde(default)]
    end_user_verified: bool,
    /// Registers Wardkey anew, for an authorization server that has forgotten it. All must then connect again.
    #[serde(default)]
    register: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct ConnectionLink {
    /// It works once, within ten minutes. Whoever opens it connects their account.
    pub(crate) url: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Connection {
    pub(crate) server: String,
    pub(crate) agent: Option<String>,
    pub(crate) end_user: Option<String>,
    /// Whether the account serves requests whose token names the end user, or those that only state the name.
    pub(crate) end_user_verified: bool,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub(crate) connected_at: Option<Timestamp>,
    /// After a removal, whether the authorization server has revoked the tokens too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) revoked: Option<bool>,
}

impl From<Connected> for Connection {
    fn from(
        Connected {
            server,
            user,
            since,
        }: Connected,
    ) -> Self {
        let end_user_verified = user.as_ref().is_some_and(|user| user.is_verified);
        let (agent, end_user) = user.map(|user| (user.agent, user.name)).unzip();
        Self {
            server,
            agent,
            end_user,
            end_user_verified,
            connected_at: since,
            revoked: None,
        }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Connections {
    pub(crate) connections: Vec<Connection>,
}

/// Make the link that connects an account at a server
#[utoipa::path(post, path = "/v1/connections/{name}", tag = "mcp", params(("name" = String, Path)), request_body = LinkRequest,
    responses((status = OK, description = "The link", body = ConnectionLink)))]
async fn connect(
    State(api): Shared,
    By(caller): By,
    Id(server): Id<String>,
    Fields(request): Fields<LinkRequest>,
) -> Reply<ConnectionLink> {
    if request.register {
        api.mcp.forget_registration(&caller, &server).await?;
    }
    let url = api
        .mcp
        .connection_link(
            &caller,
            &server,
            request.agent,
            request.end_user,
            request.end_user_verified,
        )
        .await?;
    Ok(axum::Json(ConnectionLink { url: url.into() }))
}

/// List an end user's connected accounts, or the servers' own
#[utoipa::path(get, path = "/v1/connections", tag = "mcp", params(Whose),
    responses((status = OK, description = "The accounts, without their tokens", body = Connections)))]
async fn list_connections(
    State(api): Shared,
    By(caller): By,
    Options(whose): Options<Whose>,
) -> Reply<Connections> {
    let connected = api
        .mcp
        .connections(&caller, whose.agent, whose.end_user)
        .await?;
    Ok(axum::Json(Connections {
        connections: connected.into_iter().map(Connection::from).collect(),
    }))
}

/// Remove an account at a server, and have its tokens revoked
#[utoipa::path(delete, path = "/v1/connections/{name}", tag = "mcp", params(("name" = String, Path), Whose),
    responses((status = OK, description = "The accounts that were removed", body = Connections)))]
async fn disconnect(
    State(api): Shared,
    By(caller): By,
    Id(server): Id<String>,
    Options(whose): Options<Whose>,
) -> Reply<Connections> {
    let removed = api
        .mcp
        .disconnect(&caller, Some(&server), whose.agent, whose.end_user)
        .await?;
    let connection = |(connected, is_revoked): (Connected, bool)| Connection {
        revoked: Some(is_revoked),
        ..connected.into()
    };
    Ok(axum::Json(Connections {
        connections: removed.into_iter().map(connection).collect(),
    }))
}
