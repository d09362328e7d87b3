//! Reads and writes a streamed reply in Anthropic's Messages.

use std::collections::{BTreeSet, HashMap};

use wardkey_fields::{Fields, Malformed, Parsed, fields};

use super::table::{BLOCKS, DELTAS, Delta, EVENTS, Event};
use super::{assistant_message, read_call, stop_reason, text_block, write_call};
use crate::accumulator::Accumulator;
use crate::kinds::{self, Kind, look_up};
use crate::reply::interleave;
use crate::stop_reasons::is_cut;
use crate::streamed_calls::StreamedCalls;
use crate::tail::Tail;
use crate::{Closing, End, FrameContents, Piece, Reply, ToolCall, usage};

#[derive(Default)]
pub(super) struct Stream {
    /// The message to start with, until one has been started.
    blank: Option<Fields>,
    /// Each block that has started, by the provider's index.
    blocks: HashMap<Option<i64>, Block>,
    latest: Option<Block>,
    /// How many blocks have been given a number for the client.
    numbered: usize,
    calls: StreamedCalls,
    tail: Tail,
    /// The model that answers.
    model: Option<String>,
    /// The provider's latest counts of what the reply has used.
    usage: Fields,
    /// The `message_delta` frame.
    last: Option<Fields>,
    /// The `message_stop` frame.
    stop: Option<Fields>,
    /// How many blocks have been written.
    written: usize,
    /// The client's indexes of the written blocks that have not ended.
    open: BTreeSet<usize>,
    /// The client's index for the first block of the provider's latest reply.
    first: usize,
    /// What has been written of each block of the provider's latest reply.
    content: Vec<Accumulator>,
}

#[derive(Clone, Copy)]
enum Block {
    /// A call, by its position among the calls.
    Call(usize),
    /// A block of the reply's text, by the client's index.
    Text(usize),
    /// A block that is neither text nor a call for the client, by the client's index.
    Other(usize),
    /// A block of an unknown kind, by the client's index. A client could take it for a call if it
    /// were given an input.
    Unknown(usize),
}

impl Stream {
    pub(super) fn new(blank: Fields) -> Self {
        Self {
            blank: Some(blank),
            ..Self::default()
        }
    }

    fn start_block(&mut self, frame: Fields, taken: &mut FrameContents) -> Parsed<()> {
        let provider_index = frame.get("index")?;
        let content = frame.or_empty::<Fields>("content_block")?;
        let index = self.numbered;
        let kind = Kind::of_block(BLOCKS, &content)?;
        taken.outside.note(kind, &content)?;
        let block = match kind {
            Kind::Call => {
                self.tail.begin(index);
                Block::Call(self.calls.open(ToolCall {
                    position: index - self.first,
                    ..read_call(content)?
                })?)
            }
            Kind::Text => {
                let text = content.text("text")?;
                taken.outside.note_citations(&content);
                taken.pieces.push(Piece::Frame(
                    frame
                        .with("index", index)
                        .with("content_block", content.with("text", "")),
                ));
                taken.text(text, delta(index, fields! { "type": "text_delta" }));
                Block::Text(index)
            }
            _ => {
                // A fallback names the model that takes over.
                let next = content
                    .get::<Fields>("to")
                    .ok()
                    .flatten()
                    .filter(|_| kind == Kind::Control);
                self.model = next
                    .and_then(|to| usage::nonempty_text(&to, "model"))
                    .or(self.model.take());
                taken.pieces.push(Piece::Frame(frame.with("index", index)));
                let is_unknown = kind == Kind::Unknown && !kinds::has_provider_id(&content);
                if is_unknown {
                    Block::Unknown(index)
                } else {
                    Block::Other(index)
                }
            }
        };
        if !matches!(block, Block::Call(_)) {
            self.numbered += 1;
        }
        self.blocks.insert(provider_index, block);
        self.latest = Some(block);
        Ok(())
    }

    fn block_of(&self, frame: &Fields) -> Parsed<Block> {
        let block = match frame.get::<i64>("index")? {
            Some(index) => self.blocks.get(&Some(index)).copied(),
            None => self.latest,
        };
        block.ok_or_else(|| Malformed::new("a frame belongs to no block"))
    }

    fn continue_block(&mut self, frame: Fields, taken: &mut FrameContents) -> Parsed<()> {
        let delta: Fields = frame.or_empty("delta")?;
        let kind = look_up(DELTAS, &delta.text("type")?);
        match self.block_of(&frame)? {
            Block::Call(at) => {
                let json = delta.text("partial_json")?;
                taken.generated_bytes += json.len();
                self.calls.extend(at, &json);
            }
            Block::Unknown(_) if delta.has("partial_json") => {
                return Err(kinds::unknown_call("block with an input"));
            }
            Block::Text(index) | Block::Other(index) | Block::Unknown(index)
                if delta.has("text") =>
            {
                taken.text(delta.text("text")?, frame.with("index", index));
            }
            Block::Text(index) | Block::Other(index) | Block::Unknown(index) => {
                if let Some(citation) = delta.get::<Fields>("citation")? {
                    taken.outside.note_citation(&citation);
                }
                if kind == Delta::Unknown && !delta.is_blank() {
                    taken.outside.note(Kind::Unknown, &delta)?;
                }
                taken.generated_bytes += delta.without(&["type", "signature"]).size();
                taken.pieces.push(Piece::Frame(frame.with("index", index)));
            }
        }
        Ok(())
    }

    /// Ends a block. A block that the model has abandoned is no part of the message, and the next
    /// block takes its index.
    fn stop_block(&mut self, frame: Fields, taken: &mut FrameContents) -> Parsed<()> {
        let is_abandoned = frame.or_empty("incomplete")?;
        match self.block_of(&frame)? {
            Block::Call(at) if is_abandoned => {
                if !self.calls.abandon(at) {
                    self.tail.reopen();
                }
            }
            Block::Call(at) => self.calls.close(at, String::new()),
            Block::Text(index) | Block::Other(index) | Block::Unknown(index) => {
                if is_abandoned && index + 1 == self.numbered {
                    self.numbered = index;
                }
                taken.pieces.push(Piece::Close(frame.with("index", index)));
            }
        }
        Ok(())
    }

    fn written_block(&mut self, frame: &Fields) -> Parsed<Option<&mut Accumulator>> {
        let index = frame.or_empty::<usize>("index")?.checked_sub(self.first);
        Ok(index.and_then(|index| self.content.get_mut(index)))
    }

    /// Ends the open blocks, and returns the stop frames of the blocks that do not wait in the
    /// tail.
    fn stop_open_blocks(&mut self) -> Vec<Fields> {
        let mut frames = Vec::new();
        for index in std::mem::take(&mut self.open) {
            if let Some(frame) = self.tail.keep(index, false, stop(index)) {
                frames.push(frame);
            }
        }
        frames
    }
}

/// The frames of a block that has one delta. `Tail::release` gives them their index.
fn whole_block(content: Fields, change: Fields) -> Vec<Fields> {
    vec![start(0, content), delta(0, change), stop(0)]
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
    fn read(&mut self, frame: Fields, taken: &mut FrameContents) -> Parsed<()> {
        match look_up(EVENTS, &frame.text("type")?) {
            Event::MessageStart => {
                let message: Fields = frame.or_empty("message")?;
                self.model = usage::nonempty_text(&message, "model");
                // Until the end, the count of output tokens is not the final one.
                self.usage = message
                    .or_empty::<Fields>("usage")?
                    .without(&["output_tokens"]);
                let content: Vec<Fields> = message.or_empty("content")?;
                if self.blank.is_some() {
                    taken.pieces.push(Piece::Frame(
                        frame.with("message", message.with("content", [(); 0])),
                    ));
                }
                for (index, block) in content.into_iter().enumerate() {
                    self.start_block(start(index, block), taken)?;
                    self.stop_block(stop(index), taken)?;
                }
            }
            Event::BlockStart => self.start_block(frame, taken)?,
            Event::BlockDelta => self.continue_block(frame, taken)?,
            Event::BlockStop => self.stop_block(frame, taken)?,
            Event::MessageDelta => {
                self.usage.overlay(frame.or_empty("usage")?);
                // A later frame that has only the usage must not erase an earlier stop reason.
                let earlier = self
                    .last
                    .take()
                    .map(|last| last.or_empty::<Fields>("delta"))
                    .transpose()?;
                let mut change = earlier.unwrap_or_default();
                let later: Fields = frame.or_empty("delta")?;
                if change.is_blank() {
                    change = later;
                } else if !is_cut(&change.text("stop_reason")?) {
                    change.overlay(later);
                }
                self.last = Some(frame.with("delta", change));
            }
            Event::MessageStop => {
                self.stop = Some(frame);
                taken.is_over = true;
            }
            Event::Error => taken.error = Some(frame),
            Event::Ping => taken.pieces.push(Piece::Frame(frame)),
            Event::Unknown => {
                taken.outside.note(Kind::Unknown, &frame)?;
                if frame.has("index") {
                    self.continue_block(frame, taken)?;
                } else {
                    taken.pieces.push(Piece::Frame(frame));
                }
            }
        }
        Ok(())
    }

    fn end(&mut self, _: bool) -> Parsed<Option<End>> {
        let reason = self
            .last
            .clone()
            .unwrap_or_default()
            .or_empty::<Fields>("delta")?
            .text("stop_reason")?;
        let is_cut = is_cut(&reason) || self.calls.is_cut();
        let usage = usage::anthropic(&self.usage, self.model.take());
        let end = End {
            calls: self.calls.finish(),
            usage,
            is_cut,
            ..End::default()
        };
        Ok((self.stop.is_some() || !reason.is_empty()).then_some(end))
    }

    fn write(&mut self, piece: Piece) -> Parsed<Option<Fields>> {
        let frame = match piece {
            Piece::Text(text, frame) => {
                if let Some(block) = self.written_block(&frame)? {
                    block.push_text("text", &text);
                }
                let delta = frame.or_empty::<Fields>("delta")?.with("text", text);
                return Ok(self.tail.keep(
                    frame.or_empty("index")?,
                    false,
                    frame.with("delta", delta),
                ));
            }
            Piece::Close(frame) | Piece::Frame(frame) => frame,
        };
        let event = look_up(EVENTS, &frame.text("type")?);
        let index = frame.get::<usize>("index")?;
        match event {
            Event::MessageStart => self.blank = None,
            Event::BlockStart => {
                self.open.insert(self.written);
                self.written += 1;
                self.content
                    .push(Accumulator::new(frame.or_empty("content_block")?));
            }
            Event::BlockDelta => {
                let mut delta = frame.or_empty::<Fields>("delta")?.without(&["type"]);
                if let Some(citation) = delta.get::<Fields>("citation")? {
                    delta = fields! { "citations": [citation] };
                }
                if let Some(block) = self.written_block(&frame)? {
                    block.add(&delta);
                }
            }
            Event::BlockStop => {
                self.open.remove(&index.unwrap_or_default());
            }
            _ => {}
        }
        let Some(index) = index else {
            return Ok(Some(frame));
        };
        let is_abandoned =
            event == Event::BlockStop && frame.or_empty("incomplete")? && index + 1 == self.written;
        let frame = self.tail.keep(index, event == Event::BlockStart, frame);
        if is_abandoned {
            self.written = index;
            self.content.pop();
            self.tail.discard(index);
        }
        Ok(frame)
    }

    fn turn(&self, calls: Vec<ToolCall>) -> Parsed<Vec<Fields>> {
        let whole = |accumulator: &Accumulator| {
            let block = accumulator.whole();
            // The input of a call that the provider runs comes as pieces of JSON.
            let input =
                Fields::parse(block.text("partial_json").unwrap_or_default().as_bytes()).ok();
            let mut block = block.without(&["partial_json"]);
            block.overlay(fields! { "input": input });
            block
        };
        interleave(self.content.iter().map(whole).collect(), calls, write_call)
            .map(assistant_message)
    }

    fn restart(&mut self) -> Parsed<Vec<Fields>> {
        let mut frames = self.stop_open_blocks();
        let written = self.written;
        frames.extend(self.tail.release(Vec::new(), written, "index"));
        *self = Self {
            blank: self.blank.take(),
            numbered: written,
            written,
            first: written,
            ..Self::default()
        };
        Ok(frames)
    }

    fn close(&mut self, closing: Closing) -> Parsed<Vec<Fields>> {
        let usage = fields! { "output_tokens": 0 };
        let last = self
            .last
            .take()
            .unwrap_or_else(|| fields! { "type": "message_delta", "delta": (), "usage": usage });
        let mut change: Fields = last
            .get("delta")?
            .unwrap_or_else(|| fields! { "stop_sequence": () });
        change.set(
            "stop_reason",
            stop_reason(&change.text("stop_reason")?, &closing),
        );

        let mut frames = Vec::new();
        if let Some(blank) = self.blank.take() {
            frames.push(fields! { "type": "message_start", "message": blank });
        }
        frames.extend(self.stop_open_blocks());
        let mut insertions = Vec::new();
        if let Some(note) = &closing.note {
            let change = fields! { "type": "text_delta", "text": note };
            insertions.push((
                closing.note_index(self.first),
                whole_block(text_block(""), change),
            ));
        }
        for ToolCall {
            id,
            arguments,
            form,
            position,
            ..
        } in closing.calls.into_iter().flatten()
        {
            let content = form.with("id", id).with("input", Fields::default());
            let change = fields! { "type": "input_json_delta", "partial_json": arguments };
            insertions.push((self.first + position, whole_block(content, change)));
        }
        frames.extend(self.tail.release(insertions, self.written, "index"));
        frames.push(last.with("delta", change));
        frames.push(
            self.stop
                .take()
                .unwrap_or_else(|| fields! { "type": "message_stop" }),
        );
        Ok(frames)
    }
}
