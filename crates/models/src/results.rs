//! The results of released calls, as the client's next request asserts them.

use std::collections::{HashMap, HashSet};

use wardkey_evidence::json::{self, Object};
use wardkey_evidence::{Hash, Json};
use wardkey_policy::document::Door;
use wardkey_policy::record::{Output, Status};
use wardkey_processors::{Conversation, Role, ToolUse};

use crate::Result;
use crate::calls::{MAX_CALLS, MAX_VALUE_BYTES};
use crate::desk::Desk;

pub(crate) struct Returned {
    tool: ToolUse,
    arguments: Object,
    status: Status,
    output: Output,
}

/// The latest calls' results, the newest first, before any processor has changed them.
pub(crate) fn latest(conversation: &Conversation, failed: &HashSet<String>) -> Vec<Returned> {
    // Some clients put each result right after its call, so one reply may look like several.
    let answered = conversation.messages().len() - conversation.unanswered().len();
    let recent = conversation.messages().iter().enumerate().rev();
    let recent = recent.take_while(|(at, message)| *at >= answered || message.role != Role::User);
    let (mut parts, mut results) = (HashMap::<&str, Vec<&str>>::new(), Vec::new());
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
                results.extend(Returned::new(tool, &message.text, parts.join("\n"), failed));
            }
            _ => {}
        }
    }
    results
}

impl Returned {
    fn new(tool: &ToolUse, arguments: &str, text: String, failed: &HashSet<String>) -> Option<Self> {
        let output = match text.len() {
            0..=MAX_VALUE_BYTES => {
                Output { result: Some(Json::parse(&text).unwrap_or(Json::String(text))), result_hash: None }
            }
            _ => Output { result: None, result_hash: Some(Hash::of(&text)) },
        };
        let status = if failed.contains(&tool.id) { Status::Failed } else { Status::Returned };
        Some(Self { tool: tool.clone(), arguments: json::decode(arguments).ok()?, status, output })
    }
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
