//! The routes by which a person takes an action back.

use std::sync::Arc;

use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use wardkey_evidence::json::Object as JsonObject;
use wardkey_gate::Reversal;

use super::action::Action;
use super::extract::{By, Id, Options};
use super::{Api, Reply, Shared};

pub(super) fn routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::new().routes(routes!(plan, undo))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Scope {
    /// Plan for every write of the action's run.
    #[serde(default)]
    run: bool,
}

/// The writes to take back, the newest first.
#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct UndoPlan {
    pub(crate) steps: Vec<UndoStep>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct UndoStep {
    pub(crate) action: Action,
    /// The tool that takes it back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) tool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub(crate) arguments: Option<JsonObject>,
    /// Why none can.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) obstacle: Option<String>,
}

/// See how an action or its run would be undone
#[utoipa::path(get, path = "/v1/actions/{id}/undo", tag = "actions", params(("id" = String, Path), Scope),
    responses((status = OK, description = "The plan. Nothing is proposed", body = UndoPlan)))]
async fn plan(
    State(api): Shared,
    By(caller): By,
    Id(id): Id,
    Options(Scope { run }): Options<Scope>,
) -> Reply<UndoPlan> {
    let step = |Reversal { original, call }| {
        let obstacle = call.as_ref().err().cloned();
        let (tool, arguments) = call.ok().map(|call| (call.tool, call.arguments)).unzip();
        UndoStep {
            action: api.action(original),
            tool,
            arguments,
            obstacle,
        }
    };
    Ok(axum::Json(UndoPlan {
        steps: api
            .mcp
            .plan_undo(&caller, id, run)
            .await?
            .into_iter()
            .map(step)
            .collect(),
    }))
}

/// Propose to undo an action, and run that if it is allowed
#[utoipa::path(post, path = "/v1/actions/{id}/undo", tag = "actions", params(("id" = String, Path)),
    responses((status = OK, description = "The action that takes it back. Ask again once that is approved", body = Action)))]
async fn undo(State(api): Shared, By(caller): By, Id(id): Id) -> Reply<Action> {
    Ok(api.show(api.mcp.undo(caller, id).await?))
}
