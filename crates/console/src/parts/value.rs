//! Shows JSON so that a person can read every character of it, and tell `"15"` from `15`.

use maud::{Markup, html};
use wardkey_evidence::Json;
use wardkey_evidence::json::Object;
use wardkey_gate::Traced;
use wardkey_policy::provenance::Basis;

use super::text;

/// A member that has one of the `traced` values says where that came from.
pub(crate) fn members(object: &Object, traced: &[Traced]) -> Markup {
    html! {
        @if object.is_empty() { p.faint { "None" } }
        @else {
            dl.members {
                @for (key, member) in object.iter() {
                    @let is_inside = |own: &&Traced| own.argument.strip_prefix(key).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
                    @let own = Vec::from_iter(traced.iter().filter(is_inside));
                    div.doubted[own.iter().any(|own| own.origin.basis <= Basis::Untrusted)] {
                        dt { (text(key)) }
                        dd { (value(member)) @for traced in own { (origin(traced, member)) } }
                    }
                }
            }
        }
    }
}

pub(crate) fn value(json: &Json) -> Markup {
    match json {
        Json::String(words) => html! { q.string { (text(words)) } },
        Json::Object(object) if !object.is_empty() => members(object, &[]),
        Json::Array(items) if !items.is_empty() => {
            html! { ol.items { @for item in items { li { (value(item)) } } } }
        }
        other => html! { span.literal { (other.exact()) } },
    }
}

fn origin(Traced { value, origin, .. }: &Traced, member: &Json) -> Markup {
    let (tone, said) = match origin.basis {
        Basis::Untrusted => ("bad", "came from untrusted text"),
        Basis::Unknown => ("bad", "was given by nobody: the model chose it"),
        Basis::Result => ("good", "came from a trusted result"),
        Basis::AddressBook => ("good", "is in the address book"),
        Basis::User => ("good", "came from the user"),
    };
    html! {
        p class={ "origin " (tone) } {
            @if *member == Json::from(value.as_str()) { "This " } @else { code { (text(value)) } " " }
            (said)
            @match &origin.source {
                Some(wardkey_policy::Source::Action { id, tool }) => { ", in " a href={ "/actions/" (id) } { (text(tool)) } }
                Some(wardkey_policy::Source::History { tool: Some(tool) }) => { ", in a result of " (text(tool)) }
                _ => {}
            }
        }
    }
}
