//! Telemetry as decisions: one for each span or MCP call. These record what has happened, and
//! authorize nothing.

use wardkey_evidence::event::{ActorKind, PrivacyMode};
use wardkey_evidence::json::Object;
use wardkey_evidence::{Json, object};
use wardkey_ledger::Transaction;
use wardkey_verify::loopgrid_rules::Kind;

use super::{Decision, NewDecision, NewEvent, Submission, as_name, is_given};
use crate::workspace_access::WorkspaceAccess;
use crate::write_context::WriteContext;
use crate::{DecisionId, Error, Result};

const MAX_SPANS: usize = 10_000;
/// Each span gets a copy of its resource's attributes, so a small request could stand for much
/// more.
const MAX_COPIED_BYTES: usize = 32 << 20;
/// Spans are written in batches of this size, so that requests get their turn in between.
const SPANS_PER_WRITE: usize = 64;

/// The spans of `ingest/otel`, whose attributes are plain JSON.
pub(crate) fn plain_spans(spans: &[Object]) -> Result<Vec<NewDecision>> {
    check_size(spans.len(), 0)?;
    let opening = |span: &Object| {
        let attributes = span
            .get("attributes")
            .and_then(Json::as_object)
            .cloned()
            .unwrap_or_default();
        let prompt = Json::from(first_given(
            &attributes,
            &["gen_ai.prompt", "gen_ai.input.messages"],
        ));
        let ids = ["trace_id", "span_id", "name"].map(|name| span.get(name));
        NewDecision {
            input: object! { "prompt": prompt },
            ..span_opening("otel", ids, attributes, ("opentelemetry", "otel-mapping"))
        }
    };
    Ok(spans.iter().map(opening).collect())
}

/// The spans of an OTLP export request, in its JSON encoding.
pub(crate) fn otlp_spans(resources: &[Object]) -> Result<Vec<NewDecision>> {
    let mut openings = Vec::new();
    let mut bytes = 0;
    for resource in resources {
        let shared = key_values(
            resource
                .get("resource")
                .and_then(|resource| resource.get("attributes")),
        );
        let shared_bytes = shared.canonical().len();
        for scope in items(resource.get("scopeSpans")) {
            let name = Json::from(scope.get("scope").and_then(|scope| scope.get("name")));
            let copied = shared_bytes + name.canonical().len();
            for span in items(scope.get("spans")) {
                bytes += copied;
                check_size(openings.len() + 1, bytes)?;
                let attributes = shared.clone().with(key_values(span.get("attributes")));
                let ids = ["traceId", "spanId", "name"].map(|name| span.get(name));
                let opening = span_opening(
                    "otlp",
                    ids,
                    attributes,
                    ("otlp-http-json", "otlp-http-json"),
                );
                openings.push(NewDecision {
                    context: opening.context.with(object! { "scope": &name }),
                    ..opening
                });
            }
        }
    }
    Ok(openings)
}

fn check_size(spans: usize, bytes: usize) -> Result<()> {
    if spans <= MAX_SPANS && bytes <= MAX_COPIED_BYTES {
        return Ok(());
    }
    let most = format!(
        "{MAX_SPANS} spans, with {} MiB of their resources' attributes",
        MAX_COPIED_BYTES >> 20
    );
    Err(Error::too_large(format_args!(
        "a request holds at most {most}; send smaller batches"
    )))
}

fn span_opening(
    prefix: &str,
    [trace, span, name]: [Option<&Json>; 3],
    attributes: Object,
    (source, capture_source): (&str, &str),
) -> NewDecision {
    let named = |keys: &[&str], otherwise: &str| {
        as_name(first_given(&attributes, keys)).unwrap_or_else(|| otherwise.to_owned())
    };
    NewDecision {
        decision_type: named(&["loopgrid.decision.type"], "genai_operation"),
        service_name: named(&["service.name"], "ai-agent"),
        agent: object! { "id": named(&["gen_ai.agent.name", "service.name"], "unknown-agent") },
        model: object! {
            "provider": attributes.get("gen_ai.provider.name"),
            "name": first_given(&attributes, &["gen_ai.request.model", "gen_ai.response.model"]),
        },
        context: object! { "trace_id": trace, "span_id": span, "span_name": name },
        proposed_action: object! { "tool": attributes.get("gen_ai.tool.name") },
        // Spans that have no ids are not the same span.
        idempotency_key: as_name(trace)
            .zip(as_name(span))
            .map(|(trace, span)| format!("{prefix}:{trace}:{span}")),
        metadata: object! { "source": source, "capture_source": capture_source, "attributes": attributes },
        ..NewDecision::default()
    }
}

fn first_given<'a>(attributes: &'a Object, keys: &[&str]) -> Option<&'a Json> {
    keys.iter()
        .filter_map(|key| attributes.get(key))
        .find(|value| is_given(value))
}

fn items(array: Option<&Json>) -> &[Json] {
    if let Some(Json::Array(items)) = array {
        items
    } else {
        &[]
    }
}

/// A list of OTLP's `KeyValue`, as an object.
fn key_values(list: Option<&Json>) -> Object {
    let member = |pair: &Json| {
        Some((
            pair.get("key")?.as_str()?.to_owned(),
            pair.get("value").map_or(Json::Null, any_value),
        ))
    };
    items(list).iter().filter_map(member).collect()
}

/// OTLP's `AnyValue`, as plain JSON. An integer that is written as a string stays one, as in Core.
fn any_value(value: &Json) -> Json {
    match value.as_object().and_then(|members| members.iter().next()) {
        Some(("arrayValue", inner)) => items(inner.get("values")).iter().map(any_value).collect(),
        Some(("kvlistValue", inner)) => key_values(inner.get("values")).into(),
        other => other.map(|(_, inner)| inner).into(),
    }
}

/// Records a decision for each span. If this fails part of the way, the client can send them all
/// again: a span that has its ids is recorded only once.
pub(crate) async fn record_spans(
    workspace_access: &WorkspaceAccess<'_>,
    openings: Vec<NewDecision>,
) -> Result<Vec<DecisionId>> {
    let mut ids = Vec::new();
    let mut rest = openings.into_iter().peekable();
    while rest.peek().is_some() {
        let batch = Vec::from_iter(rest.by_ref().take(SPANS_PER_WRITE));
        let write = workspace_access.write(|tx, context| {
            batch
                .into_iter()
                .map(|opening| Ok(Decision::open(tx, context, opening)?.decision))
                .collect::<Result<Vec<_>>>()
        });
        ids.extend(write.await?);
    }
    Ok(ids)
}

/// A JSON-RPC request to an MCP server, and perhaps its response.
pub(crate) struct McpCall {
    pub(crate) request: Object,
    pub(crate) response: Option<Object>,
    pub(crate) trace_id: Option<String>,
    pub(crate) service_name: String,
    pub(crate) agent_id: String,
    pub(crate) server_name: String,
    pub(crate) privacy_mode: Option<PrivacyMode>,
}

pub(crate) fn record_mcp(
    tx: &mut Transaction<'_>,
    context: &WriteContext,
    call: McpCall,
) -> Result<Submission> {
    let McpCall {
        request,
        response,
        trace_id,
        service_name,
        agent_id,
        server_name,
        privacy_mode,
    } = call;
    let server = server_name.as_str();
    let method = request.get("method");
    let params = request
        .get("params")
        .filter(|params| is_given(params))
        .cloned()
        .unwrap_or_else(|| Object::EMPTY.into());
    let tool = if method.and_then(Json::as_str) == Some("tools/call") {
        params.get("name")
    } else {
        method
    };
    let trace = trace_id
        .clone()
        .filter(|id| !id.is_empty())
        .unwrap_or_else(|| format!("{:.20}", Json::from(request.clone()).hash()));
    let opening = NewDecision {
        decision_type: "mcp_tool_call".to_owned(),
        service_name,
        agent: object! { "id": agent_id },
        context: object! { "trace_id": trace_id, "protocol": "MCP", "server": server },
        input: object! { "jsonrpc": request.get("jsonrpc"), "method": method, "params": &params },
        proposed_action: object! { "tool": tool, "arguments": params.get("arguments") },
        metadata: object! { "source": "mcp-json-rpc", "capture_source": "mcp-json-rpc" },
        privacy_mode,
        idempotency_key: Some(format!(
            "mcp:{trace}:{}",
            as_name(request.get("id")).as_deref().unwrap_or("noid")
        )),
        ..NewDecision::default()
    };
    let opened = Decision::open(tx, context, opening)?;
    if opened.is_repeat {
        return Ok(opened);
    }
    let mut decision = Decision::load(tx, &opened.decision)?;
    let by_server = || {
        context
            .access
            .asserted_actor(ActorKind::Integration, server_name.clone())
    };
    let requested = object! { "server": server, "method": method, "tool": tool };
    decision.append(
        tx,
        NewEvent::new(Kind::McpToolRequested, by_server(), requested),
    )?;
    if let Some(response) = response {
        let status = if response.get("error").is_some_and(is_given) {
            "failed"
        } else {
            "succeeded"
        };
        decision.append(
            tx,
            NewEvent::new(
                Kind::McpToolResult,
                by_server(),
                object! { "server": server, "response": response },
            ),
        )?;
        let observer = context
            .access
            .asserted_actor(ActorKind::System, "mcp-outcome".to_owned());
        let outcome = object! { "status": status, "verified_against": server, "protocol": "MCP" };
        decision.append(tx, NewEvent::new(Kind::OutcomeObserved, observer, outcome))?;
    }
    Ok(opened)
}
