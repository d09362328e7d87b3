//! What `input` and `tool_result` made of each message, for when the client sends it again as history.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use wardkey_evidence::Hash;
use wardkey_gate::{GateError, Memo, Memory};
use wardkey_processors::{Conversation, Phase, Pipeline, Role, Vault};

const WITHHELD: &str = "[This was blocked, and is withheld.]";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Outcome {
    /// Absent: it was left as it was.
    text: Option<String>,
    vault: Vault,
}

/// One phase's share of a conversation.
pub(crate) struct Seen {
    pub(crate) phase: Phase,
    /// The messages that the phase is about, each with its key and its text's hash if it must be remembered.
    new: BTreeMap<usize, Option<(String, Hash)>>,
    /// Those that the model has yet to answer.
    latest: BTreeSet<usize>,
}

impl Seen {
    /// Gives each old message the text that it was given before. `scope` keeps apart the conversations
    /// that are known to differ.
    pub(crate) fn recall(
        memory: &Memory<'_>,
        pipeline: &Pipeline,
        phase: Phase,
        scope: &str,
        conversation: &mut Conversation,
        is_replay: bool,
    ) -> Result<Self, GateError> {
        let role = if phase == Phase::Input { Role::User } else { Role::Tool };
        let unanswered =
            conversation.unanswered().iter().filter(|message| message.role == role && !is_replay);
        let latest = BTreeSet::from_iter(unanswered.map(|message| message.id));
        if !pipeline.needs_memory(phase) {
            return Ok(Self { phase, new: latest.iter().map(|id| (*id, None)).collect(), latest });
        }
        let (mut new, mut previous) = (BTreeMap::new(), Hash::ZERO);
        conversation.edit::<GateError>(|message, vault| {
            if message.role != role || message.text.is_empty() {
                return Ok(None);
            }
            // "Yes" means something else after each question.
            let text = Hash::of(&message.text);
            let context = message
                .tool
                .as_ref()
                .map_or(std::mem::replace(&mut previous, text), |tool| Hash::of(&tool.id));
            let key = format!("seen/{phase}/{context}/{text}/{scope}");
            let outcome = memory.get(&key)?.and_then(|json| serde_json::from_str::<Outcome>(&json).ok());
            // A client that got an error may leave the blocked message in, and add another.
            let is_dropped = |outcome: &Outcome| {
                outcome.text.as_deref() == Some(WITHHELD) && latest.last() != Some(&message.id)
            };
            match outcome.filter(|outcome| !latest.contains(&message.id) || is_dropped(outcome)) {
                Some(outcome) => {
                    vault.extend(outcome.vault);
                    Ok(outcome.text)
                }
                None => {
                    new.extend((!is_replay).then_some((message.id, Some((key, text)))));
                    Ok(None)
                }
            }
        })?;
        Ok(Self { phase, new, latest })
    }

    pub(crate) fn is_new(&self, id: usize) -> bool {
        self.new.contains_key(&id)
    }

    /// What to remember of a phase that passed.
    pub(crate) fn passed(&self, conversation: &Conversation) -> Vec<Memo> {
        self.memos(|id, given| {
            let text = conversation.message(id).map_or(WITHHELD, |message| &message.text);
            let vault = conversation.vault.for_text(text);
            Some(Outcome { text: (Hash::of(text) != given).then(|| text.to_owned()), vault })
        })
    }

    /// What to remember of a phase that blocked. Older messages are not blamed, and stay unseen.
    pub(crate) fn blocked(&self) -> Vec<Memo> {
        self.memos(|id, _| {
            self.latest
                .contains(&id)
                .then(|| Outcome { text: Some(WITHHELD.to_owned()), ..Outcome::default() })
        })
    }

    fn memos(&self, outcome: impl Fn(usize, Hash) -> Option<Outcome>) -> Vec<Memo> {
        let memo = |(id, entry): (&usize, &Option<(String, Hash)>)| {
            let (key, given) = entry.as_ref()?;
            Some(Memo { key: key.clone(), value: serde_json::to_string(&outcome(*id, *given)?).ok() })
        };
        self.new.iter().filter_map(memo).collect()
    }
}
