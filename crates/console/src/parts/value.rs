//! Shows JSON so that a person can read every character of it, and tell `"15"` from `15`.

use maud::{Markup, html};
use wardkey_evidence::Json;
use wardkey_evidence::json::Object;
use wardkey_policy::provenance::Basis;
use wardkey_query::Traced;

use super::text;

/// How many levels are shown as nested lists. Each takes width from the next, so what is deeper is
/// shown as JSON.
const MAX_LEVELS: usize = 4;
/// The shortest traced value that is looked for inside a longer text. A shorter one could be part
/// of any text by chance.
const MIN_PART_BYTES: usize = 6;

/// Shows the members of `object`. A member that has one of the `traced` values says where that
/// value came from.
pub(crate) fn members(object: &Object, traced: &[Traced]) -> Markup {
    members_at(1, object, traced)
}

pub(crate) fn value(json: &Json) -> Markup {
    value_at(1, json)
}

fn members_at(level: usize, object: &Object, traced: &[Traced]) -> Markup {
    html! {
        @if object.is_empty() { p.faint { "None" } }
        @else {
            dl.members {
                @for (key, member) in object.iter() {
                    @let found = Vec::from_iter(traced.iter().filter(|traced| is_in(traced, key, member)));
                    div.doubted[found.iter().any(|traced| !traced.is_vouched)] {
                        dt { (text(key)) }
                        dd { (value_at(level + 1, member)) @for traced in found { (origin(traced, member)) } }
                    }
                }
            }
        }
    }
}

fn value_at(level: usize, json: &Json) -> Markup {
    match json {
        Json::String(words) => html! { q.string { (text(words)) } },
        Json::Object(object) if !object.is_empty() && level <= MAX_LEVELS => {
            members_at(level, object, &[])
        }
        Json::Array(items) if !items.is_empty() && level <= MAX_LEVELS => {
            html! { ol.items { @for item in items { li { (value_at(level + 1, item)) } } } }
        }
        other => html! { span.literal { (text(&other.exact())) } },
    }
}

/// Whether the origin of `traced` is shown at this member. A value is traced once, where it first
/// stands, but a value that nobody vouches for is marked wherever else it stands too.
fn is_in(traced: &Traced, key: &str, member: &Json) -> bool {
    fn names(words: &str, value: &str) -> bool {
        words == value || value.len() >= MIN_PART_BYTES && words.contains(value)
    }
    fn has(json: &Json, value: &str) -> bool {
        match json {
            Json::String(words) => names(words, value),
            Json::Array(items) => items.iter().any(|item| has(item, value)),
            Json::Object(object) => object
                .iter()
                .any(|(key, member)| names(key, value) || has(member, value)),
            other => other.exact() == value,
        }
    }
    traced
        .argument
        .strip_prefix(key)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        || !traced.is_vouched && (names(key, &traced.value) || has(member, &traced.value))
}

fn origin(
    Traced {
        value,
        origin,
        is_vouched,
        ..
    }: &Traced,
    member: &Json,
) -> Markup {
    let said = match origin.basis {
        Basis::Untrusted => "came from untrusted text",
        Basis::Unknown => "has nothing to vouch for it",
        Basis::Site | Basis::Result | Basis::AddressBook if !is_vouched => {
            "did not come from the user, as this tool requires"
        }
        Basis::Result => "came from a trusted result",
        Basis::AddressBook => "is in the address book",
        Basis::Site => "is on a site that was named, and was read whole",
        Basis::Owned => "belongs to the end user",
        Basis::SystemPrompt => "came from the system prompt",
        Basis::User => "came from the user",
        Basis::Approved => "was allowed for this session",
    };
    html! {
        p.origin.good[*is_vouched].bad[!is_vouched] {
            @if *member == Json::from(value.as_str()) { "This " } @else { code { (text(value)) } " " }
            (said)
            @match &origin.source {
                Some(wardkey_policy::Source::Action { id, tool }) => { @if origin.basis == Basis::Untrusted || *is_vouched { ", in " } @else { ", but from " } a href={ "/actions/" (id) } { (text(tool)) } }
                Some(wardkey_policy::Source::History { tool: Some(tool) }) => { ", in a result of " (text(tool)) }
                _ => {}
            }
        }
    }
}
