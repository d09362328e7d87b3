//! The extractors that give handlers the parts of a request. Each refuses with a problem document.

use std::time::Duration;

use axum::extract::{FromRequestParts, Path, Query};
use axum::http::request::Parts;
use serde::de::DeserializeOwned;
use wardkey_evidence::json;
use wardkey_gate::{ActionId, Caller, GateError};
use wardkey_query::Question;

use super::Problem;
use super::admit::Received;
use super::filters::{Filters, is_filter};

/// The authenticated caller.
pub(super) struct By(pub(super) Caller);

impl<S: Sync> FromRequestParts<S> for By {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        Ok(Self(
            parts
                .extensions
                .remove()
                .ok_or(GateError::Unauthenticated)?,
        ))
    }
}

/// The body: a JSON object. An empty body counts as one with no fields.
pub(super) struct Fields<T>(pub(super) T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Fields<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let bytes = parts
            .extensions
            .remove()
            .map(|Received(bytes)| bytes)
            .unwrap_or_default();
        let text = str::from_utf8(&bytes)
            .map_err(|_| Problem::invalid("the body is not UTF-8; send JSON in UTF-8"))?;
        // Serde would also fill a struct from an array.
        let decoded = match text.trim_start().chars().next() {
            None => json::decode("{}"),
            Some('{') => json::decode(text),
            Some(_) => {
                return Err(Problem::invalid(
                    "the body does not start with `{`; send a JSON object, with no byte order mark",
                ));
            }
        };
        decoded.map(Self).map_err(Problem::invalid)
    }
}

/// The query string.
pub(super) struct Options<T>(pub(super) T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Options<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        Query::try_from_uri(&parts.uri)
            .map(|Query(options)| Self(options))
            .map_err(Problem::invalid)
    }
}

/// A query string with [`Filters`], and the route's own options beside them.
pub(super) struct Asked<T>(pub(super) Question, pub(super) T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Asked<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        // Serde cannot refuse unknown fields of a flattened struct, so each half is read by itself.
        let pairs = parts.uri.query().unwrap_or_default().split('&');
        let (filters, own): (Vec<_>, Vec<_>) =
            pairs.partition(|pair| is_filter(pair.split('=').next().unwrap_or_default()));
        Ok(Self(
            decode_pairs::<Filters>(&filters)?.into_question()?,
            decode_pairs(&own)?,
        ))
    }
}

fn decode_pairs<T: DeserializeOwned>(pairs: &[&str]) -> Result<T, Problem> {
    let uri = format!("/?{}", pairs.join("&"))
        .parse()
        .map_err(Problem::invalid)?;
    Ok(Query::try_from_uri(&uri).map_err(Problem::invalid)?.0)
}

/// The `{id}` of the path.
pub(super) struct Id<T = ActionId>(pub(super) T);

impl<S: Send + Sync, T: std::str::FromStr<Err: Into<Problem>>> FromRequestParts<S> for Id<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let Path(id) = Path::<String>::from_request_parts(parts, state)
            .await
            .map_err(Problem::invalid)?;
        id.parse().map(Self).map_err(Into::into)
    }
}

/// Converts a request's `wait` to a duration, capped at the gate's longest wait.
pub(super) fn waiting_time(seconds: Option<f64>) -> Result<Duration, Problem> {
    let wait = Duration::try_from_secs_f64(seconds.unwrap_or_default());
    Ok(wait
        .map_err(|_| Problem::invalid("`wait` is 0 to 60 seconds"))?
        .min(wardkey_gate::MAX_WAIT))
}
