//! The route that MCP clients call. Its bodies are the protocol's own.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Response;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::admit::Received;
use super::extract::By;
use super::{Api, Problem, Shared};

pub(super) const PATH: &str = "/mcp";

pub(super) fn routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::new().routes(routes!(send, listen, end))
}

/// Send one MCP message
#[utoipa::path(post, path = "/mcp", tag = "mcp", request_body = Object,
    params(("x-wardkey-session" = Option<String>, Header), ("x-wardkey-run" = Option<String>, Header),
        ("x-wardkey-parent-run" = Option<String>, Header), ("x-wardkey-end-user" = Option<String>, Header)),
    responses((status = OK, description = "The response, alone or at the end of a stream", body = Object),
        (status = ACCEPTED, description = "A notification was taken")))]
async fn send(
    State(api): Shared,
    By(caller): By,
    headers: HeaderMap,
    Extension(Received(body)): Extension<Received>,
) -> Result<Response, Problem> {
    Ok(api.mcp.post(caller, headers, &body).await?)
}

/// Stream the notifications of an MCP session, in revision 2025-11-25
#[utoipa::path(get, path = "/mcp", tag = "mcp", params(("mcp-session-id" = String, Header)),
    responses((status = OK, description = "Server-sent events")))]
async fn listen(
    State(api): Shared,
    By(caller): By,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    Ok(api.mcp.get(caller, headers).await?)
}

/// End an MCP session, in revision 2025-11-25
#[utoipa::path(delete, path = "/mcp", tag = "mcp", params(("mcp-session-id" = String, Header)),
    responses((status = OK, description = "It has ended")))]
async fn end(State(api): Shared, By(caller): By, headers: HeaderMap) -> Result<Response, Problem> {
    Ok(api.mcp.delete(caller, headers).await?)
}
