//! The route that lists runs.

use std::sync::Arc;

use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use wardkey_evidence::{Hash, Timestamp};
use wardkey_policy::Permission;
use wardkey_query::{FoundRuns, GateQueries, RunSearch, RunSummary};

use super::extract::{Asked, By};
use super::filters::Filters;
use super::{Api, Problem, Reply, Shared};

pub(super) fn routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::new().routes(routes!(list_runs))
}

/// One turn of an agent, with its sub-agents.
#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Run {
    #[schema(value_type = String)]
    pub(crate) id: Hash,
    pub(crate) agent: String,
    /// This and the next two are null if they were not given, or are erased.
    pub(crate) session: Option<String>,
    pub(crate) run: Option<String>,
    pub(crate) end_user: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub(crate) started_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub(crate) last_at: Timestamp,
    pub(crate) model_calls: u64,
    pub(crate) tool_calls: u64,
    /// How many of its steps were blocked.
    pub(crate) blocks: u64,
    /// The tokens that were reported.
    pub(crate) tokens: u64,
    /// Their cost where the price is known, in billionths of a dollar.
    pub(crate) cost_nanousd: u64,
    /// The cost of what had no count of tokens or no price.
    pub(crate) estimated_nanousd: u64,
    /// What budgets were charged beyond those two, for calls that did not reach their end.
    pub(crate) reserved_nanousd: u64,
}

impl From<RunSummary> for Run {
    fn from(run: RunSummary) -> Self {
        let names = run
            .names
            .map(|names| (Some(names.session), names.run, names.end_user));
        let (session, name, end_user) = names.unwrap_or_default();
        Self {
            id: run.id,
            agent: run.agent,
            session,
            run: name,
            end_user,
            started_at: run.started_at,
            last_at: run.last_at,
            model_calls: run.model_calls,
            tool_calls: run.tool_calls,
            blocks: run.blocks,
            tokens: run.costs.tokens,
            cost_nanousd: run.costs.known,
            estimated_nanousd: run.costs.estimated,
            reserved_nanousd: run.costs.reserved,
        }
    }
}

/// Some runs, newest first.
#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Runs {
    pub(crate) runs: Vec<Run>,
    /// If there may be more, pass this as `before`.
    pub(crate) next: Option<u64>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Listing {
    /// True lists only runs with a step that was blocked.
    blocked: Option<bool>,
    /// The `next` of the page before.
    before: Option<u64>,
    #[param(minimum = 1, maximum = 500, default = 50)]
    limit: Option<usize>,
}

/// List runs, newest first
#[utoipa::path(get, path = "/v1/runs", tag = "actions", params(Filters, Listing),
    responses((status = OK, description = "The runs that began in that time, and have such an action", body = Runs)))]
async fn list_runs(
    State(api): Shared,
    By(caller): By,
    Asked(question, listing): Asked<Listing>,
) -> Reply<Runs> {
    caller.require(Permission::ReadActions)?;
    if question.state.is_some() {
        return Err(Problem::invalid(
            "a run has no `state`; list actions, or leave it out",
        ));
    }
    let search = RunSearch {
        question,
        is_blocked: listing.blocked == Some(true),
        before: listing.before,
        limit: listing.limit,
    };
    let queries = api.gate.queries();
    queries.complete_index(&caller).await?;
    let FoundRuns { runs, next } = queries.runs(&caller, search).await?;
    Ok(axum::Json(Runs {
        runs: runs.into_iter().map(Run::from).collect(),
        next,
    }))
}
