//! Writes JSON with sorted keys and no spaces. The caller chooses how numbers are spelled.

use std::fmt::Write;

use super::{Json, Number};

type Spelling = fn(&Number, &mut String);

pub(super) fn to_string(json: &Json, spelling: Spelling) -> String {
    let mut out = String::with_capacity(512);
    value(json, spelling, &mut out);
    out
}

pub(super) fn members_to_string<'a>(
    members: impl Iterator<Item = (&'a str, &'a Json)>,
    spelling: Spelling,
) -> String {
    let mut out = String::with_capacity(512);
    object(members, spelling, &mut out);
    out
}

fn value(json: &Json, spelling: Spelling, out: &mut String) {
    match json {
        Json::Null => out.push_str("null"),
        Json::Bool(true) => out.push_str("true"),
        Json::Bool(false) => out.push_str("false"),
        Json::Number(number) => spelling(number, out),
        Json::String(text) => string(text, out),
        Json::Object(members) => object(members.iter(), spelling, out),
        Json::Array(items) => {
            out.push('[');
            for (index, item) in items.iter().enumerate() {
                if index > 0 {
                    out.push(',');
                }
                value(item, spelling, out);
            }
            out.push(']');
        }
    }
}

fn object<'a>(
    members: impl Iterator<Item = (&'a str, &'a Json)>,
    spelling: Spelling,
    out: &mut String,
) {
    out.push('{');
    for (index, (key, member)) in members.enumerate() {
        if index > 0 {
            out.push(',');
        }
        string(key, out);
        out.push(':');
        value(member, spelling, out);
    }
    out.push('}');
}

/// Writes a quoted string. The escapes are part of the signed format, so they are fixed here rather
/// than left to a library.
fn string(mut text: &str, out: &mut String) {
    out.push('"');
    loop {
        let (plain, rest) = split_plain(text);
        out.push_str(plain);
        let Some((special, rest)) = rest.split_at_checked(1) else {
            break;
        };
        match special {
            "\"" => out.push_str("\\\""),
            "\\" => out.push_str("\\\\"),
            "\u{8}" => out.push_str("\\b"),
            "\u{c}" => out.push_str("\\f"),
            "\n" => out.push_str("\\n"),
            "\r" => out.push_str("\\r"),
            "\t" => out.push_str("\\t"),
            control => {
                let _ = write!(out, "\\u00{}", hex::encode(control));
            }
        }
        text = rest;
    }
    out.push('"');
}

/// Splits before the first character that a JSON string must escape.
pub(super) fn split_plain(text: &str) -> (&str, &str) {
    let is_special = |byte: &u8| (*byte < 0x20) | (*byte == b'"') | (*byte == b'\\');
    // A block with no early exit compiles to a few vector instructions.
    let is_plain =
        |block: &&[u8; 16]| !block.iter().fold(false, |any, byte| any | is_special(byte));
    let skipped = 16
        * text
            .as_bytes()
            .as_chunks()
            .0
            .iter()
            .take_while(is_plain)
            .count();
    text.split_at(
        skipped
            + text
                .as_bytes()
                .iter()
                .skip(skipped)
                .take_while(|byte| !is_special(byte))
                .count(),
    )
}
