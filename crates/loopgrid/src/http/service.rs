//! The routes that need no key: health, readiness, system information and the public key.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use wardkey_evidence::{Json, object};
use wardkey_ledger::{LedgerError, Workspace};

use super::{Reply, reply};
use crate::decisions::evidence::{PROFILE, VERSION, signer};
use crate::{Door, Settings};

type Shared = State<Arc<Door>>;

const CIPHER: &str = "XChaCha20-Poly1305";

pub(super) async fn health(State(door): Shared) -> Reply {
    let uptime = (door.started.elapsed().as_secs_f64() * 10.0).round() / 10.0;
    reply(
        object! { "ok": true, "service": "loopgrid", "version": VERSION, "evidence_profile": PROFILE, "uptime_seconds": uptime },
    )
}

pub(super) async fn ready(State(door): Shared) -> Reply {
    door.ledger
        .read(&Workspace::default(), |_| Ok::<_, LedgerError>(()))
        .await?;
    reply(object! {
        "ready": true,
        "database": "ok",
        "signer": "local_ed25519",
        "payload_vault": CIPHER.to_lowercase(),
        "timestamping": "not_configured",
        "version": VERSION,
    })
}

pub(super) async fn info(State(door): Shared) -> Reply {
    let Settings { open, strict, .. } = door.settings();
    let database = if door.ledger.is_shared() {
        "postgresql"
    } else {
        "sqlite"
    };
    let nothing = || Json::Array(Vec::new());
    reply(object! {
        "version": VERSION,
        "evidence_profile": PROFILE,
        "stage": "served by Wardkey",
        "environment": if open { "development" } else { "production" },
        "database": object! { "provider": database, "pool_pre_ping": false, "target_for_external_pilot": "postgresql" },
        "signer": signer(&door.ledger.public_key()),
        "payload_vault": object! {
            "algorithm": CIPHER,
            "separate_from_signed_ledger": true,
            "erasable_without_breaking_chain": true,
            "key_source": "local_file",
        },
        "timestamping": object! {
            "provider": "not_configured",
            "tsa_url_configured": false,
            "trust_note": "Wardkey asks no timestamp authority.",
        },
        "mcp_proxy": object! { "enabled": false, "configured_aliases": nothing() },
        "lifecycle": object! { "enforced": true, "model": "each event is judged and signed in one transaction" },
        "deployment_security": object! {
            "strict_production_safety": true,
            "human_auth_required": strict && !open,
            "cors_origins": nothing(),
            "unsafe_configuration": nothing(),
        },
    })
}

pub(super) async fn pilot_readiness(State(door): Shared) -> Reply {
    let Settings { open, strict, .. } = door.settings();
    let checks = [
        ("keys_required", "Every request needs a key", !open),
        (
            "strict",
            "Verdicts are checked, and approvals need the review scope",
            strict,
        ),
    ];
    reply(object! {
        "version": VERSION,
        "ready": checks.iter().all(|(.., holds)| *holds),
        "checks": Json::from_iter(checks.map(|(id, label, holds)| object! { "id": id, "label": label, "ok": holds })),
    })
}

pub(super) async fn public_key(State(door): Shared) -> impl IntoResponse {
    (
        [(header::CONTENT_TYPE, "application/x-pem-file")],
        door.ledger.public_key().to_pem(),
    )
}
