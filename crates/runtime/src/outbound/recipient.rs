//! The recipients of notices, which tell people of the actions that need them, by signed webhook or
//! in Slack. No notice has a call's arguments.

use schemars::JsonSchema;
use serde::Deserialize;
use wardkey_policy::{Finding, Place};
use wardkey_query::AlertKind;

use super::endpoint::Endpoint;

/// The section `notices.NAME`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NoticeConfig {
    #[serde(default)]
    format: Format,
    url: Option<String>,
    url_env: Option<String>,
    secret_env: Option<String>,
    events: Option<Vec<AlertKind>>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Format {
    #[default]
    Webhook,
    Slack,
}

pub(crate) struct Recipient {
    /// The name of the recipient's endpoint, in a form that no processor's name is mistaken for.
    pub(crate) address: String,
    pub(crate) format: Format,
    pub(crate) events: Option<Vec<AlertKind>>,
}

impl Recipient {
    pub(crate) fn new(name: &str, config: NoticeConfig) -> Result<(Self, Endpoint), Finding> {
        let NoticeConfig {
            format,
            url,
            url_env,
            secret_env,
            events,
        } = config;
        let place = Place::of("notices").key(name);
        if (format == Format::Webhook) != secret_env.is_some() {
            return Err(place.error(
                "a webhook needs `secret_env`, the variable with its signing secret; Slack takes none",
            ));
        }
        let endpoint = Endpoint::new(url.as_deref(), url_env.as_deref(), secret_env.as_deref());
        let endpoint = endpoint.map_err(|error| place.key(&error.key).error(error.message))?;
        Ok((
            Self {
                address: format!("[notices.{name}]"),
                format,
                events,
            },
            endpoint,
        ))
    }
}
