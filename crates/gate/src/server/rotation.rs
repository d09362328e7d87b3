//! The gate's part in the change of a ledger's key.

use wardkey_evidence::event::Actor;
use wardkey_ledger::{Rotation, Sealed, Transaction, Workspace};
use wardkey_policy::record::Notice;

use crate::controls::outbox;
use crate::notices::announce;
use crate::sessions::values;
use crate::{Result, record_keys};

/// Puts the ledger's new key in use, and records the rotation.
pub async fn switch_key(rotation: &Rotation) -> Result<()> {
    let record = |tx: &mut Transaction<'_>, handover: Option<_>| -> Result<()> {
        let notice = Notice::KeyRotated {
            handover: handover.map(Box::new),
        };
        announce(tx, notice, Actor::server(), None)?;
        Ok(())
    };
    rotation.switch(record).await
}

/// Encrypts a workspace's payloads and the gate's records there under the new key. Gives the number
/// of payloads.
pub async fn reseal(rotation: &Rotation, workspace: &Workspace) -> Result<usize> {
    rotation
        .reseal_records(workspace, record_keys::PINS, |key, pins: &mut Sealed| {
            (key, pins)
        })
        .await?;
    rotation
        .reseal_records(
            workspace,
            record_keys::VALUES,
            |key, stored: &mut values::Stored| (key, &mut stored.value),
        )
        .await?;
    rotation
        .reseal_records(
            workspace,
            record_keys::OUTBOX,
            |_, message: &mut outbox::Stored| (message.id.clone(), &mut message.body),
        )
        .await?;
    Ok(rotation.reseal_payloads(workspace).await?)
}
