//! Tells an MCP client where its user signs in, by RFC 9728.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::Value;
use wardkey_gate::GateError;

use super::{Api, Problem, Shared, mcp};

const PATH: &str = "/.well-known/oauth-protected-resource";

/// These routes ask for no key.
pub(super) fn routes() -> Router<Arc<Api>> {
    Router::new()
        .route(
            PATH,
            get(async |State(api): Shared, headers: HeaderMap| document(&api, &headers, "")),
        )
        .route(
            &format!("{PATH}{}", mcp::PATH),
            get(async |State(api): Shared, headers: HeaderMap| document(&api, &headers, mcp::PATH)),
        )
}

fn document(api: &Api, headers: &HeaderMap, path: &str) -> Result<Json<Value>, Problem> {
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
    Ok(Json(provider.resource_metadata(&format!(
        "{}{path}",
        base(api, headers)
    ))))
}

/// The `WWW-Authenticate` for a request to `/mcp` whose key or token is refused with `error`, if a token
/// could open that.
pub(super) fn challenge(api: &Api, headers: &HeaderMap, error: &GateError) -> Option<HeaderValue> {
    let provider = api
        .identity
        .provider()
        .filter(|provider| provider.admits_agents())?;
    let mut scopes = BTreeSet::from_iter(provider.scopes_for_users());
    let code = match error {
        GateError::Unauthenticated => "",
        GateError::BadToken(_) => "error=\"invalid_token\", ",
        GateError::MissingScope(scope) => {
            scopes.insert(scope);
            "error=\"insufficient_scope\", "
        }
        _ => return None,
    };
    let mut challenge = format!(
        "Bearer {code}resource_metadata=\"{}{PATH}{}\"",
        base(api, headers),
        mcp::PATH
    );
    if !scopes.is_empty() {
        challenge += &format!(", scope=\"{}\"", Vec::from_iter(scopes).join(" "));
    }
    challenge.try_into().ok()
}

/// The resources for which a token opens a request's path. One for `/mcp` also manages its user's accounts
/// at tools.
pub(super) fn resources(api: &Api, Parts { uri, headers, .. }: &Parts) -> Vec<String> {
    let is_mcp = uri.path() == mcp::PATH || uri.path().starts_with("/v1/connections");
    let endings = ["", "/"].into_iter().chain(is_mcp.then_some(mcp::PATH));
    let bases = BTreeSet::from([api.public_url.clone(), base(api, headers)]);
    endings
        .flat_map(|ending| bases.iter().map(move |base| format!("{base}{ending}")))
        .collect()
}

/// The public URL. A client that reaches a server on loopback as `localhost` knows it by that name.
fn base(api: &Api, headers: &HeaderMap) -> String {
    let host = headers
        .get(header::HOST)
        .and_then(|host| host.to_str().ok());
    if api.console.is_local() && host.is_some_and(|host| host.starts_with("localhost:")) {
        api.console.url("/").origin().ascii_serialization()
    } else {
        api.public_url.clone()
    }
}
