//! The routes that take telemetry: `ingest/otel`, `ingest/mcp` and `/v1/traces`.

use axum::http::StatusCode;
use wardkey_evidence::json::Object;
use wardkey_evidence::{Json, object};
use wardkey_ledger::Workspace;

use super::call::Call;
use super::{Reply, reply};
use crate::decisions::ingest::{self, McpCall};
use crate::decisions::{NewDecision, Submission};
use crate::{Error, Result};

const WORKSPACE_HEADER: &str = "x-loopgrid-workspace";

pub(super) async fn otel(call: Call) -> Reply {
    let (workspace, spans) = call.body(|body| {
        body.require(&["spans"]);
        (body.workspace(), body.objects("spans"))
    })?;
    reply(record(&call, workspace, ingest::plain_spans(&spans)?).await?)
}

pub(super) async fn otlp(call: Call) -> Reply {
    let header = |name| {
        call.headers
            .get(name)
            .map(|value| value.to_str().unwrap_or_default())
    };
    if header("content-type").is_some_and(|kind| kind.contains("protobuf"))
        || header("content-encoding").is_some_and(|encoding| encoding != "identity")
    {
        let message = "this route takes OTLP as uncompressed JSON; set the exporter's protocol to http/json, and its compression to none";
        return Err(Error::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
    }
    let workspace = match header(WORKSPACE_HEADER) {
        Some(name) => name
            .parse()
            .map_err(|error| Error::invalid_at(&["header", WORKSPACE_HEADER], error))?,
        None => call.access.workspace().cloned().unwrap_or_default(),
    };
    let spans = ingest::otlp_spans(&call.body(|body| body.objects("resourceSpans"))?)?;
    reply(
        object! { "partialSuccess": Object::EMPTY, "loopgrid": record(&call, workspace, spans).await? },
    )
}

async fn record(call: &Call, workspace: Workspace, spans: Vec<NewDecision>) -> Result<Object> {
    let ids = ingest::record_spans(&call.workspace_for_ingest(workspace).await?, spans).await?;
    Ok(
        object! { "accepted": ids.len(), "decision_ids": Json::from_iter(ids.iter().map(ToString::to_string)) },
    )
}

pub(super) async fn mcp(call: Call) -> Reply {
    let (workspace, mcp) = call.body(|body| {
        body.require(&["request"]);
        let mcp = McpCall {
            request: body.object_or_empty("request"),
            response: body.object("response"),
            trace_id: body.text("trace_id", 0..=usize::MAX),
            service_name: body.text_or("service_name", usize::MAX, "mcp-client"),
            agent_id: body.text_or("agent_id", usize::MAX, "mcp-agent"),
            server_name: body.text_or("server_name", usize::MAX, "mcp-server"),
            privacy_mode: body.privacy_mode(),
        };
        (body.workspace(), mcp)
    })?;
    let workspace_access = call.workspace_for_ingest(workspace).await?;
    let Submission {
        decision,
        is_repeat,
        ..
    } = workspace_access
        .write(|tx, context| ingest::record_mcp(tx, context, mcp))
        .await?;
    reply(
        object! { "decision_id": decision.to_string(), "idempotent_replay": is_repeat, "protocol": "MCP" },
    )
}
