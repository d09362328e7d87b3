//! Reads and records the results of released calls, as the client's next request reports them.

use std::collections::HashMap;

use wardkey_evidence::json::{self, Object};
use wardkey_evidence::{Hash, Json};
use wardkey_gate::{Reported, Runner};
use wardkey_policy::Label;
use wardkey_policy::record::{Output, Status};
use wardkey_processors::{Conversation, Role, ToolUse};
use wardkey_protocols::{ApprovedCall, MAX_CALLS, ResultState};
use wardkey_runtime::RequestContext;

use super::calls::MAX_VALUE_BYTES;
use crate::Result;
use crate::continuity::RETRY_ENDING;
use crate::request::Request;

/// The start of the result that the OpenAI Agents SDK makes from a tool's exception.
const EXCEPTION_OPENING: &str = "An error occurred while running the tool.";
/// The end of the result that LangChain makes from a tool's exception.
const EXCEPTION_ENDING: &str = "Please fix your mistakes.";
/// How a result starts for a call that its host would not run: in the Agents SDK, Vercel's,
/// LangChain and Pydantic AI.
const DECLINED_OPENINGS: &[&str] = &[
    "Tool execution was not approved.",
    "Tool call execution denied.",
    "User rejected the tool call for `",
    "The tool call was denied.",
];
/// The start of Pydantic AI's result for a timeout. It is reported like a `ModelRetry`, but the
/// tool may still be running.
const TIMEOUT_OPENING: &str = "Timed out after";

/// A tool's result, with the call that it answers.
pub(crate) struct ToolResult {
    tool: ToolUse,
    arguments: Object,
    status: Status,
    /// Whether the result says that the tool changed nothing.
    harmless: bool,
    output: Output,
}

/// The latest calls' results, the newest first, before any processor has changed them.
pub(crate) fn latest(
    conversation: &Conversation,
    states: &HashMap<String, ResultState>,
) -> Vec<ToolResult> {
    // Some clients put each result right after its call, so one reply may look like several.
    let answered = conversation.messages().len() - conversation.unanswered().len();
    let recent = conversation.messages().iter().enumerate().rev();
    let recent = recent.take_while(|(at, message)| *at >= answered || message.role != Role::User);
    let mut parts = HashMap::<&str, Vec<&str>>::new();
    let mut results = Vec::new();
    for (_, message) in recent {
        match &message.tool {
            Some(tool) if message.role == Role::Tool => {
                parts.entry(&tool.id).or_default().push(&message.text)
            }
            Some(tool)
                if results.len() < MAX_CALLS
                    && let Some(mut parts) = parts.remove(tool.id.as_str()) =>
            {
                parts.reverse();
                let state = states
                    .get(&tool.id)
                    .filter(|state| **state != ResultState::Running);
                if let Some(state) = state {
                    let is_marked_failed = *state == ResultState::Failed;
                    let text = parts.join("\n");
                    results.extend(ToolResult::new(tool, &message.text, text, is_marked_failed));
                }
            }
            _ => {}
        }
    }
    results
}

/// The results of the `approved` calls of a reply to `request`.
pub(crate) fn of_approved(
    request: &Request,
    approved: Vec<ApprovedCall>,
) -> Result<Vec<ToolResult>> {
    if approved.is_empty() {
        return Ok(Vec::new());
    }
    let mut approved = HashMap::<_, _>::from_iter(
        approved
            .into_iter()
            .map(|call| (call.request_id.clone(), call)),
    );
    let mut results = Vec::new();
    for message in request.clone().read()?.conversation.messages() {
        if let Some(tool) = message
            .tool
            .as_ref()
            .filter(|_| message.role == Role::Assistant)
            && let Some(call) = approved.remove(&tool.id)
            && call.state != ResultState::Running
        {
            results.extend(ToolResult::new(
                tool,
                &message.text,
                call.result,
                call.state == ResultState::Failed,
            ));
        }
    }
    Ok(results)
}

impl ToolResult {
    /// The id of the call that this result answers.
    pub(crate) fn id(&self) -> &str {
        &self.tool.id
    }

    fn new(tool: &ToolUse, arguments: &str, text: String, is_marked_failed: bool) -> Option<Self> {
        let is_retry = text.ends_with(RETRY_ENDING);
        let is_exception = text.starts_with(EXCEPTION_OPENING) || text.ends_with(EXCEPTION_ENDING);
        let mut harmless = is_retry && !text.starts_with(TIMEOUT_OPENING);
        harmless |= DECLINED_OPENINGS
            .iter()
            .any(|opening| text.starts_with(opening));
        let output = match text.len() {
            0..=MAX_VALUE_BYTES => Output {
                result: Some(Json::parse(&text).unwrap_or(Json::String(text))),
                result_hash: None,
            },
            _ => Output {
                result: None,
                result_hash: Some(Hash::of(&text)),
            },
        };
        let effect = output
            .result
            .as_ref()
            .and_then(|result| result.get("wardkey/effect")?.as_str());
        harmless |= effect == Some("none");
        // Vercel's SDK gives an exception as an object with this one member.
        let is_error = matches!(&output.result, Some(Json::Object(object))
            if object.iter().count() == 1 && object.get("error").is_some_and(|error| !matches!(error, Json::Null | Json::Bool(false))));
        // A client may pass on an MCP server's result as it came.
        let is_mcp_error = output
            .result
            .as_ref()
            .and_then(|result| result.get("isError"))
            == Some(&Json::Bool(true));
        let has_failed =
            harmless || is_retry || is_exception || is_error || is_mcp_error || is_marked_failed;
        let status = if has_failed {
            Status::Failed
        } else {
            Status::Returned
        };
        Some(Self {
            tool: tool.clone(),
            arguments: json::decode(arguments).ok()?,
            status,
            harmless,
            output,
        })
    }
}

/// Reports `results` to the gate. Returns whether any was of a tool whose calls go through the
/// client.
pub(crate) async fn settle(context: &RequestContext, results: Vec<ToolResult>) -> Result<bool> {
    let mut reports = Vec::new();
    for ToolResult {
        tool,
        arguments,
        status,
        harmless,
        output,
    } in results
    {
        for (name, runner) in context.admission.routes.possible_routes(&tool.name) {
            // An untrusted tool's result never counts as harmless. An outsider who could word it
            // could otherwise have the call run again unasked.
            let harmless = harmless
                && !context
                    .admission
                    .policy
                    .result_labels(&name)
                    .contains(&Label::Untrusted);
            let reported = match runner {
                Runner::Client => Reported::Ran {
                    status,
                    harmless,
                    output: output.clone(),
                },
                Runner::ServerThroughClient => Reported::PassedOn {
                    name: tool.name.clone(),
                },
                Runner::Host(_) | Runner::Server | Runner::HostThroughClient => continue,
            };
            reports.push((
                context.call(name, Some(tool.id.clone()), arguments.clone()),
                reported,
            ));
        }
    }
    if reports.is_empty() {
        return Ok(false);
    }
    context
        .runtime
        .gate
        .for_agents()
        .settle_released(&context.caller, reports)
        .await?;
    Ok(true)
}
