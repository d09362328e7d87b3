//! Reads a client's request into a neutral conversation, and renders it again for the provider.

pub(crate) mod binding;

use std::collections::{HashMap, HashSet};

use wardkey_evidence::Hash;
use wardkey_fields::{Fields, fields};
use wardkey_processors::{Conversation, Message, Role, ToolUse};
use wardkey_protocols::{Edit, MAX_ID_BYTES, Offer, Part, Protocol, ResultState};
use wardkey_runtime::{Failure, MAX_MESSAGES, OriginalState, check_length, new_conversation};

use crate::Result;

/// The most JSON values in a request. A small value takes many times its text's size in memory.
const MAX_VALUES: usize = 1_000_000;
/// The smallest thinking budget that Anthropic accepts.
const LEAST_THINKING_TOKENS: u64 = 1_024;

/// A client's request, in the JSON of its protocol.
#[derive(Clone)]
pub(crate) struct Request {
    pub(crate) protocol: Protocol,
    pub(crate) body: Fields,
    pub(crate) is_streamed: bool,
}

/// A request's content, in a form that does not depend on its protocol.
pub(crate) struct Reading {
    pub(crate) conversation: Conversation,
    pub(crate) offer: Offer,
    /// The state that the results of each call report, by the call's id.
    pub(crate) states: HashMap<String, ResultState>,
    /// The text of each part that has [`Part::is_side_text`], with its message's id. The message
    /// stays empty until [`Self::into_conversation`].
    side_texts: Vec<(usize, String)>,
    /// Each [`Part::source`], by its message's id.
    pub(crate) sources: HashMap<usize, String>,
    /// Each [`Part::entry`], by its message's id.
    pub(crate) entries: Vec<Option<usize>>,
    /// Each [`Part::compaction`], with its message's id.
    pub(crate) compactions: Vec<(usize, Hash)>,
}

impl Reading {
    /// Returns the conversation for the processors, with the side texts filled in.
    pub(crate) fn into_conversation(mut self) -> Conversation {
        for (id, text) in self.side_texts {
            self.conversation.set_text(id, text);
        }
        self.conversation
    }

    /// The position in the request's history of the entry that holds `message`.
    pub(crate) fn entry(&self, message: &Message) -> Option<usize> {
        self.entries.get(message.id).copied().flatten()
    }
}

impl Request {
    /// Parses a request's body. A body with too many values is refused.
    pub(crate) fn parse(protocol: Protocol, bytes: &[u8]) -> Result<Self> {
        if wardkey_fields::has_more_values(bytes, MAX_VALUES) {
            return Err(Failure::invalid(format_args!(
                "the request holds more than {MAX_VALUES} values; send less"
            )));
        }
        let body = Fields::parse(bytes)?;
        Ok(Self {
            protocol,
            is_streamed: body.or_empty("stream")?,
            body,
        })
    }

    /// The end user that the body names, in any of the providers' fields. A long name is hashed.
    pub(crate) fn end_user(&self) -> Option<String> {
        let metadata = self.body.or_empty::<Fields>("metadata").unwrap_or_default();
        let raw = self
            .body
            .raw("safety_identifier")
            .or(self.body.raw("user"))
            .or(metadata.raw("user_id"))?;
        let name = serde_json::from_str(raw).unwrap_or_else(|_| raw.to_owned());
        (!name.is_empty()).then(|| {
            if name.len() > MAX_ID_BYTES {
                Hash::of(name).to_string()
            } else {
                name
            }
        })
    }

    /// The name of the member that limits the reply's tokens, and the limit if the request sets
    /// one.
    pub(crate) fn output_limit(&self) -> (&'static str, Option<u64>) {
        let (usual, older) = match self.protocol {
            Protocol::Chat => ("max_completion_tokens", "max_tokens"),
            Protocol::Responses => ("max_output_tokens", "max_output_tokens"),
            Protocol::Messages => ("max_tokens", "max_tokens"),
        };
        let key = if self.body.has(older) && !self.body.has(usual) {
            older
        } else {
            usual
        };
        (
            key,
            self.body
                .get::<f64>(key)
                .ok()
                .flatten()
                .map(|tokens| tokens as u64),
        )
    }

    /// Returns `body` with its reply limited to `tokens`, or `None` if that leaves no room for the
    /// thinking that it asks for.
    pub(crate) fn limited(&self, body: &Fields, tokens: u64) -> Option<Fields> {
        let thinking = body.or_empty::<Fields>("thinking").unwrap_or_default();
        let body = body.clone().with(self.output_limit().0, tokens);
        if thinking
            .or_empty::<u64>("budget_tokens")
            .unwrap_or_default()
            < tokens
        {
            return Some(body);
        }
        let thinking = thinking.with("budget_tokens", LEAST_THINKING_TOKENS.max(tokens / 2));
        (tokens > LEAST_THINKING_TOKENS).then(|| body.with("thinking", thinking))
    }

    /// The messages or items of the request's history. A plain string counts as one user message.
    pub(crate) fn history(&self) -> Result<Vec<Fields>> {
        let key = self.protocol.history_key();
        Ok(match self.body.get::<String>(key) {
            Ok(plain) => {
                Vec::from_iter(plain.map(|text| fields! { "role": "user", "content": text }))
            }
            Err(_) => self.body.or_empty(key)?,
        })
    }

    /// The request's history as raw JSON.
    pub(crate) fn raw_history(&self) -> &str {
        self.body
            .raw(self.protocol.history_key())
            .unwrap_or_default()
    }

    /// Replaces the request's history with `entries`.
    pub(crate) fn set_history(&mut self, entries: Vec<Fields>) {
        self.body.set(self.protocol.history_key(), entries);
    }

    /// The request's `tool_choice` as one word: `auto`, `none`, or another that demands a call.
    pub(crate) fn tool_choice(&self) -> String {
        let kind = || self.body.or_empty::<Fields>("tool_choice")?.text("type");
        let word = self
            .body
            .text("tool_choice")
            .or_else(|_| kind())
            .unwrap_or_default();
        if word.is_empty() {
            "auto".to_owned()
        } else {
            word
        }
    }

    /// Reads the request's messages and tools into a [`Reading`].
    pub(crate) fn read(&mut self) -> Result<Reading> {
        let dialect = self.protocol.dialect();
        let mut offer = dialect.offer(&self.body)?;
        let mut conversation = new_conversation(self.body.text("model")?, offer.names.clone())?;
        conversation.is_structured = dialect.wants_json(&self.body)?;
        let mut names = HashMap::new();
        let mut states = HashMap::new();
        let mut sources = HashMap::new();
        let mut entries = Vec::new();
        let mut compactions = Vec::new();
        let mut side_texts = Vec::new();
        dialect.walk(&mut self.body, &mut |part| {
            let Part {
                role,
                mut text,
                tool,
                namespace,
                state,
                source,
                is_side_text,
                entry,
                compaction,
            } = part;
            let tool = tool.map(|ToolUse { id, name }| {
                if role == Role::Assistant {
                    offer.namespaces.insert(&name, &namespace);
                    names.insert(id.clone(), name);
                } else if states.get(&id) != Some(&ResultState::Failed) {
                    states.insert(id.clone(), state);
                }
                ToolUse {
                    name: names.get(&id).cloned().unwrap_or_default(),
                    id,
                }
            });
            let id = conversation.next_id();
            if id <= MAX_MESSAGES {
                if let Some(source) = source {
                    sources.insert(id, source);
                }
                if let Some(hash) = compaction {
                    compactions.push((id, hash));
                }
                if is_side_text {
                    side_texts.push((id, std::mem::take(&mut text)));
                }
                entries.push(entry);
                conversation.push(role, text, tool);
            }
            Edit::Keep
        })?;
        check_length(conversation.next_id())?;
        Ok(Reading {
            conversation,
            offer,
            states,
            side_texts,
            sources,
            entries,
            compactions,
        })
    }

    /// The model that the request asks for, and the models that it names as fallbacks or advisers.
    pub(crate) fn models(&self) -> Vec<String> {
        let mut models = Vec::from_iter(self.body.text("model").ok());
        models.extend(
            self.body
                .or_empty::<Vec<String>>("models")
                .unwrap_or_default(),
        );
        // With a string for `fallbacks` the provider chooses the model, so only an agent that may
        // use any model can ask for that.
        if let Ok(Some(_)) = self.body.get::<String>("fallbacks") {
            models.push("(any fallback)".to_owned());
        }
        for key in ["fallbacks", "tools"] {
            if self
                .body
                .raw(key)
                .is_some_and(|json| json.contains("\"model\""))
            {
                let holders = self.body.or_empty::<Vec<Fields>>(key).unwrap_or_default();
                models.extend(
                    holders
                        .iter()
                        .filter_map(|holder| holder.get("model").ok().flatten()),
                );
            }
        }
        models
    }

    /// Renders the body for the provider. `conversation` is the request's conversation after the
    /// processors. `given` says how it stood before them, and so shows what they changed.
    pub(crate) fn render(
        &self,
        given: OriginalState,
        conversation: &Conversation,
        hidden: &[String],
        is_guarded: bool,
    ) -> Result<Fields> {
        let dialect = self.protocol.dialect();
        let mut body = self.body.clone();
        dialect.prepare(&mut body, is_guarded)?;
        if conversation.revision() == given.revision {
            return Ok(body);
        }
        let mut ids = 0..;
        dialect.walk(&mut body, &mut |part| match ids
            .next()
            .and_then(|id| conversation.message(id))
        {
            Some(message) if message.text == part.text => Edit::Keep,
            Some(message) => Edit::Replace(message.text.clone()),
            None => Edit::Remove,
        })?;
        for added in conversation
            .messages()
            .iter()
            .filter(|message| message.id >= given.messages)
        {
            // Thinking is bound to the system prompt too, so an added system message goes at the
            // end of the history, as a user message.
            let role = if added.role == Role::System && binding::is_bound(self) {
                Role::User
            } else {
                added.role
            };
            dialect.append(&mut body, role, &added.text)?;
        }
        body.set("model", conversation.model());
        if !hidden.is_empty() {
            self.hide(&mut body, hidden)?;
        }
        Ok(body)
    }

    /// Removes the `hidden` tools from `body`. Where a hidden tool must stay in the request, a call
    /// of it is refused later.
    fn hide(&self, body: &mut Fields, hidden: &[String]) -> Result<()> {
        let dialect = self.protocol.dialect();
        let hidden = HashSet::from_iter(hidden.iter().map(String::as_str));
        if !binding::is_bound(self) {
            dialect.hide(body, &hidden)?;
        }
        // Providers refuse a choice of a tool that is not there.
        let left = dialect.offer(body)?.names;
        let choice = body.raw("tool_choice").unwrap_or_default();
        let names_hidden = choice.split('"').any(|word| hidden.contains(word));
        if left.is_empty() {
            body.remove("tool_choice");
            body.remove("parallel_tool_calls");
        } else if left.iter().all(|name| hidden.contains(name.as_str())) {
            body.set("tool_choice", dialect.no_tool());
        } else if names_hidden {
            body.remove("tool_choice");
        }
        Ok(())
    }
}
