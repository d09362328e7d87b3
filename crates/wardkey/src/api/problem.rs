//! The one place where an error becomes HTTP.

use std::convert::Infallible;
use std::fmt::Display;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use wardkey_gate::GateError;
use wardkey_ledger::LedgerError;

/// A parser's message can quote all of what it was sent.
const MAX_DETAIL_CHARS: usize = 8_000;

/// An RFC 9457 problem document.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Problem {
    #[serde(rename = "type")]
    kind: String,
    title: String,
    status: u16,
    /// Stable, for programs.
    pub(crate) code: String,
    /// The cause and the remedy.
    pub(crate) detail: String,
}

impl Problem {
    pub(super) fn new(status: StatusCode, code: &str, detail: impl Display) -> Self {
        Self {
            kind: "about:blank".to_owned(),
            title: status.canonical_reason().unwrap_or_default().to_owned(),
            status: status.as_u16(),
            code: code.to_owned(),
            detail: format!("{:.MAX_DETAIL_CHARS$}", detail.to_string()),
        }
    }

    pub(super) fn invalid(detail: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", detail)
    }

    /// The cause goes to the log, since it may say more than the caller should learn.
    pub(super) fn internal(cause: impl Display) -> Self {
        tracing::error!(cause = ?cause.to_string(), "a request failed");
        Self::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "internal",
            "the server failed and changed nothing; its log has the cause",
        )
    }
}

impl From<GateError> for Problem {
    fn from(error: GateError) -> Self {
        let (status, code) = match &error {
            GateError::Invalid(_) => return Self::invalid(error),
            GateError::Unauthenticated => (StatusCode::UNAUTHORIZED, "unauthenticated"),
            GateError::Forbidden(..) | GateError::SelfReview | GateError::NotOperator => {
                (StatusCode::FORBIDDEN, "forbidden")
            }
            GateError::NotFound(_) => (StatusCode::NOT_FOUND, "not_found"),
            GateError::CallMismatch => (StatusCode::CONFLICT, "call_mismatch"),
            GateError::ClaimMismatch => (StatusCode::CONFLICT, "claim_mismatch"),
            GateError::WrongState(_) => (StatusCode::CONFLICT, "wrong_state"),
            GateError::Conflict(_) => (StatusCode::CONFLICT, "conflict"),
            GateError::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            GateError::Ledger(LedgerError::Overloaded) => (StatusCode::SERVICE_UNAVAILABLE, "overloaded"),
            GateError::Ledger(LedgerError::Uncertain) => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
            GateError::Ledger(LedgerError::Database(_) | LedgerError::Damaged(_)) => {
                return Self::internal(error);
            }
        };
        Self::new(status, code, error)
    }
}

impl From<Infallible> for Problem {
    fn from(never: Infallible) -> Self {
        match never {}
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response =
            (status, [(header::CONTENT_TYPE, "application/problem+json")], axum::Json(self)).into_response();
        let hint = match status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, HeaderValue::from_static("1"))),
            _ => None,
        };
        response.headers_mut().extend(hint);
        response
    }
}
