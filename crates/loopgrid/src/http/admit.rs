//! The checks that a request passes first: that the API is on, its key, its rate and the size of
//! its body.

use std::net::IpAddr;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use wardkey_evidence::object;
use wardkey_http::admission::{Admission, Rejection, Sender, forbid_caching};
use wardkey_http::intake::{Refused, discard};
use wardkey_http::rate::TooFast;
use wardkey_shares::share_processors;

use super::call::Admitted;
use crate::access::{Access, unknown_key};
use crate::{Door, Error, Result};

const MAX_BODY_BYTES: usize = 2_000_000;

pub(super) async fn if_enabled(
    State(door): State<Arc<Door>>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = if door.settings().enabled {
        next.run(request).await
    } else {
        discard(request.into_body()).await;
        Error::not_found(
            "LoopGrid's API is off; set `enabled = true` under `[loopgrid]` in the server's config file",
        )
        .into_response()
    };
    forbid_caching(&mut response);
    response
}

pub(super) async fn admit(State(door): State<Arc<Door>>, request: Request, next: Next) -> Response {
    let (mut parts, body) = request.into_parts();
    let admission = Admission {
        rates: Some(&door.rates),
        intake: &door.intake,
        max_body_bytes: MAX_BODY_BYTES,
        encoding: "",
    };
    match admission.admit(body, access(&door, &parts.headers)).await {
        Ok(admitted) => {
            let _room = admitted.room;
            let (holder, bytes) = (admitted.sender.holder(), admitted.body.len());
            parts.extensions.insert(Admitted {
                access: admitted.sender,
                body: admitted.body,
            });
            let request = Request::from_parts(parts, Body::empty());
            share_processors(&holder, bytes, next.run(request)).await
        }
        Err(Rejection::Unidentified(error)) => error.into_response(),
        Err(Rejection::Revoked) => crate::access::unknown_key().into_response(),
        Err(Rejection::TooFast(refusal)) => Error::from(refusal).into_response(),
        Err(Rejection::Body(refused)) => Error::from(refused).into_response(),
    }
}

async fn access(door: &Door, headers: &HeaderMap) -> Result<Access> {
    let given = |name| {
        headers
            .get(name)
            .filter(|value| !value.is_empty())
            .map(|value| value.to_str().unwrap_or_default())
    };
    let bearer = |value: &'_ str| {
        value
            .split_once(' ')
            .map(|(_, key)| key.to_owned())
            .unwrap_or_default()
    };
    match given("x-loopgrid-key")
        .map(str::to_owned)
        .or_else(|| given("authorization").map(bearer))
    {
        Some(secret) => door.authenticate(secret.trim()).await,
        None if !door.settings().open => Err(unknown_key()),
        None if is_direct(headers) => Ok(Access::Open),
        None => Err(Error::new(
            StatusCode::UNAUTHORIZED,
            "open mode serves only programs that call localhost directly, and no web page or proxy; send a key as `X-LoopGrid-Key`",
        )),
    }
}

/// Whether a request names a loopback host and has no header of a browser or a proxy. Open mode
/// runs only on a loopback address, but a web page or a proxy can reach that for anybody.
fn is_direct(headers: &HeaderMap) -> bool {
    let authority = headers
        .get(header::HOST)
        .and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_local = |host: &str| {
        host.eq_ignore_ascii_case("localhost")
            || host
                .trim_matches(['[', ']'])
                .parse()
                .is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    authority.is_some_and(|authority| is_local(authority.host()))
        && !["origin", "forwarded", "x-forwarded-for", "x-real-ip"]
            .iter()
            .any(|name| headers.contains_key(*name))
}

impl From<TooFast> for Error {
    fn from(refusal: TooFast) -> Self {
        let mut error = Self::new(StatusCode::TOO_MANY_REQUESTS, refusal);
        error.body = error.body.with(object! { "retry_after_seconds": 1_u32 });
        error
    }
}

impl From<Refused> for Error {
    fn from(refused: Refused) -> Self {
        match refused {
            Refused::TooLarge => {
                let mut error = Self::too_large(refused);
                error.body = error.body.with(object! { "max_bytes": MAX_BODY_BYTES });
                error
            }
            _ => Self::new(refused.status_and_code().0, refused),
        }
    }
}
