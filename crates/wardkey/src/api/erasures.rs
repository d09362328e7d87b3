//! The routes that erase an action, a session or an end user.

use std::sync::Arc;

use axum::extract::State;
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use wardkey_gate::Erased;
use wardkey_query::{Erasable, GateQueries};

use super::action::Action;
use super::extract::{By, Fields, Id};
use super::{Api, Problem, Reply, Shared};

pub(super) fn routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::new()
        .routes(routes!(erase))
        .routes(routes!(erase_all))
}

/// Erase an action's payloads, and cancel it if it is not claimed
#[utoipa::path(post, path = "/v1/actions/{id}/erase", tag = "actions", params(("id" = String, Path)),
    responses((status = OK, description = "The action", body = Action)))]
async fn erase(State(api): Shared, By(caller): By, Id(id): Id) -> Reply<Action> {
    Ok(api.show(api.gate.queries().erase_action(&caller, id).await?))
}

/// Either `end_user`, or both `agent` and `session`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ErasureRequest {
    end_user: Option<String>,
    agent: Option<String>,
    session: Option<String>,
}

/// Erase all that is held of an end user or a session
#[utoipa::path(post, path = "/v1/erasures", tag = "actions", request_body = ErasureRequest,
    responses((status = OK, body = Object, description = "How many `sessions`, `actions`, `other_events`, `inputs`, \
        `stored_values` and `webhooks` were erased, how many of the actions were `cancelled`, how many calls are still `running`, \
        and how many accounts at tools are `unrevoked`")))]
async fn erase_all(
    State(api): Shared,
    By(caller): By,
    Fields(request): Fields<ErasureRequest>,
) -> Reply<Erased> {
    let what = match (request.end_user, request.agent, request.session) {
        (Some(name), None, None) => Erasable::EndUser(name),
        (None, Some(agent), Some(session)) => Erasable::Session { agent, session },
        _ => {
            return Err(Problem::invalid(
                "send either `end_user`, who is erased with every agent, or both `agent` and `session`",
            ));
        }
    };
    // The erasure goes on even if whoever asked has left.
    let erasure = tokio::spawn(async move { api.mcp.erase(&caller, what).await });
    Ok(axum::Json(erasure.await.map_err(Problem::internal)??))
}
