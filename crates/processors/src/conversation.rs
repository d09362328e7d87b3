//! A model's request and reply, as every protocol has them.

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

/// One text, one tool call or one result. A part with no text, such as an image, is an empty one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Message {
    /// Its position as it was given or added. Removing another does not change it.
    pub id: usize,
    /// Who says it.
    pub role: Role,
    /// For a call, its arguments as JSON.
    pub text: String,
    /// For the model, the call that this is. For a tool, the call that this answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<ToolUse>,
    /// Whether the present phase is about it.
    #[serde(rename = "new")]
    pub is_new: bool,
}

impl Message {
    /// Whether it is a tool call.
    pub fn is_call(&self) -> bool {
        self.role == Role::Assistant && self.tool.is_some()
    }
}

/// What a model is about to read; in the output phases, followed by what it said.
#[derive(Clone, Debug, Default)]
pub struct Conversation {
    model: String,
    tools: Vec<String>,
    /// In the order of their ids.
    messages: Vec<Message>,
    next_id: usize,
    revision: u64,
    /// Whether a program will parse the reply.
    pub is_structured: bool,
    /// The values that placeholders stand for.
    pub vault: Vault,
}

impl Conversation {
    /// One with no messages yet.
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

    /// The tools that it will be offered.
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

    /// The messages that the present phase is about.
    pub fn new_messages(&self) -> impl Iterator<Item = &Message> {
        self.messages.iter().filter(|message| message.is_new)
    }

    /// Their text without the calls, a message a line.
    pub fn new_text(&self) -> String {
        let texts = self.new_messages().filter(|message| !message.is_call());
        Vec::from_iter(texts.map(|message| message.text.as_str())).join("\n")
    }

    /// What the agent's author told the model, a message a line.
    pub fn instructions(&self) -> String {
        let texts = self
            .messages
            .iter()
            .filter(|message| message.role == Role::System);
        Vec::from_iter(texts.map(|message| message.text.as_str())).join("\n")
    }

    /// What follows the user's last message.
    pub fn turn(&self) -> &[Message] {
        self.messages
            .rsplit(|message| message.role == Role::User)
            .next()
            .unwrap_or_default()
    }

    /// What follows the model's last message.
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

    /// Removes the other messages. A provider refuses a call without its result, and the reverse.
    pub fn retain_messages(&mut self, keep: impl FnMut(&Message) -> bool) {
        let before = self.messages.len();
        self.messages.retain(keep);
        self.revision += u64::from(self.messages.len() != before);
    }

    /// Hides the other tools.
    pub fn retain_tools(&mut self, mut keep: impl FnMut(&str) -> bool) {
        let before = self.tools.len();
        self.tools.retain(|tool| keep(tool));
        self.revision += u64::from(self.tools.len() != before);
    }

    /// Has another model asked.
    pub fn set_model(&mut self, model: &str) {
        self.revision += u64::from(self.model != model);
        model.clone_into(&mut self.model);
    }

    /// Says which messages the next phase is about.
    pub fn mark_new(&mut self, mut is_new: impl FnMut(&Message) -> bool) {
        for message in &mut self.messages {
            message.is_new = is_new(message);
        }
    }

    /// Grows with each change.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// Puts the placeholders back into calls and replies, which left with their values, and into results, which may
    /// echo them.
    pub(crate) fn conceal(&mut self) {
        let may_have_values =
            |message: &Message| matches!(message.role, Role::Assistant | Role::Tool);
        if !self.vault.is_empty()
            && self.messages.iter().any(may_have_values)
            && let Some(conceal) = self.vault.concealer()
        {
            let Ok(()) = self.edit::<Infallible>(|message, _| match may_have_values(message) {
                true => json_text::rewrite(&message.text, |text| Ok(conceal(text))),
                false => Ok(None),
            });
        }
    }

    /// Makes here the changes that turned `base` into `branch`. If one of them meets another change
    /// since `base`, it makes none, and returns false.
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
