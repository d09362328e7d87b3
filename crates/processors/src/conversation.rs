//! A model's request and reply, in a form that is the same for every protocol.

use std::convert::Infallible;

use serde::{Deserialize, Serialize};

use crate::{Vault, json_text};

/// Who says a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The agent's author.
    System,
    /// The person.
    User,
    /// The model.
    Assistant,
    /// A tool that the model called.
    Tool,
}

/// Names a tool call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolUse {
    /// The call's id.
    pub id: String,
    /// The tool's name.
    pub name: String,
}

/// One text, one tool call or one tool result. A part with no text, such as an image, is a message
/// with an empty text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Message {
    /// The message's position when it was given or added. Removing another message does not change
    /// it.
    pub id: usize,
    /// Who says the message.
    pub role: Role,
    /// The message's text. For a tool call, this is the arguments as JSON.
    pub text: String,
    /// The tool call that the message makes (from the model) or answers (from a tool).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<ToolUse>,
    /// Whether the current phase is about this message.
    #[serde(rename = "new")]
    pub is_new: bool,
}

impl Message {
    /// Whether the message is a tool call.
    pub fn is_call(&self) -> bool {
        self.role == Role::Assistant && self.tool.is_some()
    }
}

/// What a model is about to read; in the output phases, followed by what it said.
#[derive(Clone, Debug, Default)]
pub struct Conversation {
    model: String,
    tools: Vec<String>,
    /// The messages, in the order of their ids.
    messages: Vec<Message>,
    next_id: usize,
    revision: u64,
    /// Whether a program will parse the reply.
    pub is_structured: bool,
    /// The values that placeholders stand for.
    pub vault: Vault,
}

impl Conversation {
    /// Makes a conversation with no messages.
    pub fn new(model: String, tools: Vec<String>) -> Self {
        Self {
            model,
            tools,
            ..Self::default()
        }
    }

    /// The model that will be asked.
    pub fn model(&self) -> &str {
        &self.model
    }

    /// The tools that the model will be offered.
    pub fn tools(&self) -> &[String] {
        &self.tools
    }

    /// Every message, in order.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// The message with this id.
    pub fn message(&self, id: usize) -> Option<&Message> {
        self.messages.get(self.position(id)?)
    }

    /// The id that the next message will get.
    pub fn next_id(&self) -> usize {
        self.next_id
    }

    /// The messages that the current phase is about.
    pub fn new_messages(&self) -> impl Iterator<Item = &Message> {
        self.messages.iter().filter(|message| message.is_new)
    }

    /// The text of the new messages other than tool calls, joined by newlines.
    pub fn new_text(&self) -> String {
        let texts = self.new_messages().filter(|message| !message.is_call());
        Vec::from_iter(texts.map(|message| message.text.as_str())).join("\n")
    }

    /// The text of the system messages, joined by newlines.
    pub fn instructions(&self) -> String {
        let texts = self
            .messages
            .iter()
            .filter(|message| message.role == Role::System);
        Vec::from_iter(texts.map(|message| message.text.as_str())).join("\n")
    }

    /// The messages after the user's last message.
    pub fn turn(&self) -> &[Message] {
        self.messages
            .rsplit(|message| message.role == Role::User)
            .next()
            .unwrap_or_default()
    }

    /// The messages after the model's last message.
    pub fn unanswered(&self) -> &[Message] {
        self.messages
            .rsplit(|message| message.role == Role::Assistant)
            .next()
            .unwrap_or_default()
    }

    /// How many rounds of results the turn has had, which is the number of its next step.
    pub fn step(&self) -> usize {
        let rounds = self.turn().chunk_by(|a, b| a.role == b.role);
        rounds
            .filter(|round| {
                round
                    .first()
                    .is_some_and(|message| message.role == Role::Tool)
            })
            .count()
    }

    /// Adds a new message at the end.
    pub fn push(&mut self, role: Role, text: String, tool: Option<ToolUse>) {
        self.messages.push(Message {
            id: self.next_id,
            role,
            text,
            tool,
            is_new: true,
        });
        self.next_id += 1;
        self.revision += 1;
    }

    /// Replaces the text of the message with this id.
    pub fn set_text(&mut self, id: usize, text: String) {
        let message = self.position(id).and_then(|at| self.messages.get_mut(at));
        if let Some(message) = message.filter(|message| message.text != text) {
            message.text = text;
            self.revision += 1;
        }
    }

    /// Replaces the text of each message for which `edit` gives one.
    pub fn edit<E>(
        &mut self,
        mut edit: impl FnMut(&Message, &mut Vault) -> Result<Option<String>, E>,
    ) -> Result<(), E> {
        for message in &mut self.messages {
            if let Some(text) = edit(message, &mut self.vault)?.filter(|text| *text != message.text)
            {
                message.text = text;
                self.revision += 1;
            }
        }
        Ok(())
    }

    /// Removes the messages that `keep` rejects. A provider refuses a call without its result, and
    /// a result without its call.
    pub fn retain_messages(&mut self, keep: impl FnMut(&Message) -> bool) {
        let before = self.messages.len();
        self.messages.retain(keep);
        if self.messages.len() != before {
            self.revision += 1;
        }
    }

    /// Hides from the model the tools that `keep` rejects.
    pub fn retain_tools(&mut self, mut keep: impl FnMut(&str) -> bool) {
        let before = self.tools.len();
        self.tools.retain(|tool| keep(tool));
        if self.tools.len() != before {
            self.revision += 1;
        }
    }

    /// Sets the model that will be asked.
    pub fn set_model(&mut self, model: &str) {
        if self.model != model {
            self.revision += 1;
        }
        model.clone_into(&mut self.model);
    }

    /// Says which messages the next phase is about.
    pub fn mark_new(&mut self, mut is_new: impl FnMut(&Message) -> bool) {
        for message in &mut self.messages {
            message.is_new = is_new(message);
        }
    }

    /// A counter that grows with each change to the messages, the tools or the model.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// Replaces the vault's values with their placeholders in the model's calls and replies, which
    /// were sent out with the values restored, and in tool results, which may echo those values.
    pub(crate) fn conceal(&mut self) {
        let may_have_values =
            |message: &Message| matches!(message.role, Role::Assistant | Role::Tool);
        if !self.vault.is_empty()
            && self.messages.iter().any(may_have_values)
            && let Some(conceal) = self.vault.concealer()
        {
            let Ok(()) = self.edit::<Infallible>(|message, _| {
                if !may_have_values(message) {
                    return Ok(None);
                }
                json_text::rewrite(&message.text, |text| Ok(conceal(text)))
            });
        }
    }

    /// Applies to `self` the changes that turned `base` into `branch`. If one conflicts with a
    /// change made to `self` since `base`, this applies none and returns false.
    pub(crate) fn merge(&mut self, base: &Self, branch: Self) -> bool {
        let is_edited = |side: &Self, id| {
            side.message(id)
                .zip(base.message(id))
                .is_some_and(|(now, before)| now.text != before.text)
        };
        let is_swapped = branch.model != base.model;
        if is_swapped && self.model != base.model
            || base
                .messages
                .iter()
                .any(|message| is_edited(&branch, message.id) && is_edited(self, message.id))
        {
            return false;
        }
        if is_swapped {
            self.set_model(&branch.model);
        }
        self.retain_tools(|tool| branch.tools.iter().any(|kept| kept == tool));
        self.retain_messages(|message| {
            message.id >= base.next_id || branch.message(message.id).is_some()
        });
        for message in &branch.messages {
            if message.id >= base.next_id {
                self.push(message.role, message.text.clone(), message.tool.clone());
            } else if is_edited(&branch, message.id) {
                self.set_text(message.id, message.text.clone());
            }
        }
        self.vault.extend(branch.vault);
        true
    }

    fn position(&self, id: usize) -> Option<usize> {
        self.messages
            .binary_search_by_key(&id, |message| message.id)
            .ok()
    }
}
