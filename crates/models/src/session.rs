//! Finds the session of a client that names none.
//!
//! A conversation is known by what the gateway has put into it: a call, a response's id or a review link.
//! One that starts over has none of those. Two people may say the same words and must not share a session,
//! so the words lead to one only while a call is held there, which asking again has to join.

use wardkey_evidence::{Hash, Json};
use wardkey_gate::{GateError, Memory};
use wardkey_processors::{Conversation, Message, Role, ToolUse};

/// How many of a conversation's latest calls and links are looked up.
const LEADS_TRIED: usize = 16;

/// Makes the keys of the memos that lead to one end user's sessions.
pub(crate) struct Leads {
    end_user: Hash,
    /// All that the user has said.
    words: Hash,
}

impl Leads {
    pub(crate) fn new(conversation: &Conversation, end_user: Option<Hash>) -> Self {
        let said = conversation.messages().iter().filter(|message| message.role == Role::User);
        let words = said.fold(Hash::ZERO, |earlier, message| Hash::of(format!("{earlier}{}", message.text)));
        Self { end_user: end_user.unwrap_or(Hash::ZERO), words }
    }

    pub(crate) fn find(
        &self,
        memory: &Memory<'_>,
        conversation: &Conversation,
        by_history: Option<String>,
    ) -> Result<String, GateError> {
        let keys = |message: &Message| match &message.tool {
            Some(tool) => vec![self.call(tool, &message.text)],
            None => Vec::from_iter(
                message
                    .text
                    .split_whitespace()
                    .rev()
                    .filter(|word| word.starts_with("http"))
                    .take(LEADS_TRIED)
                    .map(|link| self.link(link)),
            ),
        };
        let replies = conversation.messages().iter().rev().filter(|message| message.role == Role::Assistant);
        for key in replies.flat_map(keys).take(LEADS_TRIED) {
            if let Some(session) = memory.get(&key)? {
                return Ok(session);
            }
        }
        let known = by_history.map_or_else(|| memory.get(&self.words()), |session| Ok(Some(session)))?;
        Ok(known.unwrap_or_else(|| wardkey_ledger::new_id("ses")))
    }

    /// Some providers number their calls from 0 in every reply, so the id alone would not do. Clients sort
    /// the keys of the arguments, so their text would not do either.
    pub(crate) fn call(&self, ToolUse { id, name }: &ToolUse, arguments: &str) -> String {
        let arguments = Json::parse(arguments).map(|json| json.exact()).unwrap_or_default();
        format!("call/{}/{id}/{name}/{arguments}", self.end_user)
    }

    pub(crate) fn link(&self, review_url: &str) -> String {
        format!("link/{}/{review_url}", self.end_user)
    }

    pub(crate) fn words(&self) -> String {
        format!("words/{}/{}", self.end_user, self.words)
    }
}
