//! Puts a streamed response together. Wherever the stream repeats a text, it repeats what was
//! written.

use std::collections::{BTreeMap, BTreeSet};

use wardkey_fields::{Fields, Parsed, fields};

use super::{finish, item};
use crate::tail::Tail;
use crate::{Closing, Piece};

#[derive(Default)]
pub(super) struct Writer {
    response: Fields,
    sequence: u64,
    items: Vec<Fields>,
    open: BTreeSet<usize>,
    pub(super) tail: Tail,
    /// The `encrypted_content` that the response's last event adds to each item, by the client's
    /// index. An item that had its own when it ended keeps that, so that all clients have the same.
    pub(super) encrypted_contents: BTreeMap<usize, Fields>,
    /// The text that has been written, by the index of its item and of its part.
    texts: BTreeMap<(usize, usize), String>,
    /// The id under which the client knows the response, if that continues over several of the
    /// provider's.
    id: Option<String>,
}

impl Writer {
    pub(super) fn new(blank: Fields) -> Self {
        Self {
            response: blank,
            ..Self::default()
        }
    }

    /// Gives `frame` the next sequence number.
    pub(super) fn number(&mut self, frame: Fields) -> Fields {
        self.sequence += 1;
        frame.with("sequence_number", self.sequence - 1)
    }

    pub(super) fn write(&mut self, piece: Piece) -> Parsed<Option<Fields>> {
        let (Piece::Text(_, frame) | Piece::Close(frame) | Piece::Frame(frame)) = &piece;
        let index: usize = frame.or_empty("output_index")?;
        let part: usize = frame.or_empty("content_index")?;
        let is_of_item = frame.has("output_index");
        let is_first = frame.text("type")? == "response.output_item.added";
        let frame = match piece {
            Piece::Text(text, frame) => {
                self.texts.entry((index, part)).or_default().push_str(&text);
                frame.with("delta", text)
            }
            Piece::Close(frame) if frame.has("item") => {
                let item = self.as_written(index, frame.or_empty("item")?)?;
                self.open.remove(&index);
                if let Some(known) = self.items.get_mut(index) {
                    known.clone_from(&item);
                }
                frame.with("item", item)
            }
            Piece::Close(frame) => {
                let text = self.texts.get(&(index, part)).map_or("", String::as_str);
                match frame.get::<Fields>("part")? {
                    Some(content) => frame.with("part", item::with_text(content, text)),
                    None => item::with_text(frame, text),
                }
            }
            Piece::Frame(frame) => {
                if is_first {
                    self.open.insert(self.items.len());
                    self.items.push(frame.or_empty("item")?);
                } else if let Some(response) = frame.get("response")? {
                    self.response = response;
                }
                frame
            }
        };
        let frame = if is_of_item {
            self.tail.keep(index, is_first, frame)
        } else {
            Some(frame)
        };
        Ok(frame.map(|frame| self.number(frame)))
    }

    pub(super) fn has_begun(&self) -> bool {
        self.sequence > 0
    }

    /// Ends the open items, so that another response of the provider's can follow.
    pub(super) fn restart(&mut self) -> Parsed<Vec<Fields>> {
        if self.has_begun() && self.id.is_none() {
            self.id = self.response.get("id")?;
        }
        let mut frames = self.end_items()?;
        frames.extend(
            self.tail
                .release(Vec::new(), self.items.len(), "output_index"),
        );
        Ok(frames.into_iter().map(|frame| self.number(frame)).collect())
    }

    /// Ends the open items, and returns the last frames of the items that do not wait in the tail.
    fn end_items(&mut self) -> Parsed<Vec<Fields>> {
        self.items = self.output()?;
        self.encrypted_contents.clear();
        let mut frames = Vec::new();
        for index in std::mem::take(&mut self.open) {
            let done = item_event("done", index, self.items.get(index));
            if let Some(frame) = self.tail.keep(index, false, done) {
                frames.push(frame);
            }
        }
        Ok(frames)
    }

    /// Ends the stream, in which the latest response starts at the index `first`.
    pub(super) fn close(
        &mut self,
        last: Option<Fields>,
        first: usize,
        closing: Closing,
    ) -> Parsed<Vec<Fields>> {
        let mut frames = Vec::new();
        if let Some(last) = &last
            && let Some(response) = last.get::<Fields>("response")?
        {
            self.response = response;
            self.response.overlay(fields! { "id": &self.id });
        }
        if self.sequence == 0 {
            let response = self
                .response
                .clone()
                .without(&["output_text"])
                .with("status", "in_progress");
            frames.push(fields! { "type": "response.created", "response": response.with("output", [(); 0]) });
        }
        frames.extend(self.end_items()?);
        let mut inserted = Vec::new();
        if let Some(note) = &closing.note {
            inserted.push((closing.note_index(first), message_with_frames(note)?));
        }
        for call in closing.calls.into_iter().flatten() {
            inserted.push((
                first + call.position,
                call_with_frames(item::write_call(call)?)?,
            ));
        }
        let count = self.items.len();
        for (index, (item, _)) in inserted.iter().rev() {
            self.items.insert(count.min(*index), item.clone());
        }
        let insertions = inserted
            .into_iter()
            .map(|(index, (_, frames))| (index, frames))
            .collect();
        frames.extend(self.tail.release(insertions, count, "output_index"));
        if !self.response.has("usage") {
            let usage = fields! {
                "input_tokens": 0,
                "input_tokens_details": fields! { "cached_tokens": 0, "cache_write_tokens": 0 },
                "output_tokens": 0,
                "output_tokens_details": fields! { "reasoning_tokens": 0 },
                "total_tokens": 0,
            };
            self.response.set("usage", usage);
        }
        finish(&mut self.response, self.items.clone(), closing.is_blocked)?;
        let last = last
            .filter(|_| !closing.is_blocked)
            .unwrap_or_else(|| fields! { "type": "response.incomplete" });
        frames.push(last.with("response", &self.response));
        Ok(frames.into_iter().map(|frame| self.number(frame)).collect())
    }

    pub(super) fn delivered(&self) -> Parsed<Option<Fields>> {
        let output = self.output()?;
        Ok((self.sequence > 0).then(|| self.response.clone().with("output", output)))
    }

    /// Every item, with the open ones as far as they have come.
    pub(super) fn output(&self) -> Parsed<Vec<Fields>> {
        let so_far = |(index, item): (usize, &Fields)| {
            let mut item = item.clone();
            if let Some(encrypted) = self
                .encrypted_contents
                .get(&index)
                .filter(|_| !item.has("encrypted_content"))
            {
                item.overlay(encrypted.clone());
            }
            if self.open.contains(&index) {
                self.as_written(index, item)
            } else {
                Ok(item)
            }
        };
        self.items.iter().enumerate().map(so_far).collect()
    }

    /// Returns `item` with the texts that were written for it in place of the provider's.
    fn as_written(&self, index: usize, mut item: Fields) -> Parsed<Fields> {
        if item::is_message(&item)? && item.or_empty::<Vec<Fields>>("content")?.is_empty() {
            let parts = self
                .texts
                .range((index, 0)..=(index, usize::MAX))
                .map(|(_, text)| item::text_part(text));
            item.set("content", Vec::from_iter(parts));
            return Ok(item);
        }
        item::with_texts(item, |part| self.texts.get(&(index, part)).cloned())
    }
}

/// An item that the gateway writes itself, and its frames. `Tail::release` gives the frames their
/// index.
type ItemWithFrames = (Fields, Vec<Fields>);

fn item_event(stage: &str, index: usize, item: Option<&Fields>) -> Fields {
    fields! { "type": format!("response.output_item.{stage}"), "output_index": index, "item": item }
}

fn item_with_frames(empty: &Fields, between: Vec<Fields>, whole: Fields) -> ItemWithFrames {
    let frames = [
        vec![item_event("added", 0, Some(empty))],
        between,
        vec![item_event("done", 0, Some(&whole))],
    ];
    (whole, frames.concat())
}

fn message_with_frames(text: &str) -> Parsed<ItemWithFrames> {
    let message = item::gateway_message(text);
    let id = message.text("id")?;
    let at = |kind: &str| fields! { "type": kind, "item_id": &id, "output_index": 0, "content_index": 0 };
    let between = vec![
        at("response.content_part.added").with("part", item::text_part("")),
        at("response.output_text.delta")
            .with("delta", text)
            .with("logprobs", [(); 0]),
        at("response.output_text.done")
            .with("text", text)
            .with("logprobs", [(); 0]),
        at("response.content_part.done").with("part", item::text_part(text)),
    ];
    Ok(item_with_frames(&item::message(&id), between, message))
}

fn call_with_frames(call: Fields) -> Parsed<ItemWithFrames> {
    let (key, event) = match call.text("type")?.as_str() {
        "function_call" => ("arguments", "response.function_call_arguments"),
        "custom_tool_call" => ("input", "response.custom_tool_call_input"),
        _ => return Ok(item_with_frames(&call.clone(), Vec::new(), call)),
    };
    let text = call.text(key)?;
    let id = call.text("id")?;
    let at = |stage: &str| fields! { "type": format!("{event}.{stage}"), "item_id": &id, "output_index": 0 };
    let between = vec![
        at("delta").with("delta", &text),
        at("done").with("name", call.text("name")?).with(key, &text),
    ];
    Ok(item_with_frames(
        &call.clone().with(key, "").with("status", "in_progress"),
        between,
        call.with("status", "completed"),
    ))
}
