//! Remembers what the phases `input` and `tool_result` made of each message, for when the client
//! sends it again as history.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};
use wardkey_evidence::Hash;
use wardkey_gate::{AgentView, GateError, SessionValue};
use wardkey_processors::{Conversation, Phase, Pipeline, Role, Vault};

const WITHHELD: &str = "[This was blocked, and is withheld.]";

/// What a phase made of one message.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Passed,
    Changed {
        text: String,
        vault: Vault,
    },
    Blocked,
    /// The message was blocked along with the earlier messages that have these hashes, and any of
    /// them may be the cause.
    BlockedWith(HashSet<Hash>),
}

/// Which messages of a conversation are new to one phase, and how to remember what it makes of
/// them.
pub(crate) struct PhaseHistory {
    pub(crate) phase: Phase,
    /// Whether what passes must be remembered, and not only what is blocked.
    remembers_all: bool,
    /// The messages that the phase has yet to judge, by id.
    new: BTreeMap<usize, MessageRecord>,
}

/// The key under which a message's outcome is remembered, and the hash of its text.
struct MessageRecord {
    key: String,
    text: Hash,
    /// Whether the message is blamed for a block. Older messages are not blamed, and neither is one
    /// that has passed, which may be in somebody else's conversation.
    is_suspect: bool,
}

impl PhaseHistory {
    /// Gives each old message the text that it was given before, and finds the new messages.
    /// `scopes` keep apart the conversations that are known to differ: first the request's own
    /// scope, and then the one that it had before its session was known.
    pub(crate) fn recall(
        memory: &AgentView<'_>,
        pipeline: &Pipeline,
        phase: Phase,
        scopes: &[Hash],
        conversation: &mut Conversation,
        is_replay: bool,
    ) -> Result<Self, GateError> {
        let mut history = Self {
            phase,
            remembers_all: pipeline.needs_memory(phase),
            new: BTreeMap::new(),
        };
        if !pipeline.has(phase) {
            return Ok(history);
        }
        let first_latest = conversation
            .unanswered()
            .first()
            .map_or(usize::MAX, |message| message.id);
        let known = history.look_up(memory, scopes, conversation, first_latest)?;
        // A client that got an error may send the same again, or leave the blocked message in and
        // add another.
        let last = conversation
            .messages()
            .iter()
            .rfind(|message| message.role != Role::System)
            .map(|message| message.id);
        let is_resent =
            matches!(known.last(), Some((id, _, Some(Outcome::Blocked))) if Some(*id) == last);
        for (id, record, outcome) in known {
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
                _ => {
                    history.new.insert(id, record);
                }
            }
        }
        Ok(history)
    }

    /// The id, the record and the remembered outcome of each message that the phase is about.
    fn look_up(
        &self,
        memory: &AgentView<'_>,
        scopes: &[Hash],
        conversation: &Conversation,
        first_latest: usize,
    ) -> Result<Vec<(usize, MessageRecord, Option<Outcome>)>, GateError> {
        let role = if self.phase == Phase::Input {
            Role::User
        } else {
            Role::Tool
        };
        let mut known: Vec<(usize, MessageRecord, Option<Outcome>)> = Vec::new();
        let mut previous = "";
        for message in conversation
            .messages()
            .iter()
            .filter(|message| message.role == role)
        {
            // A message's key includes its call, or else the message before it in its role, since
            // "Yes" means something else after each question.
            let context = match &message.tool {
                Some(tool) => tool.id.as_str(),
                None => previous,
            };
            previous = &message.text;
            if message.id < first_latest && (!self.remembers_all || message.text.is_empty()) {
                continue;
            }
            let text = Hash::of(&message.text);
            let context = Hash::of(context);
            let key = |scope: &Hash| format!("seen/{}/{scope}/{context}/{text}", self.phase);
            let mut outcome = None;
            for scope in scopes {
                if outcome.is_none() {
                    outcome = memory.get_json(&key(scope))?;
                }
            }
            if let Some(Outcome::BlockedWith(others)) = &outcome {
                // A message that many conversations open with must not be blamed for what one user
                // added to it.
                let is_same_batch =
                    others.is_subset(&known.iter().map(|(_, earlier, _)| earlier.text).collect());
                for (_, _, blamed) in known
                    .iter_mut()
                    .rev()
                    .filter(|(_, earlier, _)| others.contains(&earlier.text))
                {
                    if is_same_batch {
                        *blamed = Some(Outcome::Blocked);
                    }
                }
                outcome = is_same_batch.then_some(Outcome::Blocked);
            }
            let is_suspect =
                message.id >= first_latest && matches!(outcome, None | Some(Outcome::Blocked));
            let key = scopes.first().map(key).unwrap_or_default();
            known.push((
                message.id,
                MessageRecord {
                    key,
                    text,
                    is_suspect,
                },
                outcome,
            ));
        }
        Ok(known)
    }

    pub(crate) fn is_new(&self, id: usize) -> bool {
        self.new.contains_key(&id)
    }

    /// What to remember of a phase that passed.
    pub(crate) fn passed(&self, conversation: &Conversation) -> Vec<SessionValue> {
        if !self.remembers_all {
            return Vec::new();
        }
        let session_value = |(id, record): (&usize, &MessageRecord)| {
            record.session_value(
                &match conversation.message(*id).map(|message| &message.text) {
                    Some(text) if Hash::of(text) == record.text => Outcome::Passed,
                    Some(text) => Outcome::Changed {
                        text: text.clone(),
                        vault: conversation.vault.for_text(text),
                    },
                    None => Outcome::Blocked,
                },
            )
        };
        self.new.iter().map(session_value).collect()
    }

    /// What to remember of a phase that blocked.
    pub(crate) fn blocked(&self) -> Vec<SessionValue> {
        let suspects = Vec::from_iter(self.new.values().filter(|record| record.is_suspect));
        let Some((last, others)) = suspects.split_last() else {
            return Vec::new();
        };
        vec![last.session_value(&Outcome::BlockedWith(
            others.iter().map(|record| record.text).collect(),
        ))]
    }
}

impl MessageRecord {
    fn session_value(&self, outcome: &Outcome) -> SessionValue {
        SessionValue::new(
            self.key.clone(),
            serde_json::to_string(outcome).unwrap_or_default(),
        )
    }
}
