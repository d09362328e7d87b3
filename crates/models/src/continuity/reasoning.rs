//! Removes from a request each reasoning item whose call is missing.
//!
//! The Responses API refuses reasoning without the item that it led to. A client may have the
//! reasoning of a call that it never got, since a stream sends the reasoning first, and the call
//! cannot always be put back.

use std::collections::HashMap;

use wardkey_fields::Fields;
use wardkey_gate::{AgentView, SessionValue};
use wardkey_protocols::{Input, Protocol, ToolCall};

use super::marks::provider_item_id;
use crate::Result;
use crate::request::Request;

/// The reasoning items that led to a call which the client did not get. Maps each item's id to the
/// id of the call's item.
#[derive(Default)]
pub(crate) struct UnfollowedReasoning(HashMap<String, String>);

impl UnfollowedReasoning {
    /// Loads the stored entries for the reasoning items in `request`.
    pub(super) fn recall(memory: &AgentView<'_>, request: &Request) -> Result<Self> {
        if request.protocol != Protocol::Responses
            || !request.raw_history().contains("\"reasoning\"")
        {
            return Ok(Self::default());
        }
        let ids = Vec::from_iter(
            request
                .history()?
                .iter()
                .filter(|item| is_reasoning(item))
                .filter_map(id),
        );
        let calls = memory.get_all::<String>(&Vec::from_iter(ids.iter().map(|id| key(id))))?;
        Ok(Self(
            ids.into_iter()
                .zip(calls)
                .filter_map(|(id, call)| Some((id, call?)))
                .collect(),
        ))
    }

    /// Finds the reasoning in `turn`, as the provider wrote it, that leads to a call which is not
    /// among `delivered`.
    pub(crate) fn of(turn: &[Fields], delivered: &[Option<ToolCall>]) -> Self {
        let delivered =
            Vec::from_iter(delivered.iter().flatten().filter_map(|call| id(&call.form)));
        let mut unfollowed = HashMap::new();
        for run in turn.split_inclusive(|item| !is_reasoning(item)) {
            let Some((last, reasoning)) = run.split_last() else {
                continue;
            };
            if let Some(call) = id(last).filter(|id| last.has("call_id") && !delivered.contains(id))
            {
                unfollowed.extend(reasoning.iter().filter_map(id).map(|id| (id, call.clone())));
            }
        }
        Self(unfollowed)
    }

    /// The session values that store these entries for later requests.
    pub(super) fn values_to_store(&self) -> impl Iterator<Item = SessionValue> {
        self.0
            .iter()
            .map(|(id, call)| SessionValue::new(key(id), serde_json::json!(call).to_string()))
    }

    /// Removes from `request` each of these reasoning items that its call does not follow. Returns
    /// whether any was removed.
    pub(super) fn drop_orphans(&self, request: &mut Request) -> Result<bool> {
        if self.0.is_empty() {
            return Ok(false);
        }
        let items = request.history()?;
        let mut input = Input::default();
        for run in items.split_inclusive(|item| !is_reasoning(item)) {
            let follower = run.last().and_then(id);
            for item in run {
                input.push(item.clone());
                let call = id(item)
                    .filter(|_| is_reasoning(item))
                    .and_then(|id| self.0.get(&id));
                if call.is_some_and(|call| Some(call) != follower.as_ref()) {
                    input.skip();
                }
            }
        }
        let has_dropped = input.items.len() < items.len();
        request.set_history(input.items);
        Ok(has_dropped)
    }
}

fn is_reasoning(item: &Fields) -> bool {
    item.raw("type") == Some("\"reasoning\"")
}

fn id(item: &Fields) -> Option<String> {
    item.get("id").ok().flatten().map(provider_item_id)
}

fn key(reasoning: &str) -> String {
    format!("led/{}", wardkey_evidence::Hash::of(reasoning))
}
