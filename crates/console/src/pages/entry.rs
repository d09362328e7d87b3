//! Joining by invitation, and signing in and out.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse};
use maud::html;
use serde::Deserialize;
use serde_json::{Value, json};
use wardkey_evidence::passkey::{ALGORITHMS, Assertion, Bytes, Ceremony, Passkey};
use wardkey_gate::SignInChallenge;
use wardkey_policy::record::Enrolment;

use crate::Shared;
use crate::attempts::Attempt;
use crate::fault::Result;
use crate::layout::bare;
use crate::parts::alert;
use crate::person::{Person, cookie};

pub(super) async fn sign_in_page(State(console): Shared) -> Html<String> {
    bare(
        "Sign in",
        html! {
            @if let Some(obstacle) = console.site.obstacle() { p.banner { (obstacle) } }
            form data-flow="signIn" { button.primary autofocus { "Sign in with a passkey" } (alert()) }
            p.faint { "No account yet? An admin can invite you, here or with " code { "wardkey invite" } "." }
        },
    )
}

pub(super) async fn join_page(State(console): Shared) -> Html<String> {
    bare(
        "You are invited",
        html! {
            @if let Some(obstacle) = console.site.obstacle() { p.banner { (obstacle) } }
            form data-flow="join" {
                fieldset hidden {
                    p { "You will join as " strong #role {} ". A passkey signs you in, and signs each action that you approve." }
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
    let invitation = console.doors.gate.for_people().invitation(&token).await?;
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
    Ok((StatusCode::NO_CONTENT, cookie(Some(signed_in.expose()))))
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
    attempt.succeeded();
    Ok((StatusCode::NO_CONTENT, cookie(Some(signed_in.expose()))))
}

pub(super) async fn sign_out(person: Person) -> Result<impl IntoResponse> {
    person
        .gate()
        .for_people()
        .sign_out(&person.caller, &person.token)
        .await?;
    Ok((StatusCode::NO_CONTENT, cookie(None)))
}
