//! OpenAI Responses: walks its requests, reads and writes its whole replies, and joins the reader
//! and the writer of its streams.

mod approvals;
mod item;
mod item_matcher;
mod reader;
mod sides;
pub(crate) mod table;
mod tools;
mod usage;
mod writer;

use std::collections::HashSet;

use serde_json::Value;
use wardkey_fields::{Fields, Malformed, Parsed, fields};
use wardkey_ledger::new_id;
use wardkey_processors::Role;

use crate::dialect::{is_json_format, unix_seconds};
use crate::error::Scanned;
use crate::kinds::Kind;
use crate::reply::interleave;
use crate::walk::{self, Outcome, Visit};
use crate::{
    Closing, Dialect, End, FrameContents, Offer, Outside, Part, Piece, Reply, ResultState,
    SideTextScanner, ToolCall, UndeliveredCall, Unservable, Usage,
};
use item::APPROVAL_REQUEST;
use table::BLOCKS;

pub use approvals::{decline_approvals, open_approvals};
pub use item::{GATEWAY_MESSAGE_PREFIX, Input, is_approval_request};
pub use sides::scan_compacted;

pub(crate) struct Responses;

impl Dialect for Responses {
    fn refuse_unseeable(&self, request: &Fields) -> Result<(), Unservable> {
        if request.has("conversation") {
            return Err(Malformed::new(
                "the gateway cannot see a `conversation`; use `previous_response_id`",
            )
            .into());
        }
        if request.or_empty("background")? {
            return Err(Malformed::new(
                "the gateway cannot check a `background` response; stream it",
            )
            .into());
        }
        Ok(())
    }

    fn prepare(&self, request: &mut Fields, is_guarded: bool) -> Parsed<()> {
        if is_guarded {
            request.remove("top_logprobs");
            if let Some(mut include) = request.get::<Vec<String>>("include")? {
                include.retain(|what| !what.ends_with(".logprobs"));
                request.set("include", include);
            }
        }
        Ok(())
    }

    fn walk(&self, request: &mut Fields, visit: Visit<'_>) -> Parsed<()> {
        walk::content(
            BLOCKS,
            request,
            "instructions",
            &Part::by(Role::System),
            visit,
        )?;
        let mut prompt: Fields = request.or_empty("prompt")?;
        if let Some(mut variables) = prompt.get::<Fields>("variables")? {
            for name in variables.keys() {
                match variables.get::<Fields>(&name) {
                    Ok(Some(mut block)) => {
                        walk::block(BLOCKS, &mut block, &Part::by(Role::User), visit)?;
                        variables.set(&name, block);
                    }
                    _ => {
                        walk::content(BLOCKS, &mut variables, &name, &Part::by(Role::User), visit)?;
                    }
                }
            }
            prompt.set("variables", variables);
            request.set("prompt", prompt);
        }
        if request.text("input").is_ok() {
            walk::content(BLOCKS, request, "input", &Part::by(Role::User), visit)?;
            return Ok(());
        }
        let mut kept = Input::default();
        let mut is_changed = false;
        let mut provider_calls = HashSet::new();
        for (entry, mut item) in request
            .or_empty::<Vec<Fields>>("input")?
            .into_iter()
            .enumerate()
        {
            let outcome = item::walk(
                &mut item,
                &mut provider_calls,
                &mut walk::in_entry(entry, visit),
            )?;
            is_changed |= matches!(outcome, Outcome::Changed | Outcome::Gone);
            if outcome == Outcome::Gone {
                kept.skip();
            } else {
                kept.push(item);
            }
        }
        if is_changed {
            request.set("input", kept.items);
        }
        Ok(())
    }

    fn append(&self, request: &mut Fields, role: Role, text: &str) -> Parsed<()> {
        if let Ok(Some(plain)) = request.get::<String>("input") {
            request.set("input", [fields! { "role": "user", "content": plain }]);
        }
        request.push(
            "input",
            fields! { "role": walk::role_name(role), "content": text },
        )
    }

    fn results(
        &self,
        calls: &[UndeliveredCall<'_>],
        _: Option<&mut Fields>,
    ) -> Parsed<Vec<Fields>> {
        let item = |UndeliveredCall { id, kind, result }: &UndeliveredCall<'_>| match *kind {
            APPROVAL_REQUEST => {
                fields! { "type": "mcp_approval_response", "approval_request_id": id, "approve": false, "reason": result }
            }
            _ => fields! { "type": format!("{kind}_output"), "call_id": id, "output": result },
        };
        Ok(calls.iter().map(item).collect())
    }

    /// Drops the reasoning that the provider would refuse: reasoning that it has neither stored nor
    /// encrypted, and reasoning without the item that it led to.
    fn as_history(&self, turn: Vec<Fields>, request: &Fields) -> Parsed<Vec<Fields>> {
        let is_stored = request.get::<bool>("store")?.unwrap_or(true);
        let mut input = Input::default();
        for item in turn {
            if item.has("call_id") && !item.has("id") {
                input.skip();
            }
            let is_lost =
                item.text("type")? == "reasoning" && !is_stored && !item.has("encrypted_content");
            input.push(item);
            if is_lost {
                input.skip();
            }
        }
        Ok(input.items)
    }

    /// Turns a built-in tool's call into a function call. The results of built-in tools have forms
    /// of their own, such as a screenshot, with no room for a reason.
    fn answerable(&self, call: ToolCall) -> ToolCall {
        if matches!(
            call.form.text("type").unwrap_or_default().as_str(),
            "function_call" | "custom_tool_call" | APPROVAL_REQUEST
        ) {
            return call;
        }
        ToolCall {
            form: fields! { "type": "function_call", "name": &call.name },
            ..call
        }
    }

    fn function(&self, name: &str, description: &str, schema: Value) -> Fields {
        fields! { "type": "function", "name": name, "description": description, "parameters": schema }
    }

    fn offer(&self, request: &Fields) -> Parsed<Offer> {
        tools::offer(request)
    }

    fn hide(&self, request: &mut Fields, hidden: &HashSet<&str>) -> Parsed<()> {
        tools::hide(request, hidden)
    }

    fn wants_json(&self, request: &Fields) -> Parsed<bool> {
        is_json_format(&request.or_empty("text")?, "format")
    }

    fn blank(&self, model: &str) -> Fields {
        fields! {
            "id": new_id("resp"),
            "object": "response",
            "created_at": unix_seconds(),
            "status": "in_progress",
            "model": model,
            "output": [(); 0],
            "parallel_tool_calls": true,
            "tool_choice": "auto",
            "tools": [(); 0],
            "usage": fields! {
                "input_tokens": 0,
                "input_tokens_details": fields! { "cached_tokens": 0, "cache_write_tokens": 0 },
                "output_tokens": 0,
                "output_tokens_details": fields! { "reasoning_tokens": 0 },
                "total_tokens": 0,
            },
        }
    }

    fn scan_sides(
        &self,
        frame: &mut Fields,
        offer: &Offer,
        sides: &mut SideTextScanner<'_>,
    ) -> Scanned<()> {
        sides::scan(frame, offer, sides)
    }

    fn read_whole(
        &self,
        body: &Fields,
        offer: &Offer,
        outside: &mut Outside,
    ) -> Parsed<(Vec<String>, End)> {
        let mut texts = Vec::new();
        let mut calls = Vec::new();
        for item in body
            .get::<Vec<Fields>>("output")?
            .ok_or_else(|| Malformed::new("it has no `output`"))?
        {
            match item::kind(&item, offer)? {
                Kind::Call => calls.push(item::read_call(&item)?),
                Kind::Message => {
                    item::note_parts(&item, outside)?;
                    texts.extend(item::texts(&item)?.into_iter().map(|(_, text)| text));
                }
                kind => outside.note(kind, &item)?,
            }
        }
        let is_cut = is_cut(body, &calls);
        Ok((
            texts,
            End {
                calls,
                usage: usage::read(body),
                approved: item::approved_calls(body)?,
                is_cut,
            },
        ))
    }

    fn write_whole(
        &self,
        body: &mut Fields,
        offer: &Offer,
        texts: Vec<String>,
        closing: Closing,
    ) -> Parsed<()> {
        let mut texts = texts.into_iter();
        let mut calls = closing.calls.into_iter();
        let mut output = Vec::new();
        let mut note = closing.note.map(|note| item::gateway_message(&note));
        for item in body.or_empty::<Vec<Fields>>("output")? {
            if item::kind(&item, offer)? != Kind::Call {
                output.push(item::with_texts(item, |_| texts.next())?);
            } else if let Some(call) = calls.next().flatten() {
                output.push(item::write_call(call)?);
            } else if let Some(note) = note.take() {
                output.push(note);
            }
        }
        if let Some(note) = note {
            output.push(note);
        }
        finish(body, output, closing.is_blocked)
    }

    fn entries(&self, body: &Fields) -> Parsed<Vec<Fields>> {
        body.or_empty("output")
    }

    fn stream(&self, _: &Fields, offer: Offer, blank: Fields) -> Box<dyn Reply> {
        Box::new(Stream {
            reader: reader::Reader::after(offer, 0, false),
            writer: writer::Writer::new(blank),
        })
    }
}

/// A streamed response. The reader takes the provider's frames apart, and the writer makes the
/// client's frames.
struct Stream {
    reader: reader::Reader,
    writer: writer::Writer,
}

impl Reply for Stream {
    fn read(&mut self, frame: Fields, taken: &mut FrameContents) -> Parsed<()> {
        self.reader.read(frame, taken)?;
        self.writer
            .encrypted_contents
            .extend(self.reader.encrypted_contents.drain(..));
        if let Some(index) = self.reader.first_call {
            self.writer.tail.begin(index);
        }
        Ok(())
    }

    fn end(&mut self, _: bool) -> Parsed<Option<End>> {
        self.reader.end()
    }

    fn write(&mut self, piece: Piece) -> Parsed<Option<Fields>> {
        self.writer.write(piece)
    }

    fn turn(&self, calls: Vec<ToolCall>) -> Parsed<Vec<Fields>> {
        interleave(
            self.writer
                .output()?
                .into_iter()
                .skip(self.reader.first)
                .collect(),
            calls,
            item::write_call,
        )
    }

    fn restart(&mut self) -> Parsed<Vec<Fields>> {
        let frames = self.writer.restart()?;
        self.reader = reader::Reader::after(
            std::mem::take(&mut self.reader.offer),
            self.writer.output()?.len(),
            self.writer.has_begun(),
        );
        Ok(frames)
    }

    fn close(&mut self, closing: Closing) -> Parsed<Vec<Fields>> {
        self.writer
            .close(self.reader.last.take(), self.reader.first, closing)
    }

    /// Writes the error's members twice: at the top, where the API's reference has them, and in
    /// `error`, where its clients look.
    fn error(&mut self, detail: Value) -> Fields {
        let code = detail.get("code");
        let message = detail.get("message");
        self.writer.number(
            fields! { "type": "error", "code": code, "message": message, "param": (), "error": &detail },
        )
    }

    fn delivered(&self) -> Option<Fields> {
        self.writer.delivered().ok().flatten()
    }
}

/// Gives a response the output that its client gets.
fn finish(response: &mut Fields, output: Vec<Fields>, is_blocked: bool) -> Parsed<()> {
    if response.has("output_text") {
        let texts = output.iter().map(item::texts).collect::<Parsed<Vec<_>>>()?;
        response.set(
            "output_text",
            String::from_iter(texts.into_iter().flatten().map(|(_, text)| text)),
        );
    }
    response.set("output", output);
    if is_blocked {
        response.set("status", "incomplete");
        response.set("incomplete_details", fields! { "reason": "content_filter" });
    }
    Ok(())
}

/// Whether the provider says that it did not finish `response`, or one of its `calls`.
fn is_cut(response: &Fields, calls: &[ToolCall]) -> bool {
    // OpenAI marks a shell's call `in_progress` until its client has run it.
    let is_unfinished = |call: &ToolCall| match ResultState::of(&call.form) {
        ResultState::Failed => true,
        ResultState::Running => {
            call.form.has("arguments") && !call.form.has("execution") || call.form.has("input")
        }
        ResultState::Returned => false,
    };
    ResultState::of(response) != ResultState::Returned || calls.iter().any(is_unfinished)
}

/// Reads the answer to a request for a compaction: its usage, and the client's calls that it lists.
pub fn read_compacted(answer: &Fields, offer: &Offer) -> Parsed<(Option<Usage>, Vec<ToolCall>)> {
    let mut calls = Vec::new();
    for item in answer.or_empty::<Vec<Fields>>("output")? {
        match item::kind(&item, offer)? {
            Kind::Call => calls.push(item::read_call(&item)?),
            kind => Outside::default().note(kind, &item)?,
        }
    }
    Ok((usage::read(answer), calls))
}
