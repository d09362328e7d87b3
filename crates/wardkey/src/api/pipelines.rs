//! The routes that run processors without the model gateway: a pipeline for a framework's hooks,
//! and the detectors alone.

use std::sync::Arc;

use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use wardkey_processors::detect;
use wardkey_runtime::hooks::{HookRequest, HookResponse, HookStage};
use wardkey_runtime::screening::{Draft, Screened};

use super::extract::{By, Fields, Id};
use super::spec::FindingType;
use super::{Api, Reply, Shared};

pub(super) fn routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::new()
        .routes(routes!(pipeline_request))
        .routes(routes!(pipeline_reply))
        .routes(routes!(pipeline_memory))
        .routes(routes!(scan))
}

/// Run a pipeline's phases before a model call of the host's own
#[utoipa::path(post, path = "/v1/pipelines/{name}/request", tag = "processors", params(("name" = String, Path)), request_body = Object,
    responses((status = OK, description = "The request as the model may have it, or an abort", body = Object)))]
async fn pipeline_request(
    State(api): Shared,
    By(caller): By,
    Id(name): Id<String>,
    Fields(question): Fields<HookRequest>,
) -> Reply<HookResponse> {
    Ok(axum::Json(
        api.runtime
            .run_pipeline(caller, name, HookStage::Request, question)
            .await?,
    ))
}

/// Run a pipeline's phases after that call
#[utoipa::path(post, path = "/v1/pipelines/{name}/reply", tag = "processors", params(("name" = String, Path)), request_body = Object,
    responses((status = OK, description = "The reply as the user may have it, a retry or an abort", body = Object)))]
async fn pipeline_reply(
    State(api): Shared,
    By(caller): By,
    Id(name): Id<String>,
    Fields(question): Fields<HookRequest>,
) -> Reply<HookResponse> {
    Ok(axum::Json(
        api.runtime
            .run_pipeline(caller, name, HookStage::Reply, question)
            .await?,
    ))
}

/// Run a pipeline's `input` processors on texts that are about to be stored
#[utoipa::path(post, path = "/v1/pipelines/{name}/memory", tag = "processors", params(("name" = String, Path)), request_body = Object,
    responses((status = OK, description = "The texts as they may be stored, or an abort", body = Object)))]
async fn pipeline_memory(
    State(api): Shared,
    By(caller): By,
    Id(name): Id<String>,
    Fields(draft): Fields<Draft>,
) -> Reply<Screened> {
    Ok(axum::Json(
        api.runtime.screen_memory(caller, name, draft).await?,
    ))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ScanRequest {
    text: String,
}

#[derive(Serialize, ToSchema)]
struct Findings {
    /// In order, and without overlaps.
    findings: Vec<Finding>,
}

#[derive(Serialize, ToSchema)]
struct Finding {
    #[serde(rename = "type")]
    #[schema(value_type = FindingType)]
    kind: &'static str,
    /// In code points.
    start: usize,
    end: usize,
}

/// Find personal data and secrets in a text
#[utoipa::path(post, path = "/v1/scan", tag = "processors", request_body = ScanRequest,
    responses((status = OK, description = "What it holds. Nothing is recorded", body = Findings)))]
async fn scan(
    State(api): Shared,
    By(caller): By,
    Fields(request): Fields<ScanRequest>,
) -> Reply<Findings> {
    api.gate.confirm(&caller).await?;
    let found = detect::scan(&request.text);
    let finding = |detect::Finding { kind, span }| Finding {
        kind,
        start: span.start,
        end: span.end,
    };
    Ok(axum::Json(Findings {
        findings: found.into_iter().map(finding).collect(),
    }))
}
