//! Guesses which parts of a plain value are secrets. A miss leaks one, and a false alarm spoils a
//! word in every result, so a name that only hints at a secret needs a value that looks like one.

use percent_encoding::percent_decode_str;
use reqwest::Url;
use serde_json::{Map, Value};
use wardkey_processors::detect;

/// The endings of words that mark a name as a secret's, as in `PGPASSWORD`.
const STRONG_ENDS: &[&str] = &["apikey", "passwd", "password", "secret", "token"];
/// The whole words that mark a name as a secret's.
const STRONG: &[&str] = &["authorization", "cookie", "pass", "pat", "pwd"];
/// The words that only hint at a secret, so that the value must look random too.
const WEAK: &[&str] = &["auth", "key"];
/// A name that ends in one of these words describes a secret and does not hold one, as in
/// `TOKEN_FILE`.
const ABOUT: &[&str] = &[
    "dir", "enabled", "endpoint", "file", "id", "limit", "name", "path", "type", "uri", "url",
];
const LEAST_HINTED_BYTES: usize = 12;

/// What looks like a secret in `text`, which is the value of `name` or follows the flag `name`.
pub fn written_secrets(name: &str, text: &str) -> Vec<String> {
    let (name, value) = text
        .split_once('=')
        .filter(|_| text.starts_with('-'))
        .unwrap_or((name, text));
    let mut found = Vec::from_iter(named(name, value));
    if let Ok(url) = Url::parse(value) {
        if let Some(password) = url.password() {
            found.push(password.to_owned());
            found.push(
                percent_decode_str(password)
                    .decode_utf8_lossy()
                    .into_owned(),
            );
        }
        found.extend(
            url.query_pairs()
                .filter_map(|(name, value)| named(&name, &value)),
        );
    }
    // Headers are given as JSON, or as `NAME: VALUE`.
    let members = serde_json::from_str::<Map<String, Value>>(value)
        .into_iter()
        .flatten();
    found.extend(members.filter_map(|(name, value)| named(&name, value.as_str()?)));
    let header = value
        .split_once(':')
        .filter(|(name, _)| !name.contains(['"', ' ']));
    if let Some(secret) = header.and_then(|(name, value)| named(name, value.trim())) {
        found.push(secret);
    }
    let detected = detect::scan(text)
        .into_iter()
        .filter(|finding| finding.kind == "secret");
    found.extend(detected.map(|finding| {
        text.chars()
            .take(finding.span.end)
            .skip(finding.span.start)
            .collect()
    }));
    found.retain(|secret| secret.len() >= LEAST_BYTES);
    found
}

/// The secret in `value`, if `name` says that it holds one.
fn named(name: &str, value: &str) -> Option<String> {
    let words = words(name);
    let token = value
        .strip_prefix("Bearer ")
        .or(value.strip_prefix("Basic "))
        .unwrap_or(value);
    let is_strong = |word: &String| {
        STRONG.contains(&word.as_str()) || STRONG_ENDS.iter().any(|end| word.ends_with(end))
    };
    let is_random = token.len() >= LEAST_HINTED_BYTES
        && token.contains(|c: char| c.is_ascii_digit())
        && !token.starts_with(['/', '.', '~']);
    let is_secret = match words.as_slice() {
        [.., last] if ABOUT.contains(&last.as_str()) => false,
        [only] if only == "pwd" => false,
        _ if ["true", "false", "none", "null"].contains(&token.to_ascii_lowercase().as_str()) => {
            false
        }
        _ if words.iter().any(is_strong) || words.concat().contains("apikey") => true,
        _ => is_random && words.iter().any(|word| WEAK.contains(&word.as_str())),
    };
    is_secret.then(|| token.to_owned())
}

/// Splits a name into lowercase words, alike for `API_KEY`, `--api-key` and `apiKey`.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for c in name.chars() {
        if c.is_ascii_uppercase() && spaced.ends_with(|before: char| before.is_ascii_lowercase()) {
            spaced.push(' ');
        }
        spaced.push(c);
    }
    spaced
        .split(|c: char| !c.is_ascii_alphabetic())
        .filter(|word| !word.is_empty())
        .map(str::to_ascii_lowercase)
        .collect()
}

pub(crate) const REMOVED: &str = wardkey_policy::SECRET_REMOVED;

/// The least length of a secret. A shorter one would match all over ordinary text.
pub(crate) const LEAST_BYTES: usize = 4;
