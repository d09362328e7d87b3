//! The routes for health checks and metrics.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use metrics_exporter_prometheus::PrometheusHandle;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use wardkey_gate::GateError;
use wardkey_ledger::Workspace;
use wardkey_policy::Permission;

use super::extract::By;
use super::{Api, Problem, Shared};

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long one probe of the database answers for. `/readyz` needs no key, so its callers share a
/// probe.
const PROBE_INTERVAL: Duration = Duration::from_millis(250);
const METRICS_UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

/// The state behind `/readyz` and `/metrics`.
pub(crate) struct Status {
    metrics: PrometheusHandle,
    is_stopping: AtomicBool,
    /// When the database was last asked, and what was wrong with it.
    probe: Mutex<Option<(Instant, Option<&'static str>)>>,
}

impl Status {
    /// Makes the status of a server that is not stopping.
    pub(crate) fn new(metrics: PrometheusHandle) -> Self {
        Self {
            metrics,
            is_stopping: AtomicBool::new(false),
            probe: Mutex::default(),
        }
    }

    /// Makes `/readyz` fail from now on.
    pub(crate) fn mark_stopping(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
    }

    /// Moves histogram samples into their buckets, since each takes memory until then. Never
    /// returns.
    pub(crate) async fn run_metrics_upkeep(&self) {
        loop {
            sleep(METRICS_UPKEEP_INTERVAL).await;
            self.metrics.run_upkeep();
        }
    }
}

/// Returns the health checks, which need no key.
pub(super) fn open_routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::new()
        .routes(routes!(health))
        .routes(routes!(readiness))
}

/// Returns the route for metrics, which needs a key.
pub(super) fn guarded_routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::new().routes(routes!(metrics))
}

/// Whether the server is running
#[utoipa::path(get, path = "/healthz", tag = "server", security(()), responses((status = OK, description = "It is", body = String)))]
async fn health() -> &'static str {
    "ok\n"
}

/// Whether the server should be sent requests
#[utoipa::path(get, path = "/readyz", tag = "server", security(()), responses(
    (status = OK, description = "It should", body = String),
    (status = SERVICE_UNAVAILABLE, description = "It is stopping, is full, or cannot read or write its ledger", body = String)))]
async fn readiness(State(api): Shared) -> (StatusCode, &'static str) {
    if api.status.is_stopping.load(Ordering::Relaxed) {
        return (StatusCode::SERVICE_UNAVAILABLE, "stopping\n");
    }
    if !api.intakes.have_room() {
        return (StatusCode::SERVICE_UNAVAILABLE, "overloaded\n");
    }
    let probe = &mut *api.status.probe.lock().await;
    if probe.is_none_or(|(at, _)| at.elapsed() > PROBE_INTERVAL) {
        let read = timeout(PROBE_TIMEOUT, api.gate.policy_version());
        let fault = if !matches!(read.await, Ok(Ok(_))) {
            Some("the ledger cannot be read\n")
        } else if timeout(PROBE_TIMEOUT, api.gate.ledger.is_writable()).await != Ok(true) {
            Some("the ledger cannot be written\n")
        } else {
            None
        };
        *probe = Some((Instant::now(), fault));
    }
    match probe {
        Some((_, Some(fault))) => (StatusCode::SERVICE_UNAVAILABLE, fault),
        _ => (StatusCode::OK, "ok\n"),
    }
}

/// Get this node's metrics
#[utoipa::path(get, path = "/metrics", tag = "server", responses((status = OK, description = "In Prometheus's text format", body = String)))]
async fn metrics(State(api): Shared, By(caller): By) -> Result<impl IntoResponse, Problem> {
    caller.require(Permission::ReadAll)?;
    if *caller.workspace() != Workspace::default() {
        return Err(GateError::NotOperator("read the server's metrics").into());
    }
    // Metrics matter most while the database is down, so a key that this node already knows is then
    // enough.
    if let Ok(Err(revoked @ GateError::Unauthenticated)) =
        timeout(PROBE_TIMEOUT, api.gate.confirm(&caller)).await
    {
        return Err(revoked.into());
    }
    Ok((
        [(
            header::CONTENT_TYPE,
            "text/plain; version=0.0.4; charset=utf-8",
        )],
        api.status.metrics.render(),
    ))
}
