//! Finds the side texts of a chat completion. Each provider has its own members for them, so every
//! member is scanned but a known few.

use wardkey_fields::{Fields, fields};

use super::table::BLOCKS;
use super::text_chunk::TextChunk;
use crate::SideTextScanner;
use crate::error::Scanned;
use crate::kinds::Kind;
use crate::sides::{Carrier, PieceOf, ScanMode};
use crate::signatures::is_signed;
use crate::strings::TOKEN_KEYS;

/// The members of a reply that have no words.
const ENVELOPE: &[&str] = &[
    "id",
    "object",
    "model",
    "usage",
    "system_fingerprint",
    "obfuscation",
    "choices",
];
/// The members of a choice in which some servers repeat the text, or spell it as tokens.
const COPIES: &[&str] = &["text", "token_ids", "logprobs"];
/// The members of a delta, or of an entry in one of its lists, that continue a text of the chunk
/// before.
const STREAMED: &[&str] = &[
    "reasoning",
    "reasoning_content",
    "reasoning_text",
    "thinking",
    "text",
    "summary",
];
/// The members that some providers repeat in each delta.
const REPEATED: &[&str] = &["name", "channel", "format"];
/// The members whose lists have entries that can continue a text of the chunk before.
const LISTS: &[&str] = &[
    "content",
    "reasoning_details",
    "thinking",
    "thinking_blocks",
];
/// The members that tell apart the entries of a list in `LISTS`.
const IDENTITY: [&str; 4] = ["type", "index", "format", "id"];
/// The depth to which the lists in `LISTS` are followed. No provider nests them deeper.
const MAX_DEPTH: usize = 5;

pub(super) fn scan(frame: &mut Fields, sides: &mut SideTextScanner<'_>) -> Scanned<()> {
    sides.members(frame, ENVELOPE)?;
    if TextChunk::of(frame).is_some_and(|chunk| chunk.has_text()) {
        return sides.end_all();
    }
    let envelope = frame.only(&["id", "object", "created", "model"]);
    sides.within(frame, "choices", |sides, choice| {
        for key in COPIES {
            if choice.has(key) {
                choice.remove(key);
            }
        }
        sides.members(choice, &["message", "delta", "finish_reason"])?;
        sides.within(choice, "message", |sides, message| {
            scan_message(message, sides, &Vec::new(), true)
        })?;

        let outer = vec![
            (envelope.clone(), "choices[]".to_owned()),
            (
                fields! { "index": 0, "finish_reason": () },
                "delta".to_owned(),
            ),
        ];
        let mut is_last = !choice.text("finish_reason").unwrap_or_default().is_empty();
        sides.within(choice, "delta", |sides, delta| {
            is_last |= ends_reasoning(delta);
            scan_message(delta, sides, &outer, is_last)
        })?;
        if is_last { sides.end_all() } else { Ok(()) }
    })
}

/// Whether a delta has the answer, a call, or the signature that ends a model's reasoning.
fn ends_reasoning(delta: &Fields) -> bool {
    let entries = |key| delta.or_empty::<Vec<Fields>>(key).unwrap_or_default();
    let is_text = |part: &Fields| Kind::of_block(BLOCKS, part).is_ok_and(|kind| kind == Kind::Text);
    delta.text("content").is_ok_and(|text| !text.is_empty())
        || entries("content").iter().any(is_text)
        || !entries("tool_calls").is_empty()
        || entries("reasoning_details").iter().any(is_signed)
}

/// Scans a message or a delta.
fn scan_message(
    message: &mut Fields,
    sides: &mut SideTextScanner<'_>,
    outer: &Carrier,
    is_last: bool,
) -> Scanned<()> {
    message.remove("token_id");
    let is_reply_member = |key: &str| match key {
        "content" => message.text(key).is_ok(),
        _ => matches!(key, "role" | "refusal" | "tool_calls"),
    };
    let keys = Vec::from_iter(
        message
            .keys()
            .into_iter()
            .filter(|key| !is_reply_member(key)),
    );
    members(message, keys, sides, (outer, ""), is_last)
}

/// Scans the members `keys` of `holder`. `outer` is the frame around `holder`, which is empty for a
/// whole message, and `path` says where `holder` is in its message or delta.
fn members(
    holder: &mut Fields,
    keys: Vec<String>,
    sides: &mut SideTextScanner<'_>,
    (outer, path): (&Carrier, &str),
    is_last: bool,
) -> Scanned<()> {
    let identity = holder.only(&IDENTITY);
    // Clients join each string of a delta to the one before, also in a member that is not known.
    let is_delta = path.is_empty() && !outer.is_empty();
    let is_streamed = |key: &str| {
        STREAMED.contains(&key)
            || is_delta && !REPEATED.contains(&key) && !TOKEN_KEYS.contains(&key)
    };
    // In a stream the signature comes last, so the format must say whether there will be one.
    let will_be_signed = holder
        .text("format")
        .is_ok_and(|format| format.starts_with("anthropic"));
    let mode = if will_be_signed || is_signed(holder) || path.contains("thinking_blocks") {
        ScanMode::Signed
    } else {
        ScanMode::Plain
    };
    let path = format!(
        "{path}/{}{}",
        holder.raw("type").unwrap_or_default(),
        holder.raw("index").unwrap_or_default()
    );
    for key in keys {
        let carrier = |key: String| [outer.clone(), vec![(identity.clone(), key)]].concat();
        let is_list = holder.raw(&key).is_some_and(|json| json.starts_with('['));
        if is_list && LISTS.contains(&key.as_str()) && outer.len() < MAX_DEPTH {
            let outer = carrier(format!("{key}[]"));
            let path = format!("{path}/{key}");
            sides.within(holder, &key, |sides, entry| {
                let is_answer = key == "content"
                    && Kind::of_block(BLOCKS, entry).is_ok_and(|kind| kind == Kind::Text);
                let mut keys = entry.keys();
                keys.retain(|key| !(is_answer && matches!(key.as_str(), "text" | "refusal")));
                members(entry, keys, sides, (&outer, &path), is_last)
            })?;
        } else if is_streamed(&key) {
            sides.piece(
                holder,
                &key,
                PieceOf {
                    block: "",
                    name: &path,
                    mode,
                    is_last,
                },
                |_| carrier(key.clone()),
            )?;
        } else {
            sides.member(holder, &key, mode == ScanMode::Signed)?;
        }
    }
    Ok(())
}
