//! A streamed message.

use std::collections::{BTreeSet, HashMap};

use wardkey_wire::{Fields, Malformed, Parsed, fields};

use super::{assistant_message, is_cut, read_call, stop_reason, text_block, usage, write_call};
use crate::protocol::gathering::Gathering;
use crate::protocol::growing::Growing;
use crate::protocol::{Closing, End, Piece, Reply, Taken, ToolCall, interleave};

#[derive(Default)]
pub(super) struct Stream {
    /// The message to start with, until one has been started.
    blank: Option<Fields>,
    /// By the provider's index.
    blocks: HashMap<Option<i64>, Block>,
    latest: Option<Block>,
    /// How many blocks have been given a number for the client.
    numbered: usize,
    calls: Gathering,
    usage: Fields,
    /// The `message_delta`, and the `message_stop`.
    last: Option<Fields>,
    stop: Option<Fields>,
    /// How many blocks have been written, and which of them are still open.
    written: usize,
    open: BTreeSet<usize>,
    /// The client's index for the first block of the provider's latest reply, and what is written of that reply.
    first: usize,
    content: Vec<Growing>,
}

#[derive(Clone, Copy)]
enum Block {
    /// By its position among the calls.
    Call(usize),
    /// By the client's index.
    Text(usize),
    Other(usize),
}

impl Stream {
    pub(super) fn new(blank: Fields) -> Self {
        Self { blank: Some(blank), ..Self::default() }
    }

    fn start_block(&mut self, frame: Fields, taken: &mut Taken) -> Parsed<()> {
        let (given, content, index) =
            (frame.get("index")?, frame.or_empty::<Fields>("content_block")?, self.numbered);
        let block = match content.text("type")?.as_str() {
            "tool_use" => Block::Call(
                self.calls.open(ToolCall { position: index - self.first, ..read_call(content)? })?,
            ),
            "text" => {
                let text = content.text("text")?;
                taken.pieces.push(Piece::Frame(
                    frame.with("index", index).with("content_block", content.with("text", "")),
                ));
                taken.text(text, delta(index, fields! { "type": "text_delta" }));
                Block::Text(index)
            }
            _ => {
                taken.pieces.push(Piece::Frame(frame.with("index", index)));
                Block::Other(index)
            }
        };
        self.numbered += usize::from(!matches!(block, Block::Call(_)));
        self.blocks.insert(given, block);
        self.latest = Some(block);
        Ok(())
    }

    fn block_of(&self, frame: &Fields) -> Parsed<Block> {
        let block = frame.get("index")?.map_or(self.latest, |index| self.blocks.get(&Some(index)).copied());
        block.ok_or_else(|| Malformed::new("a frame belongs to no block"))
    }

    fn continue_block(&mut self, frame: Fields, taken: &mut Taken) -> Parsed<()> {
        let (delta, is_stop) =
            (frame.or_empty::<Fields>("delta")?, frame.text("type")? == "content_block_stop");
        match self.block_of(&frame)? {
            Block::Call(at) if is_stop => self.calls.close(at, String::new()),
            Block::Call(at) => {
                let json = delta.text("partial_json")?;
                taken.generated_bytes += json.len();
                self.calls.extend(at, &json);
            }
            Block::Text(index) if is_stop => taken.pieces.push(Piece::Close(frame.with("index", index))),
            Block::Text(index) | Block::Other(index) if delta.has("text") => {
                taken.text(delta.text("text")?, frame.with("index", index));
            }
            Block::Text(index) | Block::Other(index) => {
                taken.generated_bytes += delta.without(&["type", "signature"]).size();
                taken.pieces.push(Piece::Frame(frame.with("index", index)));
            }
        }
        Ok(())
    }

    fn growing(&mut self, frame: &Fields) -> Parsed<Option<&mut Growing>> {
        let index = frame.or_empty::<usize>("index")?.checked_sub(self.first);
        Ok(index.and_then(|index| self.content.get_mut(index)))
    }

    fn add_block(&mut self, content: Fields, change: Fields, frames: &mut Vec<Fields>) {
        let index = self.written;
        frames.extend([start(index, content), delta(index, change), stop(index)]);
        self.written += 1;
    }
}

fn start(index: usize, content: Fields) -> Fields {
    fields! { "type": "content_block_start", "index": index, "content_block": content }
}

fn delta(index: usize, delta: Fields) -> Fields {
    fields! { "type": "content_block_delta", "index": index, "delta": delta }
}

fn stop(index: usize) -> Fields {
    fields! { "type": "content_block_stop", "index": index }
}

impl Reply for Stream {
    fn read(&mut self, frame: Fields, taken: &mut Taken) -> Parsed<()> {
        match frame.text("type")?.as_str() {
            "message_start" => {
                let message: Fields = frame.or_empty("message")?;
                // Until the end, the count of output tokens is not the final one.
                self.usage = message.or_empty::<Fields>("usage")?.without(&["output_tokens"]);
                let content: Vec<Fields> = message.or_empty("content")?;
                if self.blank.is_some() {
                    taken.pieces.push(Piece::Frame(frame.with("message", message.with("content", [(); 0]))));
                }
                for (index, block) in content.into_iter().enumerate() {
                    self.start_block(start(index, block), taken)?;
                    self.continue_block(stop(index), taken)?;
                }
            }
            "content_block_start" => self.start_block(frame, taken)?,
            "content_block_delta" | "content_block_stop" => self.continue_block(frame, taken)?,
            "message_delta" => {
                self.usage.overlay(frame.or_empty("usage")?);
                self.last = Some(frame);
            }
            "message_stop" => (self.stop, taken.is_over) = (Some(frame), true),
            "error" => taken.error = Some(frame),
            _ if frame.has("index") => self.continue_block(frame, taken)?,
            _ => taken.pieces.push(Piece::Frame(frame)),
        }
        Ok(())
    }

    fn end(&mut self, _: bool) -> Parsed<Option<End>> {
        let reason =
            self.last.clone().unwrap_or_default().or_empty::<Fields>("delta")?.text("stop_reason")?;
        let is_cut = is_cut(&reason) || self.calls.is_cut();
        let end = End { calls: self.calls.finish(), usage: usage(&self.usage), is_cut };
        Ok((self.stop.is_some() || !reason.is_empty()).then_some(end))
    }

    fn write(&mut self, piece: Piece) -> Parsed<Option<Fields>> {
        let frame = match piece {
            Piece::Text(text, frame) => {
                if let Some(block) = self.growing(&frame)? {
                    block.push_text("text", &text);
                }
                let delta = frame.or_empty::<Fields>("delta")?.with("text", text);
                return Ok(Some(frame.with("delta", delta)));
            }
            Piece::Close(frame) | Piece::Frame(frame) => frame,
        };
        match frame.text("type")?.as_str() {
            "message_start" => self.blank = None,
            "content_block_start" => {
                self.open.insert(self.written);
                self.written += 1;
                self.content.push(Growing::new(frame.or_empty("content_block")?));
            }
            "content_block_delta" => {
                let mut delta = frame.or_empty::<Fields>("delta")?.without(&["type"]);
                if let Some(citation) = delta.get::<Fields>("citation")? {
                    delta = fields! { "citations": [citation] };
                }
                if let Some(block) = self.growing(&frame)? {
                    block.add(&delta);
                }
            }
            "content_block_stop" => _ = self.open.remove(&frame.or_empty("index")?),
            _ => {}
        }
        Ok(Some(frame))
    }

    fn turn(&self, calls: Vec<ToolCall>) -> Parsed<Vec<Fields>> {
        let whole = |growing: &Growing| {
            let block = growing.whole();
            // The input of a call that the provider runs comes as pieces of JSON.
            let input = Fields::parse(block.text("partial_json").unwrap_or_default().as_bytes()).ok();
            let mut block = block.without(&["partial_json"]);
            block.overlay(fields! { "input": input });
            block
        };
        interleave(self.content.iter().map(whole).collect(), calls, write_call).map(assistant_message)
    }

    fn restart(&mut self) -> Parsed<Vec<Fields>> {
        let (frames, written) = (self.open.iter().copied().map(stop).collect(), self.written);
        *self =
            Self { blank: self.blank.take(), numbered: written, written, first: written, ..Self::default() };
        Ok(frames)
    }

    fn close(&mut self, closing: Closing) -> Parsed<Vec<Fields>> {
        let usage = fields! { "output_tokens": 0 };
        let last = self
            .last
            .take()
            .unwrap_or_else(|| fields! { "type": "message_delta", "delta": (), "usage": usage });
        let mut change: Fields = last.get("delta")?.unwrap_or_else(|| fields! { "stop_sequence": () });
        change.set("stop_reason", stop_reason(&change.text("stop_reason")?, &closing));

        let mut frames = Vec::from_iter(
            self.blank.take().map(|blank| fields! { "type": "message_start", "message": blank }),
        );
        frames.extend(std::mem::take(&mut self.open).into_iter().map(stop));
        if let Some(note) = closing.note {
            self.add_block(text_block(""), fields! { "type": "text_delta", "text": note }, &mut frames);
        }
        for ToolCall { id, arguments, form, .. } in closing.calls.into_iter().flatten() {
            let content = form.with("id", id).with("input", Fields::default());
            self.add_block(
                content,
                fields! { "type": "input_json_delta", "partial_json": arguments },
                &mut frames,
            );
        }
        frames.push(last.with("delta", change));
        frames.push(self.stop.take().unwrap_or_else(|| fields! { "type": "message_stop" }));
        Ok(frames)
    }
}
