//! What every request but the health check passes first: a key, and the limits on its body.

use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use tokio::sync::SemaphorePermit;
use tokio::time::timeout;
use wardkey_gate::GateError;
use wardkey_ledger::LedgerError;

use super::{Api, Problem, Shared};

pub(crate) const MAX_BODY_BYTES: usize = 4 << 20;
pub(super) const MAX_BYTES_IN_MEMORY: usize = 64 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// Many clients read no answer until they have sent all of their body, so that of a refused request
/// is read and thrown away, within these limits.
const MAX_DISCARDED_BYTES: usize = 128 << 20;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);

/// A request's whole body.
#[derive(Clone)]
pub(super) struct Received(pub(super) Bytes);

pub(super) async fn admit(State(api): Shared, request: Request, next: Next) -> Response {
    let (mut parts, mut body) = request.into_parts();
    let admitted = async {
        let caller = api.gate.authenticate(bearer(&parts.headers).ok_or(GateError::Unauthenticated)?).await?;
        let received = timeout(BODY_TIMEOUT, receive(&api, &mut body)).await.map_err(|_| {
            Problem::new(
                StatusCode::REQUEST_TIMEOUT,
                "request_timeout",
                "the body did not arrive within 30 seconds; send it again",
            )
        })?;
        Ok::<_, Problem>((caller, received?))
    };
    let mut response = match admitted.await {
        Ok((caller, (received, _room))) => {
            parts.extensions.insert(caller);
            parts.extensions.insert(received);
            next.run(Request::from_parts(parts, Body::empty())).await
        }
        Err(problem) => {
            let _ = timeout(DISCARD_TIMEOUT, discard(body)).await;
            problem.into_response()
        }
    };
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, key) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| key.trim())
}

async fn receive<'a>(api: &'a Api, body: &mut Body) -> Result<(Received, SemaphorePermit<'a>), Problem> {
    let too_large = || {
        Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "too_large",
            "the body is over 4 MiB; send less, or a result's hash alone",
        )
    };
    if hyper::body::Body::size_hint(body).lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large());
    }
    let reserve = |bytes: usize| {
        api.body_room.try_acquire_many(bytes as u32).map_err(|_| GateError::from(LedgerError::Overloaded))
    };
    let (mut bytes, mut room) = (Vec::new(), reserve(0)?);
    while let Some(frame) = body.frame().await {
        let frame =
            frame.map_err(|error| Problem::invalid(format_args!("the body could not be read: {error}")))?;
        let Some(chunk) = frame.data_ref() else { continue };
        if bytes.len() + chunk.len() > MAX_BODY_BYTES {
            return Err(too_large());
        }
        room.merge(reserve(chunk.len())?);
        bytes.extend_from_slice(chunk);
    }
    Ok((Received(bytes.into()), room))
}

async fn discard(body: Body) {
    let mut body = http_body_util::Limited::new(body, MAX_DISCARDED_BYTES);
    while let Some(Ok(_)) = body.frame().await {}
}
