//! What `input` and `tool_result` made of each message, for when the client sends it again as history.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wardkey_evidence::Hash;
use wardkey_gate::{GateError, Memo, Memory};
use wardkey_processors::{Conversation, Phase, Pipeline, Role, Vault};

const WITHHELD: &str = "[This was blocked, and is withheld.]";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Passed,
    Changed { text: String, vault: Vault },
    Blocked,
}

/// One phase's share of a conversation.
pub(crate) struct Seen {
    pub(crate) phase: Phase,
    /// Whether what passes must be remembered, and not only what is blocked.
    remembers_all: bool,
    /// The messages that the phase is about.
    new: BTreeMap<usize, Entry>,
}

struct Entry {
    key: String,
    text: Hash,
    /// Whether a block is laid to it. Older messages are not blamed, and neither is one that has passed,
    /// which may be in somebody else's conversation.
    is_suspect: bool,
}

impl Seen {
    /// Gives each old message the text that it was given before. `scope` keeps apart the conversations
    /// that are known to differ.
    pub(crate) fn recall(
        memory: &Memory<'_>,
        pipeline: &Pipeline,
        phase: Phase,
        scope: Hash,
        conversation: &mut Conversation,
        is_replay: bool,
    ) -> Result<Self, GateError> {
        let mut seen = Self { phase, remembers_all: pipeline.needs_memory(phase), new: BTreeMap::new() };
        if !pipeline.has(phase) {
            return Ok(seen);
        }
        let first_latest = conversation.unanswered().first().map_or(usize::MAX, |message| message.id);
        let known = seen.look_up(memory, scope, conversation, first_latest)?;
        // A client that got an error may send the same again, or leave the blocked message in and add another.
        let last = conversation
            .messages()
            .iter()
            .rfind(|message| message.role != Role::System)
            .map(|message| message.id);
        let is_resent = matches!(known.last(), Some((id, _, Some(Outcome::Blocked))) if Some(*id) == last);
        for (id, entry, outcome) in known {
            let is_latest = id >= first_latest && !is_replay;
            match outcome {
                Some(Outcome::Blocked) if !(is_latest && is_resent) => {
                    conversation.set_text(id, WITHHELD.to_owned())
                }
                Some(Outcome::Changed { text, vault }) if !is_latest => {
                    conversation.set_text(id, text);
                    conversation.vault.extend(vault);
                }
                Some(Outcome::Passed) if !is_latest => {}
                _ if is_replay => {}
                _ => _ = seen.new.insert(id, entry),
            }
        }
        Ok(seen)
    }

    fn look_up(
        &self,
        memory: &Memory<'_>,
        scope: Hash,
        conversation: &Conversation,
        first_latest: usize,
    ) -> Result<Vec<(usize, Entry, Option<Outcome>)>, GateError> {
        let role = if self.phase == Phase::Input { Role::User } else { Role::Tool };
        let (mut known, mut previous) = (Vec::new(), "");
        for message in conversation.messages().iter().filter(|message| message.role == role) {
            // "Yes" means something else after each question.
            let context = message
                .tool
                .as_ref()
                .map_or(std::mem::replace(&mut previous, &message.text), |tool| &tool.id);
            if message.id >= first_latest || self.remembers_all && !message.text.is_empty() {
                let text = Hash::of(&message.text);
                let key = format!("seen/{}/{scope}/{}/{text}", self.phase, Hash::of(context));
                let outcome = memory.get(&key)?.and_then(|json| serde_json::from_str(&json).ok());
                let is_suspect =
                    message.id >= first_latest && matches!(outcome, None | Some(Outcome::Blocked));
                known.push((message.id, Entry { key, text, is_suspect }, outcome));
            }
        }
        Ok(known)
    }

    pub(crate) fn is_new(&self, id: usize) -> bool {
        self.new.contains_key(&id)
    }

    /// What to remember of a phase that passed.
    pub(crate) fn passed(&self, conversation: &Conversation) -> Vec<Memo> {
        let memo = |(id, entry): (&usize, &Entry)| {
            entry.memo(&match conversation.message(*id).map(|message| &message.text) {
                Some(text) if Hash::of(text) == entry.text => Outcome::Passed,
                Some(text) => {
                    Outcome::Changed { text: text.clone(), vault: conversation.vault.for_text(text) }
                }
                None => Outcome::Blocked,
            })
        };
        self.new.iter().filter(|_| self.remembers_all).map(memo).collect()
    }

    /// What to remember of a phase that blocked.
    pub(crate) fn blocked(&self) -> Vec<Memo> {
        self.new
            .values()
            .filter(|entry| entry.is_suspect)
            .map(|entry| entry.memo(&Outcome::Blocked))
            .collect()
    }
}

impl Entry {
    fn memo(&self, outcome: &Outcome) -> Memo {
        Memo { key: self.key.clone(), value: serde_json::to_string(outcome).ok() }
    }
}
