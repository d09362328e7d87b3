//! A reply on its way from the provider to the client, as pieces that filters can work on.

use serde_json::Value;
use wardkey_fields::{Fields, Parsed};

use crate::{Outside, ResultState, ToolCall, Usage};

/// One reply on its way from the provider to the client. Its tool calls never become pieces, so
/// none can reach the client but through [`Self::close`], whole and numbered afresh.
pub trait Reply: Send + Sync {
    /// Takes apart the provider's next frame. A reply that is not streamed is one frame.
    fn read(&mut self, frame: Fields, taken: &mut FrameContents) -> Parsed<()>;

    /// What the provider's reply ended with, or `None` if it never ended. `has_sentinel` says
    /// whether the stream had a `[DONE]` event.
    fn end(&mut self, has_sentinel: bool) -> Parsed<Option<End>>;

    /// The client's frame for a piece.
    fn write(&mut self, piece: Piece) -> Parsed<Option<Fields>>;

    /// What the provider's latest reply adds to a history: all that was written of it, and `calls`
    /// in their places.
    fn turn(&self, calls: Vec<ToolCall>) -> Parsed<Vec<Fields>>;

    /// Readies this reply to read another reply of the provider's, which continues what the client
    /// has been sent. Returns the frames that end the open blocks or items.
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

/// What [`Reply::read`] has taken out of the provider's frames.
#[derive(Default)]
pub struct FrameContents {
    /// The texts and other frames that are bound for the client, in order.
    pub pieces: Vec<Piece>,
    /// The size of all that the model has produced, with its reasoning and its arguments.
    pub generated_bytes: usize,
    /// What the frames show that the model has read or done beyond its request.
    pub outside: Outside,
    /// The provider's own error, for the client.
    pub error: Option<Fields>,
    /// Whether the provider has sent its last frame.
    pub is_over: bool,
}

impl FrameContents {
    pub(crate) fn text(&mut self, text: String, carrier: Fields) {
        self.generated_bytes += text.len();
        self.pieces.push(Piece::Text(text, carrier));
    }
}

/// One part of a reply on its way to the client. A tool call is never a piece.
pub enum Piece {
    /// Some of the reply's text, and a frame that can carry any text to the same place.
    Text(String, Fields),
    /// A frame that ends a text, so that no more can be added to it.
    Close(Fields),
    /// A frame that neither carries nor ends any of the reply's text.
    Frame(Fields),
}

/// A stream's other blocks or items, with each of `calls` in its place among them.
pub(crate) fn interleave(
    others: Vec<Fields>,
    calls: Vec<ToolCall>,
    write_call: fn(ToolCall) -> Parsed<Fields>,
) -> Parsed<Vec<Fields>> {
    let mut all = Vec::new();
    let mut calls = calls.into_iter().peekable();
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
pub struct End {
    /// The calls that the model asks the client to run or to approve.
    pub calls: Vec<ToolCall>,
    /// Absent if the provider gave no counts that can be read.
    pub usage: Option<Usage>,
    /// What became of the calls that the provider ran once its client had approved them.
    pub approved: Vec<ApprovedCall>,
    /// Whether the model was stopped, so that arguments that look whole may not be.
    pub is_cut: bool,
}

/// The outcome of a call of a hosted MCP server's tool.
pub struct ApprovedCall {
    /// The id of the call's request for approval.
    pub request_id: String,
    /// Whether the call returned, failed or is still running.
    pub state: ResultState,
    /// The call's output, or its error.
    pub result: String,
}

/// How a reply ends for its client.
#[derive(Default)]
pub struct Closing {
    /// The gateway's own text, which follows the model's.
    pub note: Option<String>,
    /// For each of [`End::calls`], what is released in its place.
    pub calls: Vec<Option<ToolCall>>,
    /// Whether the gateway blocked the reply, which the client's stop reason then says.
    pub is_blocked: bool,
}

impl Closing {
    pub(crate) fn has_calls(&self) -> bool {
        self.calls.iter().any(Option::is_some)
    }

    /// Where the note goes in a stream whose latest reply starts at the index `first`: before the
    /// calls, or at the end.
    pub(crate) fn note_index(&self, first: usize) -> usize {
        self.calls
            .iter()
            .flatten()
            .next()
            .map_or(usize::MAX, |call| first + call.position)
    }
}
