//! Finds the session of a client that names none.

use wardkey_evidence::{Hash, Json};
use wardkey_gate::{GateError, Memo, Memory};
use wardkey_processors::{Conversation, Role, ToolUse};

/// How many of a conversation's latest calls are looked up.
const CALLS_TRIED: usize = 16;

/// How a request's session was found.
pub(crate) struct Found {
    pub(crate) session: String,
    /// If nothing in the conversation names it, the key under which it can be kept while a call is held.
    pub(crate) opening: Option<String>,
}

/// Two people may open with the same words, and must not share a session. So an opening leads to one
/// only while a call is held there, which asking again has to join.
pub(crate) fn find(
    memory: &Memory<'_>,
    conversation: &Conversation,
    end_user: &str,
    by_history: Option<String>,
) -> Result<Found, GateError> {
    let calls = conversation.messages().iter().rev().filter(|message| message.is_call()).take(CALLS_TRIED);
    for (tool, call) in calls.filter_map(|call| Some((call.tool.as_ref()?, call))) {
        if let Some(session) = memory.get(&call_key(tool, &call.text))? {
            return Ok(Found { session, opening: None });
        }
    }
    let first =
        conversation.messages().iter().find(|message| message.role == Role::User && !message.text.is_empty());
    let opening = format!("opening/{}/{end_user}", Hash::of(first.map_or("", |message| &message.text)));
    let known = by_history.map_or_else(|| memory.get(&opening), |session| Ok(Some(session)))?;
    Ok(Found { session: known.unwrap_or_else(|| wardkey_ledger::new_id("ses")), opening: Some(opening) })
}

/// Leads from a released call to its session.
pub(crate) fn call_memo(tool: &ToolUse, arguments: &str, session: &str) -> Memo {
    Memo { key: call_key(tool, arguments), value: Some(session.to_owned()) }
}

/// Some providers number their calls from 0 in every reply, so the id alone would not do. Clients sort
/// the keys of the arguments, so their text would not do either.
fn call_key(ToolUse { id, name }: &ToolUse, arguments: &str) -> String {
    format!("call/{id}/{name}/{}", Json::parse(arguments).map(|json| json.exact()).unwrap_or_default())
}
