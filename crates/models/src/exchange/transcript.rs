//! What a request shows of the texts that its model has read, before any processor has changed
//! them.

use std::collections::{BTreeSet, HashMap};

use wardkey_evidence::Json;
use wardkey_policy::Reading;
use wardkey_processors::{Message, Role};
use wardkey_protocols::ResultState;
use wardkey_runtime::RequestContext;

use crate::Result;
use crate::continuity::Continuity;
use crate::request::{self, Request};

/// The client's tools whose results its model reads.
pub(crate) fn tools(reading: &request::Reading, continuity: &Continuity) -> Vec<String> {
    let results = reading
        .conversation
        .messages()
        .iter()
        .filter(|message| message.role == Role::Tool);
    let results = results.filter(|message| {
        message
            .tool
            .as_ref()
            .is_none_or(|tool| !continuity.refused.contains(&tool.id))
    });
    let names = results.map(|message| message.tool.as_ref().map_or("", |tool| &tool.name));
    BTreeSet::from_iter(names)
        .into_iter()
        .map(str::to_owned)
        .collect()
}

/// The names under which other outside content, such as attachments and the provider's own tools,
/// labels a session.
pub(crate) fn sources(reading: &request::Reading) -> Vec<String> {
    BTreeSet::from_iter(reading.sources.values().chain(&reading.offer.untraced))
        .into_iter()
        .cloned()
        .collect()
}

/// The user's words and the calls that were made, in order.
pub(crate) fn readings(
    request: &Request,
    continuity: &Continuity,
    context: &RequestContext,
) -> Result<Vec<Reading>> {
    let RequestContext {
        setup, admission, ..
    } = context;
    let request::Reading {
        conversation,
        states,
        ..
    } = request.clone().read()?;
    let mut readings = Vec::new();
    let mut arguments = HashMap::new();
    let is_one_result =
        |a: &Message, b: &Message| a.role == Role::Tool && b.role == Role::Tool && a.tool == b.tool;
    for parts in conversation.messages().chunk_by(is_one_result) {
        let [
            Message {
                role, text, tool, ..
            },
            ..,
        ] = parts
        else {
            continue;
        };
        match (role, tool) {
            (_, Some(tool)) if setup.is_output_tool(&admission.policy, &tool.name) => {}
            (_, Some(tool)) if continuity.refused.contains(&tool.id) => {}
            (Role::User, _) if continuity.is_said(text) => {
                readings.push(Reading::Words(text.clone()))
            }
            (Role::User, _) => readings.push(Reading::Untrusted(text.clone())),
            (Role::System, _) if continuity.is_hosts_prompt(text) => {
                readings.push(Reading::SystemPrompt(text.clone()))
            }
            (Role::Tool, Some(tool)) => {
                let arguments = arguments.remove(&tool.id);
                let name = admission.routes.policy_name(&tool.name);
                readings.push(Reading::Call {
                    tool: name.clone(),
                    // Without its call, nobody can tell which part of a result only repeats the
                    // arguments. A tool with a prefix may be the client's own. If it is Wardkey's,
                    // the ledger has its result.
                    has_returned: arguments.is_some()
                        && states.get(&tool.id) == Some(&ResultState::Returned)
                        && !admission.routes.is_served_under_prefix(&tool.name),
                    arguments: arguments.unwrap_or(Json::Null),
                    result: Some(Json::String(
                        Vec::from_iter(parts.iter().map(|part| part.text.as_str())).join("\n"),
                    )),
                });
            }
            (_, Some(tool)) => {
                let name = admission.routes.policy_name(&tool.name);
                let handed = Json::from(text.as_str());
                if admission.policy.writes(&name) {
                    readings.push(Reading::Call {
                        tool: name,
                        arguments: handed.clone(),
                        result: None,
                        has_returned: false,
                    });
                }
                arguments.insert(&tool.id, handed);
            }
            (_, None) => {}
        }
    }
    Ok(readings)
}
