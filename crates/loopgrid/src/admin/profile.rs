//! A workspace's name, privacy mode, retention and redaction fields.

use serde::{Deserialize, Serialize};
use wardkey_evidence::event::PrivacyMode;
use wardkey_evidence::json::Object;
use wardkey_evidence::{Json, object};
use wardkey_ledger::{Transaction, View};

use super::journal;
use crate::write_context::WriteContext;
use crate::{Result, record_keys};

/// A workspace's settings, which govern only this door.
#[derive(Serialize, Deserialize)]
pub(crate) struct Profile {
    pub(crate) name: String,
    pub(crate) environment: String,
    pub(crate) privacy_mode: PrivacyMode,
    pub(crate) retention_days: u32,
    pub(crate) redaction_fields: Vec<String>,
}

/// The settings that a request gives.
pub(crate) struct ProfileChanges {
    pub(crate) name: Option<String>,
    pub(crate) environment: Option<&'static str>,
    pub(crate) privacy_mode: Option<PrivacyMode>,
    pub(crate) retention_days: Option<u32>,
    pub(crate) redaction_fields: Option<Vec<String>>,
}

impl Profile {
    pub(crate) fn load(view: &View<'_>) -> Result<Self> {
        Ok(view.get(record_keys::PROFILE)?.unwrap_or_else(|| Self {
            name: view.workspace().to_string(),
            environment: "development".to_owned(),
            privacy_mode: PrivacyMode::Full,
            retention_days: 90,
            redaction_fields: Vec::new(),
        }))
    }

    pub(crate) fn change(
        tx: &mut Transaction<'_>,
        context: &WriteContext,
        changes: ProfileChanges,
    ) -> Result<Object> {
        let old = Self::load(tx)?;
        let workspace = tx.workspace().clone();
        let action = if changes.name.is_some() {
            "workspace.create"
        } else {
            "workspace.update"
        };
        let new = Self {
            name: changes.name.unwrap_or(old.name),
            environment: changes.environment.map_or(old.environment, str::to_owned),
            privacy_mode: changes.privacy_mode.unwrap_or(old.privacy_mode),
            retention_days: changes.retention_days.unwrap_or(old.retention_days),
            redaction_fields: changes.redaction_fields.unwrap_or(old.redaction_fields),
        };
        tx.put(record_keys::PROFILE.to_owned(), &new)?;
        journal::note(
            tx,
            context,
            action,
            ("workspace", workspace.as_str()),
            Json::encode(&new)?.into_object()?,
        )?;
        new.to_json(tx)
    }

    pub(crate) fn to_json(&self, view: &View<'_>) -> Result<Object> {
        let created_at = view.event(1)?.unverified_body()?.occurred_at;
        let settings = Json::encode(self)?.into_object()?;
        Ok(settings
            .with(object! { "workspace_id": view.workspace().as_str(), "created_at": created_at }))
    }
}
