//! A key of LoopGrid's API, as it is stored.

use serde::{Deserialize, Serialize};
use wardkey_evidence::json::Object;
use wardkey_evidence::{Hash, Json, Timestamp, object};
use wardkey_ledger::{Index, LedgerError, Transaction, View};

use crate::record_keys;
use crate::scope::Scope;

/// An API key. Only the hash of its secret is stored.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Key {
    /// Later keys have greater ids.
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) scopes: Vec<Scope>,
    pub(crate) expires_at: Option<Timestamp>,
    pub(crate) description: String,
    /// The hash of the key's secret.
    pub hash: Hash,
    pub(crate) created_at: Timestamp,
    pub(crate) created_by: String,
    pub(crate) last_used_at: Option<Timestamp>,
    pub(crate) is_revoked: bool,
    pub(crate) rotated_from: Option<String>,
}

/// Loads a key, unless it is unknown, revoked or expired.
pub(crate) fn live(view: &View<'_>, id: &str) -> std::result::Result<Option<Key>, LedgerError> {
    Ok(view
        .get::<Key>(&record_keys::key(id))?
        .filter(|key| !key.is_revoked && !key.is_expired(view.now())))
}

impl Key {
    pub(crate) fn scopes(&self) -> Json {
        self.scopes.iter().map(|scope| scope.as_str()).collect()
    }

    pub(crate) fn is_expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|end| end <= now)
    }

    pub(crate) fn save(&self, tx: &mut Transaction<'_>) -> std::result::Result<(), LedgerError> {
        let status = if self.is_revoked {
            record_keys::REVOKED_KEY
        } else {
            record_keys::LIVE_KEY
        };
        tx.put_indexed(
            record_keys::key(&self.id),
            self,
            Index {
                status: status.into(),
                owner: String::new(),
                due: None,
            },
        )
    }

    pub(crate) fn to_json(&self, view: &View<'_>) -> Object {
        let is_expired = self.is_expired(view.now());
        object! {
            "key_id": self.id.as_str(),
            "name": self.name.as_str(),
            "description": self.description.as_str(),
            "prefix": format!("{PREFIX}{}_{}", view.workspace(), self.id.trim_start_matches("key_")),
            "scopes": self.scopes(),
            "created_at": self.created_at,
            "created_by": self.created_by.as_str(),
            "expires_at": self.expires_at,
            "last_used_at": self.last_used_at,
            "revoked": self.is_revoked,
            "expired": is_expired,
            "status": if self.is_revoked { "revoked" } else if is_expired { "expired" } else { "active" },
            "rotated_from_key_id": self.rotated_from.as_deref(),
        }
    }
}

/// How each secret starts. A secret is `lg_live_WORKSPACE_`, the 16 digits of its key's id, and 64
/// random digits.
pub(crate) const PREFIX: &str = "lg_live_";

/// The number of hex digits in a key's id.
pub(crate) const ID_DIGITS: usize = 16;
