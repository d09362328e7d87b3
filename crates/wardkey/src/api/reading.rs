//! The routes that read actions.

use std::sync::Arc;

use axum::extract::State;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use wardkey_gate::{Filter, Page};
use wardkey_policy::action;

use super::action::{Action, Actions};
use super::extract::{By, Id, Options, waiting_time};
use super::spec::ActionState;
use super::{Api, Problem, Reply, Shared};

pub(super) fn routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::new()
        .routes(routes!(get_action))
        .routes(routes!(list_actions))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Wait {
    /// Seconds to wait for a pending or claimed action to move on. The answer comes after 60 at most.
    #[param(minimum = 0)]
    wait: Option<f64>,
}

/// Read an action, with its call
#[utoipa::path(get, path = "/v1/actions/{id}", tag = "actions", params(("id" = String, Path), Wait),
    responses((status = OK, description = "The action", body = Action)))]
async fn get_action(
    State(api): Shared,
    By(caller): By,
    Id(id): Id,
    Options(Wait { wait }): Options<Wait>,
) -> Reply<Action> {
    Ok(api.show(api.gate.action(&caller, &id, waiting_time(wait)?).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Listing {
    #[param(value_type = Option<ActionState>)]
    state: Option<action::State>,
    agent: Option<String>,
    /// False leaves out the writes to memory that ran with no review.
    #[param(default = true)]
    memory: Option<bool>,
    /// The `next` of the page before.
    before: Option<String>,
    #[param(minimum = 1, maximum = 500, default = 50)]
    limit: Option<usize>,
}

/// List actions, newest first
#[utoipa::path(get, path = "/v1/actions", tag = "actions", params(Listing),
    responses((status = OK, description = "The actions, without their calls and results", body = Actions)))]
async fn list_actions(
    State(api): Shared,
    By(caller): By,
    Options(listing): Options<Listing>,
) -> Reply<Actions> {
    let Listing {
        state,
        agent,
        memory,
        before,
        limit,
    } = listing;
    let before = before
        .map(|id| id.parse())
        .transpose()
        .map_err(|_| Problem::invalid("`before` must be an action's id"))?;
    let Page { actions, next } = api
        .gate
        .actions(
            &caller,
            Filter {
                state,
                agent,
                before,
                hides_memory: memory == Some(false),
                limit,
            },
        )
        .await?;
    Ok(axum::Json(Actions {
        actions: actions
            .into_iter()
            .map(|summary| api.action(summary))
            .collect(),
        next,
    }))
}
