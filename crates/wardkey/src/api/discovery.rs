//! Tells an MCP client where its user signs in, by RFC 9728.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderValue, StatusCode};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::Value;

use super::{Api, Problem, Shared, mcp};

const PATH: &str = "/.well-known/oauth-protected-resource";

/// These routes ask for no key.
pub(super) fn routes() -> Router<Arc<Api>> {
    Router::new()
        .route(PATH, get(async |State(api): Shared| document(&api, "")))
        .route(
            &format!("{PATH}{}", mcp::PATH),
            get(async |State(api): Shared| document(&api, mcp::PATH)),
        )
}

fn document(api: &Api, path: &str) -> Result<Json<Value>, Problem> {
    let provider = api
        .identity
        .provider()
        .filter(|provider| provider.admits_agents());
    let provider = provider.ok_or_else(|| {
        Problem::new(
            StatusCode::NOT_FOUND,
            "not_found",
            "this server takes keys, and no tokens; send a key",
        )
    })?;
    Ok(Json(
        provider.resource_metadata(&format!("{}{path}", api.public_url)),
    ))
}

/// The `WWW-Authenticate` for a refused request to `/mcp`, if a token could open that.
pub(super) fn challenge(api: &Api) -> Option<HeaderValue> {
    let provider = api
        .identity
        .provider()
        .filter(|provider| provider.admits_agents())?;
    let mut challenge = format!(
        "Bearer resource_metadata=\"{}{PATH}{}\"",
        api.public_url,
        mcp::PATH
    );
    let scopes = provider.scopes_for_users().join(" ");
    if !scopes.is_empty() {
        challenge += &format!(", scope=\"{scopes}\"");
    }
    challenge.try_into().ok()
}
