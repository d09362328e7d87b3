//! The routes under `workspaces`, with those for policies, keys, checkpoints and retention.

use axum::http::StatusCode;
use wardkey_evidence::json::Object;
use wardkey_evidence::{Json, object};
use wardkey_ledger::{LedgerError, Workspace};

use super::call::Call;
use super::fields::Fields;
use super::{Reply, reply};
use crate::admin::checkpoints::Checkpoint;
use crate::admin::keys::{self, NewKey};
use crate::admin::policies::{self, Policy};
use crate::admin::profile::{Profile, ProfileChanges};
use crate::decisions::erasure;
use crate::decisions::evidence::signer;
use crate::scope::Scope;
use crate::workspace_access::WorkspaceAccess;
use crate::{Error, Result, id};

const MAX_DAYS: u32 = 3_650;
const MAX_REDACTION_FIELDS: usize = 256;
const SHOWN_ONCE: &str = "This key is shown only now. Keep it secret.";

fn changes(body: &mut Fields) -> ProfileChanges {
    ProfileChanges {
        name: None,
        environment: None,
        privacy_mode: body.privacy_mode(),
        retention_days: body.whole("retention_days", 1..=MAX_DAYS),
        redaction_fields: body.texts("redaction_fields", MAX_REDACTION_FIELDS, 256),
    }
}

/// Whether the caller may see and make workspaces. In open mode an admin could do so by sending no
/// key.
fn is_platform(call: &Call) -> Result<bool> {
    call.access.require(Scope::Admin)?;
    Ok(call.access.is_operator() || call.door.settings().open)
}

pub(super) async fn create(call: Call) -> Reply {
    if !is_platform(&call)? {
        return Err(Error::new(
            StatusCode::FORBIDDEN,
            "only the server's own admin key, in admin.key, may make a workspace",
        ));
    }
    let changes = call.body(|body| {
        body.require(&["name"]);
        let environments = ["development", "staging", "production"].map(|word| (word, word));
        ProfileChanges {
            name: body.text("name", 1..=160),
            environment: body.choice("environment", &environments),
            ..changes(body)
        }
    })?;
    let workspace = id::random("ws", 16)?
        .parse()
        .map_err(|error: &str| LedgerError::Damaged(error.to_owned()))?;
    let workspace_access = WorkspaceAccess {
        door: &call.door,
        access: &call.access,
        workspace,
    }
    .create_if_missing()
    .await?;
    reply(
        workspace_access
            .write(|tx, context| Profile::change(tx, context, changes))
            .await?,
    )
}

pub(super) async fn list(call: Call) -> Reply {
    let ledger = &call.door.ledger;
    let workspaces = if is_platform(&call)? {
        ledger.workspaces().await?
    } else {
        Vec::<Workspace>::from_iter(call.access.workspace().cloned())
    };
    let mut listed = Vec::new();
    for workspace in workspaces {
        listed.push(
            ledger
                .read(&workspace, |view| Profile::load(view)?.to_json(view))
                .await?,
        );
    }
    reply(Json::from_iter(listed))
}

pub(super) async fn change(call: Call) -> Reply {
    let workspace_access = call.workspace(Scope::Admin)?;
    let changes = call.body(changes)?;
    reply(
        workspace_access
            .write(|tx, context| Profile::change(tx, context, changes))
            .await?,
    )
}

pub(super) async fn policies(call: Call) -> Reply {
    reply(call.workspace(Scope::Read)?.read(policies::list).await?)
}

pub(super) async fn register(call: Call) -> Reply {
    let workspace_access = call.workspace(Scope::Admin)?;
    let (policy, is_active) = call.body(|body| {
        body.require(&["policy_id", "name", "version", "rule"]);
        let [id, name, version] = [("policy_id", 96), ("name", 160), ("version", 48)]
            .map(|(name, most)| body.text(name, 1..=most).unwrap_or_default());
        (
            Policy {
                id,
                name,
                version,
                rule: body.object_or_empty("rule"),
            },
            body.flag("active", true),
        )
    })?;
    reply(
        workspace_access
            .create_if_missing()
            .await?
            .write(move |tx, context| policies::register(tx, context, policy, is_active))
            .await?,
    )
}

pub(super) async fn evaluate(call: Call) -> Reply {
    let workspace_access = call.workspace(Scope::Ingest)?;
    let (id, [action, authority, context]) = call.body(|body| {
        body.require(&["policy_id", "proposed_action"]);
        (
            body.text_or("policy_id", usize::MAX, ""),
            ["proposed_action", "authority", "context"].map(|name| body.object_or_empty(name)),
        )
    })?;
    workspace_access
        .read(move |view| {
            let policy = Policy::active(view, &id)?;
            let policy = policy.ok_or_else(|| {
                Error::not_found(
                    "this workspace has no active policy of that id; list its policies",
                )
            })?;
            let verdict = policy.verdict(view, &action, &authority);
            let input = Json::from(
                object! { "proposed_action": action, "authority": authority, "context": context },
            );
            reply(verdict.with(object! { "input_commitment": input.hash() }))
        })
        .await
}

async fn key_access(call: &Call) -> Result<WorkspaceAccess<'_>> {
    call.door
        .key_access(&call.access, call.named_workspace()?)
        .await
}

pub(super) async fn keys(call: Call) -> Reply {
    reply(
        key_access(&call)
            .await?
            .read(|view| keys::list(view))
            .await?,
    )
}

pub(super) async fn create_key(call: Call) -> Reply {
    let workspace_access = key_access(&call).await?;
    let new_key = call.body(|body| NewKey {
        name: body.text_or("name", 160, "API key"),
        description: body.text_or("description", 1_000, ""),
        scopes: body
            .choices("scopes", &Scope::ALL.map(|scope| (scope.as_str(), scope)))
            .unwrap_or(vec![Scope::Ingest, Scope::Read]),
        days: body.whole("expires_in_days", 1..=MAX_DAYS),
    })?;
    let (key, secret) = workspace_access
        .create_if_missing()
        .await?
        .write(|tx, context| keys::create(tx, context, new_key))
        .await?;
    reply(object! {
        "scopes": key.scopes(),
        "key_id": key.id,
        "name": key.name,
        "workspace_id": call.segment("workspace"),
        "api_key": secret,
        "warning": SHOWN_ONCE,
    })
}

pub(super) async fn rotate_key(call: Call) -> Reply {
    let old = call.segment("key").to_owned();
    let (key, secret) = key_access(&call)
        .await?
        .write(move |tx, context| keys::rotate(tx, context, &old))
        .await?;
    reply(object! {
        "scopes": key.scopes(),
        "old_key_id": call.segment("key"),
        "new_key_id": key.id,
        "workspace_id": call.segment("workspace"),
        "api_key": secret,
        "expires_at": key.expires_at,
        "warning": format!("The old key is revoked. {SHOWN_ONCE}"),
    })
}

pub(super) async fn revoke_key(call: Call) -> Reply {
    let id = call.segment("key").to_owned();
    key_access(&call)
        .await?
        .write(move |tx, context| keys::revoke(tx, context, &id))
        .await?;
    reply(object! { "ok": true, "key_id": call.segment("key"), "revoked": true })
}

pub(super) async fn checkpoint(call: Call) -> Reply {
    let workspace_access = call.workspace(Scope::Admin)?;
    let made = workspace_access
        .write(|tx, context| {
            Checkpoint::make(tx, context)?
                .map(|made| made.to_json(tx))
                .transpose()
        })
        .await?;
    let Some(made) = made else {
        let unset = [
            "checkpoint_id",
            "ledger_seq",
            "chain_hash",
            "signature",
            "key_id",
            "signature_algorithm",
        ];
        return reply(
            Object::from_iter(unset.map(|name| (name.to_owned(), Json::Null))).with(object! {
                "workspace_id": workspace_access.workspace.as_str(),
                "status": "empty",
                "external_timestamp": false,
                "signer": signer(&call.door.ledger.public_key()),
            }),
        );
    };
    let timestamp = object! {
        "configured": false,
        "external_timestamp": false,
        "provider": "not_configured",
        "note": "Wardkey asks no timestamp authority. Keep what `wardkey checkpoint` prints somewhere else.",
    };
    reply(made.with(object! { "status": Json::Null, "timestamp_detail": timestamp }))
}

pub(super) async fn erase_expired(call: Call) -> Reply {
    let workspace_access = call.workspace(Scope::Admin)?;
    reply(object! {
        "erased_payloads": erasure::erase_expired(&workspace_access).await?,
        "workspace_id": workspace_access.workspace.as_str(),
        "ledger_integrity_valid": workspace_access.known_flaws().is_empty(),
    })
}
