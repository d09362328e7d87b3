//! Puts a streamed response together. Wherever the stream repeats a text, it repeats what was written.

use std::collections::{BTreeMap, BTreeSet};

use wardkey_wire::{Fields, Parsed, fields};

use super::{finish, item};
use crate::protocol::{Closing, Piece};

#[derive(Default)]
pub(super) struct Writer {
    response: Fields,
    sequence: u64,
    items: Vec<Fields>,
    open: BTreeSet<usize>,
    /// By item and part.
    texts: BTreeMap<(usize, usize), String>,
    /// The id under which the client knows the response, if that continues over several of the provider's.
    id: Option<String>,
}

impl Writer {
    pub(super) fn new(blank: Fields) -> Self {
        Self { response: blank, ..Self::default() }
    }

    pub(super) fn number(&mut self, frame: Fields) -> Fields {
        self.sequence += 1;
        frame.with("sequence_number", self.sequence - 1)
    }

    pub(super) fn write(&mut self, piece: Piece) -> Parsed<Fields> {
        let (Piece::Text(_, frame) | Piece::Close(frame) | Piece::Frame(frame)) = &piece;
        let (index, part) = (frame.or_empty("output_index")?, frame.or_empty("content_index")?);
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
                if frame.text("type")? == "response.output_item.added" {
                    self.open.insert(self.items.len());
                    self.items.push(frame.or_empty("item")?);
                } else if let Some(response) = frame.get("response")? {
                    self.response = response;
                }
                frame
            }
        };
        Ok(self.number(frame))
    }

    pub(super) fn has_begun(&self) -> bool {
        self.sequence > 0
    }

    /// Ends the open items, so that another response of the provider's can follow.
    pub(super) fn restart(&mut self) -> Parsed<Vec<Fields>> {
        if self.has_begun() && self.id.is_none() {
            self.id = self.response.get("id")?;
        }
        Ok(self.end_items()?.into_iter().map(|frame| self.number(frame)).collect())
    }

    fn end_items(&mut self) -> Parsed<Vec<Fields>> {
        self.items = self.output()?;
        let done = |index| {
            fields! { "type": "response.output_item.done", "output_index": index, "item": self.items.get(index) }
        };
        Ok(std::mem::take(&mut self.open).into_iter().map(done).collect())
    }

    pub(super) fn close(&mut self, last: Option<Fields>, closing: Closing) -> Parsed<Vec<Fields>> {
        let mut frames = Vec::new();
        if let Some(response) = last.as_ref().map(|last| last.get("response")).transpose()?.flatten() {
            self.response = response;
            self.response.overlay(fields! { "id": &self.id });
        }
        if self.sequence == 0 {
            let response = self.response.clone().without(&["output_text"]).with("status", "in_progress");
            frames.push(fields! { "type": "response.created", "response": response.with("output", [(); 0]) });
        }
        frames.extend(self.end_items()?);
        if let Some(note) = closing.note {
            self.add_message(&note, &mut frames)?;
        }
        for call in closing.calls.into_iter().flatten() {
            self.add_call(item::write_call(call)?, &mut frames)?;
        }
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
        let last =
            last.filter(|_| !closing.is_blocked).unwrap_or_else(|| fields! { "type": "response.incomplete" });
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
            if self.open.contains(&index) { self.as_written(index, item.clone()) } else { Ok(item.clone()) }
        };
        self.items.iter().enumerate().map(so_far).collect()
    }

    fn as_written(&self, index: usize, mut item: Fields) -> Parsed<Fields> {
        if item::is_message(&item)? && item.or_empty::<Vec<Fields>>("content")?.is_empty() {
            let parts =
                self.texts.range((index, 0)..=(index, usize::MAX)).map(|(_, text)| item::text_part(text));
            item.set("content", Vec::from_iter(parts));
            return Ok(item);
        }
        item::with_texts(item, |part| self.texts.get(&(index, part)).cloned())
    }

    fn add_message(&mut self, text: &str, frames: &mut Vec<Fields>) -> Parsed<()> {
        let message = item::invent(text);
        let place =
            fields! { "item_id": message.text("id")?, "output_index": self.items.len(), "content_index": 0 };
        let at = |kind: &str| place.clone().with("type", kind);
        let between = [
            at("response.content_part.added").with("part", item::text_part("")),
            at("response.output_text.delta").with("delta", text).with("logprobs", [(); 0]),
            at("response.output_text.done").with("text", text).with("logprobs", [(); 0]),
            at("response.content_part.done").with("part", item::text_part(text)),
        ];
        self.add(item::message(&message.text("id")?), between.into(), message, frames);
        Ok(())
    }

    fn add_call(&mut self, call: Fields, frames: &mut Vec<Fields>) -> Parsed<()> {
        let (key, event) = match call.text("type")?.as_str() {
            "function_call" => ("arguments", "response.function_call_arguments"),
            "custom_tool_call" => ("input", "response.custom_tool_call_input"),
            _ => {
                self.add(call.clone(), Vec::new(), call, frames);
                return Ok(());
            }
        };
        let (text, place) =
            (call.text(key)?, fields! { "item_id": call.text("id")?, "output_index": self.items.len() });
        let between = vec![
            place.clone().with("type", format!("{event}.delta")).with("delta", &text),
            place.with("type", format!("{event}.done")).with("name", call.text("name")?).with(key, &text),
        ];
        self.add(
            call.clone().with(key, "").with("status", "in_progress"),
            between,
            call.with("status", "completed"),
            frames,
        );
        Ok(())
    }

    fn add(&mut self, empty: Fields, between: Vec<Fields>, whole: Fields, frames: &mut Vec<Fields>) {
        let index = self.items.len();
        frames.push(fields! { "type": "response.output_item.added", "output_index": index, "item": empty });
        frames.extend(between);
        frames.push(fields! { "type": "response.output_item.done", "output_index": index, "item": &whole });
        self.items.push(whole);
    }
}
