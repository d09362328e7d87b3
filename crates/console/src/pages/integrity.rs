//! The ledger's health, and the check of its whole chain.

use axum::response::Response;
use futures_util::stream;
use maud::{Markup, html};
use wardkey_policy::Permission;
use wardkey_query::{ChainCheck, GateQueries};

use crate::fault::{Fault, Result};
use crate::layout::pieces;
use crate::parts::{alert, number, text, time};
use crate::person::Person;

pub(super) async fn card(person: &Person) -> Result<Markup> {
    let health = person.gate().queries().health(&person.caller).await?;
    Ok(html! { section.card.padded {
        h2 { "Ledger " @if health.fault.is_some() { span.badge.bad { "damaged" } } }
        dl.facts {
            dt { "Events" } dd { (number(health.events)) }
            dt { "Latest" } dd { (time(health.last_at)) }
            dt { "The newest " (health.checked) } dd { @match &health.fault { Some(fault) => (text(fault)), None => "Signed, and in one chain" } }
            @if health.checked < health.events { dt { "The others" } dd { "Not checked on this page" } }
            dt { "Signing key" } dd { code { (person.gate().public_key().id()) } }
        }
        @if person.may(Permission::Audit) {
            form.fields data-post="/integrity" data-into="checked" { button { "Check every event" } (alert()) }
            div #checked data-latest aria-live="polite" {}
        }
        details { summary { "Checkpoint" } pre { (health.checkpoint) } }
        p.faint { "These are the server's own checks. Keep a checkpoint elsewhere: with it, " code { "wardkey audit" } " also replays every verdict, and shows a rewritten past." }
    } })
}

/// Checks the whole chain, and streams how far that has got.
pub(super) async fn check(person: Person) -> Result<Response> {
    person.caller.require(Permission::Audit)?;
    Ok(pieces(stream::unfold(
        (person, Some(ChainCheck::default())),
        async |(person, check)| {
            let (piece, next) = match person
                .gate()
                .queries()
                .check_chain(&person.caller, check?)
                .await
            {
                Ok(check) => (
                    progress(&check),
                    Some(check).filter(|check| !check.is_over()),
                ),
                Err(error) => (
                    html! { p.banner { "The check broke off. " (text(&Fault::from(error).message)) } },
                    None,
                ),
            };
            Some((piece, (person, next)))
        },
    )))
}

fn progress(check: &ChainCheck) -> Markup {
    html! { @match &check.fault {
        Some(fault) => p.banner { strong { "The ledger is damaged" } " at " (text(fault)) ". Halt it, and restore a backup." },
        None if check.is_over() => p { "All " (number(check.events)) " events are signed and in one chain, and each stored payload is the one that was signed." },
        None => p.faint { "Checked " (number(check.checked)) " of " (number(check.events)) " so far." },
    } }
}
