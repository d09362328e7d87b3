//! Anthropic Messages: walks its requests, and reads and writes its whole replies.

mod sides;
mod stream;
pub(crate) mod table;

use std::collections::HashSet;

use serde_json::{Value, json};
use wardkey_fields::{Fields, Malformed, Parsed, fields};
use wardkey_ledger::new_id;
use wardkey_processors::Role;

use crate::dialect::{hide_listed, is_json_format};
use crate::error::Scanned;
use crate::kinds::{Kind, Tool, look_up};
use crate::offer::qualified;
use crate::stop_reasons::is_cut;
use crate::walk::{self, Visit};
use crate::{
    Closing, Dialect, End, Offer, Outside, Part, Reply, ResultState, SideTextScanner, ToolCall,
    UndeliveredCall, Unservable, usage,
};
use table::{BLOCKS, TOOLS};

pub(crate) struct Messages;

impl Dialect for Messages {
    fn refuse_unseeable(&self, request: &Fields) -> Result<(), Unservable> {
        if request.has("thread") {
            return Err(Unservable::Thread);
        }
        Ok(())
    }

    fn walk(&self, request: &mut Fields, visit: Visit<'_>) -> Parsed<()> {
        walk::content(BLOCKS, request, "system", &Part::by(Role::System), visit)?;
        let mut entries = 0..;
        let message = |message: &mut Fields| {
            let visit = &mut walk::in_entry(entries.next().unwrap_or_default(), visit);
            let part = Part::author_of(message)?;
            if message.text("content").is_ok() {
                return walk::content(BLOCKS, message, "content", &part, visit);
            }
            walk::each(message, "content", |block| {
                match Kind::of_block(BLOCKS, block)? {
                    Kind::Call => visit(Part::call(&read_call(block.clone())?))
                        .apply(|arguments| block.set_json("input", arguments)),
                    Kind::Result => {
                        let part = Part::result(block.text("tool_use_id")?, ResultState::of(block));
                        walk::content(BLOCKS, block, "content", &part, visit)
                    }
                    _ => walk::block(BLOCKS, block, &part, visit),
                }
            })
        };
        walk::each(request, "messages", message)?;
        Ok(())
    }

    fn append(&self, request: &mut Fields, role: Role, text: &str) -> Parsed<()> {
        if role != Role::System {
            return request.push(
                "messages",
                fields! { "role": walk::role_name(role), "content": text },
            );
        }
        if let Ok(plain) = request.text("system") {
            let mut blocks = Vec::new();
            if !plain.is_empty() {
                blocks.push(text_block(&plain));
            }
            request.set("system", blocks);
        }
        request.push("system", text_block(text))
    }

    fn results(
        &self,
        calls: &[UndeliveredCall<'_>],
        next: Option<&mut Fields>,
    ) -> Parsed<Vec<Fields>> {
        let block = |call: &UndeliveredCall<'_>| {
            fields! { "type": "tool_result", "tool_use_id": call.id, "content": call.result, "is_error": true }
        };
        let mut blocks = Vec::from_iter(calls.iter().map(block));
        if let Some(next) = next
            && next.text("role")? == "user"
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

    fn offer(&self, request: &Fields) -> Parsed<Offer> {
        let mut offer = Offer::default();
        let mut tools = request.or_empty::<Vec<Fields>>("tools")?;
        if request
            .raw("messages")
            .is_some_and(|json| json.contains("\"tool_definition\""))
        {
            for message in request.or_empty::<Vec<Fields>>("messages")? {
                for block in message
                    .or_empty::<Vec<Fields>>("content")
                    .unwrap_or_default()
                {
                    // A compaction carries over the changes that the history before it had made.
                    for change in block
                        .or_empty::<Vec<Fields>>("tool_changes")?
                        .iter()
                        .chain([&block])
                    {
                        let tool = change.or_empty::<Fields>("tool").unwrap_or_default();
                        if let Some(definition) = tool.get::<Fields>("definition")? {
                            tools.push(definition);
                        }
                    }
                }
            }
        }
        for tool in tools {
            let (kind, name) = classify_tool(&tool)?;
            offer.add(kind, name, &tool)?;
        }
        if request.raw("mcp_servers").is_some_and(|json| json != "[]") {
            offer.untraced.push("mcp".to_owned());
        }
        Ok(offer)
    }

    fn hide(&self, request: &mut Fields, hidden: &HashSet<&str>) -> Parsed<()> {
        hide_listed(request, hidden, classify_tool)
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
        let mut texts = Vec::new();
        let mut calls = Vec::new();
        for block in body
            .get::<Vec<Fields>>("content")?
            .ok_or_else(|| Malformed::new("it has no `content`"))?
        {
            match Kind::of_block(BLOCKS, &block)? {
                Kind::Text => {
                    outside.note_citations(&block);
                    texts.push(block.text("text")?);
                }
                Kind::Call => calls.push(read_call(block)?),
                kind => outside.note(kind, &block)?,
            }
        }
        let usage = usage::anthropic(
            &body.or_empty("usage")?,
            usage::nonempty_text(body, "model"),
        );
        Ok((
            texts,
            End {
                calls,
                usage,
                is_cut: is_cut(&body.text("stop_reason")?),
                ..End::default()
            },
        ))
    }

    fn write_whole(
        &self,
        body: &mut Fields,
        _: &Offer,
        texts: Vec<String>,
        closing: Closing,
    ) -> Parsed<()> {
        body.set(
            "stop_reason",
            stop_reason(&body.text("stop_reason")?, &closing),
        );
        let mut texts = texts.into_iter();
        let mut calls = closing.calls.into_iter();
        let mut content = Vec::new();
        let mut note = closing.note.as_deref().map(text_block);
        for block in body.or_empty::<Vec<Fields>>("content")? {
            match Kind::of_block(BLOCKS, &block)? {
                Kind::Text => content.push(block.with("text", texts.next().unwrap_or_default())),
                // The provider wants a message's calls last when it comes back as history.
                Kind::Call => {
                    if let Some(note) = note.take() {
                        content.push(note);
                    }
                    if let Some(call) = calls.next().flatten() {
                        content.push(write_call(call)?);
                    }
                }
                _ => content.push(block),
            }
        }
        if let Some(note) = note {
            content.push(note);
        }
        body.set("content", content);
        Ok(())
    }

    fn entries(&self, body: &Fields) -> Parsed<Vec<Fields>> {
        Ok(assistant_message(body.or_empty("content")?))
    }

    fn stream(&self, _: &Fields, _: Offer, blank: Fields) -> Box<dyn Reply> {
        Box::new(stream::Stream::new(blank))
    }
}

/// The history entry for a reply's `blocks`, if any is left once the empty texts are dropped. The
/// provider refuses an empty text, and a message with no block.
fn assistant_message(mut blocks: Vec<Fields>) -> Vec<Fields> {
    blocks.retain(|block| block.raw("text") != Some("\"\""));
    if blocks.is_empty() {
        return Vec::new();
    }
    vec![fields! { "role": "assistant", "content": blocks }]
}

fn text_block(text: &str) -> Fields {
    fields! { "type": "text", "text": text }
}

fn read_call(form: Fields) -> Parsed<ToolCall> {
    let arguments = form.raw("input").unwrap_or_default().to_owned();
    let namespace = form.text("toolset_name")?;
    let name = qualified(&namespace, form.text("name")?);
    Ok(ToolCall {
        id: form.text("id")?,
        name,
        namespace,
        arguments,
        form,
        position: 0,
    })
}

fn write_call(
    ToolCall {
        id,
        arguments,
        mut form,
        ..
    }: ToolCall,
) -> Parsed<Fields> {
    form.set_json("input", arguments)?;
    Ok(form.with("id", id))
}

fn classify_tool(tool: &Fields) -> Parsed<(Tool, String)> {
    let dated = tool.text("type")?;
    let family = dated
        .rsplit_once('_')
        .filter(|(_, date)| date.len() == 8 && date.parse::<u32>().is_ok());
    let family = family.map_or(dated.as_str(), |(family, _)| family);
    let kind = match look_up(TOOLS, family) {
        _ if dated.is_empty() => Tool::Client,
        // The provider then leaves out the uses that its own code made of the tool.
        Tool::Provider if tool.text("response_inclusion")? == "excluded" => Tool::Untraced,
        kind => kind,
    };
    Ok((
        kind,
        tool.get("name")?
            .unwrap_or_else(|| family.trim_end_matches("_toolset").to_owned()),
    ))
}

/// The stop reason for the client, which agrees with what `closing` releases.
fn stop_reason<'a>(given: &'a str, closing: &Closing) -> &'a str {
    match given {
        _ if closing.is_blocked => "refusal",
        "" | "tool_use" if closing.has_calls() => "tool_use",
        "" | "tool_use" => "end_turn",
        other => other,
    }
}
