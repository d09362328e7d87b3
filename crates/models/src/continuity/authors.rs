//! Tells which of the messages in the user's seat a person wrote.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use wardkey_evidence::Hash;
use wardkey_gate::{GateError, Memory, SessionValue};
use wardkey_policy::Marks;
use wardkey_processors::{Message, Role};

use super::fingerprints::{self, Place};
use super::session::Found;
use crate::request::Reading;

/// How many of a history's latest user messages can vouch.
const LOOKBACK: usize = 256;
/// Pydantic AI sends a validator's complaint, which may quote the model, as a user's message that ends so.
pub(crate) const RETRY_ENDING: &str = "Fix the errors and try again.";

/// Who wrote a message, as it was found when that message was new.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Author {
    Person,
    Model(Marks),
    /// It was never a request's newest, and holds nothing that a model is known to have written.
    Client,
}

/// What is known of a history's user messages.
#[derive(Default)]
pub(super) struct Authors {
    /// The hashes of the texts that a person wrote.
    pub(super) persons: HashSet<Hash>,
    /// The id of the latest message that a person wrote, if the model has not answered it.
    pub(super) new_message: Option<usize>,
    /// What a model's texts among them bring.
    pub(super) labels: Marks,
    pub(super) memos: Vec<SessionValue>,
}

impl Authors {
    /// A message is a person's if it was once a request's newest, and held no text of a model's. One that turns up
    /// further back is the client's own work, such as a summary. `is_output` tells the tools that only carry structured
    /// output.
    pub(super) fn find(
        memory: &Memory<'_>,
        reading: &Reading,
        found: &Found,
        is_output: impl Fn(&str) -> bool,
    ) -> Result<Self, GateError> {
        let conversation = &reading.conversation;
        let seats = user_messages(reading, is_output);
        let seats = seats
            .get(seats.len().saturating_sub(LOOKBACK)..)
            .unwrap_or_default();
        let first_unanswered = conversation
            .unanswered()
            .first()
            .map_or(usize::MAX, |message| message.id);
        let place = Place::of(conversation);
        let newest_entry = seats.last().and_then(|message| reading.entry(message));
        // A turn that began elsewhere comes with its question, and with calls that are not ours.
        let is_taken_up = found.is_new
            && found.last_mark.is_none()
            && conversation
                .turn()
                .iter()
                .all(|own| own.tool.is_some() || own.text.is_empty());

        // Until a conversation has a mark, each of its requests has a session of its own.
        let hashes = Vec::from_iter(seats.iter().map(|message| Hash::of(&message.text)));
        let in_session = Vec::from_iter(
            hashes
                .iter()
                .map(|hash| format!("author/{hash}/{}", found.session)),
        );
        let in_any = Vec::from_iter(hashes.iter().map(|hash| format!("author/{hash}")));
        let (own, shared) = (
            memory.get_all::<Author>(&in_session)?,
            memory.get_all::<Author>(&in_any)?,
        );
        let keys = in_session.into_iter().zip(in_any);

        let mut authors = Self::default();
        for (((message, hash), (own, shared)), (own_key, shared_key)) in seats
            .iter()
            .zip(hashes)
            .zip(own.into_iter().zip(shared))
            .zip(keys)
        {
            // A host may open a conversation with several messages, or put the user's words into a stored prompt.
            let entry = reading.entry(message);
            let is_unanswered = message.id >= first_unanswered;
            let is_newest = entry.is_none()
                || is_unanswered && found.is_new
                || (is_unanswered || is_taken_up) && entry == newest_entry;
            let author = match own.or(shared.filter(|_| !is_unanswered)) {
                Some(known) if !(is_newest && matches!(known, Author::Client)) => known,
                _ => {
                    let (key, author) = match fingerprints::recognise(memory, &message.text, place)?
                    {
                        Some(labels) => (own_key, Author::Model(labels)),
                        None if is_newest => (
                            if found.is_proven { own_key } else { shared_key },
                            Author::Person,
                        ),
                        None if found.is_proven => (own_key, Author::Client),
                        None => continue,
                    };
                    authors.memos.push(SessionValue::new(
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
                    // A client that compacts its history may put the user's old words before the summary.
                    if is_unanswered && entry == newest_entry {
                        authors.new_message = Some(message.id);
                    }
                }
            }
        }
        authors.read_instructions(memory, reading)?;
        Ok(authors)
    }

    /// A client may put a summary, or a model's task, into a system prompt. One that held no such text at first sight is
    /// the host's own, whatever a model repeats of it later.
    fn read_instructions(
        &mut self,
        memory: &Memory<'_>,
        reading: &Reading,
    ) -> Result<(), GateError> {
        let prompts = reading
            .conversation
            .messages()
            .iter()
            .rev()
            .filter(|own| own.role == Role::System);
        let prompts = Vec::from_iter(prompts.take(LOOKBACK).map(|message| &message.text));
        let keys = Vec::from_iter(
            prompts
                .iter()
                .map(|text| format!("instructions/{}", Hash::of(text))),
        );
        let is_hosts = memory.get_all::<bool>(&keys)?;
        for ((text, key), _) in prompts
            .into_iter()
            .zip(keys)
            .zip(is_hosts)
            .filter(|(_, own)| own.is_none())
        {
            match fingerprints::recognise_in_prompt(memory, text)? {
                Some(labels) => self.labels.extend(labels),
                None => self.memos.push(SessionValue::new(key, true.to_string())),
            }
        }
        Ok(())
    }
}

/// The messages that are in the user's seat, and that no framework is known to have put there.
fn user_messages(reading: &Reading, is_output: impl Fn(&str) -> bool) -> Vec<&Message> {
    // Frameworks send what a tool's result has no room for as a user's message after it, at most one for each result.
    let (mut seats, mut results, mut carriers) = (Vec::new(), HashSet::new(), HashSet::new());
    for message in reading.conversation.messages() {
        match (message.role, &message.tool) {
            (Role::Assistant, _) => (results, carriers) = (HashSet::new(), HashSet::new()),
            (Role::Tool, Some(tool)) if is_output(&tool.name) => {}
            (Role::Tool, tool) => _ = results.insert(tool.as_ref().map(|tool| &tool.id)),
            (Role::User, _) if carriers.len() < results.len() => {
                _ = carriers.insert(reading.entry(message))
            }
            (Role::User, _) if carriers.contains(&reading.entry(message)) => {}
            (Role::User, _) if reading.sources.contains_key(&message.id) => {}
            (Role::User, _) if !message.text.ends_with(RETRY_ENDING) => seats.push(message),
            _ => {}
        }
    }
    seats
}
