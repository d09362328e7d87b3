//! What a request shows of the texts that its model has read, before any processor has changed them.

use std::collections::{BTreeSet, HashMap};

use wardkey_evidence::Json;
use wardkey_gate::Transcript;
use wardkey_policy::provenance::Reading;
use wardkey_processors::{Conversation, Message, Role};

use crate::Result;
use crate::fields::Fields;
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

/// Without `has_writes`, only its labels are needed. A sub-agent's "user" is the model that delegated to it.
pub(crate) fn read(request: &Request, has_writes: bool, is_delegated: bool) -> Result<Transcript> {
    let request::Reading { conversation, failed } = request.clone().read()?;
    let results = conversation.messages().iter().filter(|message| message.role == Role::Tool);
    let mut tools = BTreeSet::from_iter(
        results.map(|message| message.tool.as_ref().map(|tool| tool.name.clone()).unwrap_or_default()),
    );
    tools.extend(hosted(request)?);
    let readings = if has_writes {
        readings(&conversation, |id| !failed.contains(id), is_delegated)
    } else {
        Vec::new()
    };
    Ok(Transcript { tools: tools.into_iter().collect(), readings })
}

fn readings(
    conversation: &Conversation,
    has_returned: impl Fn(&str) -> bool,
    is_delegated: bool,
) -> Vec<Reading> {
    let (mut readings, mut arguments, mut follows_result) = (Vec::new(), HashMap::new(), false);
    let is_one_result =
        |a: &Message, b: &Message| a.role == Role::Tool && b.role == Role::Tool && a.tool == b.tool;
    for parts in conversation.messages().chunk_by(is_one_result) {
        let [Message { role, text, tool, .. }, ..] = parts else { continue };
        match (role, tool) {
            // Frameworks send what a tool's result has no room for as a user's message after it.
            (Role::User, _) if follows_result || is_delegated => {
                readings.push(Reading::Untrusted(text.clone()))
            }
            (Role::User, _) => readings.push(Reading::Words(text.clone())),
            (Role::Tool, Some(tool)) => {
                let arguments = arguments.remove(&tool.id).map(|text: &String| Json::from(text.as_str()));
                readings.push(Reading::Call {
                    tool: tool.name.clone(),
                    // Without its call, nobody can tell what in a result is an echo.
                    has_returned: arguments.is_some() && has_returned(&tool.id),
                    arguments: arguments.unwrap_or(Json::Null),
                    result: Some(Json::String(
                        Vec::from_iter(parts.iter().map(|part| part.text.as_str())).join("\n"),
                    )),
                });
            }
            (_, Some(tool)) => _ = arguments.insert(&tool.id, text),
            (_, None) => {}
        }
        follows_result = *role == Role::Tool || follows_result && *role != Role::Assistant;
    }
    readings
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
