//! Takes a streamed response apart.
//!
//! The stream says everything up to five times: in deltas, and whole at the end of a text, a part,
//! an item and the response. Each text is taken once, from the first event that has it.

use std::collections::HashSet;

use wardkey_fields::{Fields, Parsed, fields};

use super::item_matcher::{self, ItemIdentity, ItemMatcher, Slot};
use super::table::{BLOCKS, EVENTS, Event};
use super::{is_cut, item, usage};
use crate::dialect::arguments;
use crate::kinds::{self, Kind, look_up};
use crate::streamed_calls::StreamedCalls;
use crate::walk::text_key;
use crate::{End, FrameContents, Offer, Piece, ToolCall};

#[derive(Default)]
pub(super) struct Reader {
    pub(super) offer: Offer,
    item_matcher: ItemMatcher,
    /// The id of each item that the client gets, by the client's index.
    ids: Vec<String>,
    /// The client's indexes of the items that have ended.
    done: HashSet<usize>,
    /// The item and the part of each text that has begun.
    begun: HashSet<(usize, usize)>,
    calls: StreamedCalls,
    /// The client's index for the item that follows the first call.
    pub(super) first_call: Option<usize>,
    /// The `encrypted_content` that the response's last event gives its items, by the client's
    /// index. Some providers give it only there.
    pub(super) encrypted_contents: Vec<(usize, Fields)>,
    /// The frame that ended the response.
    pub(super) last: Option<Fields>,
    /// The client's index for this response's first item.
    pub(super) first: usize,
    /// Whether the client has been sent an earlier response of the provider's, which this one
    /// continues.
    is_continuation: bool,
}

impl Reader {
    /// A reader for a response whose client already has `items`.
    pub(super) fn after(offer: Offer, items: usize, is_continuation: bool) -> Self {
        Self {
            offer,
            ids: vec![String::new(); items],
            first: items,
            is_continuation,
            ..Self::default()
        }
    }

    pub(super) fn read(&mut self, frame: Fields, taken: &mut FrameContents) -> Parsed<()> {
        let event = look_up(EVENTS, &frame.text("type")?);
        if event == Event::Unknown {
            taken.outside.note(Kind::Unknown, &frame)?;
        }
        match event {
            Event::Error => taken.error = Some(frame),
            Event::Failed => taken.error = Some(without_output(frame)?),
            Event::Ended => {
                self.end_all(
                    frame.or_empty::<Fields>("response")?.or_empty("output")?,
                    taken,
                )?;
                self.last = Some(frame);
                taken.is_over = true;
            }
            Event::ItemAdded => {
                self.add_item(frame, taken)?;
            }
            Event::ItemDone => {
                let identity =
                    ItemIdentity::of(&frame.or_empty("item")?, frame.get("output_index")?)?;
                self.end_item(frame, |item_matcher| item_matcher.done(&identity), taken)?;
            }
            _ if frame.has("response") && self.is_continuation => {}
            _ if frame.has("response") => taken.pieces.push(Piece::Frame(without_output(frame)?)),
            _ => self.continue_item(event, frame, taken)?,
        }
        Ok(())
    }

    pub(super) fn end(&mut self) -> Parsed<Option<End>> {
        let Some(last) = &self.last else {
            return Ok(None);
        };
        let response: Fields = last.or_empty("response")?;
        let has_lost_arguments = self.calls.is_cut();
        let calls = self.calls.finish();
        let is_cut = is_cut(&response, &calls)
            || last.text("type")? == "response.incomplete"
            || has_lost_arguments;
        Ok(Some(End {
            calls,
            usage: usage::read(&response),
            approved: item::approved_calls(&response)?,
            is_cut,
        }))
    }

    fn add_item(&mut self, frame: Fields, taken: &mut FrameContents) -> Parsed<Slot> {
        let mut item: Fields = frame.or_empty("item")?;
        let identity = ItemIdentity::of(&item, frame.get("output_index")?)?;
        let kind = item::kind(&item, &self.offer)?;
        let index = self.ids.len();
        if kind == Kind::Unknown && kinds::is_actionable(&item)? {
            // Only the item's end says whether the provider runs it, so until then the client gets
            // nothing to act on.
            item = item.only(&["type", "id", "status"]);
            if let Some(source) = kind.source(&item) {
                taken.outside.note_source(source);
            }
        } else {
            taken.outside.note(kind, &item)?;
        }
        let slot = if kind == Kind::Call {
            self.first_call.get_or_insert(index);
            Slot::Call(self.calls.open(ToolCall {
                position: index - self.first,
                ..item::read_call(&item)?
            })?)
        } else {
            self.ids.push(item.text("id")?);
            let item = if item::is_message(&item)? {
                item.with("content", [(); 0])
            } else {
                item
            };
            let frame = frame
                .with("type", "response.output_item.added")
                .with("output_index", index);
            taken.pieces.push(Piece::Frame(frame.with("item", item)));
            Slot::Item(index)
        };
        self.item_matcher.add(identity, slot)?;
        Ok(slot)
    }

    fn end_all(&mut self, output: Vec<Fields>, taken: &mut FrameContents) -> Parsed<()> {
        item_matcher::check_count(output.len())?;
        let all = output
            .iter()
            .zip(0..)
            .map(|(item, index)| ItemIdentity::of(item, Some(index)))
            .collect::<Parsed<Vec<_>>>()?;
        for (index, (item, identity)) in output.into_iter().zip(&all).enumerate() {
            let frame = fields! { "type": "response.output_item.done", "output_index": index, "item": item };
            self.end_item(
                frame,
                |item_matcher| item_matcher.listed(identity, &all),
                taken,
            )?;
        }
        Ok(())
    }

    fn end_item(
        &mut self,
        frame: Fields,
        find: impl Fn(&mut ItemMatcher) -> Option<Slot>,
        taken: &mut FrameContents,
    ) -> Parsed<()> {
        let item: Fields = frame.or_empty("item")?;
        let slot = match find(&mut self.item_matcher) {
            Some(slot) => slot,
            None => {
                let added = self.add_item(frame.clone(), taken)?;
                find(&mut self.item_matcher).unwrap_or(added)
            }
        };
        match (slot, item::kind(&item, &self.offer)?) {
            (Slot::Call(at), Kind::Call) => self.calls.replace(at, item::read_call(&item)?),
            // The item began as a client's call, and only its end says that the provider ran it.
            (Slot::Call(at), _) => {
                self.calls.abandon(at);
                self.item_matcher.forget_call(at);
                return self.end_item(frame, find, taken);
            }
            (Slot::Item(_), Kind::Call) => return Err(kinds::unknown_call(&item.text("type")?)),
            (Slot::Item(index), kind) if self.done.insert(index) => {
                if kind == Kind::Unknown {
                    kinds::refuse_if_actionable(&item)?;
                }
                item::note_parts(&item, &mut taken.outside)?;
                for (part, text) in item::texts(&item)? {
                    if !self.begun.contains(&(index, part)) {
                        self.add_whole_text(index, part, text, taken);
                    }
                }
                taken
                    .pieces
                    .push(Piece::Close(frame.with("output_index", index)));
            }
            (Slot::Item(index), Kind::Reasoning | Kind::Compaction)
                if item.has("encrypted_content") =>
            {
                self.encrypted_contents
                    .push((index, item.only(&["encrypted_content"])));
            }
            (Slot::Item(_), _) => {}
        }
        Ok(())
    }

    fn continue_item(
        &mut self,
        event: Event,
        frame: Fields,
        taken: &mut FrameContents,
    ) -> Parsed<()> {
        let is_of_call = matches!(event, Event::ArgumentsDelta | Event::ArgumentsDone);
        let is_text = matches!(event, Event::TextDelta | Event::TextDone);
        let is_of_item = is_text || is_of_call || frame.has("item_id") || frame.has("output_index");
        let delta = frame.text("delta").unwrap_or_default();
        match self.item_matcher.continued(&frame)?.filter(|_| is_of_item) {
            Some(Slot::Call(at)) if event == Event::ArgumentsDone => {
                self.calls.close(at, arguments(&frame, "arguments")?)
            }
            Some(Slot::Call(at)) if event == Event::ArgumentsDelta => self.calls.extend(at, &delta),
            Some(Slot::Call(_)) => {}
            _ if is_of_call => {}
            Some(Slot::Item(index)) => return self.continue_content(index, event, frame, taken),
            None if is_text => {
                let index = frame.get::<i64>("output_index")?;
                let message = item::message(&frame.text("item_id")?);
                self.add_item(fields! { "output_index": index, "item": message }, taken)?;
                return self.continue_content(self.ids.len() - 1, event, frame, taken);
            }
            // The part's text will come again, in an event that can be matched to an item.
            None if matches!(event, Event::PartAdded | Event::PartDone) => {}
            None => taken.pieces.push(Piece::Frame(frame)),
        }
        taken.generated_bytes += delta.len();
        Ok(())
    }

    fn continue_content(
        &mut self,
        index: usize,
        event: Event,
        frame: Fields,
        taken: &mut FrameContents,
    ) -> Parsed<()> {
        let part: usize = frame.or_empty("content_index")?;
        let content = frame.or_empty::<Fields>("part")?;
        let frame = frame.with("output_index", index);
        let is_text = item::is_text(&content);
        let whole = match event {
            Event::TextDelta => {
                self.begun.insert((index, part));
                taken.text(frame.text("delta")?, frame);
                return Ok(());
            }
            Event::TextDone => frame.text(text_key(&frame))?,
            Event::PartAdded if is_text => {
                taken.pieces.push(Piece::Frame(
                    frame.with("part", item::with_text(content, "")),
                ));
                return Ok(());
            }
            Event::PartDone if is_text => content.text(text_key(&content))?,
            _ => {
                if !content.is_blank() {
                    taken
                        .outside
                        .note(Kind::of_block(BLOCKS, &content)?, &content)?;
                }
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

    /// Adds the pieces for a text that had no deltas, and first appears at its item's end.
    fn add_whole_text(&self, index: usize, part: usize, text: String, taken: &mut FrameContents) {
        let place = self.carrier(index, part).without(&["logprobs"]);
        taken.pieces.push(Piece::Frame(
            place
                .with("type", "response.content_part.added")
                .with("part", item::text_part("")),
        ));
        taken.text(text, self.carrier(index, part));
        taken.pieces.push(Piece::Close(
            self.carrier(index, part)
                .with("type", "response.output_text.done"),
        ));
    }

    /// A delta frame that can carry any text to one part of one item.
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

/// Returns `frame` without the output that its response may already have.
fn without_output(frame: Fields) -> Parsed<Fields> {
    let response = frame
        .or_empty::<Fields>("response")?
        .without(&["output_text"])
        .with("output", [(); 0]);
    Ok(frame.with("response", response))
}
