//! A client's request, and the way between it and the neutral conversation.

use std::collections::{HashMap, HashSet};

use wardkey_evidence::Hash;
use wardkey_processors::{Conversation, Message, Role, ToolUse};
use wardkey_wire::{Fields, fields};

use crate::calls::MAX_ID_BYTES;
use crate::protocol::{Edit, Part, Protocol};
use crate::{Failure, Result};

/// A small value takes many times its text's size in memory.
const MAX_VALUES: usize = 1_000_000;
const MAX_MESSAGES: usize = 20_000;
const MAX_TOOLS: usize = 4_096;
const MAX_MODEL_BYTES: usize = 256;
/// Anthropic refuses less.
const LEAST_THINKING_TOKENS: u64 = 1_024;

#[derive(Clone)]
pub(crate) struct Request {
    pub(crate) protocol: Protocol,
    pub(crate) body: Fields,
    pub(crate) is_streamed: bool,
}

/// What a request says.
pub(crate) struct Reading {
    pub(crate) conversation: Conversation,
    /// The calls whose results are marked as errors.
    pub(crate) failed: HashSet<String>,
    /// Each [`Part::source`], by its message's id.
    pub(crate) sources: HashMap<usize, String>,
    /// Each [`Part::entry`], by its message's id.
    pub(crate) entries: Vec<Option<usize>>,
    /// Each [`Part::compaction`], with its message's id.
    pub(crate) compactions: Vec<(usize, Hash)>,
}

impl Reading {
    /// The position in the request's history of the entry that holds `message`.
    pub(crate) fn entry(&self, message: &Message) -> Option<usize> {
        self.entries.get(message.id).copied().flatten()
    }
}

impl Request {
    pub(crate) fn parse(protocol: Protocol, bytes: &[u8]) -> Result<Self> {
        if wardkey_wire::has_more_values(bytes, MAX_VALUES) {
            return Err(Failure::invalid(format_args!(
                "the request holds more than {MAX_VALUES} values; send less"
            )));
        }
        let body = Fields::parse(bytes)?;
        Ok(Self { protocol, is_streamed: body.or_empty("stream")?, body })
    }

    /// Whom the client says that it acts for, in any of the providers' ways.
    pub(crate) fn end_user(&self) -> Option<String> {
        let metadata = self.body.or_empty::<Fields>("metadata").unwrap_or_default();
        let raw = self.body.raw("safety_identifier").or(self.body.raw("user")).or(metadata.raw("user_id"))?;
        let name = serde_json::from_str(raw).unwrap_or_else(|_| raw.to_owned());
        (!name.is_empty()).then(|| if name.len() > MAX_ID_BYTES { Hash::of(name).to_string() } else { name })
    }

    /// The most tokens that it lets the reply have, and the member that says so.
    pub(crate) fn output_limit(&self) -> (&'static str, Option<u64>) {
        let (usual, older) = match self.protocol {
            Protocol::Chat => ("max_completion_tokens", "max_tokens"),
            Protocol::Responses => ("max_output_tokens", "max_output_tokens"),
            Protocol::Messages => ("max_tokens", "max_tokens"),
        };
        let key = if self.body.has(older) && !self.body.has(usual) { older } else { usual };
        (key, self.body.get::<f64>(key).ok().flatten().map(|tokens| tokens as u64))
    }

    /// `body` with a lower limit on its reply, unless that leaves no room for the thinking that it asks for.
    pub(crate) fn limited(&self, body: &Fields, tokens: u64) -> Option<Fields> {
        let (body, thinking) = (body.clone(), body.or_empty::<Fields>("thinking").unwrap_or_default());
        let body = body.with(self.output_limit().0, tokens);
        if thinking.or_empty::<u64>("budget_tokens").unwrap_or_default() < tokens {
            return Some(body);
        }
        let thinking = thinking.with("budget_tokens", LEAST_THINKING_TOKENS.max(tokens / 2));
        (tokens > LEAST_THINKING_TOKENS).then(|| body.with("thinking", thinking))
    }

    /// The messages or items of its history. A plain text stands for one message of the user's.
    pub(crate) fn history(&self) -> Result<Vec<Fields>> {
        let key = self.protocol.history_key();
        Ok(match self.body.get::<String>(key) {
            Ok(plain) => Vec::from_iter(plain.map(|text| fields! { "role": "user", "content": text })),
            Err(_) => self.body.or_empty(key)?,
        })
    }

    /// The JSON of its history.
    pub(crate) fn raw_history(&self) -> &str {
        self.body.raw(self.protocol.history_key()).unwrap_or_default()
    }

    pub(crate) fn set_history(&mut self, entries: Vec<Fields>) {
        self.body.set(self.protocol.history_key(), entries);
    }

    /// Its `tool_choice` as one word: `auto`, `none`, or another that demands a call.
    pub(crate) fn tool_choice(&self) -> String {
        let kind = || self.body.or_empty::<Fields>("tool_choice")?.text("type");
        let word = self.body.text("tool_choice").or_else(|_| kind()).unwrap_or_default();
        if word.is_empty() { "auto".to_owned() } else { word }
    }

    pub(crate) fn read(&mut self) -> Result<Reading> {
        let dialect = self.protocol.dialect();
        let tools = self.body.or_empty::<Vec<Fields>>("tools")?;
        let tools =
            tools.iter().map(|tool| dialect.tool_name(tool)).collect::<std::result::Result<_, _>>()?;
        let mut conversation = new_conversation(self.body.text("model")?, tools)?;
        conversation.is_structured = dialect.wants_json(&self.body)?;
        let (mut names, mut failed, mut sources) = (HashMap::new(), HashSet::new(), HashMap::new());
        let (mut entries, mut compactions) = (Vec::new(), Vec::new());
        dialect.walk(&mut self.body, &mut |Part {
                                                role,
                                                text,
                                                tool,
                                                is_error,
                                                source,
                                                entry,
                                                compaction,
                                            }| {
            let tool = tool.map(|ToolUse { id, name }| {
                failed.extend(is_error.then(|| id.clone()));
                if role == Role::Assistant {
                    names.insert(id.clone(), name);
                }
                ToolUse { name: names.get(&id).cloned().unwrap_or_default(), id }
            });
            if conversation.next_id() <= MAX_MESSAGES {
                sources.extend(source.map(|source| (conversation.next_id(), source)));
                compactions.extend(compaction.map(|hash| (conversation.next_id(), hash)));
                entries.push(entry);
                conversation.push(role, text, tool);
            }
            Edit::Keep
        })?;
        check_length(conversation.next_id())?;
        Ok(Reading { conversation, failed, sources, entries, compactions })
    }

    /// The body for the provider. `conversation` is what processors made of the one that was read, whose
    /// `given` messages and `revision` tell whether they did anything.
    pub(crate) fn render(
        &self,
        given: Given,
        conversation: &Conversation,
        hidden: &[String],
        is_guarded: bool,
    ) -> Result<Fields> {
        let (dialect, mut body) = (self.protocol.dialect(), self.body.clone());
        dialect.prepare(&mut body, is_guarded)?;
        if conversation.revision() == given.revision {
            return Ok(body);
        }
        let mut ids = 0..;
        dialect.walk(&mut body, &mut |part| match ids.next().and_then(|id| conversation.message(id)) {
            Some(message) if message.text == part.text => Edit::Keep,
            Some(message) => Edit::Replace(message.text.clone()),
            None => Edit::Remove,
        })?;
        for added in conversation.messages().iter().filter(|message| message.id >= given.messages) {
            dialect.append(&mut body, added.role, &added.text)?;
        }
        body.set("model", conversation.model());
        if !hidden.is_empty() {
            self.hide(&mut body, hidden)?;
        }
        Ok(body)
    }

    /// Providers refuse an empty list of tools, and a choice of one that is not in it.
    fn hide(&self, body: &mut Fields, hidden: &[String]) -> Result<()> {
        let mut tools: Vec<Fields> = body.or_empty("tools")?;
        let hidden = HashSet::<&str>::from_iter(hidden.iter().map(String::as_str));
        tools.retain(|tool| {
            !self.protocol.dialect().tool_name(tool).is_ok_and(|name| hidden.contains(name.as_str()))
        });
        let choice = body.raw("tool_choice").unwrap_or_default();
        if tools.is_empty() || choice.split('"').any(|word| hidden.contains(word)) {
            body.remove("tool_choice");
        }
        if tools.is_empty() {
            body.remove("tools");
            body.remove("parallel_tool_calls");
        } else {
            body.set("tools", tools);
        }
        Ok(())
    }
}

/// How a conversation stood before any processor had it.
#[derive(Clone, Copy)]
pub(crate) struct Given {
    pub(crate) messages: usize,
    revision: u64,
}

impl Given {
    pub(crate) fn of(conversation: &Conversation) -> Self {
        Self { messages: conversation.next_id(), revision: conversation.revision() }
    }
}

pub(crate) fn new_conversation(model: String, tools: Vec<String>) -> Result<Conversation> {
    if !(1..=MAX_MODEL_BYTES).contains(&model.len()) {
        return Err(Failure::invalid(format_args!("give `model` a name of 1 to {MAX_MODEL_BYTES} bytes")));
    }
    if tools.len() > MAX_TOOLS {
        return Err(Failure::invalid(format_args!("a request offers at most {MAX_TOOLS} tools; send fewer")));
    }
    Ok(Conversation::new(model, tools))
}

pub(crate) fn check_length(messages: usize) -> Result<()> {
    if messages > MAX_MESSAGES {
        return Err(Failure::invalid(format_args!(
            "a conversation has at most {MAX_MESSAGES} parts; drop its oldest"
        )));
    }
    Ok(())
}
