//! The checks that every API request but the health checks passes first: its key, that key's rate,
//! and the limits on its body.

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use wardkey_gate::{ActionId, GateError};
use wardkey_http::admission::{Admission, Admitted, Rejection, forbid_caching};
use wardkey_http::intake::{Refused, discard};
use wardkey_ledger::LedgerError;
use wardkey_runtime::Failure;

use super::{Problem, Shared, mcp, models};
use crate::defaults::MAX_BODY_BYTES;

/// How many bytes of request bodies each of the API's two intakes may hold at once.
pub(super) const MAX_BYTES_IN_MEMORY: usize = 256 << 20;

/// A request's whole body.
#[derive(Clone)]
pub(super) struct Received(pub(super) Bytes);

/// The middleware that authenticates a request and reads its body. Handlers find the caller and the
/// body in the request's extensions.
pub(super) async fn admit(State(api): Shared, request: Request, next: Next) -> Response {
    let (mut parts, body) = request.into_parts();
    let path = parts.uri.path();
    if let Some(page) = page_for_browser(&parts) {
        return Redirect::temporary(&page).into_response();
    }
    if let Some(failure) = models::refuse_unserved(&parts) {
        discard(body).await;
        return failure.into_response();
    }
    let is_model_call = models::is_served(path);
    // Model and tool calls are slow, so they have an intake of their own. They must not use up the
    // memory of the requests that report a result.
    let (limit, intake) = if is_model_call || path.starts_with("/v1/pipelines/") {
        (wardkey_runtime::MAX_BODY_BYTES, &api.model_intake)
    } else if path == mcp::PATH {
        (MAX_BODY_BYTES, &api.model_intake)
    } else {
        (MAX_BODY_BYTES, &api.body_intake)
    };
    // Results and halts are not rate limited. Refusing a result would leave its action unknown, and
    // a halt must work while an agent floods the server.
    let is_counted = !path.ends_with("/result") && path != "/v1/halts";
    let encoding = parts.headers.get(header::CONTENT_ENCODING).cloned();
    let admission = Admission {
        rates: is_counted.then_some(&api.rates),
        intake,
        max_body_bytes: limit,
        encoding: encoding
            .as_ref()
            .map_or(Ok(""), HeaderValue::to_str)
            .unwrap_or("?"),
    };
    let identify = async {
        api.gate
            .authenticate(key(&parts.headers).ok_or(GateError::Unauthenticated)?)
            .await
    };
    let admitted = admission
        .admit(body, identify, |caller| {
            Some((&caller.key().id, &caller.key().name))
        })
        .await;
    let mut response = match admitted {
        Ok(Admitted {
            sender,
            body,
            room: _room,
        }) => {
            parts.extensions.insert(sender);
            parts.extensions.insert(Received(body));
            next.run(Request::from_parts(parts, Body::empty())).await
        }
        Err(rejection) if is_model_call => Failure::from(problem(rejection, limit)).into_response(),
        Err(rejection) => problem(rejection, limit).into_response(),
    };
    forbid_caching(&mut response);
    response
}

/// Returns the console page to redirect to, if a browser with no key asks for an action. An
/// action's `review_url` serves a program that has a key, and a person may follow it too.
fn page_for_browser(parts: &Parts) -> Option<String> {
    let id: ActionId = parts
        .uri
        .path()
        .strip_prefix("/v1/actions/")?
        .parse()
        .ok()?;
    let wants_page = parts.method == Method::GET
        && parts
            .headers
            .get(header::ACCEPT)?
            .to_str()
            .ok()?
            .contains("text/html");
    (wants_page && key(&parts.headers).is_none()).then(|| format!("/actions/{id}"))
}

/// Finds the request's key. Anthropic's and Azure's clients send it in headers of their own.
fn key(headers: &HeaderMap) -> Option<&str> {
    bearer(headers).or_else(|| {
        headers
            .get("x-api-key")
            .or(headers.get("api-key"))?
            .to_str()
            .ok()
    })
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, key) = headers
        .get(header::AUTHORIZATION)?
        .to_str()
        .ok()?
        .split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| key.trim())
}

fn problem(rejection: Rejection<GateError>, limit: usize) -> Problem {
    match rejection {
        Rejection::Unidentified(error) => error.into(),
        Rejection::TooFast(why) => Problem::new(StatusCode::TOO_MANY_REQUESTS, "rate_limited", why),
        Rejection::Body(Refused::Overloaded) => GateError::from(LedgerError::Overloaded).into(),
        Rejection::Body(refused) => {
            let (status, code) = refused.status_and_code();
            let detail = match refused {
                Refused::TooLarge => format!(
                    "the body is over {} MiB; send less, or a result's hash alone",
                    limit >> 20
                ),
                other => other.to_string(),
            };
            Problem::new(status, code, detail)
        }
    }
}
