//! The values in a call that point somewhere.

use wardkey_evidence::Json;
use wardkey_evidence::json::Object;

use super::leaves::is_data;
use super::links;
use super::unchecked::{self, Unchecked};

/// The most targets and links that are traced. A call with more is held.
pub(crate) const MAX_REFERENCES: usize = 100;

/// A target or a link in a call's arguments, or an argument that cannot be checked.
pub(crate) struct Reference {
    pub(crate) argument: String,
    /// The other arguments in which the value is a target too.
    other_arguments: Vec<String>,
    pub(crate) value: String,
    pub(crate) is_target: bool,
    /// Present if nothing can vouch for the argument. The reference then has no value.
    pub(crate) unchecked: Option<Unchecked>,
}

impl Reference {
    /// Each argument that the value must be vouched for in. A number may be an id for only one.
    pub(crate) fn arguments(&self) -> impl Iterator<Item = &str> {
        [&self.argument]
            .into_iter()
            .chain(&self.other_arguments)
            .map(String::as_str)
    }
}

/// The distinct values under `targets`, then the addresses anywhere else, and then the arguments
/// that cannot be checked. It stops at one more than [`MAX_REFERENCES`].
pub(crate) fn references(arguments: &Object, targets: &[String]) -> Vec<Reference> {
    let mut found = Vec::<Reference>::new();
    for wants_targets in [true, false] {
        let mut note = |argument: &str, value: &str| {
            if found.len() > MAX_REFERENCES {
                return;
            }
            let argument = format!("{argument:.128}");
            match found.iter_mut().find(|known| known.value == value) {
                Some(known) => {
                    let has_room = known.other_arguments.len() < MAX_REFERENCES;
                    if wants_targets && has_room && known.arguments().all(|other| other != argument)
                    {
                        known.other_arguments.push(argument);
                    }
                }
                None => found.push(Reference {
                    argument,
                    other_arguments: Vec::new(),
                    value: value.to_owned(),
                    is_target: wants_targets,
                    unchecked: None,
                }),
            }
        };
        let mut visit = |path: &str, text: &str, is_target: bool| match (wants_targets, is_target) {
            (true, true) => {
                for value in recipients(text) {
                    note(path, value);
                }
            }
            (false, false) => links::find(text, &mut |link| note(path, link)),
            _ => {}
        };
        members(arguments, &mut String::new(), targets, false, &mut visit);
    }
    // These come last and count as no targets, because a replay compares the number of targets with
    // that of the recorded origins.
    unchecked::find(arguments, targets, &mut |argument, why| {
        if found.len() <= MAX_REFERENCES {
            found.push(Reference {
                argument: format!("{argument:.128}"),
                other_arguments: Vec::new(),
                value: String::new(),
                is_target: false,
                unchecked: Some(why),
            });
        }
    });
    found
}

/// A visitor, which gets a text's path, the text, and whether it is a target.
type Visit<'a> = &'a mut dyn FnMut(&str, &str, bool);

fn members(
    object: &Object,
    path: &mut String,
    targets: &[String],
    is_target: bool,
    visit: Visit<'_>,
) {
    for (key, member) in object.iter() {
        let length = path.len();
        path.extend([if length == 0 { "" } else { "." }, key]);
        if is_target && (is_data(key) || matches!(member, Json::Bool(true))) {
            visit(path, key, true);
        } else if key.contains(['/', '@']) {
            // A key can carry a link as well as a value can. A column's name often only looks like
            // one.
            visit(path, key, false);
        }
        value(
            member,
            path,
            targets,
            is_target || targets.contains(path),
            visit,
        );
        path.truncate(length);
    }
}

fn value(json: &Json, path: &mut String, targets: &[String], is_target: bool, visit: Visit<'_>) {
    match json {
        Json::String(text) if !text.is_empty() => visit(path, text, is_target),
        Json::Number(_) if is_target => visit(path, &json.exact(), true),
        Json::Array(items) => {
            for item in items {
                value(item, path, targets, is_target, visit);
            }
        }
        Json::Object(object) => members(object, path, targets, is_target, visit),
        _ => {}
    }
}

/// The value itself, or each address if it is a list of them in one string.
pub(super) fn recipients(value: &str) -> Vec<&str> {
    let addresses: Option<Vec<&str>> = value.split([',', ';']).map(mailbox).collect();
    addresses.unwrap_or_else(|| vec![value])
}

/// The address in `ada@example.com` or `Ada L. <ada@example.com>`.
fn mailbox(text: &str) -> Option<&str> {
    let text = text.trim_matches(' ');
    let (name, address) = text
        .strip_suffix('>')
        .and_then(|text| text.split_once('<'))
        .unwrap_or(("", text));
    let is_name = name
        .split(". ")
        .flat_map(str::chars)
        .all(|c| c.is_alphabetic() || " '\"-".contains(c));
    links::mail_domain(address)
        .filter(|_| is_name)
        .map(|_| address)
}
