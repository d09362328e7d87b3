//! The routes by which a host shows the server its tools' definitions, and a person reads them.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use wardkey_policy::Permission;

use super::extract::{By, Fields};
use super::{Api, Problem, Reply, Shared};

pub(super) fn routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::new().routes(routes!(list, offer))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ToolDefinitions {
    /// Each definition as MCP, OpenAI or Anthropic writes it, by the policy's name for its tool.
    pub(crate) tools: BTreeMap<String, Value>,
}

/// The tools that this server runs, and those that agents have offered since it started
#[utoipa::path(get, path = "/v1/tool-definitions", tag = "workspace",
    responses((status = OK, description = "Their definitions", body = ToolDefinitions)))]
async fn list(State(api): Shared, By(caller): By) -> Reply<ToolDefinitions> {
    caller.require(Permission::ReadAll)?;
    api.gate.confirm(&caller).await?;
    let mut known = api.runtime.offered_tools.of(caller.workspace());
    if api.runtime.admits(caller.workspace()) {
        known.extend(api.mcp.definitions().await);
    }
    let parse =
        |(name, json): (String, String)| (name, serde_json::from_str(&json).unwrap_or_default());
    Ok(axum::Json(ToolDefinitions {
        tools: known.into_iter().map(parse).collect(),
    }))
}

/// Show the server some tools' definitions, from which a policy can be drafted
#[utoipa::path(post, path = "/v1/tool-definitions", tag = "agents", request_body = ToolDefinitions,
    responses((status = NO_CONTENT, description = "They are kept in memory, as far as there is room")))]
async fn offer(
    State(api): Shared,
    By(caller): By,
    Fields(ToolDefinitions { tools }): Fields<ToolDefinitions>,
) -> Result<StatusCode, Problem> {
    caller.require(Permission::Act)?;
    api.gate.confirm(&caller).await?;
    for (name, definition) in tools {
        api.runtime
            .offered_tools
            .replace(caller.workspace(), name, definition.to_string());
    }
    Ok(StatusCode::NO_CONTENT)
}
