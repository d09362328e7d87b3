//! Reads and writes a streamed chat completion.

use serde_json::Value;
use wardkey_fields::{Fields, Parsed, fields};

use super::pieces::Pieces;
use super::table::BLOCKS;
use super::text_chunk::TextChunk;
use super::{
    finish_reason, is_choice_cut, is_list, note_traces, only_choice, parts, plain_text_keys,
    read_message, text_part, usage, write_call,
};
use crate::accumulator::Accumulator;
use crate::kinds::Kind;
use crate::walk::text_key;
use crate::{Closing, End, FrameContents, Piece, Reply, ToolCall, Usage};

#[derive(Default)]
pub(super) struct Stream {
    /// A chunk of this reply, as the template for the chunks that the gateway adds.
    envelope: Fields,
    calls: Pieces,
    /// The chunk with the finish reason, and its choice.
    last: Option<(Fields, Fields)>,
    /// Whether any chunk has said that the model was stopped.
    is_cut: bool,
    usage: Option<Usage>,
    /// The chunk that has only the usage. The gateway always asks for it, but a client that did not
    /// may break on it.
    usage_chunk: Option<Fields>,
    wants_usage: bool,
    has_begun: bool,
    has_role: bool,
    /// What has been written of the provider's latest reply.
    message: Accumulator,
    /// Whether the client has been sent an earlier reply of the provider's, which this one
    /// continues.
    is_continuation: bool,
}

impl Stream {
    pub(super) fn new(envelope: Fields, wants_usage: bool) -> Self {
        Self {
            envelope,
            wants_usage,
            ..Self::default()
        }
    }

    fn chunk(&mut self, mut delta: Fields) -> Fields {
        if !self.has_role {
            self.has_role = true;
            delta.set("role", "assistant");
        }
        let choice = fields! { "index": 0, "delta": delta, "finish_reason": () };
        self.envelope.clone().with("choices", [choice])
    }
}

/// Takes the texts out of `delta`, and the other parts of a content that is a list. Each comes with
/// a delta that carries it alone.
fn take_content(
    delta: &mut Fields,
    taken: &mut FrameContents,
) -> Parsed<Vec<(Option<String>, Fields)>> {
    let mut content = Vec::new();
    for part in parts(delta)? {
        let kind = Kind::of_block(BLOCKS, &part)?;
        taken.outside.note(kind, &part)?;
        let text = if kind == Kind::Text {
            Some(part.text(text_key(&part))?)
        } else {
            None
        };
        if text.is_none() {
            taken.generated_bytes += part.size();
        }
        content.push((text, fields! { "content": [part] }));
    }
    if !content.is_empty() {
        delta.remove("content");
    }
    for key in plain_text_keys(delta) {
        let text = delta.text(key)?;
        if !text.is_empty() {
            content.push((Some(text), Fields::default().with(key, "")));
            delta.remove(key);
        }
    }
    Ok(content)
}

impl Reply for Stream {
    fn read(&mut self, mut chunk: Fields, taken: &mut FrameContents) -> Parsed<()> {
        if chunk.has("error") {
            // The chunk's choice is emptied, since it may have text or calls that nothing has
            // checked.
            let choice = only_choice(&chunk).ok().flatten();
            let emptied = choice.map(|choice| {
                [choice
                    .only(&["index", "finish_reason"])
                    .with("delta", Fields::default())]
            });
            let mut error = chunk.without(&["choices"]);
            error.overlay(fields! { "choices": emptied });
            taken.error = Some(error);
            return Ok(());
        }
        if self.is_continuation {
            chunk.set("id", self.envelope.text("id")?);
        }
        self.usage = usage(&chunk).or(self.usage.take());
        note_traces(&chunk, &mut taken.outside);
        if self.has_begun
            && let Some(plain) = TextChunk::of(&chunk).filter(TextChunk::has_text)
        {
            let text = plain.text()?;
            chunk.set_json("choices", plain.choices_with(""))?;
            taken.text(text, chunk);
            return Ok(());
        }
        let Some(choice) = only_choice(&chunk)? else {
            if chunk.has("usage") {
                self.usage_chunk = Some(chunk)
            } else {
                taken.pieces.push(Piece::Frame(chunk))
            }
            return Ok(());
        };
        let mut delta = read_message(&choice, "delta")?;
        // Some clients would take a `message` here in place of the one that they assemble.
        let mut choice = choice.without(&["message"]);
        let calls = delta.or_empty::<Vec<Fields>>("tool_calls")?;
        note_traces(&delta, &mut taken.outside);
        let texts = take_content(&mut delta, taken)?;
        let is_last = !choice.text("finish_reason")?.is_empty();
        let was_cut = self.is_cut;
        self.is_cut |= is_choice_cut(&choice)?;
        let is_taken_apart = is_last || !texts.is_empty() || !calls.is_empty();
        // OpenRouter gives the usage after the finish reason, unasked, in a chunk with an empty
        // choice.
        let is_empty =
            |key: &String| key == "role" || matches!(delta.raw(key), None | Some("\"\"" | "[]"));
        if self.last.is_some()
            && !is_taken_apart
            && chunk.has("usage")
            && delta.keys().iter().all(is_empty)
        {
            self.usage_chunk = Some(chunk.with("choices", [choice]));
            self.wants_usage = true;
            return Ok(());
        }
        for piece in calls {
            taken.generated_bytes += self.calls.add(piece)?;
        }
        if is_last && !(was_cut && self.last.is_some()) {
            self.last = Some((chunk.clone(), choice.clone().without(&["logprobs"])));
        }
        if is_last {
            choice.set("finish_reason", ());
            chunk.remove("usage");
        }
        if !self.has_begun {
            self.has_begun = true;
            self.envelope = chunk.clone().without(&["usage"]);
        }
        delta.remove("tool_calls");
        if self.is_continuation && self.has_role {
            // Some clients join the strings of all deltas, the role's too.
            delta.remove("role");
        }
        if !is_taken_apart || !delta.is_blank() {
            taken.generated_bytes += delta.size();
            let rest = choice
                .clone()
                .without(if texts.is_empty() { &[] } else { &["logprobs"] })
                .with("delta", delta);
            taken
                .pieces
                .push(Piece::Frame(chunk.clone().with("choices", [rest])));
        }
        let carriers = std::iter::repeat_n(
            (chunk.with("choices", ()), choice.with("delta", ())),
            texts.len(),
        );
        for ((text, delta), (chunk, choice)) in texts.into_iter().zip(carriers) {
            let frame = chunk.with("choices", [choice.with("delta", delta)]);
            match text {
                Some(text) => taken.text(text, frame),
                None => taken.pieces.push(Piece::Frame(frame)),
            }
        }
        Ok(())
    }

    fn end(&mut self, has_sentinel: bool) -> Parsed<Option<End>> {
        let calls = self.calls.finish()?;
        // With no finish reason, arguments that never came may have been lost.
        let has_lost_arguments =
            self.last.is_none() && calls.iter().any(|call| call.arguments.is_empty());
        let is_cut = self.is_cut || has_lost_arguments;
        let end = End {
            calls,
            usage: self.usage.take(),
            is_cut,
            ..End::default()
        };
        Ok((self.last.is_some() || has_sentinel).then_some(end))
    }

    fn write(&mut self, piece: Piece) -> Parsed<Option<Fields>> {
        Ok(Some(match piece {
            Piece::Text(text, mut chunk) => {
                if let Some(plain) = TextChunk::of(&chunk) {
                    self.message.push_text("content", &text);
                    chunk.set_json("choices", plain.choices_with(&text))?;
                    return Ok(Some(chunk));
                }
                let choice = only_choice(&chunk)?.unwrap_or_default();
                let delta = read_message(&choice, "delta")?;
                let key = if delta.has("refusal") {
                    "refusal"
                } else {
                    "content"
                };
                self.message.push_text(key, &text);
                let delta = match parts(&delta)?.pop() {
                    Some(part) => fields! { "content": [part.clone().with(text_key(&part), text)] },
                    None => Fields::default().with(key, text),
                };
                chunk.with("choices", [choice.with("delta", delta)])
            }
            Piece::Close(chunk) | Piece::Frame(chunk) => {
                let delta = read_message(&only_choice(&chunk)?.unwrap_or_default(), "delta")?;
                self.has_role |= delta.has("role");
                self.message.add(&delta.without(&["role"]));
                chunk
            }
        }))
    }

    fn turn(&self, calls: Vec<ToolCall>) -> Parsed<Vec<Fields>> {
        let mut message = fields! { "role": "assistant", "content": () };
        message.overlay(self.message.whole());
        if is_list(&message) && !self.message.text("content").is_empty() {
            message.push("content", text_part(self.message.text("content")))?;
        }
        if !calls.is_empty() {
            let form = |call| Ok(write_call(call)?.without(&["index"]));
            message.set(
                "tool_calls",
                calls.into_iter().map(form).collect::<Parsed<Vec<_>>>()?,
            );
        }
        Ok(vec![message])
    }

    fn restart(&mut self) -> Parsed<Vec<Fields>> {
        let has_begun = self.has_begun;
        let has_role = self.has_role;
        let fresh = Self::new(std::mem::take(&mut self.envelope), self.wants_usage);
        *self = Self {
            has_begun,
            has_role,
            is_continuation: has_begun,
            ..fresh
        };
        Ok(Vec::new())
    }

    fn close(&mut self, closing: Closing) -> Parsed<Vec<Fields>> {
        let (last, choice) = self
            .last
            .take()
            .unwrap_or_else(|| (self.envelope.clone(), fields! { "index": 0 }));
        let reason = finish_reason(&choice.text("finish_reason")?, &closing).to_owned();
        let mut chunks = Vec::new();
        if let Some(note) = closing.note {
            chunks.push(self.chunk(fields! { "content": note }));
        }
        for (index, call) in closing.calls.into_iter().flatten().enumerate() {
            chunks.push(
                self.chunk(fields! { "tool_calls": [write_call(call)?.with("index", index)] }),
            );
        }
        chunks.push(
            last.with(
                "choices",
                [choice
                    .with("delta", Fields::default())
                    .with("finish_reason", reason)],
            ),
        );
        if let Some(usage_chunk) = self.usage_chunk.take()
            && self.wants_usage
        {
            chunks.push(usage_chunk);
        }
        Ok(chunks)
    }

    fn error(&mut self, detail: Value) -> Fields {
        fields! { "error": detail }
    }
}
