//! A streamed chat completion.

use serde_json::Value;
use wardkey_wire::{Fields, Parsed, fields};

use super::pieces::Pieces;
use super::{TEXT_KEYS, finish_reason, is_cut, only_choice, said, usage, write_call};
use crate::prices::Usage;
use crate::protocol::growing::Growing;
use crate::protocol::{Closing, End, Piece, Reply, Taken, ToolCall};

#[derive(Default)]
pub(super) struct Stream {
    /// A chunk of this reply, for those that we add.
    envelope: Fields,
    calls: Pieces,
    /// The chunk with the finish reason, and its choice.
    last: Option<(Fields, Fields)>,
    usage: Option<Usage>,
    /// The chunk that has only the usage. We always ask for it, but a client that did not may break on it.
    usage_chunk: Option<Fields>,
    wants_usage: bool,
    has_begun: bool,
    has_role: bool,
    /// What has been written of the provider's latest reply.
    message: Growing,
    /// Whether the client has been sent an earlier reply of the provider's, which this one continues.
    is_sequel: bool,
}

impl Stream {
    pub(super) fn new(envelope: Fields, wants_usage: bool) -> Self {
        Self { envelope, wants_usage, ..Self::default() }
    }

    fn chunk(&mut self, mut delta: Fields) -> Fields {
        if !std::mem::replace(&mut self.has_role, true) {
            delta.set("role", "assistant");
        }
        let choice = fields! { "index": 0, "delta": delta, "finish_reason": () };
        self.envelope.clone().with("choices", [choice])
    }
}

impl Reply for Stream {
    fn read(&mut self, mut chunk: Fields, taken: &mut Taken) -> Parsed<()> {
        if chunk.has("error") {
            taken.error = Some(chunk.without(&["choices"]));
            return Ok(());
        }
        if self.is_sequel {
            chunk.set("id", self.envelope.text("id")?);
        }
        self.usage = usage(&chunk).or(self.usage);
        let Some(choice) = only_choice(&chunk)? else {
            if chunk.has("usage") {
                self.usage_chunk = Some(chunk)
            } else {
                taken.pieces.push(Piece::Frame(chunk))
            }
            return Ok(());
        };
        // Some clients would take a `message` here in place of the one that they assemble.
        let (mut delta, mut choice) = (said(&choice, "delta")?, choice.without(&["message"]));
        let calls = delta.or_empty::<Vec<Fields>>("tool_calls")?;
        let mut texts = Vec::new();
        for key in TEXT_KEYS {
            if let Some(text) = delta.get::<String>(key)?.filter(|text| !text.is_empty()) {
                texts.push((key, text));
                delta.remove(key);
            }
        }
        let is_last = !choice.text("finish_reason")?.is_empty();
        let is_taken_apart = is_last || !texts.is_empty() || !calls.is_empty();
        for piece in calls {
            taken.generated_bytes += self.calls.add(piece)?;
        }
        if is_last {
            self.last = Some((chunk.clone(), choice.clone().without(&["logprobs"])));
            choice.set("finish_reason", ());
            chunk.remove("usage");
        }
        if !std::mem::replace(&mut self.has_begun, true) {
            self.envelope = chunk.clone().without(&["usage"]);
        }
        delta.remove("tool_calls");
        if self.is_sequel && self.has_role {
            // Some clients join the strings of all deltas, the role's too.
            delta.remove("role");
        }
        if !is_taken_apart || !delta.is_blank() {
            taken.generated_bytes += delta.size();
            let rest = choice
                .clone()
                .without(if texts.is_empty() { &[] } else { &["logprobs"] })
                .with("delta", delta);
            taken.pieces.push(Piece::Frame(chunk.clone().with("choices", [rest])));
        }
        let carriers = std::iter::repeat_n((chunk, choice), texts.len());
        for ((key, text), (chunk, choice)) in texts.into_iter().zip(carriers) {
            taken.text(text, chunk.with("choices", [choice.with("delta", Fields::default().with(key, ""))]));
        }
        Ok(())
    }

    fn end(&mut self, has_sentinel: bool) -> Parsed<Option<End>> {
        let reason = self.last.as_ref().map(|(_, choice)| choice.text("finish_reason")).transpose()?;
        let calls = self.calls.finish()?;
        // With no finish reason, arguments that never came may have been lost.
        let is_cut =
            reason.as_deref().map_or_else(|| calls.iter().any(|call| call.arguments.is_empty()), is_cut);
        let end = End { calls, usage: self.usage, is_cut };
        Ok((reason.is_some() || has_sentinel).then_some(end))
    }

    fn write(&mut self, piece: Piece) -> Parsed<Option<Fields>> {
        Ok(Some(match piece {
            Piece::Text(text, chunk) => {
                let choice = only_choice(&chunk)?.unwrap_or_default();
                let key = if said(&choice, "delta")?.has("refusal") { "refusal" } else { "content" };
                self.message.push_text(key, &text);
                chunk.with("choices", [choice.with("delta", Fields::default().with(key, text))])
            }
            Piece::Close(chunk) | Piece::Frame(chunk) => {
                let delta = said(&only_choice(&chunk)?.unwrap_or_default(), "delta")?;
                self.has_role |= delta.has("role");
                self.message.add(&delta.without(&["role"]));
                chunk
            }
        }))
    }

    fn turn(&self, calls: Vec<ToolCall>) -> Parsed<Vec<Fields>> {
        let mut message = fields! { "role": "assistant", "content": () };
        message.overlay(self.message.whole());
        if !calls.is_empty() {
            let form = |call| Ok(write_call(call)?.without(&["index"]));
            message.set("tool_calls", calls.into_iter().map(form).collect::<Parsed<Vec<_>>>()?);
        }
        Ok(vec![message])
    }

    fn restart(&mut self) -> Parsed<Vec<Fields>> {
        let (has_begun, has_role) = (self.has_begun, self.has_role);
        let fresh = Self::new(std::mem::take(&mut self.envelope), self.wants_usage);
        *self = Self { has_begun, has_role, is_sequel: has_begun, ..fresh };
        Ok(Vec::new())
    }

    fn close(&mut self, closing: Closing) -> Parsed<Vec<Fields>> {
        let (last, choice) =
            self.last.take().unwrap_or_else(|| (self.envelope.clone(), fields! { "index": 0 }));
        let reason = finish_reason(&choice.text("finish_reason")?, &closing).to_owned();
        let mut chunks = Vec::from_iter(closing.note.map(|note| self.chunk(fields! { "content": note })));
        for (index, call) in closing.calls.into_iter().flatten().enumerate() {
            chunks.push(self.chunk(fields! { "tool_calls": [write_call(call)?.with("index", index)] }));
        }
        chunks.push(
            last.with("choices", [choice.with("delta", Fields::default()).with("finish_reason", reason)]),
        );
        chunks.extend(self.usage_chunk.take().filter(|_| self.wants_usage));
        Ok(chunks)
    }

    fn error(&mut self, detail: Value) -> Fields {
        fields! { "error": detail }
    }
}
