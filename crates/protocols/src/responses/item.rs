//! The items of a request's input and of a response's output.

use std::collections::HashSet;

use wardkey_fields::{Fields, Parsed, fields};
use wardkey_ledger::new_id;
use wardkey_processors::Role;

use super::table::{BLOCKS, ITEMS};
use crate::dialect::arguments;
use crate::kinds::{ATTACHMENT, Kind, look_up};
use crate::offer::qualified;
use crate::walk::{self, Outcome, Visit, text_key};
use crate::{ApprovedCall, Offer, Outside, Part, ResultState, ToolCall};

/// The prefix of the id of a message that the gateway wrote. The provider knows no such id.
pub const GATEWAY_MESSAGE_PREFIX: &str = "msg_wardkey";

/// The members of a built-in tool's call that are not its arguments.
const ENVELOPE: &[&str] = &["type", "id", "call_id", "status"];
pub(super) const APPROVAL_REQUEST: &str = "mcp_approval_request";

/// The kind of `item`. A call that either side could run comes out as `Call` or as `ProviderCall`.
pub(super) fn kind(item: &Fields, offer: &Offer) -> Parsed<Kind> {
    let name = item.text("type")?;
    Ok(match look_up(ITEMS, &name) {
        Kind::EitherCall(tool) if offer.is_run_by_provider(tool, item) => Kind::ProviderCall(tool),
        Kind::EitherCall(_) => Kind::Call,
        // A message and a reference may leave their type out.
        Kind::Unknown if name.is_empty() && (item.has("role") || item.has("content")) => {
            Kind::Message
        }
        Kind::Unknown
            if name.is_empty() && item.keys().iter().all(|key| key == "id" || key == "type") =>
        {
            Kind::Control
        }
        // Whatever the client must answer is a call, also one of a type that is not known yet.
        Kind::Unknown if item.has("call_id") && !name.ends_with("_output") => Kind::Call,
        kind => kind,
    })
}

/// Walks one item of a history. `provider_calls` has the ids of the earlier calls that the provider
/// ran.
pub(super) fn walk(
    item: &mut Fields,
    provider_calls: &mut HashSet<String>,
    visit: Visit<'_>,
) -> Parsed<Outcome> {
    let kind = kind(item, &Offer::default())?;
    let model = Part::by(Role::Assistant);
    match kind {
        Kind::Call => {
            let call = read_call(item)?;
            let part = Part::call(&call);
            visit(part).apply(|arguments| {
                *item = write_call(ToolCall { arguments, ..call })?;
                Ok(())
            })
        }
        Kind::Message => walk::content(BLOCKS, item, "content", &Part::author_of(item)?, visit),
        Kind::Compaction => walk::compaction(item, visit),
        Kind::Reasoning | Kind::Offer | Kind::Control => Ok(Outcome::Aside),
        Kind::Result => walk_result(item, visit),
        Kind::EitherResult(_)
            if item.has("call_id") && !provider_calls.contains(&item.text("call_id")?) =>
        {
            walk_result(item, visit)
        }
        Kind::EitherResult("tool_search") => walk::opaque(&model, visit),
        Kind::Unknown if item.has("call_id") => walk::foreign(
            item,
            &result_part(item)?.brought_by(kind.source(item)),
            visit,
        ),
        // The provider gives its own items an id.
        Kind::Unknown if !item.has("id") => walk::foreign(
            item,
            &Part::by(Role::User).brought_by(kind.source(item)),
            visit,
        ),
        _ => {
            if let Some(call_id) = item.get::<String>("call_id")? {
                provider_calls.insert(call_id);
            }
            walk::foreign(item, &model.brought_by(kind.source(item)), visit)
        }
    }
}

/// An empty part for the result `item`, with its call's id. A local shell's result has that id in
/// its own `id`.
fn result_part(item: &Fields) -> Parsed<Part> {
    let key = ["call_id", "approval_request_id", "id"]
        .into_iter()
        .find(|key| item.has(key))
        .unwrap_or_default();
    Ok(Part::result(item.text(key)?, ResultState::of(item)))
}

fn walk_result(item: &mut Fields, visit: Visit<'_>) -> Parsed<Outcome> {
    let mut result = result_part(item)?;
    match item.text("type")?.as_str() {
        "mcp_approval_response" => walk::content(BLOCKS, item, "reason", &result, visit),
        "computer_call_output" | "video_read_call_output" => {
            walk::opaque(&result.brought_by(Some(ATTACHMENT.to_owned())), visit)
        }
        // A shell's output is a list of objects, which are no content blocks.
        "shell_call_output" => {
            let commands = item.or_empty::<Vec<Fields>>("output").unwrap_or_default();
            let outcomes = commands
                .iter()
                .filter_map(|command| command.get::<Fields>("outcome").ok().flatten());
            if outcomes
                .into_iter()
                .any(|outcome| outcome.raw("exit_code") != Some("0"))
            {
                result.state = ResultState::Failed;
            }
            walk_json_output(item, result, visit)
        }
        _ if item.raw("output").is_some_and(|json| json.starts_with('{')) => {
            walk_json_output(item, result, visit)
        }
        _ => walk::content(BLOCKS, item, "output", &result, visit),
    }
}

fn walk_json_output(item: &mut Fields, result: Part, visit: Visit<'_>) -> Parsed<Outcome> {
    let text = item.raw("output").unwrap_or_default().to_owned();
    visit(Part { text, ..result }).apply(|json| item.set_json("output", json))
}

/// Whether `call` asks its client to approve what the provider will then run, with the arguments
/// that the model wrote.
pub fn is_approval_request(call: &ToolCall) -> bool {
    call.form
        .text("type")
        .is_ok_and(|name| name == APPROVAL_REQUEST)
}

/// Reads an item whose kind is [`Kind::Call`].
pub(super) fn read_call(item: &Fields) -> Parsed<ToolCall> {
    let kind = item.text("type")?;
    let arguments = match kind.as_str() {
        "function_call" | APPROVAL_REQUEST => arguments(item, "arguments")?,
        "custom_tool_call" => fields! { "input": item.text("input")? }.to_json(),
        _ => item.clone().without(ENVELOPE).to_json(),
    };
    let name = item
        .get("name")?
        .unwrap_or_else(|| kind.trim_end_matches("_call").to_owned());
    let (id_key, namespace_key) = if kind == APPROVAL_REQUEST {
        ("id", "server_label")
    } else {
        ("call_id", "namespace")
    };
    let namespace = item.text(namespace_key)?;
    let name = qualified(&namespace, name);
    Ok(ToolCall {
        id: item.text(id_key)?,
        name,
        namespace,
        arguments,
        form: item.clone(),
        position: 0,
    })
}

pub(super) fn write_call(
    ToolCall {
        id,
        arguments,
        mut form,
        ..
    }: ToolCall,
) -> Parsed<Fields> {
    match form.text("type")?.as_str() {
        APPROVAL_REQUEST => return Ok(form.with("id", id).with("arguments", arguments)),
        "function_call" => form.set("arguments", arguments),
        _ => form.overlay(Fields::parse(arguments.as_bytes())?),
    }
    Ok(form.with("call_id", id))
}

/// The outcome of each call in `response` that its client had approved.
pub(super) fn approved_calls(response: &Fields) -> Parsed<Vec<ApprovedCall>> {
    let mut approved = Vec::new();
    if !response
        .raw("output")
        .is_some_and(|json| json.contains("\"approval_request_id\""))
    {
        return Ok(approved);
    }
    for item in response.or_empty::<Vec<Fields>>("output")? {
        if item.text("type")? == "mcp_call" && item.has("approval_request_id") {
            let (state, key) = if item.has("error") {
                (ResultState::Failed, "error")
            } else {
                (ResultState::of(&item), "output")
            };
            let request_id = item.text("approval_request_id")?;
            approved.push(ApprovedCall {
                request_id,
                state,
                result: arguments(&item, key)?,
            });
        }
    }
    Ok(approved)
}

/// Notes what the parts of a finished message bring from outside.
pub(super) fn note_parts(item: &Fields, outside: &mut Outside) -> Parsed<()> {
    for part in parts(item)? {
        outside.note(Kind::of_block(BLOCKS, &part)?, &part)?;
        outside.note_citations(&part);
    }
    Ok(())
}

/// A finished message with the gateway's own text.
pub(super) fn gateway_message(text: &str) -> Fields {
    message(&new_id(GATEWAY_MESSAGE_PREFIX))
        .with("status", "completed")
        .with("content", [text_part(text)])
}

pub(super) fn message(id: &str) -> Fields {
    fields! { "id": id, "type": "message", "status": "in_progress", "role": "assistant", "content": [(); 0] }
}

pub(super) fn text_part(text: &str) -> Fields {
    fields! { "type": "output_text", "text": text, "annotations": [(); 0] }
}

pub(super) fn is_message(item: &Fields) -> Parsed<bool> {
    Ok(kind(item, &Offer::default())? == Kind::Message)
}

fn parts(item: &Fields) -> Parsed<Vec<Fields>> {
    if is_message(item)? {
        item.or_empty("content")
    } else {
        Ok(Vec::new())
    }
}

/// Whether `part` has some of the reply's own text.
pub(super) fn is_text(part: &Fields) -> bool {
    Kind::of_block(BLOCKS, part).is_ok_and(|kind| kind == Kind::Text)
}

pub(super) fn with_text(holder: Fields, text: &str) -> Fields {
    let key = text_key(&holder);
    holder.with(key, text)
}

/// A message's texts, each with its position in the content.
pub(super) fn texts(item: &Fields) -> Parsed<Vec<(usize, String)>> {
    let parts = parts(item)?;
    let parts = parts
        .iter()
        .enumerate()
        .filter(|(_, part)| is_text(part) && part.has(text_key(part)));
    parts
        .map(|(at, part)| Ok((at, part.text(text_key(part))?)))
        .collect()
}

/// Returns `item` with each text of a message replaced by what `text` gives for its position, or
/// emptied if `text` gives nothing.
pub(super) fn with_texts(
    item: Fields,
    mut text: impl FnMut(usize) -> Option<String>,
) -> Parsed<Fields> {
    if !is_message(&item)? {
        return Ok(item);
    }
    let replace = |(at, part): (usize, Fields)| {
        let key = text_key(&part);
        if is_text(&part) && part.has(key) {
            part.with(key, text(at).unwrap_or_default())
        } else {
            part
        }
    };
    let parts = Vec::from_iter(
        item.or_empty::<Vec<Fields>>("content")?
            .into_iter()
            .enumerate()
            .map(replace),
    );
    Ok(item.with("content", parts))
}

/// A request's input, rebuilt item by item while some items are left out. The provider refuses
/// reasoning without the item that it led to, and a call's own id without that reasoning.
#[derive(Default)]
pub struct Input {
    /// The items that are kept, in order.
    pub items: Vec<Fields>,
    has_lost_reasoning: bool,
}

impl Input {
    /// Keeps `item`. A call loses its own id if the reasoning that led to it was dropped.
    pub fn push(&mut self, item: Fields) {
        let is_call = matches!(
            item.raw("type"),
            Some("\"function_call\"" | "\"custom_tool_call\"")
        );
        self.has_lost_reasoning &= is_call || item.raw("role") == Some("\"assistant\"");
        self.items.push(if self.has_lost_reasoning && is_call {
            item.without(&["id"])
        } else {
            item
        });
    }

    /// Notes that an item of the provider's is left out here, and drops the reasoning that led to
    /// it.
    pub fn skip(&mut self) {
        while self
            .items
            .pop_if(|last| last.raw("type") == Some("\"reasoning\""))
            .is_some()
        {
            self.has_lost_reasoning = true;
        }
    }
}
