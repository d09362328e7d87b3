//! The checks that every API request but the health checks passes first: its key, that key's rate,
//! and the limits on its body.

use std::time::{Duration, Instant};

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{MatchedPath, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use futures_util::StreamExt;
use wardkey_gate::{ActionId, Caller, GateError};
use wardkey_http::admission::{Admission, Admitted, Rejection, Sender, forbid_caching};
use wardkey_http::intake::{Intake, Refused, discard};
use wardkey_ledger::LedgerError;
use wardkey_runtime::Failure;
use wardkey_shares::{Holder, Pace, share_processors};

use super::{Api, Problem, Shared, discovery, mcp, models};
use crate::defaults::MAX_BODY_BYTES;

/// How many bytes of request bodies one key may have in memory, in each intake but that for stops.
const MAX_BYTES_IN_MEMORY: usize = 256 << 20;
const MAX_STOP_BYTES_IN_MEMORY: usize = 16 << 20;
/// A node is ready while a newcomer could send a body of this size.
const READY_BYTES: usize = 64 << 10;

/// The memory for requests' bodies. Each kind of request has its own, so that no other kind can
/// keep it out.
pub(super) struct Intakes {
    /// For model, pipeline and MCP calls, which are slow.
    slow_calls: Intake,
    results: Intake,
    /// For halts, reviews and revocations.
    stops: Intake,
    others: Intake,
    pace: Pace,
    result_pace: Pace,
}

impl Intakes {
    pub(super) fn new() -> Self {
        Self {
            slow_calls: Intake::new(MAX_BYTES_IN_MEMORY),
            results: Intake::new(MAX_BYTES_IN_MEMORY),
            stops: Intake::new(MAX_STOP_BYTES_IN_MEMORY),
            others: Intake::new(MAX_BYTES_IN_MEMORY),
            pace: Pace::default(),
            result_pace: Pace::default(),
        }
    }

    /// How long a body of `bytes` to `path` waits for its key's pace, or `None` if it is refused. Results
    /// have a pace of their own, and are never refused.
    fn wait(&self, holder: &Holder, path: &str, bytes: usize) -> Option<Duration> {
        let is_stored = ["/v1/actions", "/v1/sessions/", mcp::PATH]
            .iter()
            .any(|route| path.starts_with(route));
        let (of_result, of_other) = match (is_stored, path.ends_with("/result")) {
            (true, true) => (bytes, 0),
            (true, false) => (0, bytes),
            (false, _) => (0, 0),
        };
        let now = Instant::now();
        let for_result = self
            .result_pace
            .wait(holder, of_result, now)
            .unwrap_or(Pace::MAX_WAIT);
        Some(for_result + self.pace.wait(holder, of_other, now)?)
    }

    /// Whether a key that holds nothing yet could send a request of any kind.
    pub(super) fn have_room(&self) -> bool {
        [&self.slow_calls, &self.results, &self.stops, &self.others]
            .iter()
            .all(|intake| intake.has_room_for(READY_BYTES))
    }
}

/// The holder of one of the gate's keys.
struct KeyHolder(Caller);

impl Sender for KeyHolder {
    fn key(&self) -> Option<(&str, &str)> {
        let key = self.0.key();
        Some((&key.id, &key.name))
    }

    fn holder(&self) -> Holder {
        self.0.holder().clone()
    }

    async fn revoked(&self) {
        self.0.revoked().await;
    }
}

/// A request's whole body.
#[derive(Clone)]
pub(super) struct Received(pub(super) Bytes);

/// The middleware that authenticates a request and reads its body. Handlers find the caller and the
/// body in the request's extensions.
pub(super) async fn admit(State(api): Shared, request: Request, next: Next) -> Response {
    let (parts, body) = request.into_parts();
    let path = parts.uri.path();
    if let Some(page) = page_for_browser(&parts) {
        return page;
    }
    if let Some(failure) = models::refuse_unserved(&parts) {
        discard(body).await;
        return failure.into_response();
    }
    let is_model_call = models::is_served(path);
    let is_result = path.ends_with("/result");
    let is_stop = path == "/v1/halts"
        || path.ends_with("/review")
        || path.starts_with("/v1/keys/") && parts.method == Method::DELETE;
    let (limit, intake) = if is_model_call || path.starts_with("/v1/pipelines/") {
        (wardkey_runtime::MAX_BODY_BYTES, &api.intakes.slow_calls)
    } else if path == mcp::PATH {
        (MAX_BODY_BYTES, &api.intakes.slow_calls)
    } else if is_result {
        (MAX_BODY_BYTES, &api.intakes.results)
    } else if is_stop {
        (MAX_BODY_BYTES, &api.intakes.stops)
    } else {
        (MAX_BODY_BYTES, &api.intakes.others)
    };
    // Results and halts are not rate limited. Refusing a result would leave its action unknown, and
    // a halt must work while an agent floods the server.
    let is_counted = !is_result && path != "/v1/halts";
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
    let is_mcp = path == mcp::PATH;
    let identify = async { authenticate(&api, &parts).await.map(KeyHolder) };
    let admitted = admission.admit(body, identify).await;
    let challenge = match &admitted {
        Err(Rejection::Unidentified(error)) if is_mcp => {
            discovery::challenge(&api, &parts.headers, error)
        }
        _ => None,
    };
    let answered = match admitted {
        Ok(admitted) => answer(admitted, &api.intakes, parts, next).await,
        Err(rejection) => Err(rejection),
    };
    let mut response = match answered {
        Ok(response) => response,
        Err(rejection) if is_model_call => Failure::from(problem(rejection, limit)).into_response(),
        Err(rejection) => problem(rejection, limit).into_response(),
    };
    if let Some(challenge) = challenge {
        response
            .headers_mut()
            .insert(header::WWW_AUTHENTICATE, challenge);
    }
    forbid_caching(&mut response);
    response
}

/// Finds who holds the request's key, or its token of the company's provider.
async fn authenticate(api: &Api, parts: &Parts) -> Result<Caller, GateError> {
    let key = key(&parts.headers).ok_or(GateError::Unauthenticated)?;
    // A JWT has dots, and no key has one.
    let provider = key.contains('.').then(|| api.identity.provider()).flatten();
    let Some(provider) = provider.filter(|provider| provider.admits_agents()) else {
        return api.gate.authenticate(key).await;
    };
    let caller = provider
        .authenticate(&api.gate, key, discovery::resources(api, parts))
        .await?;
    let stated = parts.headers.get("x-wardkey-end-user");
    caller.end_user(stated.map(|name| String::from_utf8_lossy(name.as_bytes()).into_owned()))?;
    Ok(caller)
}

/// Runs an admitted request's handler in its key's share of the processors. Revoking the key ends
/// the request and its stream, as if its client had left.
async fn answer(
    Admitted {
        sender: KeyHolder(caller),
        body,
        room: _room,
    }: Admitted<KeyHolder>,
    intakes: &Intakes,
    mut parts: Parts,
    next: Next,
) -> Result<Response, Rejection<GateError>> {
    let bytes = body.len();
    let wait = intakes.wait(caller.holder(), parts.uri.path(), bytes);
    let wait = wait.ok_or(Rejection::Body(Refused::Overloaded))?;
    parts.extensions.insert(caller.clone());
    parts.extensions.insert(Received(body));
    let handler = async {
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        let handler = next.run(Request::from_parts(parts, Body::empty()));
        share_processors(caller.holder(), bytes, handler).await
    };
    let response = tokio::select! {
        response = handler => response,
        () = caller.revoked() => return Err(Rejection::Revoked),
    };
    if response.body().size_hint().exact().is_some() {
        return Ok(response);
    }
    Ok(response.map(|body| {
        let revoked = async move { caller.revoked().await };
        Body::from_stream(body.into_data_stream().take_until(revoked))
    }))
}

/// The answer for a browser with no key, if it asks for an action or for no route at all. An action's
/// `review_url` serves a program that has a key, and a person may follow it too.
fn page_for_browser(parts: &Parts) -> Option<Response> {
    let accepted = parts.headers.get(header::ACCEPT)?.to_str().ok()?;
    if parts.method != Method::GET
        || !accepted.contains("text/html")
        || key(&parts.headers).is_some()
    {
        return None;
    }
    let id = parts.uri.path().strip_prefix("/v1/actions/");
    match id.map(str::parse::<ActionId>) {
        Some(Ok(id)) => Some(Redirect::temporary(&format!("/actions/{id}")).into_response()),
        None if parts.extensions.get::<MatchedPath>().is_some() => None,
        _ => Some(wardkey_console::not_found()),
    }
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
        Rejection::Revoked => GateError::Unauthenticated.into(),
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
