//! What each protocol must tell: where the text and the tool calls are in its requests and replies.

mod chat;
mod gathering;
mod growing;
mod messages;
mod responses;
mod walk;
mod whole;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use wardkey_processors::Role;
use wardkey_wire::{Fields, Parsed};

use crate::prices::Usage;

pub(crate) use responses::{INVENTED_PREFIX, Input};
pub(crate) use walk::{Edit, Part, Visit};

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
        if self == Self::Responses { "input" } else { "messages" }
    }

    /// A reply to `request` that has yet to be read.
    pub(crate) fn reply(self, request: &Fields, is_streamed: bool) -> Box<dyn Reply> {
        let (dialect, model) = (self.dialect(), request.text("model").unwrap_or_default());
        if is_streamed {
            dialect.stream(request, dialect.blank(&model))
        } else {
            Box::new(whole::Whole::new(dialect, model))
        }
    }
}

pub(crate) trait Dialect: Sync {
    /// Refuses a request for what the gateway could not see.
    fn refuse_unseeable(&self, _request: &Fields) -> Parsed<()> {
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

    /// The name of one of a request's `tools`.
    fn tool_name(&self, tool: &Fields) -> Parsed<String> {
        tool.get("name")?.map_or_else(|| tool.text("type"), Ok)
    }

    /// Whether it asks for a reply in JSON.
    fn wants_json(&self, request: &Fields) -> Parsed<bool>;

    /// A reply with nothing in it.
    fn blank(&self, model: &str) -> Fields;

    /// The texts of a reply that is not streamed, and its end.
    fn read_whole(&self, body: &Fields) -> Parsed<(Vec<String>, End)>;

    /// Puts other texts and calls in the places of those.
    fn write_whole(&self, body: &mut Fields, texts: Vec<String>, closing: Closing) -> Parsed<()>;

    /// What a reply that is not streamed adds to a history.
    fn entries(&self, body: &Fields) -> Parsed<Vec<Fields>>;

    /// A streamed reply, which starts from `blank` if the provider's never does.
    fn stream(&self, request: &Fields, blank: Fields) -> Box<dyn Reply>;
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
        wardkey_wire::fields! { "type": "error", "error": detail }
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
    pub(crate) name: String,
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
    /// The model was stopped, so arguments that look whole may not be.
    pub(crate) is_cut: bool,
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
    Ok(!matches!(holder.or_empty::<Fields>(key)?.text("type")?.as_str(), "" | "text"))
}

pub(crate) fn unix_seconds() -> u64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// OpenAI's two protocols differ only in what they call the counts.
fn openai_usage(body: &Fields, input: &str, output: &str) -> Option<Usage> {
    let counts: Fields = body.get("usage").ok()??;
    let details: Fields = counts.or_empty(&format!("{input}_details")).unwrap_or_default();
    let [cache_read, cache_write] =
        ["cached_tokens", "cache_write_tokens"].map(|key| details.or_empty(key).unwrap_or_default());
    Some(Usage {
        input: counts.get(input).ok()??,
        output: counts.get(output).ok()??,
        cache_read,
        cache_write,
    })
}
