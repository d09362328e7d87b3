//! The door's error, and the JSON bodies in which Core's clients expect it.

use std::fmt::{self, Display};

use axum::http::StatusCode;
use wardkey_evidence::json::{JsonError, Object};
use wardkey_evidence::passkey::PasskeyError;
use wardkey_evidence::{Json, object};
use wardkey_gate::GateError;
use wardkey_ledger::LedgerError;
use wardkey_verify::loopgrid_rules::Refusal;

/// Why the door refused a request, in one of the shapes that Core's clients expect.
#[derive(Debug)]
pub struct Error {
    status: StatusCode,
    pub(crate) body: Object,
}

impl Error {
    pub(crate) fn new(status: StatusCode, message: impl Display) -> Self {
        Self {
            status,
            body: object! { "detail": message.to_string() },
        }
    }

    pub(crate) fn not_found(message: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub(crate) fn conflict(message: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, message)
    }

    pub(crate) fn too_large(message: impl Display) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    }

    /// A 409 with a code that clients can match, for an event that may not follow those before it.
    pub(crate) fn coded_conflict(code: &str, message: impl Display) -> Self {
        let detail = object! { "code": code, "message": message.to_string() };
        Self {
            status: StatusCode::CONFLICT,
            body: object! { "detail": detail },
        }
    }

    /// A 422 that lists the fields that are missing or malformed.
    pub(crate) fn invalid(faults: impl IntoIterator<Item = Object>) -> Self {
        Self {
            status: StatusCode::UNPROCESSABLE_ENTITY,
            body: object! { "detail": Json::from_iter(faults) },
        }
    }

    /// A 422 for the one field at `place`.
    pub(crate) fn invalid_at(place: &[&str], message: impl Display) -> Self {
        let place = Json::from_iter(place.iter().copied());
        Self::invalid([
            object! { "type": "value_error", "loc": place, "msg": message.to_string(), "input": Json::Null },
        ])
    }

    /// The HTTP status of the response.
    pub fn status(&self) -> StatusCode {
        self.status
    }
}

/// Writes the first message in the error's body.
impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let message = self.body.get("detail").and_then(|detail| match detail {
            Json::Array(faults) => faults.first()?.get("msg"),
            Json::Object(coded) => coded.get("message"),
            plain => Some(plain),
        });
        f.write_str(message.and_then(Json::as_str).unwrap_or_default())
    }
}

impl std::error::Error for Error {}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::coded_conflict(refusal.code(), refusal)
    }
}

impl From<GateError> for Error {
    fn from(error: GateError) -> Self {
        let status = error.status_and_code().0;
        Self::new(status, error.for_caller())
    }
}

impl From<LedgerError> for Error {
    fn from(error: LedgerError) -> Self {
        GateError::from(error).into()
    }
}

impl From<PasskeyError> for Error {
    fn from(error: PasskeyError) -> Self {
        GateError::from(error).into()
    }
}

/// Requests are parsed elsewhere, so a JSON error here means that stored data cannot be parsed.
impl From<JsonError> for Error {
    fn from(error: JsonError) -> Self {
        GateError::from(error).into()
    }
}
