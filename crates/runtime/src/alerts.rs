//! Tells the recipients of notices about the actions that need a person or have been decided.

use std::sync::Arc;

use serde_json::{Value, json};
use wardkey_gate::GateError;
use wardkey_query::{Alert, AlertKind, GateQueries};

use crate::outbound::recipient::{Format, Recipient};
use crate::{Runtime, Setup};

impl Runtime {
    /// Puts the notices that are due in the outbox.
    pub async fn enqueue_alerts(&self) -> Result<(), GateError> {
        let setup = self.setup();
        let public_url = Arc::<str>::from(self.public_url.as_str());
        self.gate
            .queries()
            .post_alerts(move |alert| compose(&setup, &public_url, alert))
            .await
    }
}

/// The address and the body of a notice for each recipient that wants `alert`.
fn compose(setup: &Setup, public_url: &str, alert: &Alert<'_>) -> Vec<(String, String)> {
    let link = format!("{public_url}/actions/{}", alert.id);
    let is_wanted = |recipient: &&Recipient| {
        setup.workspaces.contains(alert.workspace)
            && recipient
                .events
                .as_ref()
                .map_or(alert.kind.needs_a_person(), |kinds| {
                    kinds.contains(&alert.kind)
                })
    };
    let message = |recipient: &Recipient| {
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
        .map(message)
        .collect()
}

/// The body of a notice for a webhook. The verdict's full reason may quote an argument, so only its
/// summary goes out.
pub(crate) fn webhook(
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

/// The body of a notice for Slack. A model chooses a tool's name, so the name is only ever plain
/// text, where it can neither link nor mention.
fn slack(Alert { kind, action, .. }: &Alert<'_>, link: &str) -> Value {
    let reason = action.judgement().verdict.summary();
    let until = action.due().map(|at| at.readable()).unwrap_or_default();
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
        AlertKind::Approved => (
            "A held action was approved",
            "It runs when its agent claims it.".to_owned(),
        ),
        AlertKind::Rejected => ("A held action was rejected", "It will not run.".to_owned()),
        AlertKind::Expired => ("A held action has expired", "It will not run.".to_owned()),
        AlertKind::Cancelled => ("A held action was cancelled", "It will not run.".to_owned()),
        AlertKind::Failed => (
            "An action has failed",
            "Its tool threw an error.".to_owned(),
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
