//! A streamed chat completion.

use serde_json::Value;

use super::{finish_reason, is_cut, kind, only_choice, read_call, said, usage, write_call};
use crate::calls::check_count;
use crate::fields::{Fields, Parsed, fields};
use crate::prices::Usage;
use crate::protocol::{Closing, End, Piece, Reply, Taken, arguments};

pub(super) struct Stream {
    /// A chunk of this reply, for those that we add.
    envelope: Fields,
    calls: Vec<Gathered>,
    /// The chunk with the finish reason, and its choice.
    last: Option<(Fields, Fields)>,
    usage: Option<Usage>,
    /// The chunk that has only the usage. We always ask for it, but a client that did not may break on it.
    usage_chunk: Option<Fields>,
    wants_usage: bool,
    has_begun: bool,
    has_role: bool,
}

/// The pieces of one call.
#[derive(Default)]
struct Gathered {
    index: Option<i64>,
    id: String,
    name: String,
    input: String,
    form: Fields,
    inner: Fields,
}

impl Stream {
    pub(super) fn new(envelope: Fields, wants_usage: bool) -> Self {
        let calls = Vec::new();
        Self {
            envelope,
            calls,
            last: None,
            usage: None,
            usage_chunk: None,
            wants_usage,
            has_begun: false,
            has_role: false,
        }
    }

    /// Providers omit the index, give every call the same one, or repeat the id and the name in each piece.
    fn gather(&mut self, piece: Fields) -> Parsed<usize> {
        let (index, id) = (piece.get::<i64>("index")?, piece.text("id")?);
        let inner: Fields = piece.or_empty(kind(&piece))?;
        let (name, input) = (inner.text("name")?, arguments(&inner, "arguments")? + &inner.text("input")?);
        let continues = |call: &Gathered| {
            let is_placed = index.is_none() || call.index.is_none() || index == call.index;
            is_placed && (id.is_empty() || call.id.is_empty() || id == call.id)
        };
        // With no id to tell them apart, a name after whole arguments starts another call.
        let may_start = id.is_empty() && !name.is_empty() && (index.is_none() || !input.is_empty());
        let is_over = |at: &usize| may_start && self.calls.get(*at).is_some_and(|call| is_whole(&call.input));
        let renumbered =
            || self.calls.iter().rposition(|call| name.is_empty() && !id.is_empty() && call.id == id);
        let at = self.calls.iter().rposition(continues).or_else(renumbered).filter(|at| !is_over(at));
        if at.is_none() {
            self.calls.push(Gathered { index, ..Gathered::default() });
            check_count(self.calls.len())?;
        }
        let at = at.unwrap_or(self.calls.len() - 1);
        if let Some(call) = self.calls.get_mut(at) {
            if !id.is_empty() {
                call.id = id;
            }
            if name != call.name {
                call.name.push_str(&name);
            }
            call.input.push_str(&input);
            call.form.overlay(piece);
            call.inner.overlay(inner);
        }
        Ok(input.len())
    }

    fn chunk(&mut self, mut delta: Fields) -> Fields {
        if !std::mem::replace(&mut self.has_role, true) {
            delta.set("role", "assistant");
        }
        let choice = fields! { "index": 0, "delta": delta, "finish_reason": () };
        self.envelope.clone().with("choices", [choice])
    }
}

fn is_whole(json: &str) -> bool {
    json.trim_end().ends_with('}') && Fields::parse(json.as_bytes()).is_ok()
}

impl Reply for Stream {
    fn read(&mut self, mut chunk: Fields, taken: &mut Taken) -> Parsed<()> {
        if chunk.has("error") {
            taken.error = Some(chunk.without(&["choices"]));
            return Ok(());
        }
        self.usage = usage(&chunk)?.or(self.usage);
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
        let (text, calls) = (delta.text("content")?, delta.or_empty::<Vec<Fields>>("tool_calls")?);
        let is_last = !choice.text("finish_reason")?.is_empty();
        let is_taken_apart = is_last || !text.is_empty() || !calls.is_empty();
        for piece in calls {
            taken.generated_bytes += self.gather(piece)?;
        }
        if is_last {
            self.last = Some((chunk.clone(), choice.clone().without(&["logprobs"])));
            choice.set("finish_reason", ());
            chunk.remove("usage");
        }
        if !std::mem::replace(&mut self.has_begun, true) {
            self.envelope = chunk.clone().without(&["usage"]);
        }
        delta = delta.without(if text.is_empty() { &["tool_calls"] } else { &["tool_calls", "content"] });
        if !is_taken_apart || !delta.is_blank() {
            taken.generated_bytes += delta.size();
            let rest = choice
                .clone()
                .without(if text.is_empty() { &[] } else { &["logprobs"] })
                .with("delta", delta);
            taken.pieces.push(Piece::Frame(chunk.clone().with("choices", [rest])));
        }
        if !text.is_empty() {
            taken.text(text, chunk.with("choices", [choice]));
        }
        Ok(())
    }

    fn end(&mut self, has_sentinel: bool) -> Parsed<Option<End>> {
        let reason = self.last.as_ref().map(|(_, choice)| choice.text("finish_reason")).transpose()?;
        let whole = |Gathered { id, name, input, form, inner, .. }| {
            let (kind, inner) = (kind(&form), inner.with("name", name));
            let key = if kind == "custom" { "input" } else { "arguments" };
            read_call(form.with("id", id).with(kind, inner.with(key, input)))
        };
        let calls = self.calls.drain(..).map(whole).collect::<Parsed<_>>()?;
        let end = End { calls, usage: self.usage, is_cut: reason.as_deref().is_some_and(is_cut) };
        Ok((reason.is_some() || has_sentinel).then_some(end))
    }

    fn write(&mut self, piece: Piece) -> Parsed<Option<Fields>> {
        Ok(Some(match piece {
            Piece::Text(text, chunk) => {
                let choice =
                    only_choice(&chunk)?.unwrap_or_default().with("delta", fields! { "content": text });
                chunk.with("choices", [choice])
            }
            Piece::Close(chunk) | Piece::Frame(chunk) => {
                if !self.has_role {
                    self.has_role = said(&only_choice(&chunk)?.unwrap_or_default(), "delta")?.has("role");
                }
                chunk
            }
        }))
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
