//! The pages by which somebody connects their account at a tool server. They ask for no sign-in.

use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use serde::Deserialize;
use wardkey_gate::GateError;
use wardkey_mcp::Connected;
use wardkey_oauth::Callback;

use crate::Shared;
use crate::attempts::Attempt;
use crate::cookies::CONNECTION;
use crate::fault::{Fault, Result};
use crate::layout::bare;
use crate::parts::text;

#[derive(Deserialize)]
pub(super) struct Link {
    #[serde(default)]
    link: String,
}

/// Says whom the account would serve. The way on works only in the browser that was shown this, so nobody
/// can be led past it.
pub(super) async fn begin(
    State(console): Shared,
    attempt: Attempt,
    Query(Link { link }): Query<Link>,
) -> Result<Response> {
    let seed = wardkey_ledger::random().map_err(GateError::from)?;
    let (account, url) = console.doors.mcp.begin_connection(&link, &seed).await?;
    attempt.succeeded();
    let page = bare(
        "Connect your account",
        html! {
            p { (use_of(&account)) }
            @if let Some(user) = &account.user { p { "Go on only if you are " strong { (text(&user.name)) } ", and asked for this yourself." } }
            @if account.since.is_some() { p { "It replaces the account that is connected now." } }
            a.button.primary href=(url) { "Continue to " (url.host_str().unwrap_or_default()) }
        },
    );
    Ok(([CONNECTION.set(&format!("{seed}.{link}"))], page).into_response())
}

pub(super) async fn finish(
    State(console): Shared,
    attempt: Attempt,
    headers: HeaderMap,
    Query(callback): Query<Callback>,
) -> Result<Response> {
    let begun = CONNECTION.read(&headers).and_then(|cookie| {
        let (seed, link) = cookie.split_once('.')?;
        Some((seed.parse().ok()?, link))
    });
    let (seed, link) = begun.ok_or_else(|| Fault::new(StatusCode::FORBIDDEN, "this browser is connecting no account now; unless you were told that yours is connected, open your link again"))?;
    let account = console
        .doors
        .mcp
        .finish_connection(link, &seed, callback)
        .await?;
    attempt.succeeded();
    let page = bare(
        "Your account is connected",
        html! { p { (use_of(&account)) } p { "You can close this page." } },
    );
    Ok(([CONNECTION.remove()], page).into_response())
}

fn use_of(Connected { server, user, .. }: &Connected) -> Markup {
    html! { @match user {
        Some(user) => { "The agent " strong { (text(&user.agent)) } " will use your account at " strong { (text(server)) } " when it acts for " strong { (text(&user.name)) } "." }
        None => { "Wardkey will use your account as its own at " strong { (text(server)) } ", for all agents." }
    } }
}
