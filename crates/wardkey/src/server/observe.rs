//! Records each request in a span, a log line and the metrics. None of these holds more of a
//! request than its method and its route's pattern.

use std::sync::OnceLock;
use std::time::Instant;

use anyhow::anyhow;
use axum::extract::{MatchedPath, Request};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::TraceContextExt;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::field::{Empty, display};
use tracing::{Instrument, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

const LATENCY_BUCKET_SECONDS: [f64; 12] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0,
];
const REVIEW_BUCKET_SECONDS: [f64; 9] = [
    5.0, 15.0, 60.0, 300.0, 900.0, 3_600.0, 14_400.0, 86_400.0, 259_200.0,
];
/// The methods that the metrics name. A client can invent others, and each would become a series of
/// its own.
static METHODS: [Method; 5] = [
    Method::GET,
    Method::POST,
    Method::PUT,
    Method::PATCH,
    Method::DELETE,
];

/// Returns the handle to the process's metrics, and installs their recorder on the first call.
pub(super) fn metrics() -> anyhow::Result<PrometheusHandle> {
    static HANDLE: OnceLock<Result<PrometheusHandle, String>> = OnceLock::new();
    let install = || {
        let handle = PrometheusBuilder::new()
            .set_buckets(&LATENCY_BUCKET_SECONDS)?
            .set_buckets_for_metric(
                Matcher::Full("wardkey_review_seconds".to_owned()),
                &REVIEW_BUCKET_SECONDS,
            )?
            .install_recorder()?;
        // An alert on a counter's rise works only if the counter was first reported as zero.
        for name in ["wardkey_commit_failures_total", "wardkey_rollbacks_total"] {
            metrics::counter!(name).absolute(0);
        }
        Ok::<_, metrics_exporter_prometheus::BuildError>(handle)
    };
    HANDLE
        .get_or_init(|| install().map_err(|error| error.to_string()))
        .clone()
        .map_err(|fault| anyhow!(fault))
}

/// The middleware that records each request. It also adds `Retry-After` to a 429 or a 503 that has
/// none.
pub(super) async fn observe(request: Request, next: Next) -> Response {
    let route = request
        .extensions()
        .get::<MatchedPath>()
        .map_or("unknown", MatchedPath::as_str)
        .to_owned();
    let method = METHODS
        .iter()
        .find(|known| *known == request.method())
        .map_or("OTHER", Method::as_str);
    let span = span(method, &route, request.headers());
    let began = Instant::now();
    let mut response = next.run(request).instrument(span.clone()).await;

    let status = response.status();
    let elapsed = began.elapsed();
    if matches!(
        status,
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE
    ) {
        response
            .headers_mut()
            .entry(header::RETRY_AFTER)
            .or_insert(HeaderValue::from_static("1"));
    }
    span.set_attribute("http.response.status_code", i64::from(status.as_u16()));
    if status.is_server_error() {
        span.set_status(opentelemetry::trace::Status::error(""));
    }
    span.in_scope(|| {
        tracing::debug!(
            status = status.as_u16(),
            micros = elapsed.as_micros() as u64,
            "answered"
        )
    });
    let status = status.as_str().to_owned();
    metrics::counter!("wardkey_requests_total", "method" => method, "route" => route.clone(), "status" => status).increment(1);
    metrics::histogram!("wardkey_request_seconds", "route" => route).record(elapsed);
    response
}

/// Makes a request's span. It is a child of the caller's span, if the request names one.
fn span(method: &'static str, route: &str, headers: &HeaderMap) -> Span {
    let span = tracing::info_span!(
        "request",
        otel.kind = "server",
        http.request.method = method,
        http.route = route,
        trace_id = Empty
    );
    let caller = TraceContextPropagator::new().extract(&Headers(headers));
    let is_traced = span.set_parent(caller.clone()).is_ok();
    let context = if is_traced { span.context() } else { caller };
    context.span().update_name(format!("{method} {route}"));
    if context.span().span_context().is_valid() {
        span.record(
            "trace_id",
            display(context.span().span_context().trace_id()),
        );
    }
    span
}

struct Headers<'a>(&'a HeaderMap);

impl Extractor for Headers<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(|name| name.as_str()).collect()
    }
}
