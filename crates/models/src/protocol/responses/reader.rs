//! Takes a streamed response apart.
//!
//! The stream says everything up to five times: in deltas, and whole at the end of a text, a part, an
//! item and the response. Each text is taken once, from the first of those that has it.

use std::collections::HashSet;

use wardkey_wire::{Fields, Parsed, fields};

use super::roster::{self, Marks, Roster, Slot};
use super::{is_cut, item, usage};
use crate::protocol::gathering::Gathering;
use crate::protocol::{End, Piece, Taken, ToolCall, arguments};

#[derive(Default)]
pub(super) struct Reader {
    roster: Roster,
    /// The id of each item that the client gets, by the client's index.
    ids: Vec<String>,
    done: HashSet<usize>,
    /// The item and the part of each text that has begun.
    begun: HashSet<(usize, usize)>,
    calls: Gathering,
    /// The frame that ended the response.
    pub(super) last: Option<Fields>,
    /// The client's index for this response's first item.
    pub(super) first: usize,
    /// Whether the client has been sent an earlier response of the provider's, which this one continues.
    is_sequel: bool,
}

impl Reader {
    /// A reader for a response whose client already has `items`.
    pub(super) fn after(items: usize, is_sequel: bool) -> Self {
        Self { ids: vec![String::new(); items], first: items, is_sequel, ..Self::default() }
    }

    pub(super) fn read(&mut self, frame: Fields, taken: &mut Taken) -> Parsed<()> {
        let kind = frame.text("type")?;
        match kind.as_str() {
            "error" => taken.error = Some(frame),
            "response.failed" => taken.error = Some(emptied(frame)?),
            "response.completed" | "response.incomplete" => {
                self.end_all(frame.or_empty::<Fields>("response")?.or_empty("output")?, taken)?;
                (self.last, taken.is_over) = (Some(frame), true);
            }
            "response.output_item.added" => _ = self.add_item(frame, taken)?,
            "response.output_item.done" => {
                let marks = Marks::of(&frame.or_empty("item")?, frame.get("output_index")?)?;
                self.end_item(frame, |roster| roster.done(&marks), taken)?;
            }
            _ if frame.has("response") && self.is_sequel => {}
            _ if frame.has("response") => taken.pieces.push(Piece::Frame(emptied(frame)?)),
            _ => self.continue_item(&kind, frame, taken)?,
        }
        Ok(())
    }

    pub(super) fn end(&mut self) -> Parsed<Option<End>> {
        let Some(last) = &self.last else { return Ok(None) };
        let response: Fields = last.or_empty("response")?;
        let is_cut = is_cut(&response)? || last.text("type")? == "response.incomplete" || self.calls.is_cut();
        Ok(Some(End { calls: self.calls.finish(), usage: usage(&response), is_cut }))
    }

    fn add_item(&mut self, frame: Fields, taken: &mut Taken) -> Parsed<Slot> {
        let item: Fields = frame.or_empty("item")?;
        let marks = Marks::of(&item, frame.get("output_index")?)?;
        let slot = if let Some(call) = item::read_call(&item)? {
            Slot::Call(self.calls.open(ToolCall { position: self.ids.len() - self.first, ..call })?)
        } else {
            let index = self.ids.len();
            self.ids.push(item.text("id")?);
            let item = if item::is_message(&item)? { item.with("content", [(); 0]) } else { item };
            let frame = frame.with("type", "response.output_item.added").with("output_index", index);
            taken.pieces.push(Piece::Frame(frame.with("item", item)));
            Slot::Item(index)
        };
        self.roster.add(marks, slot).map(|()| slot)
    }

    fn end_all(&mut self, output: Vec<Fields>, taken: &mut Taken) -> Parsed<()> {
        roster::check_count(output.len())?;
        let all = output
            .iter()
            .zip(0..)
            .map(|(item, index)| Marks::of(item, Some(index)))
            .collect::<Parsed<Vec<_>>>()?;
        for (index, (item, marks)) in output.into_iter().zip(&all).enumerate() {
            let frame = fields! { "type": "response.output_item.done", "output_index": index, "item": item };
            self.end_item(frame, |roster| roster.listed(marks, &all), taken)?;
        }
        Ok(())
    }

    fn end_item(
        &mut self,
        frame: Fields,
        find: impl Fn(&mut Roster) -> Option<Slot>,
        taken: &mut Taken,
    ) -> Parsed<()> {
        let item: Fields = frame.or_empty("item")?;
        let slot = match find(&mut self.roster) {
            Some(slot) => slot,
            None => {
                self.add_item(frame.clone(), taken).map(|added| find(&mut self.roster).unwrap_or(added))?
            }
        };
        match (slot, item::read_call(&item)?) {
            (Slot::Call(at), Some(call)) => self.calls.replace(at, call),
            (Slot::Item(index), None) if self.done.insert(index) => {
                for (part, text) in item::texts(&item)? {
                    if !self.begun.contains(&(index, part)) {
                        self.begin(index, part, text, taken);
                    }
                }
                taken.pieces.push(Piece::Close(frame.with("output_index", index)));
            }
            _ => {}
        }
        Ok(())
    }

    fn continue_item(&mut self, kind: &str, frame: Fields, taken: &mut Taken) -> Parsed<()> {
        let (subject, stage) = kind.trim_start_matches("response.").rsplit_once('.').unwrap_or_default();
        let is_of_call = subject.starts_with("function_call") || subject.starts_with("custom_tool_call");
        let is_text = matches!(subject, "output_text" | "refusal");
        let is_of_item = is_text || is_of_call || frame.has("item_id") || frame.has("output_index");
        let delta = frame.text("delta").unwrap_or_default();
        match self.roster.continued(&frame)?.filter(|_| is_of_item) {
            Some(Slot::Call(at)) if stage == "done" => self.calls.close(at, arguments(&frame, "arguments")?),
            Some(Slot::Call(at)) => self.calls.extend(at, &delta),
            _ if is_of_call => {}
            Some(Slot::Item(index)) => return self.continue_content(index, (subject, stage), frame, taken),
            None if is_text => {
                let (index, message) =
                    (frame.get::<i64>("output_index")?, item::message(&frame.text("item_id")?));
                self.add_item(fields! { "output_index": index, "item": message }, taken)?;
                return self.continue_content(self.ids.len() - 1, (subject, stage), frame, taken);
            }
            // The text in it will come again, in an event that can be placed.
            None if subject == "content_part" => {}
            None => taken.pieces.push(Piece::Frame(frame)),
        }
        taken.generated_bytes += delta.len();
        Ok(())
    }

    fn continue_content(
        &mut self,
        index: usize,
        event: (&str, &str),
        frame: Fields,
        taken: &mut Taken,
    ) -> Parsed<()> {
        let (part, content) = (frame.or_empty("content_index")?, frame.or_empty::<Fields>("part")?);
        let (frame, is_reasoning) =
            (frame.with("output_index", index), content.text("type")? == "reasoning_text");
        let whole = match event {
            ("output_text" | "refusal", "delta") => {
                self.begun.insert((index, part));
                taken.text(frame.text("delta")?, frame);
                return Ok(());
            }
            ("output_text" | "refusal", _) => frame.text(item::text_key(&frame))?,
            ("content_part", "added") if !is_reasoning => {
                taken.pieces.push(Piece::Frame(frame.with("part", item::with_text(content, ""))));
                return Ok(());
            }
            ("content_part", _) if !is_reasoning => content.text(item::text_key(&content))?,
            _ => {
                taken.generated_bytes += frame.raw("delta").map_or(0, str::len);
                taken.pieces.push(Piece::Frame(frame));
                return Ok(());
            }
        };
        if self.begun.insert((index, part)) {
            taken.text(whole, self.carrier(index, part));
        }
        taken.pieces.push(Piece::Close(frame));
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
