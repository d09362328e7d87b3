//! The routes that model clients call. Their bodies and their errors are the providers' own.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Path, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::Response;
use axum::routing::{get, post};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use wardkey_fields::Fields;
use wardkey_protocols::Protocol;
use wardkey_runtime::{Failure, Route};

use super::admit::Received;
use super::extract::By;
use super::{Api, Shared};

const SERVED: [(&str, Route); 8] = [
    ("/chat/completions", Route::Reply(Protocol::Chat)),
    ("/responses", Route::Reply(Protocol::Responses)),
    ("/messages", Route::Reply(Protocol::Messages)),
    (
        "/responses/input_tokens",
        Route::CountTokens(Protocol::Responses),
    ),
    (
        "/messages/count_tokens",
        Route::CountTokens(Protocol::Messages),
    ),
    ("/responses/compact", Route::Compact),
    ("/embeddings", Route::Embeddings),
    ("/moderations", Route::Moderations),
];
/// What clients put before the paths in [`SERVED`], besides `/v1`: nothing, or Azure's prefixes.
const OTHER_BASES: [&str; 3] = ["/openai/v1", "/openai", ""];
/// The prefix of Azure's older routes, which name the model in their path.
const DEPLOYMENTS: &str = "/openai/deployments/";
/// How the providers' other routes start, below a base.
const UNSERVED: &[&str] = &[
    "/assistants",
    "/audio",
    "/batches",
    "/complete",
    "/completions",
    "/containers",
    "/conversations",
    "/files",
    "/fine_tuning",
    "/images",
    "/messages/batches",
    "/realtime",
    "/threads",
    "/uploads",
    "/vector_stores",
    "/videos",
];
/// How the routes of other protocols start: Gemini's, Vertex's, Bedrock's, Cohere's and Ollama's.
const OTHER_PROTOCOLS: &[&str] = &[
    "/v1beta",
    "/v1alpha",
    "/v1/v1beta",
    "/v1/projects/",
    "/model/",
    "/v1/model/",
    "/v2/",
    "/api/chat",
    "/api/generate",
    "/api/embed",
];

pub(super) fn routes() -> OpenApiRouter<Arc<Api>> {
    let mut router = OpenApiRouter::new()
        .routes(routes!(responses))
        .routes(routes!(chat_completions))
        .routes(routes!(messages))
        .routes(routes!(input_tokens))
        .routes(routes!(count_tokens))
        .routes(routes!(compact))
        .routes(routes!(embeddings))
        .routes(routes!(moderations))
        .routes(routes!(list_models))
        .route("/v1/models/{*id}", get(describe_model));
    for base in OTHER_BASES {
        router = router
            .route(&format!("{base}/models"), get(list_models))
            .route(&format!("{base}/models/{{*id}}"), get(describe_model));
    }
    for (path, route) in SERVED {
        for base in OTHER_BASES {
            let call = move |api, by, headers, body| call(api, by, route, headers, body);
            router = router.route(&format!("{base}{path}"), post(call));
        }
        let call = move |api, by, Path(model): Path<String>, headers, body| {
            call(api, by, route, headers, with_model(body, &model))
        };
        router = router.route(&format!("{DEPLOYMENTS}{{deployment}}{path}"), post(call));
    }
    router
}

/// Whether `path` is one that model clients call.
pub(super) fn is_served(path: &str) -> bool {
    let path = below_base(path);
    SERVED.iter().any(|(served, _)| *served == path)
        || path == "/models"
        || path.starts_with("/models/")
}

/// Returns the refusal for a route or protocol that the gateway does not serve. It asks for no key,
/// since each protocol sends its key in a way of its own.
pub(super) fn refuse_unserved(parts: &Parts) -> Option<Failure> {
    let path = parts.uri.path();
    let below = below_base(parts.uri.path());
    let wants_socket = parts
        .headers
        .get(header::UPGRADE)
        .is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"));
    // Codex tries a WebSocket first. On this status it goes over to HTTP at once, and on any other
    // it tries again.
    if wants_socket || parts.method == Method::GET && below == "/responses" {
        let message = "the gateway serves no WebSocket; POST the request to /v1/responses";
        return Some(Failure::new(
            StatusCode::UPGRADE_REQUIRED,
            "websocket_not_served",
            message,
        ));
    }
    let is_below = |start: &&str| {
        below
            .strip_prefix(start)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    let is_unserved = UNSERVED.iter().any(is_below)
        || OTHER_PROTOCOLS.iter().any(|start| path.starts_with(start))
        || below.starts_with("/responses/") && !is_served(path)
        || below.starts_with("/models/") && parts.method != Method::GET;
    let message = "the gateway does not serve this route; it serves OpenAI's Chat Completions and Responses and Anthropic's \
                   Messages, with their embeddings, moderation, token counts, compaction and lists of models. Use one of \
                   those, or give this client the provider's own address";
    is_unserved.then(|| Failure::new(StatusCode::NOT_FOUND, "route_not_served", message))
}

/// Returns `path` without its base, such as `/v1` or an Azure deployment.
fn below_base(path: &str) -> &str {
    if let Some(rest) = path.strip_prefix(DEPLOYMENTS) {
        return rest
            .find('/')
            .and_then(|slash| rest.get(slash..))
            .unwrap_or(rest);
    }
    ["/v1"]
        .into_iter()
        .chain(OTHER_BASES)
        .find_map(|base| path.strip_prefix(base))
        .unwrap_or(path)
}

/// Sets `model` in the request's body. A body that cannot be read is left for the gateway to
/// refuse.
fn with_model(Extension(Received(body)): Extension<Received>, model: &str) -> Extension<Received> {
    let named = Fields::parse(&body).map(|fields| fields.with("model", model).to_json().into());
    Extension(Received(named.unwrap_or(body)))
}

async fn call(
    State(api): Shared,
    By(caller): By,
    route: Route,
    headers: HeaderMap,
    Extension(Received(body)): Extension<Received>,
) -> Response {
    wardkey_models::call(&api.runtime, caller, route, headers, &body).await
}

/// List the models that this agent can use
#[utoipa::path(get, path = "/v1/models", tag = "gateway", responses(
    (status = OK, description = "In Anthropic's form if the request has `anthropic-version`, and otherwise in OpenAI's", body = Object),
    (status = "default", description = "The provider's error, or ours in the same form", body = Object)))]
async fn list_models(State(api): Shared, By(caller): By, headers: HeaderMap) -> Response {
    wardkey_models::list_models(&api.runtime, caller, &headers, None).await
}

async fn describe_model(
    State(api): Shared,
    By(caller): By,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Response {
    wardkey_models::list_models(&api.runtime, caller, &headers, Some(&id)).await
}

/// Declares a documented handler for each model route.
macro_rules! model_routes {
    ($($(#[doc = $summary:literal])* $name:ident($path:literal, $route:expr);)+) => {$(
        $(#[doc = $summary])*
        #[utoipa::path(post, path = $path, tag = "gateway", request_body = Object,
            params(("x-wardkey-session" = Option<String>, Header), ("x-wardkey-run" = Option<String>, Header),
                ("x-wardkey-parent-run" = Option<String>, Header), ("x-wardkey-end-user" = Option<String>, Header)),
            responses(
                (status = OK, description = "The provider's reply or stream, as the processors and the gate left it", body = Object),
                (status = "default", description = "The provider's error, or ours in the same form", body = Object)))]
        async fn $name(api: Shared, by: By, headers: HeaderMap, body: Extension<Received>) -> Response {
            call(api, by, $route, headers, body).await
        }
    )+};
}

model_routes! {
    /// Call a model through OpenAI's Responses API
    responses("/v1/responses", Route::Reply(Protocol::Responses));
    /// Call a model through OpenAI's Chat Completions API
    chat_completions("/v1/chat/completions", Route::Reply(Protocol::Chat));
    /// Call a model through Anthropic's Messages API
    messages("/v1/messages", Route::Reply(Protocol::Messages));
    /// Count the tokens of a request to OpenAI's Responses API
    input_tokens("/v1/responses/input_tokens", Route::CountTokens(Protocol::Responses));
    /// Count the tokens of a request to Anthropic's Messages API
    count_tokens("/v1/messages/count_tokens", Route::CountTokens(Protocol::Messages));
    /// Compact a history of OpenAI's Responses API
    compact("/v1/responses/compact", Route::Compact);
    /// Embed texts
    embeddings("/v1/embeddings", Route::Embeddings);
    /// Ask whether texts are harmful
    moderations("/v1/moderations", Route::Moderations);
}
