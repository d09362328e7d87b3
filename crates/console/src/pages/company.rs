//! Signing in at the company's identity provider.

use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;
use wardkey_gate::{Arrival, GateError};
use wardkey_oauth::Callback;

use crate::Shared;
use crate::attempts::Attempt;
use crate::cookies::{COMPANY, SIGN_IN};
use crate::fault::{Fault, Result};
use crate::parts::link;

pub(super) const CALLBACK: &str = "/sign-in/callback";
/// A longer address would not fit in a cookie.
const MAX_NEXT_BYTES: usize = 1_024;

#[derive(Deserialize)]
pub(super) struct Destination {
    /// The page to show after the sign-in.
    pub(super) next: Option<String>,
}

/// Sends the browser to the provider.
pub(super) async fn begin(
    State(console): Shared,
    Query(Destination { next }): Query<Destination>,
) -> Result<Response> {
    let seed = wardkey_ledger::random().map_err(GateError::from)?;
    let provider = console.doors.identity.provider().ok_or_else(unconfigured)?;
    let sign_in = provider.sign_in(&console.doors.gate, console.site.url(CALLBACK), seed);
    let url = sign_in
        .ok_or_else(unconfigured)?
        .url()
        .await
        .map_err(refusal)?;
    let next = next
        .filter(|next| next.len() <= MAX_NEXT_BYTES)
        .unwrap_or_default();
    let cookie = COMPANY.set(&format!(
        "{seed}.{}",
        utf8_percent_encode(&next, NON_ALPHANUMERIC)
    ));
    Ok(([cookie], Redirect::to(url.as_str())).into_response())
}

/// Takes the provider's answer.
pub(super) async fn finish(
    State(console): Shared,
    attempt: Attempt,
    headers: HeaderMap,
    Query(callback): Query<Callback>,
) -> Result<Response> {
    let begun = COMPANY.read(&headers).and_then(|cookie| {
        let (seed, next) = cookie.split_once('.')?;
        Some((
            seed.parse().ok()?,
            percent_decode_str(next).decode_utf8_lossy(),
        ))
    });
    let (seed, next) = begun.ok_or_else(|| {
        Fault::new(
            StatusCode::FORBIDDEN,
            "this browser has no sign-in under way, or it took over ten minutes; sign in again",
        )
    })?;
    let provider = console.doors.identity.provider().ok_or_else(unconfigured)?;
    let sign_in = provider.sign_in(&console.doors.gate, console.site.url(CALLBACK), seed);
    let arrival = sign_in
        .ok_or_else(unconfigured)?
        .finish(callback)
        .await
        .map_err(refusal)?;
    attempt.succeeded();
    let (cookie, url) = match arrival {
        Arrival::SignedIn(token) => (SIGN_IN.set(token.expose()), console.site.url(&next).into()),
        Arrival::Invited(token) => (SIGN_IN.remove(), {
            let page = link(
                "/join",
                [(
                    "next",
                    Some(next.into_owned()).filter(|next| !next.is_empty()),
                )],
            );
            format!("{}#{}", console.site.url(&page), token.expose())
        }),
    };
    Ok((
        AppendHeaders([COMPANY.remove(), cookie]),
        Redirect::to(&url),
    )
        .into_response())
}

fn unconfigured() -> Fault {
    Fault::new(
        StatusCode::NOT_FOUND,
        "this server has no company sign-in; its config needs [identity.people]",
    )
}

/// A refused token must be shown, and not lead to the sign-in page as being signed out does.
fn refusal(error: GateError) -> Fault {
    match error {
        GateError::BadToken(why) => Fault::new(
            StatusCode::FORBIDDEN,
            format_args!("the sign-in is refused: {why}"),
        ),
        other => other.into(),
    }
}
