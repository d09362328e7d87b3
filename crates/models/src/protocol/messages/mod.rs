//! Anthropic Messages.

mod stream;

use serde_json::{Value, json};
use wardkey_ledger::new_id;
use wardkey_processors::Role;
use wardkey_wire::{Fields, Malformed, Parsed, fields};

use super::walk::{self, Part, Visit};
use super::{Closing, Dialect, End, Reply, ToolCall, Unmade, is_json_format};
use crate::prices::Usage;

pub(super) struct Messages;

impl Dialect for Messages {
    fn refuse_unseeable(&self, request: &Fields) -> Parsed<()> {
        if request.has("thread") {
            return Err(Malformed::new(
                "the gateway cannot see a `thread`; send the whole history as `messages`",
            ));
        }
        Ok(())
    }

    fn walk(&self, request: &mut Fields, visit: Visit<'_>) -> Parsed<()> {
        walk::content(request, "system", &Part::by(Role::System), visit)?;
        let mut entries = 0..;
        let message = |message: &mut Fields| {
            let visit = &mut walk::in_entry(entries.next().unwrap_or_default(), visit);
            let part = Part::by(walk::role(message)?);
            if message.text("content").is_ok() {
                return walk::content(message, "content", &part, visit);
            }
            walk::each(message, "content", |block| match block.text("type")?.as_str() {
                "tool_use" => {
                    let ToolCall { id, name, arguments, .. } = read_call(block.clone())?;
                    visit(Part::call(id, name, arguments))
                        .apply(|arguments| block.set_json("input", arguments))
                }
                "tool_result" => {
                    let part = Part::result(block.text("tool_use_id")?, block.or_empty("is_error")?);
                    walk::content(block, "content", &part, visit)
                }
                _ => walk::block(block, &part, visit),
            })
        };
        walk::each(request, "messages", message).map(drop)
    }

    fn append(&self, request: &mut Fields, role: Role, text: &str) -> Parsed<()> {
        if role != Role::System {
            return request.push("messages", fields! { "role": walk::role_name(role), "content": text });
        }
        if let Ok(plain) = request.text("system") {
            request.set("system", Vec::from_iter((!plain.is_empty()).then(|| text_block(&plain))));
        }
        request.push("system", text_block(text))
    }

    fn results(&self, calls: &[Unmade<'_>], next: Option<&mut Fields>) -> Parsed<Vec<Fields>> {
        let block = |call: &Unmade<'_>| {
            fields! { "type": "tool_result", "tool_use_id": call.id, "content": call.result, "is_error": true }
        };
        let mut blocks = Vec::from_iter(calls.iter().map(block));
        if let Some(next) = next
            && walk::role(next)? == Role::User
            && let Ok(Some(others)) = next.get::<Vec<Fields>>("content")
        {
            blocks.extend(others);
            next.set("content", blocks);
            return Ok(Vec::new());
        }
        Ok(vec![fields! { "role": "user", "content": blocks }])
    }

    fn function(&self, name: &str, description: &str, schema: Value) -> Fields {
        fields! { "name": name, "description": description, "input_schema": schema }
    }

    fn no_tool(&self) -> Value {
        json!({ "type": "none" })
    }

    fn wants_json(&self, request: &Fields) -> Parsed<bool> {
        Ok(is_json_format(request, "output_format")?
            || is_json_format(&request.or_empty("output_config")?, "format")?)
    }

    fn blank(&self, model: &str) -> Fields {
        fields! {
            "id": new_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": [(); 0],
            "stop_reason": (),
            "stop_sequence": (),
            "usage": fields! { "input_tokens": 0, "output_tokens": 0 },
        }
    }

    fn read_whole(&self, body: &Fields) -> Parsed<(Vec<String>, End)> {
        let (mut texts, mut calls) = (Vec::new(), Vec::new());
        for block in
            body.get::<Vec<Fields>>("content")?.ok_or_else(|| Malformed::new("it has no `content`"))?
        {
            match block.text("type")?.as_str() {
                "text" => texts.push(block.text("text")?),
                "tool_use" => calls.push(read_call(block)?),
                _ => {}
            }
        }
        let usage = usage(&body.or_empty("usage")?);
        Ok((texts, End { calls, usage, is_cut: is_cut(&body.text("stop_reason")?) }))
    }

    fn write_whole(&self, body: &mut Fields, texts: Vec<String>, closing: Closing) -> Parsed<()> {
        body.set("stop_reason", stop_reason(&body.text("stop_reason")?, &closing));
        let (mut texts, mut calls, mut content) = (texts.into_iter(), closing.calls.into_iter(), Vec::new());
        let mut note = closing.note.as_deref().map(text_block);
        for block in body.or_empty::<Vec<Fields>>("content")? {
            match block.text("type")?.as_str() {
                "text" => content.push(block.with("text", texts.next().unwrap_or_default())),
                // The provider wants a message's calls last when it comes back as history.
                "tool_use" => content.extend(
                    note.take().into_iter().chain(calls.next().flatten().map(write_call).transpose()?),
                ),
                _ => content.push(block),
            }
        }
        content.extend(note);
        body.set("content", content);
        Ok(())
    }

    fn entries(&self, body: &Fields) -> Parsed<Vec<Fields>> {
        Ok(assistant_message(body.or_empty("content")?))
    }

    fn stream(&self, _: &Fields, blank: Fields) -> Box<dyn Reply> {
        Box::new(stream::Stream::new(blank))
    }
}

/// The provider refuses an empty text, and a message with no block.
fn assistant_message(mut blocks: Vec<Fields>) -> Vec<Fields> {
    blocks.retain(|block| block.raw("text") != Some("\"\""));
    Vec::from_iter((!blocks.is_empty()).then(|| fields! { "role": "assistant", "content": blocks }))
}

fn text_block(text: &str) -> Fields {
    fields! { "type": "text", "text": text }
}

fn read_call(form: Fields) -> Parsed<ToolCall> {
    let arguments = form.raw("input").unwrap_or_default().to_owned();
    Ok(ToolCall { id: form.text("id")?, name: form.text("name")?, arguments, form, position: 0 })
}

fn write_call(ToolCall { id, arguments, mut form, .. }: ToolCall) -> Parsed<Fields> {
    form.set_json("input", arguments)?;
    Ok(form.with("id", id))
}

fn is_cut(stop_reason: &str) -> bool {
    matches!(stop_reason, "max_tokens" | "refusal" | "model_context_window_exceeded")
}

fn stop_reason<'a>(given: &'a str, closing: &Closing) -> &'a str {
    match given {
        _ if closing.is_blocked => "refusal",
        "" | "tool_use" if closing.has_calls() => "tool_use",
        "" | "tool_use" => "end_turn",
        other => other,
    }
}

/// This provider leaves cached tokens out of `input_tokens`.
fn usage(counts: &Fields) -> Option<Usage> {
    let count = |key| counts.get::<u64>(key).ok().flatten();
    let [cache_read, cache_write] =
        ["cache_read_input_tokens", "cache_creation_input_tokens"].map(|key| count(key).unwrap_or_default());
    let input = count("input_tokens")?.saturating_add(cache_read).saturating_add(cache_write);
    Some(Usage { input, output: count("output_tokens")?, cache_read, cache_write })
}
