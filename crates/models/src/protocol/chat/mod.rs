//! OpenAI Chat Completions.

mod pieces;
mod stream;

use serde_json::Value;
use wardkey_ledger::new_id;
use wardkey_processors::Role;
use wardkey_wire::{Fields, Malformed, Parsed, fields};

use super::walk::{self, Part, Visit};
use super::{
    Closing, Dialect, End, Reply, ToolCall, Unmade, arguments, is_json_format, openai_usage, unix_seconds,
};
use crate::prices::Usage;

/// Where a message or a delta has text.
const TEXT_KEYS: [&str; 2] = ["content", "refusal"];

pub(super) struct Chat;

impl Dialect for Chat {
    fn refuse_unseeable(&self, request: &Fields) -> Parsed<()> {
        if request.get::<u32>("n")?.is_some_and(|n| n != 1) {
            return Err(Malformed::new(
                "the gateway judges one choice; leave `n` out, and ask again for another",
            ));
        }
        if request.has("functions") {
            return Err(Malformed::new("the gateway cannot gate `functions`; send them as `tools`"));
        }
        if request.has("audio") {
            return Err(Malformed::new("the gateway cannot check a spoken reply; leave `audio` out"));
        }
        Ok(())
    }

    fn prepare(&self, request: &mut Fields, is_guarded: bool) -> Parsed<()> {
        if request.or_empty("stream")? {
            let options = request.or_empty::<Fields>("stream_options")?.with("include_usage", true);
            request.set("stream_options", options);
        }
        if is_guarded {
            request.remove("logprobs");
            request.remove("top_logprobs");
        }
        Ok(())
    }

    fn walk(&self, request: &mut Fields, visit: Visit<'_>) -> Parsed<()> {
        let mut entries = 0..;
        let message = |message: &mut Fields| {
            let visit = &mut walk::in_entry(entries.next().unwrap_or_default(), visit);
            let part = match walk::role(message)? {
                Role::Tool => Part::result(message.text("tool_call_id")?, false),
                role => Part::by(role),
            };
            let content = walk::content(message, "content", &part, visit)?;
            let calls = walk::each(message, "tool_calls", |form| {
                let call = read_call(form.clone())?;
                visit(Part::call(call.id.clone(), call.name.clone(), call.arguments.clone())).apply(
                    |arguments| write_call(ToolCall { arguments, ..call }).map(|written| *form = written),
                )
            })?;
            Ok(content.and(calls))
        };
        walk::each(request, "messages", message).map(drop)
    }

    fn append(&self, request: &mut Fields, role: Role, text: &str) -> Parsed<()> {
        request.push("messages", fields! { "role": walk::role_name(role), "content": text })
    }

    fn results(&self, calls: &[Unmade<'_>], _: Option<&mut Fields>) -> Parsed<Vec<Fields>> {
        let message =
            |call: &Unmade<'_>| fields! { "role": "tool", "tool_call_id": call.id, "content": call.result };
        Ok(calls.iter().map(message).collect())
    }

    fn function(&self, name: &str, description: &str, schema: Value) -> Fields {
        let function = fields! { "name": name, "description": description, "parameters": schema };
        fields! { "type": "function", "function": function }
    }

    fn tool_name(&self, tool: &Fields) -> Parsed<String> {
        tool.or_empty::<Fields>(kind(tool))?.text("name")
    }

    fn wants_json(&self, request: &Fields) -> Parsed<bool> {
        is_json_format(request, "response_format")
    }

    fn blank(&self, model: &str) -> Fields {
        let choice =
            fields! { "index": 0, "message": fields! { "role": "assistant" }, "finish_reason": "stop" };
        fields! {
            "id": new_id("chatcmpl"),
            "object": "chat.completion",
            "created": unix_seconds(),
            "model": model,
            "choices": [choice],
            "usage": fields! { "prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0 },
        }
    }

    fn read_whole(&self, body: &Fields) -> Parsed<(Vec<String>, End)> {
        let choice = only_choice(body)?.ok_or_else(|| Malformed::new("it has no choice"))?;
        let message = said(&choice, "message")?;
        let calls = message
            .or_empty::<Vec<Fields>>("tool_calls")?
            .into_iter()
            .map(read_call)
            .collect::<Parsed<_>>()?;
        let end = End { calls, usage: usage(body), is_cut: is_cut(&choice.text("finish_reason")?) };
        let texts = TEXT_KEYS.iter().filter_map(|key| message.get(key).transpose());
        Ok((texts.collect::<Parsed<_>>()?, end))
    }

    fn write_whole(&self, body: &mut Fields, texts: Vec<String>, closing: Closing) -> Parsed<()> {
        let mut choice = only_choice(body)?.unwrap_or_default();
        let mut message: Fields = choice.or_empty("message")?;
        choice.set("finish_reason", finish_reason(&choice.text("finish_reason")?, &closing));
        let mut texts = texts.into_iter();
        for key in TEXT_KEYS {
            if message.has(key) {
                message.set(key, texts.next().unwrap_or_default());
            }
        }
        if let Some(note) = closing.note {
            message.set("content", message.text("content")? + &note);
        }
        if !closing.calls.is_empty() {
            let calls = closing.calls.into_iter().flatten().map(write_call).collect::<Parsed<Vec<_>>>()?;
            if calls.is_empty() { message.remove("tool_calls") } else { message.set("tool_calls", calls) }
        }
        body.set("choices", [choice.with("message", message)]);
        Ok(())
    }

    fn entries(&self, body: &Fields) -> Parsed<Vec<Fields>> {
        let message: Fields = only_choice(body)?.unwrap_or_default().or_empty("message")?;
        // Some providers send an empty list, and OpenAI refuses one.
        let empty: &[&str] = if message.raw("tool_calls") == Some("[]") { &["tool_calls"] } else { &[] };
        Ok(vec![message.without(empty).with("role", "assistant")])
    }

    fn stream(&self, request: &Fields, blank: Fields) -> Box<dyn Reply> {
        let options = request.or_empty::<Fields>("stream_options");
        let wants_usage = options.and_then(|options| options.or_empty("include_usage")).unwrap_or_default();
        Box::new(stream::Stream::new(
            blank.without(&["usage"]).with("object", "chat.completion.chunk"),
            wants_usage,
        ))
    }
}

fn only_choice(body: &Fields) -> Parsed<Option<Fields>> {
    let mut choices: Vec<Fields> = body.or_empty("choices")?;
    match choices.pop() {
        Some(choice) if !choices.is_empty() || choice.or_empty::<u32>("index")? != 0 => {
            Err(Malformed::new("it has more than one choice"))
        }
        choice => Ok(choice),
    }
}

/// A choice's message or delta.
fn said(choice: &Fields, key: &str) -> Parsed<Fields> {
    let said: Fields = choice.or_empty(key)?;
    match ["function_call", "audio"].iter().find(|key| said.has(key)) {
        Some(key) => Err(Malformed(format!("it has `{key}`, which was not asked for"))),
        None => Ok(said),
    }
}

/// The member that holds a tool's name. A custom tool takes free text.
fn kind(form: &Fields) -> &'static str {
    if form.has("custom") { "custom" } else { "function" }
}

fn read_call(form: Fields) -> Parsed<ToolCall> {
    let inner: Fields = form.or_empty(kind(&form))?;
    let arguments = match kind(&form) {
        "custom" => fields! { "input": inner.text("input")? }.to_json(),
        _ => arguments(&inner, "arguments")?,
    };
    Ok(ToolCall { id: form.text("id")?, name: inner.text("name")?, arguments, form, position: 0 })
}

fn write_call(ToolCall { id, name, arguments, form, .. }: ToolCall) -> Parsed<Fields> {
    let kind = kind(&form);
    let inner = form.or_empty::<Fields>(kind)?.with("name", name);
    let (inner, other) = match kind {
        "custom" => (inner.with("input", Fields::parse(arguments.as_bytes())?.text("input")?), "function"),
        _ => (inner.with("arguments", arguments), "custom"),
    };
    Ok(form.without(&[other]).with("id", id).with("type", kind).with(kind, inner))
}

fn is_cut(finish_reason: &str) -> bool {
    matches!(finish_reason, "length" | "content_filter" | "error")
}

fn finish_reason<'a>(given: &'a str, closing: &Closing) -> &'a str {
    match given {
        _ if closing.is_blocked => "content_filter",
        "" | "tool_calls" if closing.has_calls() => "tool_calls",
        "" | "tool_calls" => "stop",
        other => other,
    }
}

fn usage(body: &Fields) -> Option<Usage> {
    openai_usage(body, "prompt_tokens", "completion_tokens")
}
