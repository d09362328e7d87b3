//! Makes Core's checkpoints, each of which is the signature of a chain's head. `wardkey checkpoint`
//! gives a stronger kind.

use serde::{Deserialize, Serialize};
use wardkey_evidence::json::Object;
use wardkey_evidence::{Json, Timestamp, object};
use wardkey_ledger::{Transaction, View};

use super::journal;
use crate::tally::Tally;
use crate::write_context::WriteContext;
use crate::{Result, id, record_keys};

#[derive(Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    id: String,
    pub(crate) seq: u64,
    created_at: Timestamp,
}

impl Checkpoint {
    /// Makes a checkpoint of the chain's head, unless the workspace has no decision.
    pub(crate) fn make(tx: &mut Transaction<'_>, context: &WriteContext) -> Result<Option<Self>> {
        if Tally::update(tx, |tally| tally.checkpoints += 1)?.events == 0 {
            return Ok(None);
        }
        let made = Self {
            id: id::random("cp", 20)?,
            seq: tx.size(),
            created_at: tx.now(),
        };
        tx.put(record_keys::CHECKPOINT.to_owned(), &made)?;
        journal::note(
            tx,
            context,
            "checkpoint.create",
            ("checkpoint", &made.id),
            object! { "ledger_seq": made.seq },
        )?;
        Ok(Some(made))
    }

    pub(crate) fn newest(view: &View<'_>) -> Result<Option<Self>> {
        Ok(view.get(record_keys::CHECKPOINT)?)
    }

    pub(crate) fn to_json(&self, view: &View<'_>) -> Result<Object> {
        let mut proof = view.event(self.seq)?.proof;
        view.signing_key().endorse(&mut proof);
        Ok(object! {
            "checkpoint_id": self.id.as_str(),
            "workspace_id": view.workspace().as_str(),
            "ledger_seq": self.seq,
            "chain_hash": proof.chain_hash,
            "created_at": self.created_at,
            "signature": Json::encode(&proof.signature)?,
            "key_id": proof.key_id,
            "signature_algorithm": "Ed25519",
            "timestamp_provider": "not_configured",
            "timestamp_status": "not_configured",
            "external_timestamp": false,
        })
    }
}
