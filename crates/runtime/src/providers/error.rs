//! Why a call to a model does not reach its end.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use wardkey_fields::Fields;

use crate::{Failure, Refusal};

/// Why a reply does not reach its end.
pub enum ModelCallError {
    /// Wardkey refused the call, or could not complete it.
    Ours(Failure),
    /// The provider answered with an error.
    Refused(Box<Refusal>),
    /// The provider sent this error with a 200.
    Broken(Fields),
}

impl<E: Into<Failure>> From<E> for ModelCallError {
    fn from(error: E) -> Self {
        Self::Ours(error.into())
    }
}

impl IntoResponse for ModelCallError {
    fn into_response(self) -> Response {
        match self {
            Self::Ours(failure) => failure.into_response(),
            Self::Refused(refusal) => refusal.into_response(),
            Self::Broken(error) => (StatusCode::BAD_GATEWAY, axum::Json(error)).into_response(),
        }
    }
}
