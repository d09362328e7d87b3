//! The HTTP API. It translates HTTP to calls on the gate and the gateways, and holds no rule of its
//! own.

pub(crate) mod action;
pub(crate) mod connections;
pub(crate) mod definitions;
pub(crate) mod drafts;
pub(crate) mod erasures;
pub(crate) mod filters;
pub(crate) mod keys;
pub(crate) mod problem;
pub(crate) mod runs;
pub(crate) mod sessions;
pub(crate) mod tools;
pub(crate) mod undo;
pub(crate) mod workspace;

mod admit;
mod agents;
mod discovery;
mod evidence;
mod extract;
mod mcp;
mod models;
mod oversight;
mod pipelines;
mod reading;
mod spec;
mod status;

use std::sync::Arc;

use axum::http::StatusCode;
use axum::{Router, middleware};
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use wardkey_console::Site;
use wardkey_gate::Gate;
use wardkey_http::rate::RateLimiter;
use wardkey_runtime::Runtime;

use crate::doors::Doors;
use problem::Problem;

pub(crate) use status::Status;

/// What every handler shares.
pub(crate) struct Api {
    gate: Arc<Gate>,
    runtime: Arc<Runtime>,
    mcp: Arc<wardkey_mcp::Gateway>,
    log: Arc<wardkey_transparency::Log>,
    rates: Arc<RateLimiter>,
    identity: Arc<wardkey_identity::Identity>,
    status: Arc<Status>,
    /// Where people reach this server, without a final slash.
    public_url: String,
    console: Site,
    intakes: admit::Intakes,
    /// The OpenAPI document, as JSON.
    spec: String,
}

type Shared = axum::extract::State<Arc<Api>>;
type Reply<T> = Result<axum::Json<T>, Problem>;

/// Builds the API's routes and their OpenAPI document.
pub(crate) fn router(
    Doors {
        gate,
        runtime,
        mcp,
        log,
        rates,
        identity,
        ..
    }: Doors,
    public_url: &str,
    console: Site,
    status: Arc<Status>,
) -> anyhow::Result<Router> {
    let (guarded, mut spec) = OpenApiRouter::with_openapi(spec::Root::openapi())
        .merge(agents::routes())
        .merge(sessions::routes())
        .merge(models::routes())
        .merge(pipelines::routes())
        .merge(mcp::routes())
        .merge(tools::routes())
        .merge(connections::routes())
        .merge(undo::routes())
        .merge(reading::routes())
        .merge(runs::routes())
        .merge(oversight::routes())
        .merge(erasures::routes())
        .merge(evidence::routes())
        .merge(keys::routes())
        .merge(definitions::routes())
        .merge(drafts::routes())
        .merge(workspace::routes())
        .merge(status::guarded_routes())
        .routes(routes!(spec::openapi))
        .split_for_parts();
    let (open, health_spec) = status::open_routes().split_for_parts();
    spec::add_problems(&mut spec);
    spec.merge(health_spec);

    let api = Arc::new(Api {
        gate,
        runtime,
        mcp,
        log,
        rates,
        identity,
        status,
        public_url: public_url.to_owned(),
        console,
        intakes: admit::Intakes::new(),
        spec: spec.to_pretty_json()? + "\n",
    });
    // The layer also covers the fallbacks, so a route added above cannot forget to ask for a key.
    let guarded = guarded
        .fallback(async |uri: axum::http::Uri| {
            let remedy = if uri.path().starts_with("/v1/v1/") {
                "your client adds `/v1` itself, so take that off its base URL"
            } else {
                "see /v1/openapi.json"
            };
            Problem::new(
                StatusCode::NOT_FOUND,
                "not_found",
                format!("there is no such route; {remedy}"),
            )
        })
        .method_not_allowed_fallback(async || {
            Problem::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "method_not_allowed",
                "this route takes another method; see /v1/openapi.json",
            )
        })
        .layer(middleware::from_fn_with_state(
            Arc::clone(&api),
            admit::admit,
        ));
    Ok(open
        .merge(discovery::routes())
        .merge(guarded)
        .with_state(api))
}
