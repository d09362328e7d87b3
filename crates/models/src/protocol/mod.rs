//! What each protocol must tell: where the text and the tool calls are in its requests and replies.
//!
//! A protocol's `table.rs` says what each of its items, blocks, events and tools is, in the terms of `kinds.rs`. Its `mod.rs`
//! walks a request (`walk.rs`) and reads a whole reply, its `sides.rs` finds the texts beside a reply's own, and the rest reads and
//! writes its streams. Nothing here does I/O.

mod chat;
mod files;
mod gathering;
mod growing;
mod kinds;
mod messages;
mod offer;
mod responses;
mod sides;
pub(crate) mod strings;
mod tail;
#[cfg(test)]
mod tests;
mod usage;
mod walk;
mod whole;

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use wardkey_fields::{Fields, Parsed};
use wardkey_processors::Role;

use crate::prices::Usage;
use kinds::{Kind, Tool};

pub(crate) use offer::Offer;
pub(crate) use responses::{
    INVENTED_PREFIX, Input, is_approval_request, read_compacted, scan_compacted,
};
pub(crate) use sides::Sides;
pub(crate) use walk::{Edit, Part, ResultState, Visit};

/// How many of the calls that a provider ran for one reply are recorded.
const MAX_PROVIDER_CALLS: usize = 1_024;

/// The finish and stop reasons of a reply that its model ended.
const ENDINGS: &[&str] = &[
    "stop",
    "stop_sequence",
    "end",
    "end_turn",
    "eos",
    "eos_token",
    "complete",
    "completed",
    "tool_call",
    "tool_calls",
    "tool_use",
    "function_call",
    "pause_turn",
    "compaction",
];
/// The kinds whose text a signature can cover.
const SIGNED_KINDS: &[&str] = &[
    "thinking",
    "connector_text",
    "reasoning",
    "reasoning.text",
    "program",
];

/// A model API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// OpenAI Chat Completions.
    Chat,
    /// OpenAI Responses.
    Responses,
    /// Anthropic Messages.
    Messages,
}

impl Protocol {
    pub(crate) fn dialect(self) -> &'static dyn Dialect {
        match self {
            Self::Chat => &chat::Chat,
            Self::Responses => &responses::Responses,
            Self::Messages => &messages::Messages,
        }
    }

    pub(crate) fn names_events(self) -> bool {
        self != Self::Chat
    }

    /// The member of a request that lists its history.
    pub(crate) fn history_key(self) -> &'static str {
        if self == Self::Responses {
            "input"
        } else {
            "messages"
        }
    }

    /// A reply to `request`, which makes `offer`, that has yet to be read.
    pub(crate) fn reply(self, request: &Fields, offer: Offer, is_streamed: bool) -> Box<dyn Reply> {
        let (dialect, model) = (self.dialect(), request.text("model").unwrap_or_default());
        if is_streamed {
            dialect.stream(request, offer, dialect.blank(&model))
        } else {
            Box::new(whole::Whole::new(dialect, offer, model))
        }
    }
}

pub(crate) trait Dialect: Sync {
    /// Refuses a request for what the gateway could not see.
    fn refuse_unseeable(&self, _request: &Fields) -> crate::Result<()> {
        Ok(())
    }

    /// Readies a request for the provider. Where `is_guarded`, that includes removing whatever would give
    /// the reply's text a second way out.
    fn prepare(&self, _request: &mut Fields, _is_guarded: bool) -> Parsed<()> {
        Ok(())
    }

    /// Shows `visit` each part of the conversation in order, and makes the edit that it returns.
    fn walk(&self, request: &mut Fields, visit: Visit<'_>) -> Parsed<()>;

    /// Adds a message at the end.
    fn append(&self, request: &mut Fields, role: Role, text: &str) -> Parsed<()>;

    /// The entries of a history that hold the results of `calls`. Where the protocol wants a turn's results in one
    /// entry and `next` has its others, they are put into that.
    fn results(&self, calls: &[Unmade<'_>], next: Option<&mut Fields>) -> Parsed<Vec<Fields>>;

    /// Makes a reply's entries fit to be sent back with `request`.
    fn as_history(&self, turn: Vec<Fields>, _request: &Fields) -> Parsed<Vec<Fields>> {
        Ok(turn)
    }

    /// `call`, in a form whose result can be plain text.
    fn answerable(&self, call: ToolCall) -> ToolCall {
        call
    }

    /// The definition of a function, for a request's `tools`.
    fn function(&self, name: &str, description: &str, schema: Value) -> Fields;

    /// The `tool_choice` that asks for text alone.
    fn no_tool(&self) -> Value {
        "none".into()
    }

    /// The tools that a request offers, anywhere in it.
    fn offer(&self, request: &Fields) -> Parsed<Offer>;

    /// Takes the `hidden` tools out of each list of a request that allows it.
    fn hide(&self, request: &mut Fields, hidden: &HashSet<&str>) -> Parsed<()>;

    /// Whether it asks for a reply in JSON.
    fn wants_json(&self, request: &Fields) -> Parsed<bool>;

    /// A reply with nothing in it.
    fn blank(&self, model: &str) -> Fields;

    /// Shows `sides` the texts in a frame of the provider's that are neither the reply's own nor a client's call.
    fn scan_sides(
        &self,
        frame: &mut Fields,
        offer: &Offer,
        sides: &mut Sides<'_>,
    ) -> crate::Result<()>;

    /// The texts of a reply that is not streamed, and its end.
    fn read_whole(
        &self,
        body: &Fields,
        offer: &Offer,
        outside: &mut Outside,
    ) -> Parsed<(Vec<String>, End)>;

    /// Puts other texts and calls in the places of those.
    fn write_whole(
        &self,
        body: &mut Fields,
        offer: &Offer,
        texts: Vec<String>,
        closing: Closing,
    ) -> Parsed<()>;

    /// What a reply that is not streamed adds to a history.
    fn entries(&self, body: &Fields) -> Parsed<Vec<Fields>>;

    /// A streamed reply, which starts from `blank` if the provider's never does.
    fn stream(&self, request: &Fields, offer: Offer, blank: Fields) -> Box<dyn Reply>;
}

/// One reply on its way from the provider to the client. Its tool calls never become pieces, so none
/// can reach the client but through [`Self::close`], whole and numbered afresh.
pub(crate) trait Reply: Send + Sync {
    /// Takes apart the provider's next frame. A reply that is not streamed is one frame.
    fn read(&mut self, frame: Fields, taken: &mut Taken) -> Parsed<()>;

    /// What the provider ended with. `None`: it never ended.
    fn end(&mut self, has_sentinel: bool) -> Parsed<Option<End>>;

    /// The client's frame for a piece.
    fn write(&mut self, piece: Piece) -> Parsed<Option<Fields>>;

    /// What the provider's latest reply adds to a history: all that was written of it, and `calls` in their places.
    fn turn(&self, calls: Vec<ToolCall>) -> Parsed<Vec<Fields>>;

    /// Readies it for another reply of the provider's, which goes on from what the client has been sent. Gives the
    /// frames that end what is open.
    fn restart(&mut self) -> Parsed<Vec<Fields>>;

    /// The client's last frames, whatever has been written so far.
    fn close(&mut self, closing: Closing) -> Parsed<Vec<Fields>>;

    /// The frame for an error.
    fn error(&mut self, detail: Value) -> Fields {
        wardkey_fields::fields! { "type": "error", "error": detail }
    }

    /// The reply as its client has it so far, where a later request can refer to it.
    fn delivered(&self) -> Option<Fields> {
        None
    }
}

/// What some frames held.
#[derive(Default)]
pub(crate) struct Taken {
    pub(crate) pieces: Vec<Piece>,
    /// The size of all that the model has produced, with its reasoning and its arguments.
    pub(crate) generated_bytes: usize,
    pub(crate) outside: Outside,
    /// The provider's own error, for the client.
    pub(crate) error: Option<Fields>,
    /// Nothing will follow.
    pub(crate) is_over: bool,
}

impl Taken {
    fn text(&mut self, text: String, carrier: Fields) {
        self.generated_bytes += text.len();
        self.pieces.push(Piece::Text(text, carrier));
    }
}

/// What a reply shows that its model has read or done beyond its request.
#[derive(Default)]
pub(crate) struct Outside {
    /// The names under which that labels the session.
    pub(crate) sources: Vec<String>,
    /// The tool of each call that the provider ran.
    pub(crate) provider_calls: Vec<String>,
}

impl Outside {
    /// Notes an item or a block of a reply, once. Refuses one of an unknown kind that a client could act on.
    fn note(&mut self, kind: Kind, holder: &Fields) -> Parsed<()> {
        match kind {
            Kind::Unknown => kinds::refuse_if_actionable(holder)?,
            Kind::ProviderCall(tool) => {
                self.note_call(&offer::qualified(tool, holder.text("name")?))
            }
            _ => {}
        }
        kind.source(holder)
            .into_iter()
            .for_each(|source| self.note_source(source));
        Ok(())
    }

    fn note_call(&mut self, tool: &str) {
        if self.provider_calls.len() < MAX_PROVIDER_CALLS {
            self.provider_calls
                .push(format!("{:.128}", tool.trim_end_matches('.')));
        }
    }

    fn note_source(&mut self, source: String) {
        if !self.sources.contains(&source) && self.sources.len() < MAX_PROVIDER_CALLS {
            self.sources.push(source);
        }
    }

    /// Notes what a text's citations show. Some providers tell of a search in no other way.
    fn note_citations(&mut self, holder: &Fields) {
        for key in ["annotations", "citations"] {
            for citation in holder.or_empty::<Vec<Fields>>(key).unwrap_or_default() {
                self.note_citation(&citation);
            }
        }
    }

    fn note_citation(&mut self, citation: &Fields) {
        kinds::cited_source(citation)
            .into_iter()
            .for_each(|source| self.note_source(source));
    }
}

pub(crate) enum Piece {
    /// Some of the reply's text, and a frame that can carry any text to the same place.
    Text(String, Fields),
    /// A frame after which that place takes no more.
    Close(Fields),
    /// Any other frame.
    Frame(Fields),
}

/// A tool call, as the provider made it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ToolCall {
    pub(crate) id: String,
    /// With its namespace, if it has one.
    pub(crate) name: String,
    #[serde(default)]
    pub(crate) namespace: String,
    /// Meant to be a JSON object.
    pub(crate) arguments: String,
    /// The provider's form of it, for the fields beside those.
    pub(crate) form: Fields,
    /// In a stream, how many of the reply's other blocks or items came before it.
    #[serde(skip)]
    pub(crate) position: usize,
}

/// A call that did not reach the client, and the result that its model reads.
pub(crate) struct Unmade<'a> {
    pub(crate) id: &'a str,
    /// The `type` of its form.
    pub(crate) kind: &'a str,
    pub(crate) result: &'a str,
}

/// A stream's other blocks or items, with each of `calls` in its place among them.
fn interleave(
    others: Vec<Fields>,
    calls: Vec<ToolCall>,
    write_call: fn(ToolCall) -> Parsed<Fields>,
) -> Parsed<Vec<Fields>> {
    let (mut all, mut calls) = (Vec::new(), calls.into_iter().peekable());
    for (position, other) in others.into_iter().enumerate() {
        while let Some(call) = calls.next_if(|call| call.position <= position) {
            all.push(write_call(call)?);
        }
        all.push(other);
    }
    for call in calls {
        all.push(write_call(call)?);
    }
    Ok(all)
}

/// What is known of a reply only once it has ended.
#[derive(Default)]
pub(crate) struct End {
    pub(crate) calls: Vec<ToolCall>,
    /// Absent if the provider gave no counts that can be read.
    pub(crate) usage: Option<Usage>,
    /// What became of the calls that the provider ran once its client had approved them.
    pub(crate) approved: Vec<ApprovedCall>,
    /// The model was stopped, so arguments that look whole may not be.
    pub(crate) is_cut: bool,
}

/// The outcome of a call of a hosted MCP server's tool.
pub(crate) struct ApprovedCall {
    /// The id of its request for approval.
    pub(crate) request_id: String,
    pub(crate) state: ResultState,
    pub(crate) result: String,
}

/// How a reply ends for its client.
#[derive(Default)]
pub(crate) struct Closing {
    /// Our own text, after the model's.
    pub(crate) note: Option<String>,
    /// For each of [`End::calls`], what is released in its place.
    pub(crate) calls: Vec<Option<ToolCall>>,
    pub(crate) is_blocked: bool,
}

impl Closing {
    fn has_calls(&self) -> bool {
        self.calls.iter().any(Option::is_some)
    }

    /// Where the note goes in a stream whose latest reply starts at the index `first`: before the calls, or at the end.
    fn note_index(&self, first: usize) -> usize {
        self.calls
            .iter()
            .flatten()
            .next()
            .map_or(usize::MAX, |call| first + call.position)
    }
}

/// Providers send arguments as a string of JSON, and some as the JSON itself.
fn arguments(holder: &Fields, key: &str) -> Parsed<String> {
    match holder.raw(key) {
        Some(json) if !json.starts_with('"') => Ok(json.to_owned()),
        _ => holder.text(key),
    }
}

/// Whether the format at `key` is anything but plain text.
fn is_json_format(holder: &Fields, key: &str) -> Parsed<bool> {
    Ok(!matches!(
        holder.or_empty::<Fields>(key)?.text("type")?.as_str(),
        "" | "text"
    ))
}

pub(crate) fn unix_seconds() -> u64 {
    std::time::SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs()
}

/// Whether the provider has signed `holder`, and will refuse it if its text comes back changed.
fn is_signed(holder: &Fields) -> bool {
    let has_any = |keys: &[&str]| {
        keys.iter()
            .any(|key| holder.raw(key).is_some_and(|json| json != "\"\""))
    };
    match holder.text("type").unwrap_or_default().as_str() {
        "compaction" | "compaction_delta" => has_any(&["encrypted_content", "signature"]),
        name => SIGNED_KINDS.contains(&name) && has_any(&["signature", "fingerprint"]),
    }
}

/// Whether a reply that ended for `reason` may have a call that is incomplete, or that must not run. Providers have many words
/// for a reply that was stopped, and few for one that ended.
fn is_cut(reason: &str) -> bool {
    !reason.is_empty()
        && !ENDINGS
            .iter()
            .any(|ending| reason.eq_ignore_ascii_case(ending))
}

/// Takes the `hidden` tools out of a request's own `tools`. Providers refuse an empty list.
fn hide_listed(
    request: &mut Fields,
    hidden: &HashSet<&str>,
    classify: impl Fn(&Fields) -> Parsed<(Tool, String)>,
) -> Parsed<()> {
    let tools = offer::without_hidden(request.or_empty("tools")?, hidden, classify)?;
    if tools.is_empty() {
        request.remove("tools")
    } else {
        request.set("tools", tools)
    }
    Ok(())
}
