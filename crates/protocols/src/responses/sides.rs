//! Finds the side texts of a reply in OpenAI's Responses.

use wardkey_fields::Fields;

use super::item;
use super::table::{EVENTS, Event};
use crate::error::Scanned;
use crate::kinds::{Kind, look_up};
use crate::sides::{PieceOf, ScanMode};
use crate::{Offer, SideTextScanner};

/// The members of a response that have no words or repeat the request, and its output, which is
/// scanned item by item.
const ENVELOPE: &[&str] = &[
    "id",
    "object",
    "model",
    "usage",
    "tool_usage",
    "output",
    "output_text",
    "instructions",
    "input",
    "prompt",
    "tools",
    "tool_choice",
    "text",
    "reasoning",
    "metadata",
    "user",
    "safety_identifier",
    "prompt_cache_key",
    "previous_response_id",
    "conversation",
];
/// The members of an event that say which of an item's texts it is about.
const PART_INDEXES: [&str; 3] = ["summary_index", "content_index", "command_index"];

pub(super) fn scan(
    frame: &mut Fields,
    offer: &Offer,
    sides: &mut SideTextScanner<'_>,
) -> Scanned<()> {
    let name = frame.text("type").unwrap_or_default();
    if name.is_empty() {
        return response(frame, offer, sides);
    }
    let block = frame
        .raw("output_index")
        .or(frame.raw("item_id"))
        .unwrap_or_default()
        .to_owned();
    match look_up(EVENTS, &name) {
        Event::TextDelta | Event::TextDone => {
            clear_logprobs(frame);
            Ok(())
        }
        Event::ArgumentsDelta | Event::ArgumentsDone => Ok(()),
        Event::Started | Event::Failed => sides.within(frame, "response", |sides, inner| {
            sides.members(inner, ENVELOPE)
        }),
        Event::Error | Event::Media | Event::Progress => Ok(()),
        Event::Ended => {
            sides.end_all()?;
            sides.within(frame, "response", |sides, inner| {
                response(inner, offer, sides)
            })
        }
        Event::ItemAdded | Event::ItemDone => {
            sides.end_block(&block)?;
            sides.within(frame, "item", |sides, inner| {
                if kind(inner, offer) == Kind::Call {
                    sides.calls.insert(block.clone());
                } else {
                    sides.calls.remove(&block);
                }
                item(inner, offer, sides)
            })
        }
        // The reader drops the frames of a client's shell call, which is written whole at the end.
        Event::SideDelta | Event::SideDone
            if name.contains("shell_call_command") && sides.calls.contains(&block) =>
        {
            Ok(())
        }
        Event::PartAdded | Event::PartDone => {
            sides.end_block(&block)?;
            sides.within(frame, "part", |sides, inner| part(inner, sides))
        }
        Event::SideDelta => delta(frame, &block, ScanMode::Plain, sides),
        Event::SideJsonDelta => delta(frame, &block, ScanMode::Json, sides),
        Event::Unknown if frame.has("delta") => {
            sides.members(frame, &["delta"])?;
            delta(frame, &block, ScanMode::Plain, sides)
        }
        Event::SideDone | Event::Unknown => {
            sides.end_block(&block)?;
            sides.members(frame, &["response"])
        }
    }
}

fn kind(item: &Fields, offer: &Offer) -> Kind {
    item::kind(item, offer).unwrap_or_default()
}

fn response(response: &mut Fields, offer: &Offer, sides: &mut SideTextScanner<'_>) -> Scanned<()> {
    sides.members(response, ENVELOPE)?;
    sides.within(response, "output", |sides, inner| item(inner, offer, sides))
}

/// Scans the answer to a request for a compaction, in which all that the model wrote is a side
/// text.
pub fn scan_compacted(
    answer: &mut Fields,
    offer: &Offer,
    sides: &mut SideTextScanner<'_>,
) -> Scanned<()> {
    sides.within(answer, "output", |sides, inner| match kind(inner, offer) {
        Kind::Message if inner.raw("role") == Some("\"assistant\"") => sides.members(inner, &[]),
        Kind::Message | Kind::Result => Ok(()),
        _ => item(inner, offer, sides),
    })
}

fn item(item: &mut Fields, offer: &Offer, sides: &mut SideTextScanner<'_>) -> Scanned<()> {
    match kind(item, offer) {
        // A provider repeats the client's own tools, which must come back as they were.
        Kind::Call | Kind::Offer | Kind::EitherResult("tool_search") => Ok(()),
        Kind::Message => {
            sides.members(item, &["content"])?;
            sides.within(item, "content", |sides, inner| part(inner, sides))
        }
        _ => sides.members(item, &[]),
    }
}

fn part(part: &mut Fields, sides: &mut SideTextScanner<'_>) -> Scanned<()> {
    clear_logprobs(part);
    sides.members(
        part,
        if item::is_text(part) {
            &["text", "refusal"]
        } else {
            &[]
        },
    )
}

/// Empties the log probabilities, which spell out the text as the model wrote it.
fn clear_logprobs(holder: &mut Fields) {
    if holder.has("logprobs") {
        holder.set("logprobs", [(); 0]);
    }
}

/// Scans an event's `delta`, which is a string, or an object of them.
fn delta(
    frame: &mut Fields,
    block: &str,
    mode: ScanMode,
    sides: &mut SideTextScanner<'_>,
) -> Scanned<()> {
    let name = String::from_iter(
        ["type"]
            .iter()
            .chain(&PART_INDEXES)
            .filter_map(|key| frame.raw(key)),
    );
    let piece_of = || PieceOf {
        block,
        name: &name,
        mode,
        is_last: false,
    };
    let outer = (frame.clone(), "delta".to_owned());
    let Ok(Some(mut inner)) = frame.get::<Fields>("delta") else {
        return sides.piece(frame, "delta", piece_of(), |_| vec![outer]);
    };
    for key in inner.keys() {
        sides.piece(&mut inner, &key, piece_of(), |_| {
            vec![outer.clone(), (Fields::default(), key.clone())]
        })?;
    }
    frame.set("delta", inner);
    Ok(())
}
