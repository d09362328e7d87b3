//! Which held actions have a client waiting for them. This is kept in the ledger, so that every
//! node's reviewers see it.

use serde::{Deserialize, Serialize};
use wardkey_evidence::{Hash, Timestamp};
use wardkey_ledger::View;

use crate::sessions::values;
use crate::{ActionId, Result, record_keys};

/// A waiting request's lease ends by itself after this long, in case its process has died.
pub(crate) const LEASE_SECONDS: u32 = 60;
/// How many leases are kept for one action.
pub(crate) const MAX_NOTED: usize = 16;

/// Says that one request is waiting for an action's review.
#[derive(Serialize, Deserialize)]
pub(crate) struct Lease {
    pub(crate) request: String,
    pub(crate) until: Timestamp,
}

/// Whether a request is waiting for the review of `action`.
pub fn is_awaited(view: &View<'_>, action: &ActionId) -> Result<bool> {
    Ok(!load(view, &name(action))?.is_empty())
}

/// The key of the record that holds an action's leases.
pub fn name(action: impl std::fmt::Display) -> String {
    record_keys::session_value(&Hash::of(format!("waiting/{action}")))
}

/// Loads the leases under the key `name` that have not ended.
pub(crate) fn load(view: &View<'_>, name: &str) -> Result<Vec<Lease>> {
    let mut leases: Vec<Lease> = values::get_json(view, name)?.unwrap_or_default();
    leases.retain(|lease| view.now() < lease.until);
    Ok(leases)
}
