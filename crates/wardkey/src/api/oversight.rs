//! The routes that review, answer, cancel or reconcile an action, or record its receipt or outcome.

use std::sync::Arc;

use axum::extract::State;
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use wardkey_evidence::Json;
use wardkey_gate::{EndUserReview, Review, ReviewDecision};
use wardkey_policy::CallDigest;
use wardkey_policy::record::{Asker, Outcome};

use super::action::Action;
use super::extract::{By, Fields, Id};
use super::spec::{OutcomeStatus, ReviewAnswer};
use super::{Api, Reply, Shared};

pub(super) fn routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::new()
        .routes(routes!(review))
        .routes(routes!(answer))
        .routes(routes!(cancel))
        .routes(routes!(reconcile))
        .routes(routes!(receipt))
        .routes(routes!(outcome))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ReviewRequest {
    #[schema(value_type = ReviewAnswer)]
    decision: ReviewDecision,
    /// The digest of the call that the reviewer saw.
    #[schema(value_type = String)]
    digest: CallDigest,
    /// A note for the record and the host. No model is told it.
    reason: Option<String>,
    /// What the agent's model is told, and may pass on to its user.
    message: Option<String>,
    /// How many identical calls to approve. Absent: as many as the action's `uses`.
    uses: Option<u32>,
    remember: Option<RememberFor>,
    /// A person whom the host authenticated itself. The evidence says that the host asserted it.
    reviewer: Option<String>,
}

/// Makes an approval vouch for the call's targets in the later calls of its session.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum RememberFor {
    Session,
}

/// Approve or reject a pending action
#[utoipa::path(post, path = "/v1/actions/{id}/review", tag = "actions", params(("id" = String, Path)), request_body = ReviewRequest,
    responses((status = OK, description = "The action", body = Action)))]
async fn review(
    State(api): Shared,
    By(caller): By,
    Id(id): Id,
    Fields(request): Fields<ReviewRequest>,
) -> Reply<Action> {
    let ReviewRequest {
        decision,
        digest,
        reason,
        message,
        uses,
        remember,
        reviewer,
    } = request;
    let review = Review {
        decision,
        digest,
        reason: reason.unwrap_or_default(),
        message,
        uses,
        remember: remember.is_some(),
        reviewer,
        assertion: None,
    };
    Ok(api.show(api.gate.for_people().review(&caller, id, review).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct AnswerRequest {
    #[schema(value_type = ReviewAnswer)]
    decision: ReviewDecision,
    /// The digest of the call that the end user was shown.
    #[schema(value_type = String)]
    digest: CallDigest,
    /// Who answered. It must be the session's end user, if that has one.
    end_user: Option<String>,
    reason: Option<String>,
    remember: Option<RememberFor>,
}

/// Report the end user's answer to an action whose `ask` is `end_user`
#[utoipa::path(post, path = "/v1/actions/{id}/answer", tag = "agents", params(("id" = String, Path)), request_body = AnswerRequest,
    responses((status = OK, description = "The action", body = Action)))]
async fn answer(
    State(api): Shared,
    By(caller): By,
    Id(id): Id,
    Fields(request): Fields<AnswerRequest>,
) -> Reply<Action> {
    let review = EndUserReview {
        decision: request.decision,
        digest: request.digest,
        remember: request.remember.is_some(),
        end_user: request.end_user,
        reason: request.reason.unwrap_or_default(),
        asked_by: Asker::Host,
    };
    Ok(api.show(api.gate.for_agents().answer(&caller, id, review).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct CancelRequest {
    reason: Option<String>,
}

/// Withdraw an action that is not claimed
#[utoipa::path(post, path = "/v1/actions/{id}/cancel", tag = "actions", params(("id" = String, Path)), request_body = CancelRequest,
    responses((status = OK, description = "The action", body = Action)))]
async fn cancel(
    State(api): Shared,
    By(caller): By,
    Id(id): Id,
    Fields(request): Fields<CancelRequest>,
) -> Reply<Action> {
    Ok(api.show(
        api.gate
            .cancel(&caller, id, request.reason.unwrap_or_default())
            .await?,
    ))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ReconcileRequest {
    effect: FoundEffect,
    reason: Option<String>,
}

/// What a failed or silent call did. Only `none` frees its `once` key.
#[derive(Deserialize, PartialEq, ToSchema)]
#[serde(rename_all = "snake_case")]
enum FoundEffect {
    Happened,
    None,
}

/// Say what a failed or unknown action did
#[utoipa::path(post, path = "/v1/actions/{id}/reconcile", tag = "actions", params(("id" = String, Path)), request_body = ReconcileRequest,
    responses((status = OK, description = "The action", body = Action)))]
async fn reconcile(
    State(api): Shared,
    By(caller): By,
    Id(id): Id,
    Fields(request): Fields<ReconcileRequest>,
) -> Reply<Action> {
    let happened = request.effect == FoundEffect::Happened;
    Ok(api.show(
        api.gate
            .for_people()
            .reconcile(&caller, id, happened, request.reason.unwrap_or_default())
            .await?,
    ))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ReceiptRequest {
    provider: String,
    /// The provider's id for what it did.
    reference: String,
    #[schema(value_type = Option<Value>)]
    details: Option<Json>,
}

/// Record the provider's receipt
#[utoipa::path(post, path = "/v1/actions/{id}/receipt", tag = "actions", params(("id" = String, Path)), request_body = ReceiptRequest,
    responses((status = OK, description = "The action", body = Action)))]
async fn receipt(
    State(api): Shared,
    By(caller): By,
    Id(id): Id,
    Fields(request): Fields<ReceiptRequest>,
) -> Reply<Action> {
    Ok(api.show(
        api.gate
            .for_agents()
            .record_receipt(
                &caller,
                id,
                request.provider,
                request.reference,
                request.details,
            )
            .await?,
    ))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct OutcomeRequest {
    #[schema(value_type = OutcomeStatus)]
    status: Outcome,
    #[schema(value_type = Option<Value>)]
    details: Option<Json>,
}

/// Record the effect that was seen
#[utoipa::path(post, path = "/v1/actions/{id}/outcome", tag = "actions", params(("id" = String, Path)), request_body = OutcomeRequest,
    responses((status = OK, description = "The action", body = Action)))]
async fn outcome(
    State(api): Shared,
    By(caller): By,
    Id(id): Id,
    Fields(request): Fields<OutcomeRequest>,
) -> Reply<Action> {
    Ok(api.show(
        api.gate
            .for_agents()
            .record_outcome(&caller, id, request.status, request.details)
            .await?,
    ))
}
