//! The routes that read actions.

use std::sync::Arc;

use axum::extract::State;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use wardkey_query::{Found, GateQueries, Row, Search};

use super::action::{Action, Actions};
use super::extract::{Asked, By, Id, Options, waiting_time};
use super::filters::Filters;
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
    /// False leaves out the writes to memory that ran with no review.
    #[param(default = true)]
    memory: Option<bool>,
    /// The `next` of the page before.
    before: Option<String>,
    #[param(minimum = 1, maximum = 500, default = 50)]
    limit: Option<usize>,
}

/// List actions, newest first
#[utoipa::path(get, path = "/v1/actions", tag = "actions", params(Filters, Listing),
    responses((status = OK, description = "The actions, without their calls and results", body = Actions)))]
async fn list_actions(
    State(api): Shared,
    By(caller): By,
    Asked(mut question, listing): Asked<Listing>,
) -> Reply<Actions> {
    question.end_user = caller.end_user(question.end_user)?;
    let before = listing.before.map(|id| id.parse()).transpose();
    let search = Search {
        hides_memory: listing.memory == Some(false) && question.tool.is_none(),
        question,
        is_unsettled: false,
        before: before.map_err(|_| Problem::invalid("`before` must be an action's id"))?,
        limit: listing.limit,
    };
    let queries = api.gate.queries();
    if search.needs_index() {
        queries.complete_index(&caller).await?;
    }
    let Found { rows, next } = queries.search(&caller, search).await?;
    let action = |row: Row| Action {
        session: row.session,
        end_user: row.end_user,
        ..api.action(row.summary)
    };
    Ok(axum::Json(Actions {
        actions: rows.into_iter().map(action).collect(),
        next,
    }))
}
