//! Where a server's log and its traces go.

use std::borrow::Cow;
use std::io::{self, Write};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{self, SdkTracerProvider, SpanData};
use regex::bytes::Regex;
use tracing::Level;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

const EXPORT_TIMEOUT: Duration = Duration::from_secs(10);

/// Matches Wardkey's keys and tokens, LoopGrid's keys, a webhook's secret, a bearer token, and the
/// password in a URL.
static SECRET: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(
        r#"(?-u)(\bwk_|\blg_live_|\bwhsec_|(?i:bearer) )[\w.+/=-]{24,}|(://[^\s:/@"]*:)[^\s/@"\\]+(@)"#,
    )
    .ok()
});

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    /// One object on each line
    Json,
}

#[derive(clap::Args)]
pub(crate) struct Logging {
    /// How the log on standard error is written
    #[arg(
        long,
        value_name = "FORMAT",
        env = "WARDKEY_LOG_FORMAT",
        default_value = "text"
    )]
    log_format: Format,
    /// error, warn, info, or debug, which adds a line for each request
    #[arg(
        long,
        value_name = "LEVEL",
        env = "WARDKEY_LOG_LEVEL",
        default_value = "info"
    )]
    log_level: Level,
    /// Send traces to this OpenTelemetry collector, by OTLP over HTTP, such as http://localhost:4318
    #[arg(
        long,
        value_name = "URL",
        env = "WARDKEY_OTLP_ENDPOINT",
        hide_env_values = true
    )]
    otlp_endpoint: Option<reqwest::Url>,
}

/// A guard that sends the remaining spans when it is dropped.
pub(crate) struct Traces(Option<SdkTracerProvider>);

impl Logging {
    /// Starts logging and tracing. Call it outside a Tokio runtime. Other crates' messages are left
    /// out, since they might quote anything.
    pub(crate) fn start(&self) -> anyhow::Result<Traces> {
        let level = self.log_level;
        let lines = fmt::layer()
            .with_writer(|| RedactedStderr)
            .with_target(false);
        let lines = match self.log_format {
            Format::Text => lines.boxed(),
            Format::Json => lines
                .json()
                .flatten_event(true)
                .with_span_list(false)
                .boxed(),
        };
        let is_ours = |metadata: &tracing::Metadata<'_>| metadata.target().starts_with("wardkey");
        let lines = lines.with_filter(filter_fn(move |metadata| {
            is_ours(metadata) && (*metadata.level() <= level || metadata.is_span())
        }));
        let provider = self.otlp_endpoint.as_ref().map(provider).transpose()?;
        let spans = provider.as_ref().map(|provider| {
            let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("wardkey"));
            let layer = layer
                .with_location(false)
                .with_threads(false)
                .with_tracked_inactivity(false);
            layer.with_filter(filter_fn(move |metadata| {
                is_ours(metadata) && metadata.is_span()
            }))
        });
        tracing_subscriber::registry()
            .with(lines)
            .with(spans)
            .try_init()?;
        Ok(Traces(provider))
    }
}

fn provider(collector: &reqwest::Url) -> anyhow::Result<SdkTracerProvider> {
    let endpoint = format!(
        "{}/v1/traces",
        collector
            .as_str()
            .trim_end_matches('/')
            .trim_end_matches("/v1/traces")
    );
    let mut client = reqwest::blocking::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .timeout(EXPORT_TIMEOUT);
    if wardkey_http::client::is_loopback(collector) {
        client = client.no_proxy();
    }
    let exporter = SpanExporter::builder()
        .with_http()
        .with_http_client(client.build().context("--otlp-endpoint")?)
        .with_endpoint(endpoint)
        .build()
        .context("--otlp-endpoint")?;
    let exporter = WarningExporter {
        exporter,
        is_failing: AtomicBool::new(false),
    };
    let resource = match std::env::var_os("OTEL_SERVICE_NAME") {
        Some(_) => Resource::builder(),
        None => Resource::builder().with_service_name("wardkey"),
    };
    Ok(SdkTracerProvider::builder()
        .with_resource(resource.build())
        .with_batch_exporter(exporter)
        .build())
}

/// A span exporter that logs a warning when the collector starts to fail. The error is left out,
/// since it may quote the collector's URL.
#[derive(Debug)]
struct WarningExporter {
    exporter: SpanExporter,
    is_failing: AtomicBool,
}

impl trace::SpanExporter for WarningExporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let outcome = self.exporter.export(batch).await;
        if !self.is_failing.swap(outcome.is_err(), Ordering::Relaxed) && outcome.is_err() {
            tracing::warn!(
                "the collector does not take traces, so they are lost; check --otlp-endpoint"
            );
        }
        outcome
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}

impl Drop for Traces {
    fn drop(&mut self) {
        if let Some(provider) = &self.0 {
            let _ = provider.shutdown();
        }
    }
}

/// Returns `text` with everything that looks like a secret replaced.
pub(crate) fn redacted(text: &[u8]) -> Cow<'_, [u8]> {
    SECRET
        .as_ref()
        .map(|secret| secret.replace_all(text, b"${1}${2}[redacted]${3}"))
        .unwrap_or_default()
}

/// Writes the log to standard error, with secrets redacted. No message is meant to hold a secret,
/// but a user may have put one where a name belongs.
struct RedactedStderr;

impl Write for RedactedStderr {
    /// Redacts and writes one whole message. A log that cannot be written does not stop the server.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let _ = io::stderr().write_all(&redacted(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
