//! What the ledger records of the server's own sections. A secret can stand in almost any text of a
//! config, so only texts that are known to be names are kept. Each other text becomes a keyed hash,
//! which shows that it changed and nothing more.

use reqwest::Url;
use serde_json::{Map, Value};
use wardkey_ledger::Tagger;

/// The sections that hold nothing but names, numbers and conditions.
const PLAIN_SECTIONS: [&str; 5] = ["gateway", "identity", "pipelines", "prices", "rate_limits"];
/// The keys of an entry whose texts are names.
const PLAIN_KEYS: [&str; 12] = [
    "action",
    "api",
    "categories",
    "deliver",
    "events",
    "format",
    "method",
    "model",
    "models",
    "tools",
    "type",
    "types",
];

/// `sections` without their secrets.
pub(crate) fn without_secrets(mut sections: Map<String, Value>, tagger: &Tagger) -> Value {
    for (name, section) in &mut sections {
        if PLAIN_SECTIONS.contains(&name.as_str()) {
            continue;
        }
        for (key, entry) in section.as_object_mut().into_iter().flatten() {
            match entry {
                Value::Array(_) if key == "hosts" => {}
                Value::Object(entry) if name != "sandbox" => {
                    for (key, value) in entry {
                        hide_setting(key, value, tagger);
                    }
                }
                other => hide(other, tagger),
            }
        }
    }
    Value::Object(sections)
}

fn hide_setting(key: &str, value: &mut Value, tagger: &Tagger) {
    match (key, value) {
        ("url", Value::String(url)) => *url = address(url, tagger),
        ("url_env", Value::String(variable)) => *variable = address_in(variable, tagger),
        ("url", Value::Object(url)) if let Some(Value::String(variable)) = url.get("env") => {
            *url = Map::from_iter([("env".to_owned(), address_in(variable, tagger).into())]);
        }
        ("command", Value::Array(words)) => {
            let has_program = words
                .first()
                .and_then(Value::as_str)
                .is_some_and(|first| !first.contains(' '));
            let arguments = words.iter_mut().skip(usize::from(has_program));
            arguments.for_each(|word| hide(word, tagger));
        }
        (_, Value::String(_) | Value::Array(_))
            if PLAIN_KEYS.contains(&key) || key.ends_with("_env") => {}
        (_, other) => hide(other, tagger),
    }
}

/// A URL's origin. Its path and query may be a secret, as a Slack webhook's are.
fn address(url: &str, tagger: &Tagger) -> String {
    let origin = Url::parse(url).map(|url| url.origin().ascii_serialization());
    match origin {
        Ok(origin)
            if ["", "/", "/v1"]
                .map(Some)
                .contains(&url.strip_prefix(&origin)) =>
        {
            url.to_owned()
        }
        Ok(origin) => format!("{origin} {}", hidden(url, tagger)),
        Err(_) => hidden(url, tagger),
    }
}

/// A variable's name with a hash of the address in it, since that can change while the file does not.
fn address_in(variable: &str, tagger: &Tagger) -> String {
    let url = std::env::var(variable).unwrap_or_default();
    format!("{variable} {}", hidden(&url, tagger))
}

fn hide(value: &mut Value, tagger: &Tagger) {
    match value {
        Value::String(text) => *text = hidden(text, tagger),
        Value::Array(items) => items.iter_mut().for_each(|item| hide(item, tagger)),
        Value::Object(members) => members.values_mut().for_each(|member| hide(member, tagger)),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

fn hidden(text: &str, tagger: &Tagger) -> String {
    format!("[hidden {:.16}]", tagger.tag("config", &[text.as_bytes()]))
}
