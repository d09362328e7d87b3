//! Wardkey's own errors, in a form that the clients of all three protocols read.

use std::fmt::Display;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use wardkey_fields::{Malformed, fields};
use wardkey_gate::GateError;
use wardkey_processors::{Abort, Interruption};
use wardkey_protocols::{ScanError, Unservable};

/// On this code Anthropic's SDKs send their request again, without the `thread` that their tool
/// runner adds by itself.
const THREAD_UNSUPPORTED: &str = "thread_unsupported_request";

/// Why a request gets no reply from the model.
#[derive(Debug)]
pub struct Failure {
    /// The HTTP status. Clients retry 409, 429 and any 5xx, so a refusal that would only be
    /// repeated is a 400.
    pub status: StatusCode,
    /// A stable name for the error, for programs to match on.
    pub code: String,
    /// The cause and the remedy.
    pub message: String,
    /// The details of the block, if a processor aborted the request.
    pub abort: Option<Box<Abort>>,
}

impl Failure {
    /// Makes an error with any status and code.
    pub fn new(status: StatusCode, code: &str, message: impl Display) -> Self {
        Self {
            status,
            code: code.to_owned(),
            message: message.to_string(),
            abort: None,
        }
    }

    /// Makes a 400 with `code`, which clients do not retry.
    pub fn refused(code: &str, message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, code, message)
    }

    /// Makes a 400 with the code `invalid_request`.
    pub fn invalid(message: impl Display) -> Self {
        Self::refused("invalid_request", message)
    }

    /// Makes a 502 for a provider that failed.
    pub fn upstream(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, "upstream_failed", message)
    }

    /// Makes a 502 for a provider's answer that is withheld because it could not be parsed.
    pub fn unreadable(Malformed(cause): Malformed) -> Self {
        Self::upstream(format_args!(
            "the provider's answer could not be checked, so it is withheld: {cause}"
        ))
    }

    /// The member `error` of a body or a frame. In a stream its type is always
    /// `invalid_request_error`: a client would retry any other, and so repeat the text that it has.
    pub fn detail(&self, is_in_stream: bool) -> Value {
        let kind = match self.status.as_u16() {
            _ if is_in_stream => "invalid_request_error",
            401 => "authentication_error",
            403 => "permission_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        let abort = self.abort.as_deref().map(|Abort { processor, phase, reason, metadata, .. }| {
            json!({ "processor": processor, "phase": phase, "reason": reason, "metadata": metadata })
        });
        let mut detail = fields! { "type": kind, "code": &self.code, "message": &self.message, "param": (), "wardkey": abort };
        if self.code == THREAD_UNSUPPORTED {
            detail.set("details", json!({ "error_code": THREAD_UNSUPPORTED }));
        }
        json!(detail)
    }
}

impl From<GateError> for Failure {
    fn from(error: GateError) -> Self {
        let (status, code) = error.status_and_code();
        Self::new(status, code, error.for_caller())
    }
}

impl From<Malformed> for Failure {
    fn from(Malformed(cause): Malformed) -> Self {
        Self::invalid(format_args!("the request cannot be served: {cause}"))
    }
}

impl From<Unservable> for Failure {
    fn from(reason: Unservable) -> Self {
        match reason {
            Unservable::Malformed(cause) => cause.into(),
            Unservable::Thread => Self::refused(
                THREAD_UNSUPPORTED,
                "the gateway cannot see a `thread`; send the whole history as `messages`",
            ),
        }
    }
}

impl From<ScanError> for Failure {
    fn from(error: ScanError) -> Self {
        match error {
            ScanError::Interrupted(interruption) => interruption.into(),
            ScanError::Unreadable(cause) => Self::unreadable(cause),
        }
    }
}

impl From<Interruption> for Failure {
    fn from(interruption: Interruption) -> Self {
        match interruption {
            Interruption::Abort(abort) => {
                let failure = Self::refused("wardkey_blocked", &abort.message);
                Self {
                    abort: Some(abort),
                    ..failure
                }
            }
            Interruption::Retry(feedback) => Self::refused("wardkey_blocked", feedback),
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (
            self.status,
            axum::Json(json!({ "type": "error", "error": self.detail(false) })),
        )
            .into_response()
    }
}
