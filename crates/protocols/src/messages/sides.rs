//! Finds the side texts of a reply in Anthropic's Messages.

use wardkey_fields::Fields;

use super::table::{BLOCKS, DELTAS, Delta, EVENTS, Event};
use crate::SideTextScanner;
use crate::error::Scanned;
use crate::kinds::{Kind, look_up};
use crate::sides::{PieceOf, ScanMode};
use crate::signatures::is_signed;

/// The members of a message that have no words, and `content`, which is scanned block by block.
const ENVELOPE: &[&str] = &[
    "id",
    "model",
    "usage",
    "container",
    "stop_reason",
    "stop_sequence",
    "content",
];

pub(super) fn scan(frame: &mut Fields, sides: &mut SideTextScanner<'_>) -> Scanned<()> {
    if frame.has("content") && matches!(frame.raw("type"), None | Some("\"message\"")) {
        return message(frame, sides);
    }
    let index = frame.raw("index").unwrap_or_default().to_owned();
    match look_up(EVENTS, &frame.text("type").unwrap_or_default()) {
        Event::MessageStart => sides.within(frame, "message", |sides, inner| message(inner, sides)),
        Event::BlockStart => sides.within(frame, "content_block", |sides, inner| {
            if kind(inner) == Kind::Call {
                sides.calls.insert(index.clone());
            } else {
                sides.calls.remove(&index);
            }
            block(inner, sides)
        }),
        Event::BlockDelta if sides.calls.contains(&index) => Ok(()),
        Event::BlockDelta => {
            let outer = frame.only(&["type", "index"]);
            sides.within(frame, "delta", |sides, inner| {
                delta(inner, (&outer, &index), sides)
            })
        }
        Event::BlockStop => sides.end_block(&index),
        Event::MessageDelta => {
            sides.end_all()?;
            sides.within(frame, "delta", |sides, inner| {
                sides.members(inner, ENVELOPE)
            })
        }
        Event::MessageStop => sides.end_all(),
        Event::Ping | Event::Error => Ok(()),
        Event::Unknown => sides.members(frame, &[]),
    }
}

fn kind(block: &Fields) -> Kind {
    Kind::of_block(BLOCKS, block).unwrap_or_default()
}

fn message(message: &mut Fields, sides: &mut SideTextScanner<'_>) -> Scanned<()> {
    sides.within(message, "content", |sides, inner| block(inner, sides))?;
    sides.members(message, ENVELOPE)
}

fn block(block: &mut Fields, sides: &mut SideTextScanner<'_>) -> Scanned<()> {
    match kind(block) {
        Kind::Call => Ok(()),
        Kind::Text => sides.members(block, &["text"]),
        Kind::Compaction => sides.member(block, "content", is_signed(block)),
        _ => sides.members(block, &[]),
    }
}

fn delta(
    delta: &mut Fields,
    (outer, block): (&Fields, &str),
    sides: &mut SideTextScanner<'_>,
) -> Scanned<()> {
    let mode = match look_up(DELTAS, &delta.text("type").unwrap_or_default()) {
        Delta::Text => return Ok(()),
        Delta::Signature => return sides.end_block(block),
        Delta::Member if delta.has("content") => {
            return sides.member(delta, "content", is_signed(delta));
        }
        Delta::Member => return sides.members(delta, &[]),
        Delta::Json => ScanMode::Json,
        Delta::Signed => ScanMode::Signed,
        Delta::Unknown => ScanMode::Plain,
    };
    // The reader takes any delta's `text` for the reply's own.
    for key in delta
        .keys()
        .into_iter()
        .filter(|key| key != "type" && key != "text")
    {
        let carrier = |delta: &Fields| {
            vec![
                (outer.clone(), "delta".to_owned()),
                (delta.only(&["type"]), key.clone()),
            ]
        };
        sides.piece(
            delta,
            &key,
            PieceOf {
                block,
                name: "",
                mode,
                is_last: false,
            },
            carrier,
        )?;
    }
    Ok(())
}
