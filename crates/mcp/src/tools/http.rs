//! A request to a plain HTTP API, as a tool.

use std::sync::Arc;

use reqwest::header::{CONTENT_TYPE, HeaderMap};
use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::{Map, Value, json};
use wardkey_evidence::json::Object;
use wardkey_evidence::{Hash, Json};
use wardkey_fields::{Fields, fields};
use wardkey_gate::Permit;
use wardkey_http::client::{self, Address};
use wardkey_policy::record::{Observation, Status};

use super::{Outcome, encode};
use crate::config::Encoding;
use crate::definition::Definition;
use crate::replies::REFUSAL_STATUSES;
use crate::secrets::Secrets;
use crate::upstream::Fault;
use crate::{HttpToolConfig, rpc};

const MAX_RESPONSE_BYTES: usize = 8 << 20;
/// The size limit of a receipt's body, as on the action API. A larger body is kept as its hash.
const MAX_RECEIPT_BYTES: usize = 60 << 10;
const MAX_REFERENCE_CHARS: usize = 128;

#[derive(Clone)]
pub(crate) struct HttpTool {
    pub(crate) definition: Arc<Definition>,
    config: Arc<HttpToolConfig>,
}

impl HttpTool {
    /// Builds the tool. An API may act on any parameter that it gets, so the schema refuses
    /// undeclared properties unless it says otherwise.
    pub(crate) fn new(
        name: &str,
        config: HttpToolConfig,
        schema: Option<&Value>,
    ) -> Result<Self, String> {
        let properties = Map::from_iter(
            config
                .placeholders()
                .map(|name| (name.to_owned(), json!({ "type": "string" }))),
        );
        let implied =
            json!({ "required": Vec::from_iter(properties.keys()), "properties": properties });
        let mut schema = schema
            .unwrap_or(&implied)
            .as_object()
            .cloned()
            .unwrap_or_default();
        schema.entry("type").or_insert("object".into());
        schema.entry("properties").or_insert(json!({}));
        close(&mut schema);
        let is_declared = |name: &&str| {
            schema
                .get("properties")
                .is_some_and(|all| all.get(name).is_some())
        };
        if let Some(missing) = config.placeholders().find(|name| !is_declared(name)) {
            return Err(format!(
                "its `url` has {{{missing}}}; add that to the properties of `tools.{name}.schema`"
            ));
        }
        let fields =
            fields! { "name": name, "description": &config.description, "inputSchema": schema };
        Ok(Self {
            definition: Arc::new(Definition::new(name.to_owned(), fields)?),
            config: Arc::new(config),
        })
    }

    pub(super) fn check(&self, arguments: &Object) -> Result<(), String> {
        let address = Address::new(&encode::fill(&self.config.url, arguments)?)?;
        // `filter` could stand for a part of a fixed `filter[owner]`.
        let names = address
            .url()
            .query_pairs()
            .map(|(name, _)| name.into_owned())
            .chain(self.config.query.keys().cloned());
        let fixed =
            Vec::from_iter(names.filter_map(|name| Some(name.split('[').next()?.to_lowercase())));
        for (name, value) in self.others(arguments) {
            if fixed.contains(&name.to_lowercase()) {
                return Err(format!("`{name}` is fixed for this tool; leave it out"));
            }
            if !self.has_json_body() {
                encode::check_keys(&Json::Object(Object::of(name, value.clone())))?;
            }
        }
        Ok(())
    }

    pub(crate) async fn run(&self, secrets: &Secrets, permit: &Permit) -> Result<Outcome, Fault> {
        let arguments = &permit.call().arguments;
        let (request, host) = self
            .request(secrets, permit, arguments)
            .map_err(Fault::Unsent)?;
        let response = request.send().await?;
        let status = response.status();
        let headers = response.headers().clone();
        let body = client::body(response, MAX_RESPONSE_BYTES).await;
        let body = body.map(|body| secrets.scrub(String::from_utf8_lossy(&body).into_owned()));
        if !status.is_success() {
            let note = if status.is_redirection() {
                " Wardkey follows no redirect."
            } else {
                ""
            };
            let result = rpc::text_result(
                format!("HTTP {status}.{note} {}", body.unwrap_or_default()).trim_end(),
                true,
            );
            return Ok(Outcome {
                harmless: REFUSAL_STATUSES.contains(&status),
                ..Outcome::of(Ok(result))
            });
        }
        // The status says what happened, even if the rest is lost.
        let mut result = match &body {
            Ok(body) if body.is_empty() => rpc::text_result(format_args!("HTTP {status}"), false),
            Ok(body) => rpc::text_result(body, false),
            Err(cause) => rpc::text_result(
                format_args!(
                    "It succeeded with HTTP {status}, but the response was lost: {cause}."
                ),
                true,
            ),
        };
        let body = body.ok();
        if let Some(Ok(object)) = body.as_ref().map(|body| Fields::parse(body.as_bytes())) {
            result.set("structuredContent", object);
        }
        let mut receipt = receipt(host, status, &headers, body);
        receipt.reference = receipt
            .reference
            .map(|reference| format!("{:.MAX_REFERENCE_CHARS$}", secrets.scrub(reference)));
        Ok(Outcome {
            reply: Ok(result),
            status: Status::Returned,
            harmless: false,
            receipt: Some(receipt),
        })
    }

    /// Builds the request for a call, and returns it with its host.
    fn request(
        &self,
        secrets: &Secrets,
        permit: &Permit,
        arguments: &Object,
    ) -> Result<(RequestBuilder, String), String> {
        let config = &self.config;
        let address = Address::new(&encode::fill(&config.url, arguments)?)?;
        let query = config
            .query
            .iter()
            .map(|(name, text)| Ok((name, secrets.reveal(text)?)));
        let request = address
            .request(config.method().unwrap_or_default())
            .query(&query.collect::<Result<Vec<_>, String>>()?)
            .header(config.idempotency_header(), permit.action().to_string())
            .timeout(config.timeout());
        let others = self.others(arguments);
        let request = if self.has_json_body() {
            let body = Fields::default();
            let body = others.fold(body, |body, (name, value)| body.with(name, value));
            request
                .header(CONTENT_TYPE, "application/json")
                .body(body.to_json())
        } else if self.has_body() {
            request
                .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
                .body(encode::form(&encode::pairs(others)))
        } else {
            request.query(&encode::pairs(others))
        };
        let host = address.url().host_str().unwrap_or_default().to_owned();
        Ok((request.headers(secrets.headers(&config.headers)?), host))
    }

    /// The arguments that do not go into the URL's placeholders.
    fn others<'a>(&self, arguments: &'a Object) -> impl Iterator<Item = (&'a str, &'a Json)> {
        arguments.iter().filter(|(name, _)| {
            self.config
                .placeholders()
                .all(|placeholder| placeholder != *name)
        })
    }

    fn has_body(&self) -> bool {
        !matches!(self.config.method(), Some(Method::GET | Method::DELETE))
    }

    fn has_json_body(&self) -> bool {
        self.has_body() && matches!(self.config.body, Encoding::Json)
    }
}

/// Makes each object that lists its properties refuse others, unless it says what they may be.
fn close(schema: &mut Map<String, Value>) {
    if schema.contains_key("properties") {
        schema.entry("additionalProperties").or_insert(false.into());
    }
    for (keyword, value) in schema {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(named)) => {
                for property in named.values_mut().filter_map(Value::as_object_mut) {
                    close(property);
                }
            }
            ("items", Value::Object(inner)) => close(inner),
            _ => {}
        }
    }
}

/// Builds the receipt of a response. Its reference is the `id` of what the provider made, or else
/// the provider's id for the request.
fn receipt(
    host: String,
    status: StatusCode,
    headers: &HeaderMap,
    body: Option<String>,
) -> Observation {
    let parsed = body.as_ref().and_then(|body| Json::parse(body).ok());
    let created_id = match parsed.as_ref().and_then(|body| body.get("id")) {
        Some(Json::String(id)) => Some(id.clone()),
        Some(id @ Json::Number(_)) => Some(id.canonical()),
        _ => None,
    };
    let request_id = || {
        ["request-id", "x-request-id"]
            .iter()
            .find_map(|name| headers.get(*name)?.to_str().ok())
    };
    let details = fields! { "status": status.as_u16() };
    let details = match body {
        Some(body) if body.len() > MAX_RECEIPT_BYTES => details.with("body_hash", Hash::of(body)),
        Some(body) => details.with("body", parsed.unwrap_or(Json::String(body))),
        None => details,
    };
    Observation {
        provider: Some(host),
        reference: created_id.or_else(|| request_id().map(str::to_owned)),
        details: Json::parse(&details.to_json()).ok(),
    }
}
