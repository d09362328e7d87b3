//! JSON-RPC as MCP uses it, and the names that its revisions fix.

use std::fmt::Display;

use serde::Serialize;
use serde_json::{Value, json};
use wardkey_fields::{Fields, Malformed, Parsed, fields};
use wardkey_gate::GateError;

/// The stateless revision.
pub(crate) const MODERN: &str = "2026-07-28";
/// The newest of the revisions that begin with `initialize`. Those revisions differ only in what
/// passes through the gateway untouched.
pub(crate) const LEGACY: &str = "2025-11-25";
pub(crate) const LEGACY_VERSIONS: &[&str] = &[LEGACY, "2025-06-18", "2025-03-26", "2024-11-05"];

/// The keys of `_meta`.
pub(crate) mod meta {
    pub(crate) const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    pub(crate) const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    pub(crate) const CLIENT: &str = "io.modelcontextprotocol/clientInfo";
    pub(crate) const SERVER: &str = "io.modelcontextprotocol/serverInfo";
    pub(crate) const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
    pub(crate) const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
    pub(crate) const PROGRESS: &str = "progressToken";
    pub(crate) const ACTION: &str = "wardkey/action";
    /// A server sets this key to `none` on an error result, to say that the call changed nothing.
    pub(crate) const EFFECT: &str = "wardkey/effect";
}

/// The codes of errors.
pub(crate) mod code {
    pub(crate) const PARSE: i64 = -32700;
    pub(crate) const INVALID_REQUEST: i64 = -32600;
    pub(crate) const NO_METHOD: i64 = -32601;
    pub(crate) const INVALID_PARAMS: i64 = -32602;
    pub(crate) const INTERNAL: i64 = -32603;
    /// Wardkey's own code, for a request that the gate or a processor refused.
    pub(crate) const REFUSED: i64 = -32000;
    pub(crate) const LEGACY_NO_RESOURCE: i64 = -32002;
    pub(crate) const HEADER_MISMATCH: i64 = -32020;
    pub(crate) const MISSING_CAPABILITY: i64 = -32021;
    pub(crate) const UNSUPPORTED_VERSION: i64 = -32022;
}

/// How Wardkey names itself to clients and to servers.
pub(crate) fn identity() -> Value {
    json!({ "name": "wardkey", "version": env!("CARGO_PKG_VERSION") })
}

/// The member `error` of a response, with whatever else its sender put there.
#[derive(Clone, Debug)]
pub(crate) struct Error(pub(crate) Fields);

/// A request's result, or its error.
pub(crate) type Reply = Result<Fields, Error>;

impl Error {
    pub(crate) fn new(code: i64, message: impl Display) -> Self {
        Self(fields! { "code": code, "message": message.to_string() })
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(code::INVALID_PARAMS, message)
    }

    pub(crate) fn no_method(method: &str) -> Self {
        Self::new(
            code::NO_METHOD,
            format_args!("Wardkey does not serve the method `{method:.80}`"),
        )
    }

    pub(crate) fn with_data(self, data: impl Serialize) -> Self {
        Self(self.0.with("data", data))
    }

    pub(crate) fn code(&self) -> i64 {
        self.0.or_empty("code").unwrap_or(code::INTERNAL)
    }

    pub(crate) fn message(&self) -> String {
        self.0.text("message").unwrap_or_default()
    }
}

impl From<Malformed> for Error {
    fn from(Malformed(cause): Malformed) -> Self {
        Self::invalid(cause)
    }
}

impl From<GateError> for Error {
    fn from(error: GateError) -> Self {
        let (status, name) = error.status_and_code();
        let code = if status.is_client_error() {
            code::REFUSED
        } else {
            code::INTERNAL
        };
        Self::new(code, error.for_caller()).with_data(json!({ "code": name }))
    }
}

/// One message from a client or a server.
pub(crate) enum Message {
    Request {
        id: Value,
        method: String,
        params: Fields,
    },
    Notification(Note),
    Response {
        id: Value,
        reply: Reply,
    },
}

/// A notification.
#[derive(Clone)]
pub(crate) struct Note {
    pub(crate) method: String,
    pub(crate) params: Fields,
}

impl Message {
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let invalid = |code| {
            move |Malformed(cause)| {
                Error::new(code, format_args!("this is no MCP message: {cause}"))
            }
        };
        let is_batch = bytes.trim_ascii_start().starts_with(b"[");
        let fields = Fields::parse(bytes).map_err(invalid(if is_batch {
            code::INVALID_REQUEST
        } else {
            code::PARSE
        }))?;
        Self::read(&fields).map_err(invalid(code::INVALID_REQUEST))
    }

    fn read(fields: &Fields) -> Parsed<Self> {
        if fields.text("jsonrpc")? != "2.0" {
            return Err(Malformed::new("`jsonrpc` must be \"2.0\""));
        }
        let id = fields.get::<Value>("id")?;
        let Some(method) = fields.get("method")? else {
            let reply = match (fields.get("error")?, fields.get("result")?) {
                (Some(error), _) => Err(Error(error)),
                (None, Some(result)) => Ok(result),
                (None, None) => {
                    return Err(Malformed::new("it has no `method`, `result` or `error`"));
                }
            };
            return Ok(Self::Response {
                id: id.unwrap_or_default(),
                reply,
            });
        };
        let params = fields.or_empty("params")?;
        match id {
            None => Ok(Self::Notification(Note { method, params })),
            Some(id @ (Value::String(_) | Value::Number(_))) => {
                Ok(Self::Request { id, method, params })
            }
            Some(_) => Err(Malformed::new("`id` must be a string or a number")),
        }
    }
}

impl Note {
    pub(crate) const CANCELLED: &str = "notifications/cancelled";
    pub(crate) const INITIALIZED: &str = "notifications/initialized";
    pub(crate) const PROGRESS: &str = "notifications/progress";
    pub(crate) const LOG: &str = "notifications/message";
    pub(crate) const TOOLS_CHANGED: &str = "notifications/tools/list_changed";
    pub(crate) const PROMPTS_CHANGED: &str = "notifications/prompts/list_changed";
    pub(crate) const RESOURCES_CHANGED: &str = "notifications/resources/list_changed";
    pub(crate) const RESOURCE_UPDATED: &str = "notifications/resources/updated";

    pub(crate) fn new(method: &str, params: Fields) -> Self {
        Self {
            method: method.to_owned(),
            params,
        }
    }

    pub(crate) fn frame(&self) -> Fields {
        fields! { "jsonrpc": "2.0", "method": &self.method, "params": &self.params }
    }
}

pub(crate) fn request(id: u64, method: &str, params: &Fields) -> Fields {
    fields! { "jsonrpc": "2.0", "id": id, "method": method, "params": params }
}

pub(crate) fn response(id: &Value, reply: &Reply) -> Fields {
    match reply {
        Ok(result) => fields! { "jsonrpc": "2.0", "id": id, "result": result },
        Err(Error(error)) => fields! { "jsonrpc": "2.0", "id": id, "error": error },
    }
}

/// Changes the `_meta` of some params or a result. A `_meta` that is not an object is replaced.
pub(crate) fn edit_meta(fields: Fields, edit: impl FnOnce(Fields) -> Fields) -> Fields {
    match edit(fields.or_empty("_meta").unwrap_or_default()) {
        meta if meta.is_blank() => fields.without(&["_meta"]),
        meta => fields.with("_meta", meta),
    }
}

/// A content block that holds text.
pub(crate) fn text_block(text: impl Display) -> Fields {
    fields! { "type": "text", "text": text.to_string() }
}

/// A tool's result that is one text.
pub(crate) fn text_result(text: impl Display, is_error: bool) -> Fields {
    fields! { "content": [text_block(text)], "isError": is_error }
}
