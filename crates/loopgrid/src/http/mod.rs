//! Core's routes. Each handler reads a request's fields, and builds the JSON of the answer.

mod admit;
mod call;
mod decisions;
mod fields;
mod figures;
mod ingest;
mod service;
mod workspaces;

use std::sync::Arc;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, patch, post};
use axum::{Router, middleware};
use wardkey_evidence::Json;

use crate::{Door, Error, Result};

/// The door's routes, which answer 404 while the API is off.
pub fn router(door: Arc<Door>) -> Router {
    let decision = Router::new()
        .route("/", get(decisions::read))
        .route("/events", post(decisions::append))
        .route("/review", post(decisions::review))
        .route("/verify", get(decisions::verify))
        .route("/evidence", get(decisions::evidence))
        .route("/replay", post(decisions::replay))
        .route("/payload/erase", post(decisions::erase))
        .route("/payload-status", get(decisions::payload_status));
    let workspace = Router::new()
        .route("/", patch(workspaces::change))
        .route(
            "/policies",
            get(workspaces::policies).post(workspaces::register),
        )
        .route("/policies/evaluate", post(workspaces::evaluate))
        .route("/keys", get(workspaces::keys).post(workspaces::create_key))
        .route("/keys/{key}", delete(workspaces::revoke_key))
        .route("/keys/{key}/rotate", post(workspaces::rotate_key))
        .route("/checkpoint", post(workspaces::checkpoint))
        .route("/retention/run", post(workspaces::erase_expired))
        .route("/usage", get(figures::usage))
        .route("/audit", get(figures::audit));
    let api = Router::new()
        .route("/decisions", get(decisions::list).post(decisions::create))
        .nest("/decisions/{decision}", decision)
        .route("/reviews", get(decisions::waiting))
        .route(
            "/workspaces",
            get(workspaces::list).post(workspaces::create),
        )
        .nest("/workspaces/{workspace}", workspace)
        .route("/integrity/verify", get(figures::verify))
        .route("/dashboard", get(figures::dashboard))
        .route("/ingest/otel", post(ingest::otel))
        .route("/ingest/mcp", post(ingest::mcp))
        .fallback(async || {
            Error::not_found(
                "there is no such route; docs/loopgrid.md lists those of Core's that are left out",
            )
        });
    let guarded = Router::new()
        .nest("/api/v1", api)
        .route("/v1/traces", post(ingest::otlp))
        .method_not_allowed_fallback(async || {
            Error::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "this route takes another method",
            )
        })
        .layer(middleware::from_fn_with_state(
            Arc::clone(&door),
            admit::admit,
        ));
    Router::new()
        .route("/health", get(service::health))
        .route("/ready", get(service::ready))
        .route("/api/v1/system/info", get(service::info))
        .route("/api/v1/pilot/readiness", get(service::pilot_readiness))
        .route("/api/v1/public-key.pem", get(service::public_key))
        .merge(guarded)
        .layer(middleware::from_fn_with_state(
            Arc::clone(&door),
            admit::if_enabled,
        ))
        .with_state(door)
}

/// A response of JSON in Python's spelling, so that a float stays one and an integer keeps its
/// digits.
struct JsonResponse(Json);

type Reply = Result<JsonResponse>;

fn reply(value: impl Into<Json>) -> Reply {
    Ok(JsonResponse(value.into()))
}

impl IntoResponse for JsonResponse {
    fn into_response(self) -> Response {
        (
            [(header::CONTENT_TYPE, "application/json")],
            self.0.canonical(),
        )
            .into_response()
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        (self.status(), JsonResponse(self.body.into())).into_response()
    }
}
