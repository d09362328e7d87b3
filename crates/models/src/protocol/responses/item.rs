//! The items of a request's input and of a response's output.

use wardkey_ledger::new_id;
use wardkey_processors::Role;
use wardkey_wire::{Fields, Parsed, fields};

use crate::protocol::walk::{self, Fate, Part, Visit};
use crate::protocol::{ToolCall, arguments};

/// The id of a message that we wrote starts so. The provider knows no such id.
pub(crate) const INVENTED_PREFIX: &str = "msg_wardkey";

/// The members of a built-in tool's call that are not its arguments.
const ENVELOPE: &[&str] = &["type", "id", "call_id", "status"];

pub(super) fn walk(item: &mut Fields, visit: Visit<'_>) -> Parsed<Fate> {
    if let Some(call) = read_call(item)? {
        let part = Part::call(call.id.clone(), call.name.clone(), call.arguments.clone());
        return visit(part)
            .apply(|arguments| write_call(ToolCall { arguments, ..call }).map(|written| *item = written));
    }
    if is_message(item)? || !item.has("type") && item.has("content") {
        return walk::content(item, "content", &Part::by(walk::role(item)?), visit);
    }
    if item.text("type")? == "compaction" {
        return walk::compaction(item, visit);
    }
    if !item.has("call_id") {
        let hosted = |tool| walk::opaque(&Part::by(Role::Assistant).brought_by(tool), visit);
        return item.text("type")?.strip_suffix("_call").map_or(Ok(Fate::Aside), hosted);
    }
    let result = Part::result(item.text("call_id")?, item.text("status")? == "failed");
    match item.text("type")?.as_str() {
        "computer_call_output" => walk::opaque(&result, visit),
        // A shell's output is a list of objects, which are no content blocks.
        "shell_call_output" => {
            let text = item.raw("output").unwrap_or_default().to_owned();
            visit(Part { text, ..result }).apply(|json| item.set_json("output", json))
        }
        _ => walk::content(item, "output", &result, visit),
    }
}

/// Whatever the client must answer is a call, also a shell's, a patch's or one of a type not yet known.
pub(super) fn read_call(item: &Fields) -> Parsed<Option<ToolCall>> {
    let kind = item.text("type")?;
    let arguments = match kind.as_str() {
        "function_call" => arguments(item, "arguments")?,
        "custom_tool_call" => fields! { "input": item.text("input")? }.to_json(),
        _ if item.has("call_id") && !kind.ends_with("_output") => item.clone().without(ENVELOPE).to_json(),
        _ => return Ok(None),
    };
    let name = item.get("name")?.unwrap_or_else(|| kind.trim_end_matches("_call").to_owned());
    let name =
        item.get::<String>("namespace")?.map_or_else(|| name.clone(), |space| format!("{space}.{name}"));
    Ok(Some(ToolCall { id: item.text("call_id")?, name, arguments, form: item.clone(), position: 0 }))
}

pub(super) fn write_call(ToolCall { id, arguments, mut form, .. }: ToolCall) -> Parsed<Fields> {
    if form.text("type")? == "function_call" {
        form.set("arguments", arguments);
    } else {
        form.overlay(Fields::parse(arguments.as_bytes())?);
    }
    Ok(form.with("call_id", id))
}

/// A message with our own text.
pub(super) fn invent(text: &str) -> Fields {
    message(&new_id(INVENTED_PREFIX)).with("status", "completed").with("content", [text_part(text)])
}

pub(super) fn message(id: &str) -> Fields {
    fields! { "id": id, "type": "message", "status": "in_progress", "role": "assistant", "content": [(); 0] }
}

pub(super) fn text_part(text: &str) -> Fields {
    fields! { "type": "output_text", "text": text, "annotations": [(); 0] }
}

pub(super) fn is_message(item: &Fields) -> Parsed<bool> {
    Ok(item.text("type")? == "message" || item.has("role"))
}

/// Where a part, or the event that ends one, has its text.
pub(super) fn text_key(holder: &Fields) -> &'static str {
    if holder.has("refusal") { "refusal" } else { "text" }
}

pub(super) fn with_text(holder: Fields, text: &str) -> Fields {
    let key = text_key(&holder);
    holder.with(key, text)
}

/// A message's texts, each with its position in the content.
pub(super) fn texts(item: &Fields) -> Parsed<Vec<(usize, String)>> {
    let parts: Vec<Fields> = if is_message(item)? { item.or_empty("content")? } else { Vec::new() };
    let parts = parts.iter().enumerate().filter(|(_, part)| part.has(text_key(part)));
    parts.map(|(at, part)| Ok((at, part.text(text_key(part))?))).collect()
}

/// The item with each of those replaced, by nothing where `text` gives none.
pub(super) fn with_texts(item: Fields, mut text: impl FnMut(usize) -> Option<String>) -> Parsed<Fields> {
    if !is_message(&item)? {
        return Ok(item);
    }
    let replace = |(at, part): (usize, Fields)| {
        let key = text_key(&part);
        if part.has(key) { part.with(key, text(at).unwrap_or_default()) } else { part }
    };
    let parts = Vec::from_iter(item.or_empty::<Vec<Fields>>("content")?.into_iter().enumerate().map(replace));
    Ok(item.with("content", parts))
}

/// A request's input, from which items are being taken. The provider refuses reasoning without the
/// item that it led to, and a call's own id without that reasoning.
#[derive(Default)]
pub(crate) struct Input {
    pub(crate) items: Vec<Fields>,
    has_lost_reasoning: bool,
}

impl Input {
    pub(crate) fn push(&mut self, item: Fields) {
        let is_call = matches!(item.raw("type"), Some("\"function_call\"" | "\"custom_tool_call\""));
        self.has_lost_reasoning &= is_call || item.raw("role") == Some("\"assistant\"");
        self.items.push(if self.has_lost_reasoning && is_call { item.without(&["id"]) } else { item });
    }

    /// Notes that an item of the provider's is missing here.
    pub(crate) fn skip(&mut self) {
        while self.items.pop_if(|last| last.raw("type") == Some("\"reasoning\"")).is_some() {
            self.has_lost_reasoning = true;
        }
    }
}
