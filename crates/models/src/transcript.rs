//! What a request shows of the texts that its model has read, before any processor has changed them.

use std::collections::{BTreeSet, HashMap};

use wardkey_evidence::Json;
use wardkey_policy::provenance::Reading;
use wardkey_processors::{Message, Role};
use wardkey_wire::Fields;

use crate::Result;
use crate::continuity::Continuity;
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

/// The tools whose results its model reads.
pub(crate) fn tools(
    request: &Request,
    reading: &request::Reading,
    continuity: &Continuity,
) -> Result<Vec<String>> {
    let results = reading.conversation.messages().iter().filter(|message| message.role == Role::Tool);
    let results = results
        .filter(|message| message.tool.as_ref().is_none_or(|tool| !continuity.refused.contains(&tool.id)));
    let names = results.map(|message| message.tool.as_ref().map_or("", |tool| &tool.name));
    let hosted = hosted(request)?;
    let others = reading.sources.values().chain(&hosted).map(String::as_str);
    Ok(BTreeSet::from_iter(names.chain(others)).into_iter().map(str::to_owned).collect())
}

/// The user's words and the calls that were made, in order.
pub(crate) fn readings(request: &Request, continuity: &Continuity, desk: &Desk) -> Result<Vec<Reading>> {
    let Desk { setup, admission, .. } = desk;
    let request::Reading { conversation, failed, .. } = request.clone().read()?;
    let (mut readings, mut arguments) = (Vec::new(), HashMap::new());
    let is_one_result =
        |a: &Message, b: &Message| a.role == Role::Tool && b.role == Role::Tool && a.tool == b.tool;
    for parts in conversation.messages().chunk_by(is_one_result) {
        let [Message { role, text, tool, .. }, ..] = parts else { continue };
        match (role, tool) {
            (_, Some(tool)) if setup.is_output_tool(&admission.policy, &tool.name) => {}
            (_, Some(tool)) if continuity.refused.contains(&tool.id) => {}
            (Role::User, _) if continuity.is_said(text) => readings.push(Reading::Words(text.clone())),
            (Role::User, _) => readings.push(Reading::Untrusted(text.clone())),
            (Role::Tool, Some(tool)) => {
                let arguments = arguments.remove(&tool.id);
                let name = admission.routes.policy_name(&tool.name);
                readings.push(Reading::Call {
                    tool: name.clone(),
                    // Without its call, nobody can tell what in a result is an echo. A tool with a prefix may be the
                    // client's own. If it is ours, the ledger has its result.
                    has_returned: arguments.is_some() && !failed.contains(&tool.id) && name == tool.name,
                    arguments: arguments.unwrap_or(Json::Null),
                    result: Some(Json::String(
                        Vec::from_iter(parts.iter().map(|part| part.text.as_str())).join("\n"),
                    )),
                });
            }
            (_, Some(tool)) => {
                let (name, handed) = (admission.routes.policy_name(&tool.name), Json::from(text.as_str()));
                if admission.policy.writes(&name) {
                    let (tool, arguments) = (name, handed.clone());
                    readings.push(Reading::Call { tool, arguments, result: None, has_returned: false });
                }
                arguments.insert(&tool.id, handed);
            }
            (_, None) => {}
        }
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
