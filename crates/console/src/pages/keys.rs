//! People's accounts and programs' keys.

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use maud::{Markup, html};
use serde::Deserialize;
use wardkey_evidence::Timestamp;
use wardkey_gate::{Invitation, Key};
use wardkey_policy::{Permission, Role};

use crate::fault::Result;
use crate::layout::{Page, Section, fragment};
use crate::parts::{alert, empty, heading, text, time};
use crate::person::Person;

pub(super) async fn list(person: Person) -> Page {
    let (keys, invitations) = if person.may(Permission::Audit) {
        let gate = person.gate();
        (
            gate.for_admins().keys(&person.caller).await?,
            gate.for_people().invitations(&person.caller).await?,
        )
    } else {
        Default::default()
    };
    let (people, programs): (Vec<_>, Vec<_>) = keys.iter().partition(|key| key.account.is_some());
    person.page(Section::Keys, "Keys", html! {
        (heading("Keys", "People sign in with passkeys. Agents and other programs have secret keys."))
        @if !person.may(Permission::Audit) {
            (empty("The keys are for an admin, or an auditor of all agents", html! { "Yours is on " a href="/account" { "your account's page" } "." }))
        } @else {
            div.stack { (section(&person, "People", &people, true)) (invited(&person, &invitations)) (section(&person, "Programs", &programs, false)) }
        }
    }).await
}

fn section(person: &Person, title: &str, keys: &[&Key], is_people: bool) -> Markup {
    let may_change = person.may(Permission::Administer);
    let shown = if is_people { "invitation" } else { "secret" };
    html! { section.card {
        h2.inset { (title) }
        table.list id={ (shown) "-list" } data-part {
            thead { tr { th { "Name" } th { "Role" } th { "Made" } th { "Last used" } th.wide { @if is_people { "Passkey" } @else { "Id" } } th { span.unseen { "Revoke" } } } }
            tbody { @for key in keys { tr {
                th scope="row" { (text(&key.name)) }
                td { (key.role) (limits(key)) }
                td.faint { (time(key.created_at)) }
                td.faint { @match key.last_used_at { Some(at) => { span.narrow { "used " } (time(at)) }, None => "no use on record" } }
                td.wide { code { @match &key.account { Some(account) => { (format!("{:.16}", account.passkey.fingerprint())) "…" }, None => (key.id) } } }
                td.end { @if may_change && key.id != person.caller.key().id {
                    form data-post={ "/keys/" (key.id) "/revoke" } data-confirm=(revocation(key, keys)) {
                        button.small { "Revoke" span.unseen { " " (text(&key.name)) } } (alert())
                    }
                } }
            } } }
        }
        @if may_change { footer {
            form.answer data-post="/keys" data-into=(shown) data-once {
                input name="name" required maxlength="128" autocomplete="off" aria-label={ "Name, for " (title) } placeholder="Name";
                select name="role" aria-label={ "Role, for " (title) } {
                    @for role in Role::ALL.iter().filter(|role| !is_people || role.is_for_people()) { option { (role) } }
                }
                button.primary name="kind" value=(shown) { @if is_people { "Invite" } @else { "Make a key" } }
                (alert())
            }
            div id=(shown) aria-live="polite" {}
        } }
    } }
}

/// What narrows a key's role, and who opens the key.
fn limits(key: &Key) -> Markup {
    html! {
        @if let Some(agents) = &key.agents { " " span.faint.line { "only for " (text(&Vec::from_iter(agents.iter().cloned()).join(", "))) } }
        @if let Some(end) = key.expires_at { " " span.faint.line { "until " (time(end)) } }
        @if let Some(identity) = &key.identity { " " span.faint.line { "known as " (text(&identity.subject)) " at " (text(&identity.issuer)) } }
    }
}

/// The question before a revocation. `listed` has the keys of the same kind.
fn revocation(key: &Key, listed: &[&Key]) -> String {
    let Key {
        id,
        name,
        role,
        created_at,
        account,
        ..
    } = key;
    let kind = if account.is_some() { "account" } else { "key" };
    let others = match listed
        .iter()
        .filter(|other| other.name == *name && other.id != *id)
        .count()
    {
        0 => String::new(),
        count => format!(" The name has {count} more, which will still work."),
    };
    let invitations = if *role == Role::Agent {
        ""
    } else {
        " Open invitations for that name, and those that it made, end too."
    };
    format!(
        "Revoke the {role} {kind} of {name} from {}, for good?{others}{invitations}",
        created_at.readable()
    )
}

fn invited(person: &Person, invitations: &[(Invitation, Timestamp)]) -> Markup {
    html! { section #invitations.card data-part {
        h2.inset { "Open invitations" }
        @if invitations.is_empty() { p.faint.inset { "There are none." } } @else { table.list {
            thead { tr { th { "Name" } th { "Role" } th { "Invited by" } th { "Expires" } th { span.unseen { "End" } } } }
            tbody { @for (invitation, end) in invitations {
                @let name = invitation.name.as_deref().unwrap_or("the first admin");
                tr {
                    th scope="row" { (text(name)) }
                    td { (invitation.role) }
                    td.faint { span.narrow { "by " } (text(&invitation.by.id)) }
                    td.faint { span.narrow { "until " } (time(*end)) }
                    td.end { @if person.may(Permission::Administer) {
                        form data-post={ "/invitations/" (invitation.id()) "/end" } data-confirm={ "End the invitation for " (name) " as " (invitation.role) "? Its link will no longer work." } {
                            button.small { "End" span.unseen { " the invitation for " (text(name)) } } (alert())
                        }
                    } }
                }
            } }
        } }
    } }
}

pub(super) async fn end_invitation(person: Person, Path(id): Path<String>) -> Result<StatusCode> {
    person
        .gate()
        .for_people()
        .end_invitation(&person.caller, &id)
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The form that asks for an invitation or a secret key.
#[derive(Deserialize)]
pub(super) struct Wanted {
    name: String,
    role: Role,
    kind: Kind,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Invitation,
    Secret,
}

pub(super) async fn create(
    person: Person,
    Json(Wanted { name, role, kind }): Json<Wanted>,
) -> Page {
    let gate = person.gate();
    let name = name.trim().to_owned();
    let holder = html! { strong { (text(&name)) } ", " (role) ": " };
    let (hint, secret) = match kind {
        Kind::Invitation => {
            let token = gate.for_people().invite(&person.caller, name, role).await?;
            (
                "Send them this link. It works once, within a week.",
                person.console.site.invitation_link(token.expose()),
            )
        }
        Kind::Secret => (
            "Copy the key now. It is not shown again.",
            gate.for_admins()
                .create_key(&person.caller, name, role)
                .await?
                .1
                .expose()
                .to_owned(),
        ),
    };
    Ok(fragment(
        html! { p { (holder) (hint) } (copyable(&secret)) },
    ))
}

pub(super) async fn revoke(person: Person, Path(id): Path<String>) -> Result<StatusCode> {
    person
        .gate()
        .for_admins()
        .revoke_key(&person.caller, id)
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn account(person: Person) -> Page {
    let key = person.caller.key();
    person.page(Section::Keys, "Your account", html! {
        header.top { h1 { (text(&key.name)) } p { (key.role) " in the workspace " (person.caller.workspace()) (limits(key)) } }
        div.stack {
            @if let Some(account) = &key.account { section.card.padded {
                h2 { "Your passkey" }
                p { "Give this line to your auditor yourself, and not by way of the server. With it, " code { "wardkey verify --reviewers" } " accepts only approvals that this passkey signed." }
                (copyable(&format!("{} {}", account.passkey.fingerprint(), key.name)))
                @if key.identity.is_some() { p.faint { "If you lose it, an admin revokes this account and invites your name, and you sign in again." } }
                @else { p.faint { "For another device, ask an admin for a second invitation under the same name." } }
            } }
            form data-post="/sign-out" { button { "Sign out" } (alert()) }
        }
    }).await
}

fn copyable(words: &str) -> Markup {
    html! { p.copyable { code { (words) } button.small type="button" data-copy { "Copy" } } }
}
