//! Takes a streamed response apart.
//!
//! The stream says everything up to five times: in deltas, and whole at the end of a text, a part, an
//! item and the response. Each text is taken once, from the first of those that has it.

use std::collections::{HashMap, HashSet};

use super::{is_cut, item, usage};
use crate::calls::check_count;
use crate::fields::{Fields, Parsed, fields};
use crate::protocol::{End, Piece, Taken, ToolCall};

#[derive(Default)]
pub(super) struct Reader {
    by_id: HashMap<String, Slot>,
    by_index: HashMap<usize, Slot>,
    /// The id of each item that the client gets, by the client's index.
    ids: Vec<String>,
    done: HashSet<usize>,
    /// The item and the part of each text that has begun.
    begun: HashSet<(usize, usize)>,
    /// Each with the pieces of its arguments.
    calls: Vec<(ToolCall, String)>,
    /// The frame that ended the response.
    pub(super) last: Option<Fields>,
}

#[derive(Clone, Copy)]
enum Slot {
    /// By its position among the calls.
    Call(usize),
    /// By the client's index.
    Item(usize),
}

impl Reader {
    pub(super) fn read(&mut self, frame: Fields, taken: &mut Taken) -> Parsed<()> {
        let kind = frame.text("type")?;
        match kind.as_str() {
            "error" => taken.error = Some(frame),
            "response.failed" => taken.error = Some(emptied(frame)?),
            "response.completed" | "response.incomplete" => {
                let output = frame.or_empty::<Fields>("response")?.or_empty::<Vec<Fields>>("output")?;
                for (index, item) in output.into_iter().enumerate() {
                    self.end_item(
                        fields! { "type": "response.output_item.done", "output_index": index, "item": item },
                        taken,
                    )?;
                }
                (self.last, taken.is_over) = (Some(frame), true);
            }
            "response.output_item.added" => _ = self.add_item(frame, taken)?,
            "response.output_item.done" => self.end_item(frame, taken)?,
            _ if frame.has("response") => taken.pieces.push(Piece::Frame(emptied(frame)?)),
            _ => self.continue_item(&kind, frame, taken)?,
        }
        Ok(())
    }

    pub(super) fn end(&mut self) -> Parsed<Option<End>> {
        let Some(last) = &self.last else { return Ok(None) };
        let response: Fields = last.or_empty("response")?;
        let is_cut = is_cut(&response)? || last.text("type")? == "response.incomplete";
        let whole = |(call, arguments): (ToolCall, String)| {
            if call.arguments.is_empty() { ToolCall { arguments, ..call } } else { call }
        };
        Ok(Some(End { calls: self.calls.drain(..).map(whole).collect(), usage: usage(&response)?, is_cut }))
    }

    fn find(&self, id: &str, frame: &Fields) -> Parsed<Option<Slot>> {
        Ok(self.by_id.get(id).or(self.by_index.get(&frame.or_empty("output_index")?)).copied())
    }

    fn add_item(&mut self, frame: Fields, taken: &mut Taken) -> Parsed<Slot> {
        let (item, given) = (frame.or_empty::<Fields>("item")?, frame.or_empty("output_index")?);
        let id = item.text("id")?;
        let slot = if let Some(call) = item::read_call(&item)? {
            self.calls.push((call, String::new()));
            check_count(self.calls.len())?;
            Slot::Call(self.calls.len() - 1)
        } else {
            let item = if item::is_message(&item)? { item.with("content", [(); 0]) } else { item };
            let frame = frame.with("type", "response.output_item.added").with("output_index", self.ids.len());
            taken.pieces.push(Piece::Frame(frame.with("item", item)));
            self.ids.push(id.clone());
            Slot::Item(self.ids.len() - 1)
        };
        self.by_id.extend((!id.is_empty()).then_some((id, slot)));
        self.by_index.insert(given, slot);
        Ok(slot)
    }

    fn end_item(&mut self, frame: Fields, taken: &mut Taken) -> Parsed<()> {
        let item: Fields = frame.or_empty("item")?;
        let call = item::read_call(&item)?;
        let by_call_id = |call: &ToolCall| {
            self.calls.iter().position(|(known, _)| !call.id.is_empty() && known.id == call.id)
        };
        let slot = match (self.by_id.get(&item.text("id")?).copied(), &call) {
            (Some(slot @ Slot::Call(_)), Some(_)) => Some(slot),
            (_, Some(call)) if !call.id.is_empty() => by_call_id(call).map(Slot::Call),
            _ => self
                .find(&item.text("id")?, &frame)?
                .filter(|slot| matches!(slot, Slot::Call(_)) == call.is_some()),
        };
        match slot.map_or_else(|| self.add_item(frame.clone(), taken), Ok)? {
            Slot::Call(at) => {
                if let Some(((known, _), call)) = self.calls.get_mut(at).zip(call) {
                    *known = call;
                }
            }
            Slot::Item(index) if self.done.insert(index) => {
                for (part, text) in item::texts(&item)? {
                    if !self.begun.contains(&(index, part)) {
                        self.begin(index, part, text, taken);
                    }
                }
                taken.pieces.push(Piece::Close(frame.with("output_index", index)));
            }
            Slot::Item(_) => {}
        }
        Ok(())
    }

    fn continue_item(&mut self, kind: &str, frame: Fields, taken: &mut Taken) -> Parsed<()> {
        let (id, part) = (frame.text("item_id")?, frame.or_empty("content_index")?);
        let is_of_call = kind.contains("function_call") || kind.contains("custom_tool_call");
        let is_text = matches!(kind, "response.output_text.delta" | "response.output_text.done");
        let slot = match self.find(&id, &frame)? {
            _ if id.is_empty() && !frame.has("output_index") && !is_text && !is_of_call => None,
            None if is_text => {
                let index = frame.or_empty::<usize>("output_index")?;
                Some(self.add_item(fields! { "output_index": index, "item": item::message(&id) }, taken)?)
            }
            slot => slot,
        };
        let delta = frame.text("delta").unwrap_or_default();
        let index = match slot {
            Some(Slot::Call(at)) => {
                taken.generated_bytes += delta.len();
                self.calls.get_mut(at).into_iter().for_each(|(_, pieces)| pieces.push_str(&delta));
                return Ok(());
            }
            _ if is_of_call => return Ok(()),
            Some(Slot::Item(index)) => index,
            None => {
                taken.pieces.push(Piece::Frame(frame));
                return Ok(());
            }
        };
        let (frame, content) = (frame.clone().with("output_index", index), frame.or_empty::<Fields>("part")?);
        let is_text_part =
            kind.starts_with("response.content_part.") && content.text("type")? == "output_text";
        if kind == "response.output_text.delta" {
            self.begun.insert((index, part));
            taken.text(frame.text("delta")?, frame);
        } else if kind == "response.content_part.added" && is_text_part {
            taken.pieces.push(Piece::Frame(frame.with("part", content.with("text", ""))));
        } else if is_text || is_text_part {
            if self.begun.insert((index, part)) {
                let text = if is_text { frame.text("text")? } else { content.text("text")? };
                taken.text(text, self.carrier(index, part));
            }
            taken.pieces.push(Piece::Close(frame));
        } else {
            taken.generated_bytes += delta.len();
            taken.pieces.push(Piece::Frame(frame));
        }
        Ok(())
    }

    /// A text that only its item's end has.
    fn begin(&self, index: usize, part: usize, text: String, taken: &mut Taken) {
        let place = self.carrier(index, part).without(&["logprobs"]);
        taken.pieces.push(Piece::Frame(
            place.with("type", "response.content_part.added").with("part", item::text_part("")),
        ));
        taken.text(text, self.carrier(index, part));
        taken.pieces.push(Piece::Close(self.carrier(index, part).with("type", "response.output_text.done")));
    }

    fn carrier(&self, index: usize, part: usize) -> Fields {
        fields! {
            "type": "response.output_text.delta",
            "item_id": self.ids.get(index),
            "output_index": index,
            "content_index": part,
            "logprobs": [(); 0],
        }
    }
}

/// The frame without the output that its response may already have.
fn emptied(frame: Fields) -> Parsed<Fields> {
    let response = frame.or_empty::<Fields>("response")?.without(&["output_text"]).with("output", [(); 0]);
    Ok(frame.with("response", response))
}
