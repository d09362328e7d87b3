//! Tells people of the actions that need them, by signed webhook or in Slack. No notice has a call's arguments.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use wardkey_gate::GateError;
use wardkey_policy::{Finding, Place};
use wardkey_query::GateQueries;
use wardkey_query::{Alert, AlertKind};

use crate::endpoint::Endpoint;
use crate::{Gateway, Setup};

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
enum Format {
    #[default]
    Webhook,
    Slack,
}

pub(crate) struct Recipient {
    /// The name of its endpoint, which no processor's is mistaken for.
    pub(crate) address: String,
    format: Format,
    events: Option<Vec<AlertKind>>,
}

impl Recipient {
    pub(crate) fn new(name: &str, config: NoticeConfig) -> Result<(Self, Endpoint), Finding> {
        let (
            NoticeConfig {
                format,
                url,
                url_env,
                secret_env,
                events,
            },
            place,
        ) = (config, Place::of("notices").key(name));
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

impl Gateway {
    /// Puts the notices that are due in the outbox.
    pub async fn post_notices(&self) -> Result<(), GateError> {
        let (setup, public_url) = (self.setup(), Arc::<str>::from(self.public_url.as_str()));
        self.gate
            .queries()
            .post_alerts(move |alert| compose(&setup, &public_url, alert))
            .await
    }
}

fn compose(setup: &Setup, public_url: &str, alert: &Alert<'_>) -> Vec<(String, String)> {
    let link = format!("{public_url}/actions/{}", alert.id);
    let is_wanted = |recipient: &&Recipient| {
        setup.workspaces.contains(alert.workspace)
            && recipient
                .events
                .as_ref()
                .is_none_or(|kinds| kinds.contains(&alert.kind))
    };
    let letter = |recipient: &Recipient| {
        let body = if recipient.format == Format::Slack {
            slack(alert, &link)
        } else {
            webhook(alert, &link)
        };
        (recipient.address.clone(), body.to_string())
    };
    setup
        .recipients
        .iter()
        .filter(is_wanted)
        .map(letter)
        .collect()
}

/// The verdict's full reason may quote an argument, so only its summary goes out.
fn webhook(
    Alert {
        kind,
        workspace,
        id,
        action,
        at,
    }: &Alert<'_>,
    link: &str,
) -> Value {
    let data = json!({
        "id": id,
        "workspace": workspace.as_str(),
        "agent": action.agent(),
        "tool": action.subject().tool,
        "state": action.state(),
        "reason": action.judgement().verdict.summary(),
        "expires_at": action.due(),
        "url": link,
        "earlier": action.judgement().facts.repeat.as_ref().map(|repeat| json!({ "id": repeat.of, "at": repeat.at })),
    });
    json!({ "type": format!("action.{}", json!(kind).as_str().unwrap_or_default()), "timestamp": at, "data": data })
}

/// A model chooses a tool's name, so that is only ever plain text, where it can neither link nor mention.
fn slack(Alert { kind, action, .. }: &Alert<'_>, link: &str) -> Value {
    let (reason, until) = (
        action.judgement().verdict.summary(),
        action.due().map(|at| at.readable()).unwrap_or_default(),
    );
    let earlier = action.judgement().facts.repeat.as_ref().map(|repeat| {
        format!(
            " The same call was tried at {}, as {}.",
            repeat.at.readable(),
            repeat.of
        )
    });
    let waiting = format!(
        "Why it waits: {reason}.{} It expires at {until}.",
        earlier.unwrap_or_default()
    );
    let (headline, detail) = match kind {
        AlertKind::Held => ("An action waits for review", waiting),
        AlertKind::Expiring => ("A held action is about to expire", waiting),
        AlertKind::Unknown => (
            "An action's outcome is unknown",
            "Find out whether it took effect.".to_owned(),
        ),
    };
    let escape = |text: &str| {
        text.replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;")
    };
    let title = format!("<{}|{headline}>", escape(link));
    let plain = escape(&format!(
        "{} called {}. {detail}",
        action.agent(),
        action.subject().tool
    ));
    json!({
        "text": title,
        "blocks": [
            { "type": "section", "text": { "type": "mrkdwn", "text": format!("*{title}*") } },
            { "type": "section", "text": { "type": "plain_text", "text": format!("{plain:.3000}"), "emoji": false } },
        ],
    })
}
