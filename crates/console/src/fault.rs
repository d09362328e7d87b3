//! Why a request failed. A script gets the message as text, and the guard makes a page of it for a
//! browser.

use std::fmt::Display;

use axum::Extension;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use wardkey_evidence::passkey::PasskeyError;
use wardkey_evidence::visible;
use wardkey_gate::GateError;

pub(crate) type Result<T> = std::result::Result<T, Fault>;

#[derive(Clone)]
pub(crate) struct Fault {
    pub(crate) status: StatusCode,
    pub(crate) message: String,
}

impl Fault {
    pub(crate) fn new(status: StatusCode, message: impl Display) -> Self {
        Self {
            status,
            message: crate::text::sentence(&message.to_string()),
        }
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }
}

impl From<GateError> for Fault {
    fn from(error: GateError) -> Self {
        let status = error.status_and_code().0;
        match error {
            GateError::Unauthenticated => {
                Self::new(status, "you are signed out; load the page again to sign in")
            }
            GateError::Forbidden(role, permission) => Self::new(
                status,
                format_args!("your role, {role}, may not {permission}"),
            ),
            other => Self::new(status, other.for_caller()),
        }
    }
}

impl From<wardkey_loopgrid::Error> for Fault {
    fn from(error: wardkey_loopgrid::Error) -> Self {
        Self::new(error.status(), error)
    }
}

impl From<PasskeyError> for Fault {
    fn from(error: PasskeyError) -> Self {
        GateError::from(error).into()
    }
}

impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        let lines = Vec::from_iter(self.message.lines().map(visible)).join("\n");
        (self.status, Extension(self), lines).into_response()
    }
}
