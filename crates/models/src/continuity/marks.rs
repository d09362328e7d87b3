//! The unguessable marks that the gateway puts into replies, and by which it knows them when they come back.
//!
//! A call's id is one. A reply that has only text gets invisible characters, and only while a call is held.

use std::borrow::Cow;
use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use wardkey_evidence::Hash;
use wardkey_gate::{GateError, SessionValue};

use super::letters::has_pointer;
use super::withheld::Withheld;

/// With its digits, a call's id keeps within the 40 characters that OpenAI accepts.
const CALL_PREFIX: &str = "call_wk";
/// Follows an id of the provider's that another reply has had.
const RENAMED_PREFIX: &str = "_wkid";
const DIGITS: usize = 32;
/// Characters of no width, which no language's `trim` removes.
const IN_PROSE: [char; 2] = ['\u{200B}', '\u{2060}'];
/// JSON may end in white space, and in nothing else.
const AFTER_JSON: [char; 2] = [' ', '\t'];
const TEXT_MARK_BITS: usize = 96;

/// Where a mark was made.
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
    pub(super) fn key(token: &str) -> String {
        format!("mark/{token}")
    }

    /// A provider's compaction serves as a mark too, unless two sessions were given the same one.
    pub(super) fn memo(&self, token: &str) -> SessionValue {
        SessionValue::merged(
            Self::key(token),
            serde_json::to_string(self).unwrap_or_default(),
            unless_shared,
        )
    }
}

/// Merges two memos that each have a `session`. If those differ, the result cannot be read, and so proves nothing.
pub(crate) fn unless_shared(stored: &str, new: &str) -> String {
    #[derive(Deserialize)]
    struct Owned {
        session: String,
    }
    let session = |json| {
        serde_json::from_str::<Owned>(json)
            .ok()
            .map(|owned| owned.session)
    };
    if session(stored) == session(new) {
        new.to_owned()
    } else {
        String::new()
    }
}

pub(crate) fn new_call_id() -> Result<String, GateError> {
    Ok(format!(
        "{CALL_PREFIX}{:.DIGITS$}",
        wardkey_ledger::random()?
    ))
}

/// An id that is unique, and that stands for the provider's `id`.
pub(crate) fn renamed(id: &str) -> Result<String, GateError> {
    Ok(format!(
        "{id}{RENAMED_PREFIX}{:.DIGITS$}",
        wardkey_ledger::random()?
    ))
}

/// `text` with the provider's own id in the place of each that is [`renamed`].
pub(super) fn provider_item_id(text: String) -> String {
    replace(text, RENAMED_PREFIX, |_| Some(String::new()))
}

/// Each call id of ours that `text` holds, wherever it stands.
pub(super) fn call_ids(text: &str) -> impl Iterator<Item = &str> {
    tokens(text, CALL_PREFIX).map(|(_, id)| id)
}

/// The JSON of a request, with the provider's own ids in place of ours.
pub(super) fn with_provider_ids(json: String, provider_ids: &HashMap<String, String>) -> String {
    replace(provider_item_id(json), CALL_PREFIX, |id| {
        let quoted = serde_json::to_string(provider_ids.get(id)?).ok()?;
        Some(quoted.strip_prefix('"')?.strip_suffix('"')?.to_owned())
    })
}

fn tokens<'a>(text: &'a str, prefix: &'static str) -> impl Iterator<Item = (usize, &'a str)> {
    text.match_indices(prefix).filter_map(|(start, _)| {
        let token = text.get(start..start + prefix.len() + DIGITS)?;
        token
            .bytes()
            .skip(prefix.len())
            .all(|byte| byte.is_ascii_hexdigit())
            .then_some((start, token))
    })
}

fn replace(text: String, prefix: &'static str, other: impl Fn(&str) -> Option<String>) -> String {
    let (mut replaced, mut copied) = (String::new(), 0);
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
    pub(crate) fn new() -> Result<Self, GateError> {
        let bits = String::from_iter(
            wardkey_ledger::random()?
                .as_bytes()
                .map(|byte| format!("{byte:08b}")),
        );
        // It ends in a 1, so that plain spaces are never taken for one.
        Ok(Self(format!("{bits:.0$}1", TEXT_MARK_BITS - 1)))
    }

    /// The characters to append to `text`.
    pub(crate) fn spell(&self, text: &str) -> String {
        let [zero, one] = if text.trim_start().starts_with(['{', '[', '`']) {
            AFTER_JSON
        } else {
            IN_PROSE
        };
        // A link runs to the next space.
        let ends_in_link = text
            .rsplit(char::is_whitespace)
            .next()
            .is_some_and(has_pointer);
        let bits = self
            .0
            .chars()
            .map(|bit| if bit == '1' { one } else { zero });
        ends_in_link
            .then_some(' ')
            .into_iter()
            .chain(bits)
            .collect()
    }

    /// The marks in `text`, in order, and the text without them. A flattened history has several.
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
        let (mut marks, mut kept, mut rest) = (Vec::new(), String::new(), text);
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
        let bit = |own| {
            if own == one {
                Some('1')
            } else {
                (own == zero).then_some('0')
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
