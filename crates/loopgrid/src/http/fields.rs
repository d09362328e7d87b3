//! Reads a request's fields, and lists what is wrong with them as Core's framework does. Unknown
//! ones are ignored.

use std::ops::RangeInclusive;

use wardkey_evidence::event::PrivacyMode;
use wardkey_evidence::json::Object;
use wardkey_evidence::{Json, object};
use wardkey_ledger::Workspace;

use crate::{Error, Result};

const PRIVACY_MODES: [(&str, PrivacyMode); 3] = [
    ("full", PrivacyMode::Full),
    ("redacted", PrivacyMode::Redacted),
    ("proof_only", PrivacyMode::ProofOnly),
];

/// The fields of a body or a query. A method that reads a field gives `None`, or its default, if
/// the field is absent, null or wrong. A wrong field also makes [`Self::read`] refuse the request.
pub(super) struct Fields {
    place: &'static str,
    members: Object,
    faults: Vec<Object>,
}

/// What is wrong with a field: its code, a message, and the bound that it breaks.
struct Fault(&'static str, String, Option<Object>);

type Checked<T> = std::result::Result<T, Fault>;

fn wrong_type(code: &'static str, kind: &str) -> Fault {
    Fault(code, format!("this must be {kind}"), None)
}

impl Fields {
    pub(super) fn read<T>(
        place: &'static str,
        members: Object,
        read: impl FnOnce(&mut Self) -> T,
    ) -> Result<T> {
        let mut fields = Self {
            place,
            members,
            faults: Vec::new(),
        };
        let value = read(&mut fields);
        if fields.faults.is_empty() {
            Ok(value)
        } else {
            Err(Error::invalid(fields.faults))
        }
    }

    /// Notes a fault for each of the named fields that is absent or null.
    pub(super) fn require(&mut self, names: &[&str]) {
        for name in names {
            if self.given(name).is_none() {
                self.refuse(
                    name,
                    Fault("missing", "this field is required".to_owned(), None),
                    self.members.clone().into(),
                );
            }
        }
    }

    /// Reads a text whose number of characters is within `length`.
    pub(super) fn text(&mut self, name: &str, length: RangeInclusive<usize>) -> Option<String> {
        self.field(name, |value| text(value, &length))
    }

    pub(super) fn text_or(&mut self, name: &str, most: usize, default: &str) -> String {
        self.text(name, 0..=most)
            .unwrap_or_else(|| default.to_owned())
    }

    pub(super) fn object(&mut self, name: &str) -> Option<Object> {
        self.field(name, members)
    }

    pub(super) fn object_or_empty(&mut self, name: &str) -> Object {
        self.object(name).unwrap_or_default()
    }

    pub(super) fn objects(&mut self, name: &str) -> Vec<Object> {
        self.field(name, |value| list(value, usize::MAX, members))
            .unwrap_or_default()
    }

    /// Reads a list of at most `most` texts, each of at most `length` characters.
    pub(super) fn texts(&mut self, name: &str, most: usize, length: usize) -> Option<Vec<String>> {
        self.field(name, |value| {
            list(value, most, |item| text(item, &(0..=length)))
        })
    }

    /// Reads one of `words`, and returns the value that is paired with it.
    pub(super) fn choice<T: Copy>(&mut self, name: &str, words: &[(&str, T)]) -> Option<T> {
        self.field(name, |value| choice(value, words))
    }

    pub(super) fn choices<T: Copy>(&mut self, name: &str, words: &[(&str, T)]) -> Option<Vec<T>> {
        self.field(name, |value| {
            list(value, 4 * words.len(), |item| choice(item, words))
        })
    }

    pub(super) fn number(&mut self, name: &str) -> Option<f64> {
        self.field(name, |value| {
            number(value).ok_or_else(|| wrong_type("float_parsing", "a number"))
        })
    }

    pub(super) fn whole(&mut self, name: &str, range: RangeInclusive<u32>) -> Option<u32> {
        let (least, most) = range.into_inner();
        self.field(name, |value| {
            match number(value).filter(|number| number.fract() == 0.0) {
                None => Err(wrong_type("int_parsing", "a whole number")),
                Some(whole) if whole < least.into() => Err(Fault(
                    "greater_than_equal",
                    format!("this must be {least} or more"),
                    Some(object! { "ge": least }),
                )),
                Some(whole) if whole > most.into() => Err(Fault(
                    "less_than_equal",
                    format!("this must be {most} or less"),
                    Some(object! { "le": most }),
                )),
                Some(whole) => Ok(whole as u32),
            }
        })
    }

    pub(super) fn flag(&mut self, name: &str, default: bool) -> bool {
        let flag = |value: &Json| match value
            .as_str()
            .map_or_else(|| value.canonical(), str::to_ascii_lowercase)
            .as_str()
        {
            "true" | "1" | "yes" | "on" => Ok(true),
            "false" | "0" | "no" | "off" => Ok(false),
            _ => Err(wrong_type("bool_parsing", "true or false")),
        };
        self.field(name, flag).unwrap_or(default)
    }

    pub(super) fn workspace(&mut self) -> Workspace {
        let parse = |value: &Json| {
            let name = value
                .as_str()
                .ok_or_else(|| wrong_type("string_type", "a string"))?;
            name.parse()
                .map_err(|error: &str| Fault("value_error", error.to_owned(), None))
        };
        self.field("workspace_id", parse).unwrap_or_default()
    }

    pub(super) fn privacy_mode(&mut self) -> Option<PrivacyMode> {
        self.choice("privacy_mode", &PRIVACY_MODES)
    }

    pub(super) fn idempotency_key(&mut self) -> Option<String> {
        self.text("idempotency_key", 0..=160)
    }

    fn given(&self, name: &str) -> Option<&Json> {
        self.members.get(name).filter(|value| **value != Json::Null)
    }

    fn field<T>(&mut self, name: &str, check: impl FnOnce(&Json) -> Checked<T>) -> Option<T> {
        let value = self.given(name)?;
        match check(value) {
            Ok(checked) => Some(checked),
            Err(fault) => {
                let input = value.clone();
                self.refuse(name, fault, input);
                None
            }
        }
    }

    fn refuse(&mut self, name: &str, Fault(code, message, bound): Fault, input: Json) {
        let mut fault = object! { "type": code, "loc": Json::from_iter([self.place, name]), "msg": message, "input": input };
        if let Some(bound) = bound {
            fault = fault.with(object! { "ctx": bound });
        }
        self.faults.push(fault);
    }
}

fn text(value: &Json, length: &RangeInclusive<usize>) -> Checked<String> {
    let text = value
        .as_str()
        .ok_or_else(|| wrong_type("string_type", "a string"))?;
    let least = *length.start();
    let most = *length.end();
    match text.chars().count() {
        count if count < least => Err(Fault(
            "string_too_short",
            "this may not be empty".to_owned(),
            Some(object! { "min_length": least }),
        )),
        count if count > most => Err(Fault(
            "string_too_long",
            format!("this has at most {most} characters"),
            Some(object! { "max_length": most }),
        )),
        _ => Ok(text.to_owned()),
    }
}

fn members(value: &Json) -> Checked<Object> {
    value
        .as_object()
        .cloned()
        .ok_or_else(|| wrong_type("dict_type", "an object"))
}

fn list<T>(value: &Json, most: usize, item: impl FnMut(&Json) -> Checked<T>) -> Checked<Vec<T>> {
    match value {
        Json::Array(items) if items.len() <= most => items.iter().map(item).collect(),
        Json::Array(_) => Err(Fault(
            "too_long",
            format!("this has at most {most} items"),
            Some(object! { "max_length": most }),
        )),
        _ => Err(wrong_type("list_type", "an array")),
    }
}

fn choice<T: Copy>(value: &Json, words: &[(&str, T)]) -> Checked<T> {
    words
        .iter()
        .find(|(word, _)| value.as_str() == Some(word))
        .map(|(_, meaning)| *meaning)
        .ok_or_else(|| {
            let quoted =
                Vec::from_iter(words.iter().map(|(word, _)| format!("'{word}'"))).join(", ");
            let expected = quoted.rsplit_once(", ").map_or_else(
                || quoted.clone(),
                |(most, last)| format!("{most} or {last}"),
            );
            Fault(
                "literal_error",
                format!("this must be {expected}"),
                Some(object! { "expected": expected }),
            )
        })
}

/// Reads a finite number, or a string that spells one. A query has only strings, and Core takes a
/// string for a number in a body too.
fn number(value: &Json) -> Option<f64> {
    value
        .as_f64()
        .or_else(|| value.as_str()?.trim().parse().ok())
        .filter(|number| number.is_finite())
}
