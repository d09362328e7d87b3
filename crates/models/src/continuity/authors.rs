//! Works out which of a history's user messages a person wrote.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use wardkey_evidence::Hash;
use wardkey_gate::{AgentView, GateError, SessionValue};
use wardkey_policy::LabelSet;
use wardkey_processors::{Message, Role};

use super::fingerprints::{self, RequestKind};
use super::session::FoundSession;
use crate::request::Reading;

/// How many of a history's latest user messages can vouch.
const LOOKBACK: usize = 256;
/// How Pydantic AI's retry prompt ends. That prompt is a user message with a validator's complaint,
/// which may quote the model.
pub(crate) const RETRY_ENDING: &str = "Fix the errors and try again.";

/// Who wrote a message, as it was found when that message was new.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Author {
    Person,
    Model(LabelSet),
    /// The message was never a request's newest, and holds no text that a model is known to have
    /// written.
    Client,
}

/// What is known of a history's user messages.
#[derive(Default)]
pub(super) struct Authors {
    /// The hashes of the texts that a person wrote.
    pub(super) persons: HashSet<Hash>,
    /// The hashes of the system prompts that vouch: the policy trusts them, and no model is known to
    /// have written a part of them.
    pub(super) host_prompts: HashSet<Hash>,
    /// The id of the latest message that a person wrote, if the model has not answered it.
    pub(super) new_message: Option<usize>,
    /// The labels that a model's texts in the user messages and system prompts bring.
    pub(super) labels: LabelSet,
    /// The session values that record these findings.
    pub(super) to_store: Vec<SessionValue>,
}

impl Authors {
    /// Finds who wrote each user message. A person wrote it if it was once a request's newest, and
    /// held no text from a model. A message that first appears further back was made by the client,
    /// as a summary is. `is_output` says which tools only carry structured output.
    pub(super) fn find(
        memory: &AgentView<'_>,
        reading: &Reading,
        found: &FoundSession,
        is_output: impl Fn(&str) -> bool,
    ) -> Result<Self, GateError> {
        let conversation = &reading.conversation;
        let messages = user_messages(reading, is_output);
        let messages = messages
            .get(messages.len().saturating_sub(LOOKBACK)..)
            .unwrap_or_default();
        let first_unanswered = conversation
            .unanswered()
            .first()
            .map_or(usize::MAX, |message| message.id);
        let place = RequestKind::of(conversation);
        let newest_entry = messages.last().and_then(|message| reading.entry(message));
        // A turn that began outside the gateway arrives with its question, and with calls that have
        // no marks.
        let began_elsewhere = found.is_new
            && found.last_mark.is_none()
            && conversation
                .turn()
                .iter()
                .all(|message| message.tool.is_some() || message.text.is_empty());

        // Until a conversation has a mark, each of its requests has a session of its own. So an
        // author is also looked up under a key that has no session.
        let hashes = Vec::from_iter(messages.iter().map(|message| Hash::of(&message.text)));
        let in_session = Vec::from_iter(
            hashes
                .iter()
                .map(|hash| format!("author/{hash}/{}", found.session)),
        );
        let in_any = Vec::from_iter(hashes.iter().map(|hash| format!("author/{hash}")));
        let session_authors = if found.is_proven {
            memory.get_all::<Author>(&in_session)?
        } else {
            Vec::from_iter(in_session.iter().map(|_| None))
        };
        let unknown = in_any.iter().zip(&session_authors);
        let unknown = unknown.filter(|(_, author)| author.is_none());
        let unknown = Vec::from_iter(unknown.map(|(key, _)| key.clone()));
        let mut shared_authors = memory.get_all::<Author>(&unknown)?.into_iter();
        let keys = in_session.into_iter().zip(in_any);

        let mut authors = Self::default();
        for (((message, hash), session_author), (session_key, shared_key)) in
            messages.iter().zip(hashes).zip(session_authors).zip(keys)
        {
            // A host may open a conversation with several messages, or put the user's words into a
            // stored prompt.
            let entry = reading.entry(message);
            let is_unanswered = message.id >= first_unanswered;
            let is_newest = entry.is_none()
                || is_unanswered && found.is_new
                || (is_unanswered || began_elsewhere) && entry == newest_entry;
            let stored = match session_author {
                Some(author) => Some(author),
                None => shared_authors.next().flatten().filter(|_| !is_unanswered),
            };
            let author = match stored {
                Some(known) if !(is_newest && matches!(known, Author::Client)) => known,
                _ => {
                    let (key, author) = match fingerprints::recognise(memory, &message.text, place)?
                    {
                        Some(labels) => (session_key, Author::Model(labels)),
                        None if is_newest => (
                            if found.is_proven {
                                session_key
                            } else {
                                shared_key
                            },
                            Author::Person,
                        ),
                        None if found.is_proven => (session_key, Author::Client),
                        None => continue,
                    };
                    authors.to_store.push(SessionValue::new(
                        key,
                        serde_json::json!(author).to_string(),
                    ));
                    author
                }
            };
            match author {
                Author::Model(labels) => authors.labels.extend(labels),
                Author::Client => {}
                Author::Person => {
                    authors.persons.insert(hash);
                    // A client that compacts its history may put the user's old words before the
                    // summary.
                    if is_unanswered && entry == newest_entry {
                        authors.new_message = Some(message.id);
                    }
                }
            }
        }
        authors.read_instructions(memory, reading)?;
        Ok(authors)
    }

    /// Adds the labels of any model's text in the system prompts, where a client may put a summary
    /// or a task. A prompt that held no such text when first seen is the host's own, even if a
    /// model repeats it later.
    fn read_instructions(
        &mut self,
        memory: &AgentView<'_>,
        reading: &Reading,
    ) -> Result<(), GateError> {
        let prompts = reading
            .conversation
            .messages()
            .iter()
            .rev()
            .filter(|message| message.role == Role::System);
        let prompts = Vec::from_iter(prompts.take(LOOKBACK).map(|message| &message.text));
        let keys = Vec::from_iter(
            prompts
                .iter()
                .map(|text| format!("instructions/{}", Hash::of(text))),
        );
        let is_trusted = memory
            .policy
            .policy
            .document()
            .trusts_system_prompt(memory.agent());
        let is_hosts = memory.get_all::<bool>(&keys)?;
        for ((text, key), stored) in prompts.into_iter().zip(keys).zip(is_hosts) {
            if stored.is_none() {
                if let Some(labels) = fingerprints::recognise_in_prompt(memory, text)? {
                    self.labels.extend(labels);
                    continue;
                }
                self.to_store.push(SessionValue::new(key, true.to_string()));
            }
            if is_trusted {
                self.host_prompts.insert(Hash::of(text));
            }
        }
        Ok(())
    }
}

/// The user messages, without those that a framework is known to have added.
fn user_messages(reading: &Reading, is_output: impl Fn(&str) -> bool) -> Vec<&Message> {
    // Frameworks send a result's attachments as a user message after it, at most one for each
    // result. `carriers` holds the entries of those messages.
    let mut messages = Vec::new();
    let mut results = HashSet::new();
    let mut carriers = HashSet::new();
    for message in reading.conversation.messages() {
        match (message.role, &message.tool) {
            (Role::Assistant, _) => {
                results = HashSet::new();
                carriers = HashSet::new();
            }
            (Role::Tool, Some(tool)) if is_output(&tool.name) => {}
            (Role::Tool, tool) => {
                results.insert(tool.as_ref().map(|tool| &tool.id));
            }
            (Role::User, _) if carriers.len() < results.len() => {
                carriers.insert(reading.entry(message));
            }
            (Role::User, _) if carriers.contains(&reading.entry(message)) => {}
            (Role::User, _) if reading.sources.contains_key(&message.id) => {}
            (Role::User, _) if !message.text.ends_with(RETRY_ENDING) => messages.push(message),
            _ => {}
        }
    }
    messages
}
