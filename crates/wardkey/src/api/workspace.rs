//! The routes that govern a whole workspace: its policy and its halts.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use wardkey_evidence::{Hash, Json, Timestamp};
use wardkey_gate::{ActivePolicy, Caller};
use wardkey_policy::Permission;
use wardkey_policy::document::Mode;

use super::extract::{By, Fields};
use super::spec::PolicyMode;
use super::{Api, Problem, Reply, Shared};
use crate::config::{Checked, Origin};

pub(super) fn routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::new()
        .routes(routes!(get_policy, activate_policy))
        .routes(routes!(list_halts, halt))
        .routes(routes!(lift_halt))
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Policy {
    /// Counts the workspace's activations.
    pub(crate) version: u32,
    #[schema(value_type = String)]
    pub(crate) digest: Hash,
    #[schema(value_type = PolicyMode)]
    pub(crate) mode: Mode,
    /// As the ledger records it.
    #[schema(value_type = Object)]
    pub(crate) policy: Json,
    /// Present, and true, if the server's config file has another policy. An edit of that policy replaces this one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) file_differs: bool,
}

fn show(
    ActivePolicy {
        id,
        policy,
        other_in_file,
        ..
    }: ActivePolicy,
) -> axum::Json<Policy> {
    axum::Json(Policy {
        version: id.version,
        digest: id.digest,
        mode: policy.document().mode,
        policy: policy.json().clone(),
        file_differs: other_in_file.is_some(),
    })
}

/// Read the active policy
#[utoipa::path(get, path = "/v1/policy", tag = "workspace", responses((status = OK, description = "The policy", body = Policy)))]
async fn get_policy(State(api): Shared, By(caller): By) -> Reply<Policy> {
    Ok(show(api.gate.policy(&caller).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct PolicyRequest {
    /// The text of a policy file.
    source: String,
    /// Takes the policy out of a server's config file, in place of refusing its other sections.
    #[serde(default)]
    policy_only: bool,
}

/// Activate a policy
#[utoipa::path(put, path = "/v1/policy", tag = "workspace", request_body = PolicyRequest,
    responses((status = OK, description = "The policy, now active", body = Policy)))]
async fn activate_policy(
    State(api): Shared,
    By(caller): By,
    Fields(request): Fields<PolicyRequest>,
) -> Reply<Policy> {
    // Compiling takes time, so only a caller who may activate gets that far.
    caller.require(Permission::ActivatePolicy)?;
    let origin = if request.policy_only {
        Origin::Draft
    } else {
        Origin::Api
    };
    let checked =
        tokio::task::spawn_blocking(move || Checked::text("source", &request.source, origin))
            .await
            .map_err(Problem::internal)?;
    let usable = checked
        .into_usable()
        .map_err(|faults| Problem::new(StatusCode::BAD_REQUEST, "invalid_policy", faults))?;
    let active = api
        .gate
        .for_admins()
        .activate(&caller, usable.policy)
        .await?;
    api.mcp.announce_tools();
    Ok(show(active))
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Halts {
    pub(crate) halts: Vec<Halt>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Halt {
    /// Null for the whole workspace.
    pub(crate) agent: Option<String>,
    pub(crate) by: String,
    #[schema(value_type = String, format = DateTime)]
    pub(crate) since: Timestamp,
    /// Present, and true, if the server halted the workspace because its ledger has lost events.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) rollback: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) reason: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct HaltRequest {
    /// Absent: the whole workspace.
    agent: Option<String>,
    reason: Option<String>,
}

async fn halts(api: &Api, caller: &Caller) -> Reply<Halts> {
    let halts = api.gate.for_people().halts(caller).await?.into_iter();
    Ok(axum::Json(Halts {
        halts: halts
            .map(
                |wardkey_gate::Halt {
                     agent,
                     by,
                     since,
                     is_rollback,
                     reason,
                     ..
                 }| Halt {
                    agent,
                    by,
                    since,
                    rollback: is_rollback,
                    reason,
                },
            )
            .collect(),
    }))
}

/// List the halts in force
#[utoipa::path(get, path = "/v1/halts", tag = "workspace", responses((status = OK, description = "The halts in force", body = Halts)))]
async fn list_halts(State(api): Shared, By(caller): By) -> Reply<Halts> {
    halts(&api, &caller).await
}

/// Deny every call of an agent, or of the workspace
#[utoipa::path(post, path = "/v1/halts", tag = "workspace", request_body = HaltRequest,
    responses((status = OK, description = "The halts in force", body = Halts)))]
async fn halt(
    State(api): Shared,
    By(caller): By,
    Fields(request): Fields<HaltRequest>,
) -> Reply<Halts> {
    api.gate
        .for_people()
        .halt(&caller, request.agent, request.reason.unwrap_or_default())
        .await?;
    halts(&api, &caller).await
}

/// Lift a halt
#[utoipa::path(post, path = "/v1/halts/lift", tag = "workspace", request_body = HaltRequest,
    responses((status = OK, description = "The halts still in force", body = Halts)))]
async fn lift_halt(
    State(api): Shared,
    By(caller): By,
    Fields(request): Fields<HaltRequest>,
) -> Reply<Halts> {
    api.gate
        .for_people()
        .lift_halt(&caller, request.agent, request.reason.unwrap_or_default())
        .await?;
    halts(&api, &caller).await
}
