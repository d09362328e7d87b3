//! The unguessable marks that the gateway puts into replies, and recognises when they come back.
//!
//! A call's id is a mark. A reply that has only text gets a mark of invisible characters, and only
//! while a call is held.

use std::borrow::Cow;
use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use wardkey_evidence::Hash;
use wardkey_gate::{GateError, SessionValue};

use super::letters::has_pointer;
use super::withheld::Withheld;

/// The start of a call's id. With its digits, the id fits the 40 characters that OpenAI accepts.
const CALL_PREFIX: &str = "call_wk";
/// Starts the suffix that is added to a provider's id if another reply already has that id.
const RENAMED_PREFIX: &str = "_wkid";
const DIGITS: usize = 32;
/// The two digits of a mark after prose. They have no width, and no language's `trim` removes them.
const IN_PROSE: [char; 2] = ['\u{200B}', '\u{2060}'];
/// The two digits of a mark after JSON, which only white space may follow.
const AFTER_JSON: [char; 2] = [' ', '\t'];
const TEXT_MARK_BITS: usize = 96;

/// What is stored for a mark: the session, run and end user for which it was made.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Mark {
    pub(super) session: String,
    pub(super) run: Option<String>,
    pub(super) end_user: Option<Hash>,
    /// For a call, the id that the provider gave it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) provider_id: Option<String>,
    /// For a reply's first call, what the model wrote and was told beyond what its client got.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) withheld: Option<Withheld>,
}

impl Mark {
    /// The key under which the mark with this `token` is stored.
    pub(super) fn key(token: &str) -> String {
        format!("mark/{token}")
    }

    /// The session value that stores this mark under `token`. A provider's compaction serves as a
    /// token too, unless two sessions were given the same one.
    pub(super) fn session_value(&self, token: &str) -> SessionValue {
        SessionValue::merged(
            Self::key(token),
            serde_json::to_string(self).unwrap_or_default(),
            keep_if_same_session,
        )
    }
}

/// Merges two stored values that each have a `session`. If the sessions differ, the result is
/// empty, and so proves nothing.
pub(crate) fn keep_if_same_session(stored: &str, new: &str) -> String {
    #[derive(Deserialize)]
    struct HasSession {
        session: String,
    }
    let session = |json| {
        serde_json::from_str::<HasSession>(json)
            .ok()
            .map(|value| value.session)
    };
    if session(stored) == session(new) {
        new.to_owned()
    } else {
        String::new()
    }
}

/// Makes a random id for a call, which also serves as a mark.
pub(crate) fn new_call_id() -> Result<String, GateError> {
    Ok(format!(
        "{CALL_PREFIX}{:.DIGITS$}",
        wardkey_ledger::random()?
    ))
}

/// Makes a unique id from the provider's `id`, by adding a random suffix.
pub(crate) fn renamed(id: &str) -> Result<String, GateError> {
    Ok(format!(
        "{id}{RENAMED_PREFIX}{:.DIGITS$}",
        wardkey_ledger::random()?
    ))
}

/// Removes from `text` each suffix that [`renamed`] added, which leaves the provider's own ids.
pub(super) fn provider_item_id(text: String) -> String {
    replace(text, RENAMED_PREFIX, |_| Some(String::new()))
}

/// The gateway's call ids that appear anywhere in `text`.
pub(crate) fn call_ids(text: &str) -> impl Iterator<Item = &str> {
    tokens(text, CALL_PREFIX).map(|(_, id)| id)
}

/// Replaces the gateway's ids in a request's `json` with the provider's own.
pub(super) fn with_provider_ids(json: String, provider_ids: &HashMap<String, String>) -> String {
    replace(provider_item_id(json), CALL_PREFIX, |id| {
        let quoted = serde_json::to_string(provider_ids.get(id)?).ok()?;
        Some(quoted.strip_prefix('"')?.strip_suffix('"')?.to_owned())
    })
}

fn tokens<'a>(text: &'a str, prefix: &'static str) -> impl Iterator<Item = (usize, &'a str)> {
    memchr::memmem::find_iter(text.as_bytes(), prefix).filter_map(|start| {
        let token = text.get(start..start + prefix.len() + DIGITS)?;
        token
            .bytes()
            .skip(prefix.len())
            .all(|byte| byte.is_ascii_hexdigit())
            .then_some((start, token))
    })
}

fn replace(text: String, prefix: &'static str, other: impl Fn(&str) -> Option<String>) -> String {
    let mut replaced = String::new();
    let mut copied = 0;
    for (start, token) in tokens(&text, prefix) {
        if let Some((before, other)) = text.get(copied..start).zip(other(token)) {
            replaced.extend([before, &other]);
            copied = start + token.len();
        }
    }
    if copied == 0 {
        text
    } else {
        replaced + text.get(copied..).unwrap_or_default()
    }
}

/// A mark for the end of a reply's text, as a string of `0` and `1`.
#[derive(Clone)]
pub(crate) struct TextMark(pub(super) String);

impl TextMark {
    /// Makes a random mark.
    pub(crate) fn new() -> Result<Self, GateError> {
        let bits = String::from_iter(
            wardkey_ledger::random()?
                .as_bytes()
                .map(|byte| format!("{byte:08b}")),
        );
        // A mark ends in a 1, so that a run of plain spaces is never taken for a mark.
        Ok(Self(format!("{bits:.0$}1", TEXT_MARK_BITS - 1)))
    }

    /// The characters to append to `text`.
    pub(crate) fn spell(&self, text: &str) -> String {
        let [zero, one] = if text.trim_start().starts_with(['{', '[', '`']) {
            AFTER_JSON
        } else {
            IN_PROSE
        };
        // A link runs to the next space, so a space must part it from the mark.
        let ends_in_link = text
            .rsplit(char::is_whitespace)
            .next()
            .is_some_and(has_pointer);
        let bits = self
            .0
            .chars()
            .map(|bit| if bit == '1' { one } else { zero });
        let mut spelled = String::new();
        if ends_in_link {
            spelled.push(' ');
        }
        spelled.extend(bits);
        spelled
    }

    /// Returns the marks in `text`, in order, and the text without them. A flattened history has
    /// several.
    pub(super) fn split_off(text: &str) -> (Vec<Self>, Cow<'_, str>) {
        // White space is a mark only at the end, since indented code has long runs of it.
        let at_end = text
            .len()
            .checked_sub(TEXT_MARK_BITS)
            .and_then(|start| text.split_at_checked(start));
        let (text, last) =
            match at_end.and_then(|(text, end)| Some((text, Self::read(end, AFTER_JSON)?))) {
                Some((text, mark)) => (text, Some(mark)),
                None => (text, None),
            };
        if !text.contains(IN_PROSE[1]) {
            return (Vec::from_iter(last), text.into());
        }
        let mut marks = Vec::new();
        let mut kept = String::new();
        let mut rest = text;
        while let Some((before, from_run)) =
            rest.find(IN_PROSE).and_then(|at| rest.split_at_checked(at))
        {
            rest = from_run.trim_start_matches(IN_PROSE);
            let run = from_run.strip_suffix(rest).unwrap_or_default();
            let start = run
                .len()
                .saturating_sub(TEXT_MARK_BITS * IN_PROSE[1].len_utf8());
            let (others, spelled) = run.split_at_checked(start).unwrap_or((run, ""));
            let mark = Self::read(spelled, IN_PROSE);
            kept.extend([before, if mark.is_some() { others } else { run }]);
            marks.extend(mark);
        }
        marks.extend(last);
        (marks, (kept + rest).into())
    }

    fn read(spelled: &str, [zero, one]: [char; 2]) -> Option<Self> {
        if !spelled.ends_with(one) || !spelled.contains(zero) {
            return None;
        }
        let bit = |character| {
            if character == one {
                Some('1')
            } else {
                (character == zero).then_some('0')
            }
        };
        spelled
            .chars()
            .map(bit)
            .collect::<Option<String>>()
            .filter(|bits| bits.len() == TEXT_MARK_BITS)
            .map(Self)
    }
}
