//! The halt switch, with the halts in force and the latest ones.

use axum::Json;
use axum::http::StatusCode;
use maud::{Markup, html};
use serde::Deserialize;
use wardkey_evidence::visible;
use wardkey_gate::Halt;
use wardkey_policy::Permission;
use wardkey_policy::record::Notice;
use wardkey_query::{Change, ChangeKind, GateQueries};

use crate::fault::Result;
use crate::parts::{alert, prose, text, time};
use crate::person::Person;

const ALL: &str = "every agent";

pub(super) async fn card(person: &Person) -> Result<Markup> {
    let halts = person.gate().for_people().halts(&person.caller).await?;
    let past = if person.may(Permission::ReadAll) {
        person
            .gate()
            .queries()
            .changes(&person.caller, ChangeKind::Halt)
            .await?
    } else {
        Vec::new()
    };
    Ok(html! { section #halts.card.padded {
        h2 { "Halt " @if halts.is_empty() { span.badge.plain { "off" } } @else { span.badge.bad { "halted" } } }
        p.faint { "During a halt every call is denied. A reviewer can start one, and only an admin can lift it." }
        @for Halt { agent, by, since, is_rollback, reason, .. } in &halts {
            @let whom = agent.as_deref().unwrap_or(ALL);
            @let why = reason.as_ref().map(|reason| format!("\n\n{by} halted it: {}", visible(reason))).unwrap_or_default();
            @if *is_rollback { p { (prose(Halt::ROLLBACK_REMEDY)) } }
            form.row data-post="/halts" data-confirm={ "Lift the halt of " (whom) "?" (why) } {
                input type="hidden" name="agent" value=[agent];
                p {
                    strong { (text(agent.as_deref().unwrap_or("Every agent"))) }
                    span.faint.line { "by " (text(by)) " · " (time(*since)) }
                    @if let Some(reason) = reason { span.line { (text(reason)) } }
                }
                @if person.may(Permission::Administer) { button name="lift" value="yes" { "Lift" } }
                (alert())
            }
        }
        @if person.may(Permission::Halt) {
            form.fields data-post="/halts" data-confirm="Deny every call of {} from now on?" data-confirm-field="agent" data-confirm-blank=(ALL) {
                @match &person.caller.key().agents {
                    Some(agents) => label { "Agent" select name="agent" { @for agent in agents { option { (agent) } } } },
                    None => label { "Agent " span.faint { "(leave empty for all)" } input name="agent" autocomplete="off"; },
                }
                label { "Reason" input name="reason" maxlength="1000" autocomplete="off"; }
                button.danger { "Halt now" }
                (alert())
            }
        }
        @if !past.is_empty() { details open { summary { "The latest halts" } ol.history { @for change in &past { (entry(change)) } } } }
    } })
}

fn entry(
    Change {
        notice,
        by,
        at,
        reason,
    }: &Change,
) -> Markup {
    let (did, agent) = match notice {
        Notice::HaltStarted { agent } => (" halted ", agent),
        Notice::HaltLifted { agent } => (" lifted the halt of ", agent),
        _ => return html! {},
    };
    html! { li {
        (text(by)) (did) (text(agent.as_deref().unwrap_or(ALL))) @if let Some(reason) = reason { ": " (text(reason)) }
        span.faint { (time(*at)) }
    } }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Switch {
    agent: String,
    reason: String,
    lift: Option<String>,
}

/// Starts or lifts a halt, of one agent or of all.
pub(super) async fn switch(
    person: Person,
    Json(Switch {
        agent,
        reason,
        lift,
    }): Json<Switch>,
) -> Result<StatusCode> {
    let agent = Some(agent.trim().to_owned()).filter(|agent| !agent.is_empty());
    let people = person.gate().for_people();
    if lift.is_some() {
        people.lift_halt(&person.caller, agent, reason).await?;
    } else {
        people.halt(&person.caller, agent, reason).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}
