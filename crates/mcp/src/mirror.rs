//! The headers in which the stateless revision repeats parts of a request's body, for proxies to
//! read.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;
use wardkey_evidence::Json;
use wardkey_evidence::json::Object;
use wardkey_fields::Fields;

use crate::rpc::{self, code};

pub(crate) const VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub(crate) const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
const METHOD: HeaderName = HeaderName::from_static("mcp-method");
const NAME: HeaderName = HeaderName::from_static("mcp-name");
const ENCODED: (&str, &str) = ("=?base64?", "?=");

/// Some headers, each with the text that it must have, or with none if it must be absent.
#[derive(Default)]
pub(crate) struct Mirrored(Vec<(HeaderName, Option<String>)>);

impl Mirrored {
    /// The headers that every stateless request has: its method, and its name or URI if it has one.
    pub(crate) fn standard(method: &str, params: &Fields) -> Self {
        let name = match method {
            "tools/call" | "prompts/get" => params.get("name").ok().flatten(),
            "resources/read" => params.get("uri").ok().flatten(),
            _ => None,
        };
        let mut headers = vec![(METHOD, Some(method.to_owned()))];
        if let Some(name) = name {
            headers.push((NAME, Some(name)));
        }
        Self(headers)
    }

    pub(crate) fn headers(&self) -> HeaderMap {
        let header = |(name, text): &(HeaderName, Option<String>)| {
            Some((
                name.clone(),
                HeaderValue::try_from(encode(text.as_ref()?)).ok()?,
            ))
        };
        self.0.iter().filter_map(header).collect()
    }

    /// Refuses headers that disagree with the body.
    pub(crate) fn check(&self, headers: &HeaderMap, may_be_absent: bool) -> Result<(), rpc::Error> {
        let is_wrong = |(name, text): &&(HeaderName, Option<String>)| {
            let given = Vec::from_iter(headers.get_all(name).iter().map(decode));
            match (given.as_slice(), text) {
                ([], text) => text.is_some() && !may_be_absent,
                ([Some(given)], Some(text)) => given != text,
                _ => true,
            }
        };
        match self.0.iter().find(is_wrong) {
            Some((name, _)) => Err(mismatch(name)),
            None => Ok(()),
        }
    }
}

pub(crate) fn mismatch(name: &HeaderName) -> rpc::Error {
    rpc::Error::new(
        code::HEADER_MISMATCH,
        format_args!("the header {name} must say what the body says"),
    )
}

/// The arguments that a tool's schema marks with `x-mcp-header`, each by its path.
#[derive(Default)]
pub(crate) struct HeaderArguments(Vec<(HeaderName, Vec<String>)>);

impl HeaderArguments {
    pub(crate) fn of(schema: &Value) -> Result<Self, &'static str> {
        let mut header_arguments = Self::default();
        let mut open = vec![(schema, Vec::new())];
        while let Some((schema, path)) = open.pop() {
            if let Some(mark) = schema.get("x-mcp-header") {
                let name = mark.as_str().filter(|name| !name.is_empty());
                let name =
                    name.and_then(|name| HeaderName::try_from(format!("mcp-param-{name}")).ok());
                let name =
                    name.filter(|name| header_arguments.0.iter().all(|(other, _)| other != name));
                header_arguments.0.push((
                    name.ok_or("an `x-mcp-header` in it is not a distinct header name")?,
                    path.clone(),
                ));
            }
            let properties = schema
                .get("properties")
                .and_then(Value::as_object)
                .into_iter()
                .flatten();
            open.extend(
                properties
                    .map(|(name, inner)| (inner, [path.clone(), vec![name.clone()]].concat())),
            );
        }
        Ok(header_arguments)
    }

    /// The headers that repeat the marked arguments of one call.
    pub(crate) fn in_call(&self, arguments: &Object) -> Mirrored {
        let text = |path: &[String]| {
            let (first, rest) = path.split_first()?;
            match rest
                .iter()
                .try_fold(arguments.get(first)?, |outer, name| outer.get(name))?
            {
                Json::String(text) => Some(text.clone()),
                Json::Number(number) => number.as_integer().map(|whole| whole.to_string()),
                Json::Bool(truth) => Some(truth.to_string()),
                Json::Null | Json::Array(_) | Json::Object(_) => None,
            }
        };
        Mirrored(
            self.0
                .iter()
                .map(|(name, path)| (name.clone(), text(path)))
                .collect(),
        )
    }
}

fn encode(text: &str) -> String {
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~')) && text.trim() == text;
    if is_plain && encoded_part(text).is_none() {
        text.to_owned()
    } else {
        format!("{}{}{}", ENCODED.0, STANDARD.encode(text), ENCODED.1)
    }
}

fn decode(value: &HeaderValue) -> Option<String> {
    let text = value.to_str().ok()?;
    match encoded_part(text) {
        Some(part) => String::from_utf8(STANDARD.decode(part).ok()?).ok(),
        None => Some(text.to_owned()),
    }
}

fn encoded_part(text: &str) -> Option<&str> {
    text.strip_prefix(ENCODED.0)?.strip_suffix(ENCODED.1)
}
