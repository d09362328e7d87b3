//! OpenAI Chat Completions: walks its requests, and reads and writes its whole replies.

mod pieces;
mod sides;
mod stream;
pub(crate) mod table;
mod text_chunk;

use std::collections::HashSet;

use serde_json::Value;
use wardkey_fields::{Fields, Malformed, Parsed, fields};
use wardkey_ledger::new_id;
use wardkey_processors::Role;

use crate::dialect::{arguments, hide_listed, is_json_format};
use crate::error::Scanned;
use crate::kinds::{Kind, Tool, look_up};
use crate::stop_reasons::is_cut;
use crate::walk::{self, Visit, text_key};
use crate::{
    Closing, Dialect, End, Offer, Outside, Part, Reply, SideTextScanner, ToolCall, UndeliveredCall,
    Unservable, Usage, unix_seconds,
};
use table::{BLOCKS, SEARCHING_MODELS, STOPPED_WORDS, TOOLS, TRACES, UNTRACED_MEMBERS};

/// The keys under which a message or a delta has text.
const TEXT_KEYS: [&str; 2] = ["content", "refusal"];

pub(crate) struct Chat;

impl Dialect for Chat {
    fn refuse_unseeable(&self, request: &Fields) -> Result<(), Unservable> {
        if request.get::<u32>("n")?.is_some_and(|n| n != 1) {
            return Err(Malformed::new(
                "the gateway judges one choice; leave `n` out, and ask again for another",
            )
            .into());
        }
        if request.has("functions") {
            return Err(Malformed::new(
                "the gateway cannot gate `functions`; send them as `tools`",
            )
            .into());
        }
        if request.has("audio") {
            return Err(Malformed::new(
                "the gateway cannot check a spoken reply; leave `audio` out",
            )
            .into());
        }
        Ok(())
    }

    fn prepare(&self, request: &mut Fields, is_guarded: bool) -> Parsed<()> {
        if request.or_empty("stream")? {
            let options = request
                .or_empty::<Fields>("stream_options")?
                .with("include_usage", true);
            request.set("stream_options", options);
        }
        if is_guarded {
            request.remove("logprobs");
            request.remove("top_logprobs");
        }
        Ok(())
    }

    fn walk(&self, request: &mut Fields, visit: Visit<'_>) -> Parsed<()> {
        if let Some(mut prediction) = request.get::<Fields>("prediction")? {
            let part = Part {
                is_side_text: true,
                ..Part::by(Role::User)
            };
            walk::content(BLOCKS, &mut prediction, "content", &part, visit)?;
            if prediction.has("content") {
                request.set("prediction", prediction)
            } else {
                request.remove("prediction")
            }
        }
        walk::beside(request, "documents", &Part::by(Role::User), visit)?;
        let mut entries = 0..;
        let message = |message: &mut Fields| {
            let visit = &mut walk::in_entry(entries.next().unwrap_or_default(), visit);
            let part = Part::author_of(message)?;
            let mut content = walk::content(BLOCKS, message, "content", &part, visit)?;
            if message.has("refusal") {
                content = content.and(walk::text(message, "refusal", &part, visit)?);
            }
            content = content.and(walk::beside(message, "function_call", &part, visit)?);
            let calls = walk::each(message, "tool_calls", |form| {
                let call = read_call(form.clone())?;
                visit(Part::call(&call)).apply(|arguments| {
                    *form = write_call(ToolCall { arguments, ..call })?;
                    Ok(())
                })
            })?;
            Ok(content.and(calls))
        };
        walk::each(request, "messages", message)?;
        Ok(())
    }

    fn append(&self, request: &mut Fields, role: Role, text: &str) -> Parsed<()> {
        request.push(
            "messages",
            fields! { "role": walk::role_name(role), "content": text },
        )
    }

    fn results(
        &self,
        calls: &[UndeliveredCall<'_>],
        _: Option<&mut Fields>,
    ) -> Parsed<Vec<Fields>> {
        let message = |call: &UndeliveredCall<'_>| fields! { "role": "tool", "tool_call_id": call.id, "content": call.result };
        Ok(calls.iter().map(message).collect())
    }

    fn function(&self, name: &str, description: &str, schema: Value) -> Fields {
        let function = fields! { "name": name, "description": description, "parameters": schema };
        fields! { "type": "function", "function": function }
    }

    fn offer(&self, request: &Fields) -> Parsed<Offer> {
        let mut offer = Offer::default();
        for tool in request.or_empty::<Vec<Fields>>("tools")? {
            let (kind, name) = classify_tool(&tool)?;
            offer.add(kind, name, &tool)?;
        }
        let is_on = |key: &str| {
            request
                .raw(key)
                .is_some_and(|json| !matches!(json, "false" | "[]"))
        };
        let members = UNTRACED_MEMBERS.iter().filter(|(key, _)| is_on(key));
        offer
            .untraced
            .extend(members.map(|(_, name)| (*name).to_owned()));
        let model = request.text("model")?;
        if SEARCHING_MODELS.iter().any(|part| model.contains(part)) {
            offer.untraced.push("web_search".to_owned());
        }
        Ok(offer)
    }

    fn hide(&self, request: &mut Fields, hidden: &HashSet<&str>) -> Parsed<()> {
        hide_listed(request, hidden, classify_tool)
    }

    fn wants_json(&self, request: &Fields) -> Parsed<bool> {
        is_json_format(request, "response_format")
    }

    fn blank(&self, model: &str) -> Fields {
        let choice = fields! { "index": 0, "message": fields! { "role": "assistant" }, "finish_reason": "stop" };
        fields! {
            "id": new_id("chatcmpl"),
            "object": "chat.completion",
            "created": unix_seconds(),
            "model": model,
            "choices": [choice],
            "usage": fields! { "prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0 },
        }
    }

    fn scan_sides(
        &self,
        frame: &mut Fields,
        _: &Offer,
        sides: &mut SideTextScanner<'_>,
    ) -> Scanned<()> {
        sides::scan(frame, sides)
    }

    fn read_whole(
        &self,
        body: &Fields,
        _: &Offer,
        outside: &mut Outside,
    ) -> Parsed<(Vec<String>, End)> {
        let choice = only_choice(body)?.ok_or_else(|| Malformed::new("it has no choice"))?;
        let message = read_message(&choice, "message")?;
        note_traces(body, outside);
        note_traces(&message, outside);
        let calls = message
            .or_empty::<Vec<Fields>>("tool_calls")?
            .into_iter()
            .map(read_call);
        let is_cut = is_choice_cut(&choice)?;
        let end = End {
            calls: calls.collect::<Parsed<_>>()?,
            usage: usage(body),
            is_cut,
            ..End::default()
        };

        let mut texts = Vec::new();
        for part in parts(&message)? {
            match Kind::of_block(BLOCKS, &part)? {
                Kind::Text => texts.push(part.text(text_key(&part))?),
                kind => outside.note(kind, &part)?,
            }
        }
        for key in plain_text_keys(&message) {
            texts.push(message.text(key)?);
        }
        Ok((texts, end))
    }

    fn write_whole(
        &self,
        body: &mut Fields,
        _: &Offer,
        texts: Vec<String>,
        closing: Closing,
    ) -> Parsed<()> {
        let mut choice = only_choice(body)?.unwrap_or_default();
        let mut message: Fields = choice.or_empty("message")?;
        choice.set(
            "finish_reason",
            finish_reason(&choice.text("finish_reason")?, &closing),
        );
        let mut texts = texts.into_iter();
        let mut parts = parts(&message)?;
        for part in &mut parts {
            if Kind::of_block(BLOCKS, part)? == Kind::Text {
                part.set(text_key(part), texts.next().unwrap_or_default());
            }
        }
        for key in plain_text_keys(&message) {
            message.set(key, texts.next().unwrap_or_default());
        }
        if is_list(&message) {
            if let Some(note) = closing.note {
                parts.push(text_part(&note));
            }
            message.set("content", parts);
        } else if let Some(note) = closing.note {
            message.set("content", message.text("content")? + &note);
        }
        if !closing.calls.is_empty() {
            let calls = closing
                .calls
                .into_iter()
                .flatten()
                .map(write_call)
                .collect::<Parsed<Vec<_>>>()?;
            if calls.is_empty() {
                message.remove("tool_calls")
            } else {
                message.set("tool_calls", calls)
            }
        }
        body.set("choices", [choice.with("message", message)]);
        Ok(())
    }

    fn entries(&self, body: &Fields) -> Parsed<Vec<Fields>> {
        let message: Fields = only_choice(body)?.unwrap_or_default().or_empty("message")?;
        // Some providers send an empty list, and OpenAI refuses one.
        let empty: &[&str] = if message.raw("tool_calls") == Some("[]") {
            &["tool_calls"]
        } else {
            &[]
        };
        Ok(vec![message.without(empty).with("role", "assistant")])
    }

    fn stream(&self, request: &Fields, _: Offer, blank: Fields) -> Box<dyn Reply> {
        let options = request.or_empty::<Fields>("stream_options");
        let wants_usage = options
            .and_then(|options| options.or_empty("include_usage"))
            .unwrap_or_default();
        Box::new(stream::Stream::new(
            blank
                .without(&["usage"])
                .with("object", "chat.completion.chunk"),
            wants_usage,
        ))
    }
}

/// The one choice of a reply or a chunk, if it has any. Refuses a second choice.
fn only_choice(body: &Fields) -> Parsed<Option<Fields>> {
    let mut choices: Vec<Fields> = body.or_empty("choices")?;
    match choices.pop() {
        Some(choice) if !choices.is_empty() || choice.or_empty::<u32>("index")? != 0 => {
            Err(Malformed::new("it has more than one choice"))
        }
        choice => Ok(choice),
    }
}

/// Reads a choice's message or delta at `key`, and refuses one with `function_call` or `audio`.
/// Those may be there empty, since some providers send every possible member.
fn read_message(choice: &Fields, key: &str) -> Parsed<Fields> {
    let message: Fields = choice.or_empty(key)?;
    match ["function_call", "audio"]
        .iter()
        .find(|key| is_filled(&message, key))
    {
        Some(key) => Err(Malformed(format!(
            "it has `{key}`, which was not asked for"
        ))),
        None => Ok(message),
    }
}

/// Whether the member `key` is anything but an object of empty values.
fn is_filled(holder: &Fields, key: &str) -> bool {
    let Ok(inner) = holder.or_empty::<Fields>(key) else {
        return true;
    };
    inner
        .keys()
        .iter()
        .filter_map(|key| inner.raw(key))
        .any(|json| !matches!(json, "\"\"" | "0"))
}

/// Whether a choice says that its model was stopped. OpenRouter may say so only in the words of the
/// provider behind it.
fn is_choice_cut(choice: &Fields) -> Parsed<bool> {
    let native = choice
        .text("native_finish_reason")
        .unwrap_or_default()
        .to_ascii_lowercase();
    let is_native_cut = STOPPED_WORDS.iter().any(|word| native.contains(word));
    Ok(is_cut(&choice.text("finish_reason")?) || is_native_cut || choice.has("error"))
}

fn is_list(message: &Fields) -> bool {
    message
        .raw("content")
        .is_some_and(|json| json.starts_with('['))
}

/// The parts of a message's content, if that is a list, as Mistral's reasoning models send it.
fn parts(message: &Fields) -> Parsed<Vec<Fields>> {
    if is_list(message) {
        message.or_empty("content")
    } else {
        Ok(Vec::new())
    }
}

/// The members of a message or a delta that are its text, as a string.
fn plain_text_keys(message: &Fields) -> Vec<&'static str> {
    TEXT_KEYS
        .into_iter()
        .filter(|key| message.has(key) && !(*key == "content" && is_list(message)))
        .collect()
}

fn text_part(text: &str) -> Fields {
    fields! { "type": "text", "text": text }
}

/// Notes the signs in a reply, a message or a delta that the provider has read from outside.
fn note_traces(holder: &Fields, outside: &mut Outside) {
    outside.note_citations(holder);
    for (_, name) in TRACES
        .iter()
        .filter(|(key, _)| holder.raw(key).is_some_and(|json| json != "[]"))
    {
        outside.note_source((*name).to_owned());
    }
    // Groq tells of each call twice in a stream, and only the second time with its output.
    let calls = holder
        .or_empty::<Vec<Fields>>("executed_tools")
        .unwrap_or_default();
    for call in calls.iter().filter(|call| call.has("output")) {
        outside.note_call(&call.text("type").unwrap_or_default());
    }
}

fn classify_tool(tool: &Fields) -> Parsed<(Tool, String)> {
    let type_name = tool.text("type")?;
    let table_key = if type_name.is_empty() {
        "function"
    } else {
        &type_name
    };
    match look_up(TOOLS, table_key) {
        Tool::Client => Ok((
            Tool::Client,
            tool.or_empty::<Fields>(kind(tool))?.text("name")?,
        )),
        other => Ok((other, type_name)),
    }
}

/// The key of the member that holds a tool's name: `function`, or `custom` for a tool that takes
/// free text.
fn kind(form: &Fields) -> &'static str {
    if is_filled(form, "custom") {
        "custom"
    } else {
        "function"
    }
}

fn read_call(form: Fields) -> Parsed<ToolCall> {
    let inner: Fields = form.or_empty(kind(&form))?;
    let arguments = match kind(&form) {
        "custom" => fields! { "input": inner.text("input")? }.to_json(),
        _ => arguments(&inner, "arguments")?,
    };
    Ok(ToolCall {
        id: form.text("id")?,
        name: inner.text("name")?,
        arguments,
        form,
        ..ToolCall::default()
    })
}

fn write_call(
    ToolCall {
        id,
        name,
        arguments,
        form,
        ..
    }: ToolCall,
) -> Parsed<Fields> {
    let kind = kind(&form);
    let inner = form.or_empty::<Fields>(kind)?.with("name", name);
    let (inner, other) = match kind {
        "custom" => (
            inner.with("input", Fields::parse(arguments.as_bytes())?.text("input")?),
            "function",
        ),
        _ => (inner.with("arguments", arguments), "custom"),
    };
    let others: &[&str] = if is_filled(&form, other) {
        &[other]
    } else {
        &[]
    };
    Ok(form
        .without(others)
        .with("id", id)
        .with("type", kind)
        .with(kind, inner))
}

/// The finish reason for the client, which agrees with what `closing` releases.
fn finish_reason<'a>(given: &'a str, closing: &Closing) -> &'a str {
    match given {
        _ if closing.is_blocked => "content_filter",
        "" | "tool_calls" if closing.has_calls() => "tool_calls",
        "" | "tool_calls" => "stop",
        other => other,
    }
}

fn usage(body: &Fields) -> Option<Usage> {
    crate::usage::openai(body, "prompt_tokens", "completion_tokens")
}
