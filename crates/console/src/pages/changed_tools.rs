//! The queue of changed tools, and the health of the MCP servers.

use axum::Json;
use axum::extract::Path;
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::Value;
use wardkey_evidence::Hash;
use wardkey_gate::Change;
use wardkey_policy::Permission;
use wardkey_policy::record::{Definition, Part};

use super::inbox::queue;
use crate::layout::{Page, fragment};
use crate::parts::{alert, difference, empty, text};
use crate::person::Person;
use crate::pulse::Pulse;

pub(super) async fn list(person: Person) -> Page {
    let is_operator = person.sees_to_tools();
    let mut pulse = Pulse::take(&person).await?;
    let (servers, changes) = if is_operator {
        person
            .console
            .doors
            .mcp
            .refresh_health(&person.caller)
            .await?
    } else {
        Default::default()
    };
    pulse.changes = changes.len();
    Ok(queue(
        &person,
        &pulse,
        "/tools",
        html! {
            div #cases.stack data-live="changes" { @for change in &changes { (card(&person, change, false)) } }
            @if is_operator {
                (empty("No change waits", html! {
                    "A tool of an MCP server that changes is out of service until somebody approves the difference here. "
                    "A server that is down is not looked at."
                }))
            } @else { (empty("Not yours to see", html! { "The people of the workspace " code { "default" } " see to changed tools, unless they are limited to some agents." })) }
            div #servers data-part { @if !servers.is_empty() {
                h2.section { "MCP servers" }
                div.card { table.list {
                    thead { tr { th { "Server" } th { "Tools in service" } th { "Status" } } }
                    tbody { @for server in &servers { tr {
                        th scope="row" { (server.name) }
                        td.faint { @match &server.cause { Some(cause) => (text(cause)), None => (server.tools.join(", ")) } }
                        td.end { span.badge.good[server.status == "up"].wait[server.status != "up"] { (server.status) } }
                    } } }
                } }
            } }
        },
    ))
}

fn card(
    person: &Person,
    Change {
        definition,
        pinned,
        offered,
    }: &Change,
    is_accepted: bool,
) -> Markup {
    let Definition {
        server,
        part,
        digest,
    } = definition;
    let (name, what) = match part {
        Part::Tool(tool) => (format!("{server}_{tool}"), "This tool is out of service."),
        Part::Instructions => (
            format!("{server}: instructions"),
            "All of this server's tools are out of service.",
        ),
        Part::Launch => (format!("{server}: launch"), "This server is not started."),
    };
    html! {
        article.card.case.answered[is_accepted] id=(card_id(digest)) tabindex="-1" data-version=(is_accepted)
            data-card=[(!is_accepted).then(|| format!("/tools/{digest}/card"))] {
            header {
                div { h2 { (text(&name)) } p.faint { @if is_accepted { "It is pinned as shown." } @else { (what) } } }
                div.marks { @if is_accepted { span.badge.good { "accepted" } } @else { span.badge.wait { @if pinned.is_some() { "changed" } @else { "new" } } } }
            }
            div.body { (difference(&pinned.as_deref().map(outline).unwrap_or_default(), &outline(offered), None)) }
            @if is_accepted { footer { p { "Accepted by " strong { (text(person.name())) } } } }
            @else if person.may(Permission::ApproveTools) {
                footer { form.answer data-post="/tools" {
                    p.faint { "A model reads every word of this. Accept it only if you expected the change." }
                    button.primary name="digest" value=(digest) { "Accept the change" }
                    (alert())
                } }
            }
        }
    }
}

fn card_id(digest: &Hash) -> String {
    format!("change-{digest}")
}

/// A definition's JSON with a line for each value, and a text's own lines indented under its name.
fn outline(json: &str) -> String {
    fn write(lines: &mut String, path: &str, value: &Value) {
        let under = |name: &str| {
            if path.is_empty() {
                name.to_owned()
            } else {
                format!("{path}.{name}")
            }
        };
        match value {
            Value::Object(members) if !members.is_empty() => {
                for (name, member) in members {
                    let is_plain = name
                        .chars()
                        .all(|c| c.is_alphanumeric() || "_$-".contains(c));
                    write(
                        lines,
                        &under(&if is_plain {
                            name.clone()
                        } else {
                            Value::from(name.as_str()).to_string()
                        }),
                        member,
                    );
                }
            }
            Value::Array(items) if items.iter().any(Value::is_object) => {
                for (at, item) in items.iter().enumerate() {
                    write(lines, &format!("{path}[{at}]"), item);
                }
            }
            Value::String(words) if path.is_empty() => *lines += &format!("{words}\n"),
            Value::String(words) => {
                *lines += &format!("{path}: \"{}\"\n", words.replace('\n', "\n    "))
            }
            other => *lines += &format!("{path}: {other}\n"),
        }
    }
    let Ok(value) = serde_json::from_str(json) else {
        return json.to_owned();
    };
    let mut lines = String::new();
    write(&mut lines, "", &value);
    lines
}

/// The form that accepts a changed tool.
#[derive(Deserialize)]
pub(super) struct Accepted {
    digest: String,
}

pub(super) async fn accept(person: Person, Json(Accepted { digest }): Json<Accepted>) -> Page {
    let accepted = person
        .console
        .doors
        .mcp
        .approve(&person.caller, vec![digest])
        .await?;
    Ok(fragment(
        html! { @for change in &accepted { (card(&person, change, true)) } },
    ))
}

/// The card for a change that has left the queue while it was on the page.
pub(super) async fn outcome(_: Person, Path(digest): Path<Hash>) -> Page {
    Ok(fragment(html! {
        article.card.case.answered id=(card_id(&digest)) tabindex="-1" data-version="gone" {
            footer { p { "This change no longer waits: somebody has accepted it, or its server has changed again." } }
        }
    }))
}
