//! Joining by invitation, and signing in and out.

use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse};
use maud::html;
use serde::Deserialize;
use serde_json::{Value, json};
use wardkey_evidence::passkey::{ALGORITHMS, Assertion, Bytes, Ceremony, Passkey};
use wardkey_gate::{Invitation, Secret, SignInChallenge};
use wardkey_policy::record::Enrolment;

use super::company::Destination;
use crate::attempts::Attempt;
use crate::cookies::SIGN_IN;
use crate::fault::{Fault, Result};
use crate::layout::bare;
use crate::parts::{alert, link};
use crate::person::Person;
use crate::{Console, Shared};

pub(super) async fn sign_in_page(
    State(console): Shared,
    Query(Destination { next }): Query<Destination>,
) -> Html<String> {
    let has_company = console
        .doors
        .identity
        .provider()
        .is_some_and(|provider| provider.admits_people());
    bare(
        "Sign in",
        html! {
            @if let Some(obstacle) = console.site.obstacle() { p.banner { (obstacle) } }
            @if has_company { a.button.primary autofocus href=(link("/sign-in/company", [("next", next)])) { "Sign in with your company" } }
            form data-flow="signIn" { button.primary[!has_company] autofocus[!has_company] { "Sign in with a passkey" } (alert()) }
            @if has_company { p.faint { "A passkey alone is for somebody whom an admin has invited." } }
            @else { p.faint { "No account yet? An admin can invite you, here or with " code { "wardkey invite" } "." } }
        },
    )
}

fn only_company() -> Fault {
    Fault::new(
        StatusCode::FORBIDDEN,
        "this console admits only people who sign in with their company; go to the sign-in page, and do that",
    )
}

/// The invitation that `token` stands for, if its account could sign in.
async fn usable_invitation(console: &Console, token: &str) -> Result<Invitation> {
    let invitation = console.doors.gate.for_people().invitation(token).await?;
    let is_excluded = Secret::parse(token)
        .is_some_and(|token| console.excludes_invited_accounts(token.workspace()));
    if is_excluded && invitation.identity.is_none() {
        return Err(only_company());
    }
    Ok(invitation)
}

pub(super) async fn join_page(State(console): Shared) -> Html<String> {
    bare(
        "Create your account",
        html! {
            @if let Some(obstacle) = console.site.obstacle() { p.banner { (obstacle) } }
            form data-flow="join" {
                fieldset hidden {
                    p { "You will join as " strong #role {} ". A passkey signs each action that you approve." }
                    label { "Your name, as the record will show it" input name="name" required maxlength="128" autocomplete="username"; }
                    button.primary { "Create a passkey" }
                }
                (alert())
            }
        },
    )
}

#[derive(Deserialize)]
pub(super) struct Token {
    token: String,
}

pub(super) async fn invitation(
    State(console): Shared,
    attempt: Attempt,
    Json(Token { token }): Json<Token>,
) -> Result<Json<Value>> {
    let invitation = usable_invitation(&console, &token).await?;
    attempt.succeeded();
    Ok(Json(json!({
        "name": invitation.name,
        "role": invitation.role,
        "handle": invitation.handle,
        "challenge": invitation.challenge(),
        "site": console.site.host,
        "algorithms": ALGORITHMS,
    })))
}

#[derive(Deserialize)]
pub(super) struct Joining {
    token: String,
    name: String,
    credential: Bytes,
    algorithm: i32,
    public_key: Bytes,
    ceremony: Ceremony,
}

pub(super) async fn join(
    State(console): Shared,
    attempt: Attempt,
    Json(joining): Json<Joining>,
) -> Result<impl IntoResponse> {
    let Joining {
        token,
        name,
        credential,
        algorithm,
        public_key,
        ceremony,
    } = joining;
    ceremony.check_origin(&console.site.origin)?;
    usable_invitation(&console, &token).await?;
    let passkey = Passkey {
        site: console.site.host.clone(),
        credential,
        algorithm,
        public_key,
    };
    let signed_in = console
        .doors
        .gate
        .for_people()
        .accept_invitation(
            &token,
            name.trim().to_owned(),
            Enrolment { passkey, ceremony },
        )
        .await?;
    attempt.succeeded();
    Ok((StatusCode::NO_CONTENT, [SIGN_IN.set(signed_in.expose())]))
}

pub(super) async fn begin_sign_in(State(console): Shared, attempt: Attempt) -> Result<Json<Value>> {
    let (pending, challenge) = console.doors.gate.for_people().begin_sign_in().await?;
    attempt.succeeded();
    Ok(Json(
        json!({ "knock": pending, "challenge": challenge, "site": console.site.host }),
    ))
}

#[derive(Deserialize)]
pub(super) struct SigningIn {
    knock: SignInChallenge,
    handle: String,
    assertion: Assertion,
}

pub(super) async fn sign_in(
    State(console): Shared,
    attempt: Attempt,
    Json(signing): Json<SigningIn>,
) -> Result<impl IntoResponse> {
    let SigningIn {
        knock,
        handle,
        assertion,
    } = signing;
    assertion.ceremony.check_origin(&console.site.origin)?;
    let signed_in = console
        .doors
        .gate
        .for_people()
        .sign_in(&handle, knock, &assertion)
        .await?;
    if console.excludes_invited_accounts(signed_in.workspace()) {
        return Err(only_company());
    }
    attempt.succeeded();
    Ok((StatusCode::NO_CONTENT, [SIGN_IN.set(signed_in.expose())]))
}

pub(super) async fn sign_out(person: Person) -> Result<impl IntoResponse> {
    person
        .gate()
        .for_people()
        .sign_out(&person.caller, &person.token)
        .await?;
    Ok((StatusCode::NO_CONTENT, [SIGN_IN.remove()]))
}
