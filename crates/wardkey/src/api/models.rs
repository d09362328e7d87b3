//! The routes that model clients call. Their bodies and their errors are the providers' own.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use axum::routing::{get, post};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use wardkey_models::{Failure, Protocol};

use super::admit::Received;
use super::extract::By;
use super::{Api, Shared};

/// Mastra adds `/messages` to its base URL, and Anthropic's own clients add `/v1/messages`.
const BARE_MESSAGES: &str = "/messages";
pub(super) const PATHS: &[&str] = &["/v1/responses", "/v1/chat/completions", "/v1/messages", BARE_MESSAGES];

pub(super) fn routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::new()
        .routes(routes!(responses))
        .routes(routes!(chat_completions))
        .routes(routes!(messages))
        .route(BARE_MESSAGES, post(messages))
        .route("/v1/responses", get(refuse_websocket))
}

/// Codex tries a WebSocket first. On this status it goes over to HTTP at once, and on any other it tries again.
async fn refuse_websocket() -> Failure {
    let message = "the gateway serves no WebSocket; POST the request to this address";
    Failure::new(StatusCode::UPGRADE_REQUIRED, "websocket_not_served", message)
}

macro_rules! door {
    ($($(#[doc = $summary:literal])* $name:ident($path:literal, $protocol:expr);)+) => {$(
        $(#[doc = $summary])*
        #[utoipa::path(post, path = $path, tag = "gateway", request_body = Object,
            params(("x-wardkey-session" = Option<String>, Header), ("x-wardkey-run" = Option<String>, Header),
                ("x-wardkey-parent-run" = Option<String>, Header), ("x-wardkey-end-user" = Option<String>, Header)),
            responses(
                (status = OK, description = "The provider's reply or stream, as the processors and the gate left it", body = Object),
                (status = "default", description = "The provider's error, or ours in the same form", body = Object)))]
        async fn $name(
            State(api): Shared,
            By(caller): By,
            headers: HeaderMap,
            Extension(Received(body)): Extension<Received>,
        ) -> Response {
            api.gateway.call(caller, $protocol, headers, &body).await
        }
    )+};
}

door! {
    /// Call a model through OpenAI's Responses API
    responses("/v1/responses", Protocol::Responses);
    /// Call a model through OpenAI's Chat Completions API
    chat_completions("/v1/chat/completions", Protocol::Chat);
    /// Call a model through Anthropic's Messages API
    messages("/v1/messages", Protocol::Messages);
}
