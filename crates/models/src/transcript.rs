//! What a request shows of the texts that its model has read, before any processor has changed them.

use std::collections::{BTreeSet, HashMap};

use wardkey_evidence::Json;
use wardkey_policy::provenance::Reading;
use wardkey_processors::{Message, Role};
use wardkey_wire::Fields;

use crate::Result;
use crate::desk::Desk;
use crate::request::{self, Request};

/// How the types of the tools that a client runs begin. The provider runs any other, and the model has read
/// its result before the gateway sees the reply.
const CLIENT_TYPES: &[&str] = &[
    "function",
    "custom",
    "namespace",
    "shell",
    "local_shell",
    "apply_patch",
    "computer",
    "bash_",
    "text_editor_",
    "memory_",
    "tool_search",
];
/// Members of a request that turn on such a tool, and its name.
const HOSTED_MEMBERS: &[(&str, &str)] = &[("web_search_options", "web_search"), ("mcp_servers", "mcp")];

/// Pydantic AI sends a validator's complaint, which may quote the model, as a user's message that ends so.
const RETRY_ENDING: &str = "Fix the errors and try again.";

/// The tools whose results its model reads.
pub(crate) fn tools(request: &Request, reading: &request::Reading) -> Result<Vec<String>> {
    let results = reading.conversation.messages().iter().filter(|message| message.role == Role::Tool);
    let names = results.map(|message| message.tool.as_ref().map_or("", |tool| &tool.name));
    let hosted = hosted(request)?;
    let others = reading.sources.values().chain(&hosted).map(String::as_str);
    Ok(BTreeSet::from_iter(names.chain(others)).into_iter().map(str::to_owned).collect())
}

/// The user's words and the calls, in order. A sub-agent's "user" is the model that delegated to it.
pub(crate) fn readings(request: &Request, Desk { setup, admission, .. }: &Desk) -> Result<Vec<Reading>> {
    let request::Reading { conversation, failed, sources } = request.clone().read()?;
    let (mut readings, mut arguments, mut follows_result) = (Vec::new(), HashMap::new(), false);
    let is_one_result =
        |a: &Message, b: &Message| a.role == Role::Tool && b.role == Role::Tool && a.tool == b.tool;
    for parts in conversation.messages().chunk_by(is_one_result) {
        let [Message { id, role, text, tool, .. }, ..] = parts else { continue };
        match (role, tool) {
            (_, Some(tool)) if setup.is_output_tool(&admission.policy, &tool.name) => {}
            (Role::User, _) => {
                // Frameworks send what a tool's result has no room for as a user's message after it.
                let is_foreign = follows_result
                    || admission.turn.is_delegated()
                    || sources.contains_key(id)
                    || text.ends_with(RETRY_ENDING);
                readings.push(if is_foreign { Reading::Untrusted } else { Reading::Words }(text.clone()));
            }
            (Role::Tool, Some(tool)) => {
                let arguments = arguments.remove(&tool.id);
                readings.push(Reading::Call {
                    tool: tool.name.clone(),
                    // Without its call, nobody can tell what in a result is an echo.
                    has_returned: arguments.is_some() && !failed.contains(&tool.id),
                    arguments: arguments.unwrap_or(Json::Null),
                    result: Some(Json::String(
                        Vec::from_iter(parts.iter().map(|part| part.text.as_str())).join("\n"),
                    )),
                });
                follows_result = true;
            }
            (_, Some(tool)) => {
                let handed = Json::from(text.as_str());
                if admission.policy.writes(&tool.name) {
                    let (tool, arguments) = (tool.name.clone(), handed.clone());
                    readings.push(Reading::Call { tool, arguments, result: None, has_returned: false });
                }
                arguments.insert(&tool.id, handed);
            }
            (_, None) => {}
        }
        follows_result &= *role != Role::Assistant;
    }
    Ok(readings)
}

fn hosted(request: &Request) -> Result<Vec<String>> {
    let mut names = Vec::from_iter(
        HOSTED_MEMBERS.iter().filter(|(key, _)| request.body.has(key)).map(|(_, name)| (*name).to_owned()),
    );
    for tool in request.body.or_empty::<Vec<Fields>>("tools")? {
        let kind = tool.text("type")?;
        if !kind.is_empty() && !CLIENT_TYPES.iter().any(|start| kind.starts_with(start)) {
            names.push(tool.get("name")?.unwrap_or(kind));
        }
    }
    Ok(names)
}
