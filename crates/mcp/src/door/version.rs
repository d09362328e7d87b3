//! What differs between the two revisions, for a client. A server of either serves a client of
//! either.

use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use wardkey_fields::Fields;

use super::client;
use super::questions::{self, Question};
use crate::mirror::{self, Mirrored};
use crate::rpc::{self, Error, LEGACY_VERSIONS, MODERN, Reply, code, meta};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ProtocolVersion {
    /// The stateless revision, in which each request carries its version and capabilities.
    Modern,
    /// An older revision, in which a client begins with `initialize`.
    Legacy,
}

impl ProtocolVersion {
    /// Finds a request's revision. Refuses a stateless request that lacks a required field, or
    /// whose headers and body disagree.
    pub(super) fn of(headers: &HeaderMap, method: &str, params: &Fields) -> Result<Self, Error> {
        let metadata: Fields = params.or_empty("_meta")?;
        let in_header = headers
            .get(mirror::VERSION)
            .map(|version| String::from_utf8_lossy(version.as_bytes()));
        let in_body: Option<String> = metadata.get(meta::VERSION)?;
        let is_legacy = |version: &str| LEGACY_VERSIONS.contains(&version);
        let version = match (in_header.as_deref(), in_body.as_deref()) {
            (_, None) if method == "initialize" => return Ok(Self::Legacy),
            (header, None) if method != "server/discover" && header.is_none_or(is_legacy) => {
                return Ok(Self::Legacy);
            }
            (Some(header), None) if header != MODERN && !is_legacy(header) => header,
            (_, None) => {
                return Err(Error::invalid(format_args!(
                    "`_meta` must have `{}`",
                    meta::VERSION
                )));
            }
            (header, Some(body)) if header != Some(body) => {
                return Err(mirror::mismatch(&mirror::VERSION));
            }
            (_, Some(body)) if is_legacy(body) && method != "server/discover" => {
                return Ok(Self::Legacy);
            }
            (_, Some(body)) => body,
        };
        if version != MODERN {
            let message =
                format_args!("Wardkey speaks {MODERN}, and older revisions after `initialize`");
            let data = json!({ "supported": [MODERN], "requested": version });
            return Err(Error::new(code::UNSUPPORTED_VERSION, message).with_data(data));
        }
        if metadata.get::<Fields>(meta::CAPABILITIES)?.is_none() {
            return Err(Error::invalid(format_args!(
                "`_meta` must have `{}`",
                meta::CAPABILITIES
            )));
        }
        Mirrored::standard(method, params).check(headers, false)?;
        Ok(Self::Modern)
    }

    /// Whether the client of a request can put a question to its user.
    pub(super) fn can_ask(self, headers: &HeaderMap, params: &Fields) -> bool {
        match self {
            Self::Modern => {
                let metadata: Fields = params.or_empty("_meta").unwrap_or_default();
                questions::can_ask(&metadata.or_empty(meta::CAPABILITIES).unwrap_or_default())
            }
            Self::Legacy => headers.get(mirror::SESSION).is_some_and(|id| {
                id.as_bytes()
                    .starts_with(questions::CAN_ASK_PREFIX.as_bytes())
            }),
        }
    }

    pub(super) fn respond(self, id: &Value, method: &str, reply: Reply) -> Response {
        (
            self.status(&reply),
            client::json(&self.frame(id, method, reply)),
        )
            .into_response()
    }

    pub(super) fn status(self, reply: &Reply) -> StatusCode {
        match (self, reply.as_ref().map_err(Error::code)) {
            (Self::Modern, Err(code::NO_METHOD)) => StatusCode::NOT_FOUND,
            (Self::Modern, Err(code::HEADER_MISMATCH | code::MISSING_CAPABILITY)) => {
                StatusCode::BAD_REQUEST
            }
            _ => StatusCode::OK,
        }
    }

    /// The response to a request.
    pub(super) fn frame(self, id: &Value, method: &str, reply: Reply) -> Fields {
        let reply = reply
            .map(|result| self.result(method, result))
            .map_err(|error| match error.code() {
                code::LEGACY_NO_RESOURCE if self == Self::Modern => {
                    Error(error.0.with("code", code::INVALID_PARAMS))
                }
                _ => error,
            });
        rpc::response(id, &reply)
    }

    /// The response by which a stateless server asks `question`. No result of a tool server can become
    /// one, since [`Self::frame`] marks each as complete.
    pub(super) fn frame_question(id: &Value, question: &Question) -> Fields {
        rpc::response(id, &Ok(identified(question.input_required())))
    }

    /// Adds and removes the fields of a result that only one revision has.
    fn result(self, method: &str, result: Fields) -> Fields {
        if self == Self::Legacy {
            let is_plain = result
                .raw("structuredContent")
                .is_none_or(|json| json.starts_with('{'));
            let result = if is_plain {
                result
            } else {
                result.without(&["structuredContent"])
            };
            return rpc::edit_meta(
                result.without(&["resultType", "ttlMs", "cacheScope"]),
                |metadata| metadata.without(&[meta::SERVER]),
            );
        }
        let result = identified(result).with("resultType", "complete");
        // What a key may see is private to that key, and can change at any time.
        let is_cacheable =
            method.ends_with("/list") || matches!(method, "server/discover" | "resources/read");
        if is_cacheable {
            result.with("ttlMs", 0).with("cacheScope", "private")
        } else {
            result
        }
    }

    /// A tool's definition as this client is told it. The output schema is dropped if it is not an
    /// object's, for the older revision, or if processors may change a result so that it no longer
    /// fits.
    pub(super) fn tool(self, tool: &Fields, is_screened: bool) -> Fields {
        let is_object = |schema: Fields| schema.raw("type") == Some("\"object\"");
        let keeps_schema = !is_screened
            && (self == Self::Modern || tool.or_empty("outputSchema").is_ok_and(is_object));
        tool.clone()
            .without(if keeps_schema { &[] } else { &["outputSchema"] })
    }
}

/// Adds the server's name to a stateless result.
fn identified(result: Fields) -> Fields {
    rpc::edit_meta(result, |metadata| {
        metadata.with(meta::SERVER, rpc::identity())
    })
}
