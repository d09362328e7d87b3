//! Writes JSON with sorted keys and no spaces. The caller chooses how numbers are spelled.

use std::fmt::Write;

use super::{Json, Number, Object};

type Spelling = fn(&Number, &mut String);

pub(super) fn to_string(json: &Json, spelling: Spelling) -> String {
    let mut out = String::with_capacity(512);
    value(json, spelling, &mut out);
    out
}

pub(super) fn object_to_string(members: &Object, spelling: Spelling) -> String {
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
        Json::Object(members) => object(members, spelling, out),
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

fn object(members: &Object, spelling: Spelling, out: &mut String) {
    out.push('{');
    for (index, (key, member)) in members.iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        string(key, out);
        out.push(':');
        value(member, spelling, out);
    }
    out.push('}');
}

/// The escapes are part of the signed format, so they are fixed here rather than left to a library.
fn string(mut text: &str, out: &mut String) {
    out.push('"');
    while let Some(at) = text.bytes().position(|byte| byte < 0x20 || byte == b'"' || byte == b'\\') {
        let (plain, rest) = text.split_at(at);
        let (special, rest) = rest.split_at(1);
        out.push_str(plain);
        match special {
            "\"" => out.push_str("\\\""),
            "\\" => out.push_str("\\\\"),
            "\u{8}" => out.push_str("\\b"),
            "\u{c}" => out.push_str("\\f"),
            "\n" => out.push_str("\\n"),
            "\r" => out.push_str("\\r"),
            "\t" => out.push_str("\\t"),
            control => _ = write!(out, "\\u00{}", hex::encode(control)),
        }
        text = rest;
    }
    out.push_str(text);
    out.push('"');
}
