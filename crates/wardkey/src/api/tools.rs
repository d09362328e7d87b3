//! The routes that list the MCP servers and approve changes to their tools.

use std::sync::Arc;

use axum::extract::State;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use wardkey_mcp::Health;
use wardkey_policy::record::{Definition, Part};

use super::extract::{By, Fields};
use super::spec::{PinnedPart, ServerStatus};
use super::{Api, Reply, Shared};

pub(super) fn routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::new()
        .routes(routes!(survey))
        .routes(routes!(approve))
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Tools {
    pub(crate) servers: Vec<ToolServer>,
    /// What is out of service until a person approves it.
    pub(crate) changes: Vec<Change>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct ToolServer {
    pub(crate) name: String,
    #[schema(value_type = ServerStatus)]
    pub(crate) status: String,
    /// Why it is down.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) cause: Option<String>,
    /// Those in service.
    pub(crate) tools: Vec<String>,
}

/// A part of a server that is not as it was pinned.
#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Change {
    /// Names what is offered.
    pub(crate) digest: String,
    pub(crate) server: String,
    #[schema(value_type = PinnedPart)]
    pub(crate) part: String,
    /// The server's own name for the tool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) tool: Option<String>,
    /// Null if the part is new.
    pub(crate) pinned: Value,
    pub(crate) offered: Value,
}

impl From<wardkey_gate::Change> for Change {
    fn from(
        wardkey_gate::Change {
            definition,
            pinned,
            offered,
        }: wardkey_gate::Change,
    ) -> Self {
        let Definition {
            server,
            part,
            digest,
        } = definition;
        let (part, tool) = match part {
            Part::Launch => ("launch", None),
            Part::Instructions => ("instructions", None),
            Part::Tool(name) => ("tool", Some(name)),
        };
        let value = |json: String| serde_json::from_str(&json).unwrap_or(Value::String(json));
        let pinned = pinned.map(value).unwrap_or_default();
        let offered = value(offered);
        Self {
            digest: digest.to_string(),
            server,
            part: part.to_owned(),
            tool,
            pinned,
            offered,
        }
    }
}

/// The MCP servers, and their changes that wait for a person
#[utoipa::path(get, path = "/v1/tools", tag = "mcp", responses((status = OK, description = "How they are now", body = Tools)))]
async fn survey(State(api): Shared, By(caller): By) -> Reply<Tools> {
    let (servers, changes) = api.mcp.refresh_health(&caller).await?;
    let server = |Health {
                      name,
                      status,
                      cause,
                      tools,
                  }| ToolServer {
        name,
        status: status.to_owned(),
        cause,
        tools,
    };
    Ok(axum::Json(Tools {
        servers: servers.into_iter().map(server).collect(),
        changes: changes.into_iter().map(Change::from).collect(),
    }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ApprovalRequest {
    /// Those of the changes that the reviewer saw, whole or their first 32 characters.
    digests: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Approved {
    pub(crate) approved: Vec<Change>,
}

/// Approve changes, and so put what they held back in service
#[utoipa::path(post, path = "/v1/tools/approve", tag = "mcp", request_body = ApprovalRequest,
    responses((status = OK, description = "What is now pinned", body = Approved)))]
async fn approve(
    State(api): Shared,
    By(caller): By,
    Fields(request): Fields<ApprovalRequest>,
) -> Reply<Approved> {
    let approved = api.mcp.approve(&caller, request.digests).await?;
    Ok(axum::Json(Approved {
        approved: approved.into_iter().map(Change::from).collect(),
    }))
}
