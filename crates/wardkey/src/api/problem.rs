//! The form in which the action API answers an error. Each error says its own status and code.

use std::convert::Infallible;
use std::fmt::Display;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use wardkey_gate::GateError;
use wardkey_ledger::LedgerError;
use wardkey_runtime::Failure;

/// The longest `detail`. A parser's message can quote all of what it was sent.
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
    /// Makes a problem, and cuts `detail` to [`MAX_DETAIL_CHARS`].
    pub(super) fn new(status: StatusCode, code: &str, detail: impl Display) -> Self {
        Self {
            kind: "about:blank".to_owned(),
            title: status.canonical_reason().unwrap_or_default().to_owned(),
            status: status.as_u16(),
            code: code.to_owned(),
            detail: format!("{:.MAX_DETAIL_CHARS$}", detail.to_string()),
        }
    }

    /// Makes the 400 for a malformed request.
    pub(super) fn invalid(detail: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", detail)
    }

    /// Makes the problem for a fault of the server, which is reported like a database failure.
    pub(super) fn internal(cause: impl Display) -> Self {
        GateError::from(LedgerError::Database(cause.to_string())).into()
    }

    fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }
}

impl From<GateError> for Problem {
    fn from(error: GateError) -> Self {
        let (status, code) = error.status_and_code();
        Self::new(status, code, error.for_caller())
    }
}

impl From<Failure> for Problem {
    fn from(failure: Failure) -> Self {
        Self::new(failure.status, &failure.code, failure.message)
    }
}

/// Converts a problem to the providers' form, since a model's client reads no problem document.
impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self::new(problem.status(), &problem.code, problem.detail)
    }
}

impl From<Infallible> for Problem {
    fn from(never: Infallible) -> Self {
        match never {}
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = self.status();
        let mut response = (
            status,
            [(header::CONTENT_TYPE, "application/problem+json")],
            axum::Json(self),
        )
            .into_response();
        if status == StatusCode::UNAUTHORIZED {
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
