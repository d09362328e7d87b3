//! The readers and writers, with no server.

mod replies;
mod requests;
mod side_texts;

use serde_json::{Value, json};
use wardkey_fields::{Fields, Malformed};
use wardkey_processors::SideText;

use crate::{Closing, FrameContents, Outside, Protocol, SideTextScanner, ToolCall};

/// What the stand-in for the processors redacts.
const SECRET: &str = "536-22-8147";

fn fields(value: &Value) -> Fields {
    Fields::parse(value.to_string().as_bytes()).unwrap()
}

fn value(fields: &Fields) -> Value {
    serde_json::from_str(&fields.to_json()).unwrap()
}

/// What became of a reply.
struct Relayed {
    frames: Vec<Value>,
    calls: Vec<ToolCall>,
    is_cut: bool,
    outside: Outside,
    /// The signed texts that were scanned.
    signed: String,
}

/// Takes a reply to `request` apart and writes it again, with every call released but those of the tool `denied`. Each side text
/// is held to its end, and has its [`SECRET`] redacted unless it is signed.
fn relay(protocol: Protocol, request: &Value, frames: &[Value]) -> Result<Relayed, String> {
    let cause = |Malformed(cause)| cause;
    let (dialect, request) = (protocol.dialect(), fields(request));
    let offer = dialect.offer(&request).unwrap();
    let mut reply = protocol.reply(&request, offer.clone(), request.or_empty("stream").unwrap());
    let (mut held, mut signed) = (
        std::collections::HashMap::<String, String>::new(),
        String::new(),
    );
    let mut sides = SideTextScanner::new(|piece: &SideText<'_>| {
        held.entry(piece.place.to_owned())
            .or_default()
            .push_str(piece.text);
        let text = if piece.is_last {
            held.remove(piece.place).unwrap()
        } else {
            String::new()
        };
        signed.extend(piece.is_signed.then_some(text.as_str()));
        Ok(if piece.is_signed {
            text
        } else {
            text.replace(SECRET, "[SSN]")
        })
    });
    let (mut taken, mut written) = (FrameContents::default(), Vec::new());
    for frame in frames {
        let mut frame = fields(frame);
        dialect
            .scan_sides(&mut frame, &offer, &mut sides)
            .map_err(|error| format!("{error:?}"))?;
        for frame in sides.take_ready().into_iter().chain([frame]) {
            reply.read(frame, &mut taken).map_err(cause)?;
        }
        for piece in taken.pieces.drain(..) {
            written.extend(reply.write(piece).map_err(cause)?);
        }
    }
    drop(sides);
    let end = reply.end(true).map_err(cause)?.unwrap();
    let released = end
        .calls
        .iter()
        .map(|call| (call.name != "denied").then(|| call.clone()))
        .collect();
    written.extend(
        reply
            .close(Closing {
                calls: released,
                ..Closing::default()
            })
            .map_err(cause)?,
    );
    let frames = written.iter().map(value).collect();
    Ok(Relayed {
        frames,
        calls: end.calls,
        is_cut: end.is_cut,
        outside: taken.outside,
        signed,
    })
}

/// Does that for a reply with these items, blocks or parts, streamed and not.
fn both_ways(protocol: Protocol, tools: &Value, content: &[Value]) -> [Result<Relayed, String>; 2] {
    let (whole, streamed) = match protocol {
        Protocol::Responses => (
            json!({ "status": "completed", "output": content }),
            item_events(content),
        ),
        Protocol::Messages => {
            let blocks = content
                .iter()
                .enumerate()
                .flat_map(|(index, own)| block(index, own, &[]));
            (
                json!({ "content": content, "stop_reason": "end_turn" }),
                message_events(blocks),
            )
        }
        Protocol::Chat => (
            json!({ "choices": [{ "message": { "content": content }, "finish_reason": "stop" }] }),
            chunks(content.iter().map(|part| json!({ "content": [part] }))),
        ),
    };
    [(false, vec![whole]), (true, streamed)].map(|(stream, frames)| {
        relay(
            protocol,
            &json!({ "tools": tools, "stream": stream }),
            &frames,
        )
    })
}

fn streamed(protocol: Protocol, frames: &[Value]) -> Relayed {
    relay(protocol, &json!({ "stream": true }), frames).unwrap()
}

fn item_events(items: &[Value]) -> Vec<Value> {
    let mut events = vec![json!({ "type": "response.created", "response": { "output": [] } })];
    for (index, item) in items.iter().enumerate() {
        for stage in ["added", "done"] {
            events.push(json!({ "type": format!("response.output_item.{stage}"), "output_index": index, "item": item }));
        }
    }
    events.push(
        json!({ "type": "response.completed", "response": { "status": "completed", "output": items } }),
    );
    events
}

fn block(index: usize, content: &Value, deltas: &[Value]) -> Vec<Value> {
    let mut events =
        vec![json!({ "type": "content_block_start", "index": index, "content_block": content })];
    events.extend(
        deltas
            .iter()
            .map(|delta| json!({ "type": "content_block_delta", "index": index, "delta": delta })),
    );
    events.push(json!({ "type": "content_block_stop", "index": index }));
    events
}

fn message_events(blocks: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let start = json!({ "type": "message_start", "message": { "content": [] } });
    let end = [
        json!({ "type": "message_delta", "delta": { "stop_reason": "end_turn" } }),
        json!({ "type": "message_stop" }),
    ];
    [start].into_iter().chain(blocks).chain(end).collect()
}

fn chunks(deltas: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let chunk = |delta, reason: Option<&str>| json!({ "choices": [{ "index": 0, "delta": delta, "finish_reason": reason }] });
    deltas
        .into_iter()
        .map(|delta| chunk(delta, None))
        .chain([chunk(json!({}), Some("stop"))])
        .collect()
}

impl Relayed {
    fn json(&self) -> String {
        json!(self.frames).to_string()
    }

    /// The strings at `pointer` in its frames, joined.
    fn joined(&self, pointer: &str) -> String {
        self.frames
            .iter()
            .filter_map(|frame| frame.pointer(pointer)?.as_str())
            .collect()
    }

    fn names(&self) -> Vec<&str> {
        self.calls.iter().map(|call| call.name.as_str()).collect()
    }
}
