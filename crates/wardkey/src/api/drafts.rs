//! The route that tries a policy on past actions.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use wardkey_policy::{Decision, Permission};
use wardkey_query::GateQueries;
use wardkey_query::Replay;

use super::action::Action;
use super::extract::{By, Fields};
use super::spec::VerdictDecision;
use super::{Api, Problem, Reply, Shared};

const DEFAULT_LIMIT: usize = 1_000;

pub(super) fn routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::new().routes(routes!(try_policy))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct DraftRequest {
    /// The text of a config file.
    source: String,
    /// How many of the latest actions to judge.
    #[schema(minimum = 1, maximum = 10_000, default = 1_000)]
    limit: Option<usize>,
}

/// What a draft would have made of the latest actions.
#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Trial {
    pub(crate) judged: usize,
    /// How many could not be judged, because they are erased.
    pub(crate) erased: usize,
    /// How many would have had another decision.
    pub(crate) changed: usize,
    /// The newest 100 of those.
    pub(crate) differences: Vec<Difference>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Difference {
    /// Absent for a deployer's key, which may read no action.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) action: Option<Action>,
    pub(crate) id: String,
    pub(crate) tool: String,
    #[schema(value_type = VerdictDecision)]
    pub(crate) was: Decision,
    #[schema(value_type = VerdictDecision)]
    pub(crate) would_be: Decision,
    pub(crate) reason: String,
}

/// Judge past actions by a draft policy, and activate nothing
#[utoipa::path(post, path = "/v1/policy/try", tag = "workspace", request_body = DraftRequest,
    responses((status = OK, description = "The verdicts that would have differed", body = Trial)))]
async fn try_policy(
    State(api): Shared,
    By(caller): By,
    Fields(DraftRequest { source, limit }): Fields<DraftRequest>,
) -> Reply<Trial> {
    caller.require(Permission::ReadPolicy)?;
    let draft = tokio::task::spawn_blocking(move || crate::config::draft(&source))
        .await
        .map_err(Problem::internal)?;
    let (draft, _) =
        draft.map_err(|faults| Problem::new(StatusCode::BAD_REQUEST, "invalid_policy", faults))?;
    let Replay {
        judged,
        erased,
        changes,
        differences,
    } = api
        .gate
        .queries()
        .replay(&caller, draft, limit.unwrap_or(DEFAULT_LIMIT))
        .await?;
    let may_read = caller.may(Permission::ReadActions);
    let difference = |wardkey_query::Difference { row, was, ruling }| Difference {
        id: row.summary.id.to_string(),
        tool: row.summary.action.subject().tool.clone(),
        action: may_read.then(|| api.action(row.summary)),
        was,
        would_be: ruling.verdict.decision,
        reason: if may_read {
            ruling.reason
        } else {
            ruling.verdict.summary()
        },
    };
    let changed = changes.iter().map(|(.., count)| count).sum();
    Ok(axum::Json(Trial {
        judged,
        erased,
        changed,
        differences: differences.into_iter().map(difference).collect(),
    }))
}
