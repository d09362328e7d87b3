//! A workspace's newest checkpoint that witnesses have cosigned.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wardkey_ledger::{Snapshot, Transaction, View};

use crate::{Result, record_keys};

/// The cosignatures of one checkpoint. They do not cover the ledger's own signature, and so outlast
/// a change of its key.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Cosigned {
    /// How many events the checkpoint covers.
    pub size: u64,
    /// Each cosignature's line in a signed note, by its witness's verifier key.
    pub lines: BTreeMap<String, String>,
}

impl Cosigned {
    /// Loads the stored cosignatures. If there are none, the result covers no events.
    pub fn load(view: &View<'_>) -> Result<Self> {
        Ok(view.get(record_keys::COSIGNED)?.unwrap_or_default())
    }

    /// Stores the cosignatures, unless a later checkpoint's are stored. Cosignatures of the same
    /// checkpoint are merged.
    pub fn save(mut self, tx: &mut Transaction<'_>) -> Result<()> {
        let stored = Self::load(tx)?;
        if stored.size == self.size {
            self.lines.extend(stored.lines);
        }
        if stored.size <= self.size {
            tx.put(record_keys::COSIGNED.to_owned(), &self)?;
        }
        Ok(())
    }

    /// The size and the note of a checkpoint of at least `least` events: the cosigned checkpoint if
    /// it is large enough, or else the newest.
    pub fn covering(view: &Snapshot<'_>, least: u64) -> Result<(u64, String)> {
        let Self { size, lines } = Self::load(view)?;
        if size < least.max(1) {
            return Ok((view.size(), view.checkpoint(view.size())?));
        }
        Ok((
            size,
            view.checkpoint(size)? + &String::from_iter(lines.into_values()),
        ))
    }
}
