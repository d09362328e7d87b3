//! The results of released calls, as the client's next request asserts them.

use std::collections::HashSet;

use wardkey_evidence::json::{self, Object};
use wardkey_evidence::{Hash, Json};
use wardkey_policy::document::Door;
use wardkey_policy::record::{Output, Status};
use wardkey_processors::{Conversation, Message, Role, ToolUse};

use crate::Result;
use crate::calls::{MAX_CALLS, MAX_VALUE_BYTES};
use crate::desk::Desk;

pub(crate) struct Returned {
    tool: ToolUse,
    arguments: Object,
    status: Status,
    output: Output,
}

/// The results that the model has yet to read, before any processor has changed them.
pub(crate) fn latest(conversation: &Conversation, failed: &HashSet<String>) -> Vec<Returned> {
    let answers = conversation.unanswered();
    let returned = |call: &Message| {
        let tool = call.tool.clone()?;
        let parts = answers.iter().filter(|answer| answer.tool.as_ref() == Some(&tool));
        let text = parts.map(|part| part.text.clone()).reduce(|all, part| all + "\n" + &part)?;
        let output = match text.len() {
            0..=MAX_VALUE_BYTES => {
                Output { result: Some(Json::parse(&text).unwrap_or(Json::String(text))), result_hash: None }
            }
            _ => Output { result: None, result_hash: Some(Hash::of(&text)) },
        };
        let status = if failed.contains(&tool.id) { Status::Failed } else { Status::Returned };
        Some(Returned { tool, arguments: json::decode(&call.text).ok()?, status, output })
    };
    let reply = conversation.messages().iter().rev().skip(answers.len());
    reply
        .take_while(|message| message.role == Role::Assistant)
        .filter(|message| message.is_call())
        .take(MAX_CALLS)
        .filter_map(returned)
        .collect()
}

impl Desk {
    /// Records them, and says whether there were any of the gateway's.
    pub(crate) async fn settle(&self, results: Vec<Returned>) -> Result<bool> {
        let (document, agent) = (self.admission.policy.document(), &self.admission.step.agent);
        let own =
            results.into_iter().filter(|returned| document.door(agent, &returned.tool.name) == Door::Gateway);
        let own = Vec::from_iter(own.map(|Returned { tool, arguments, status, output }| {
            (self.call(tool.name, Some(tool.id), arguments), status, output)
        }));
        if own.is_empty() {
            return Ok(false);
        }
        self.gateway.gate.settle_released(&self.caller, own).await?;
        Ok(true)
    }
}
