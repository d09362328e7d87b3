//! Business keys that can be spent once. An action holds its key from its claim on, except while it
//! is reconciled to "no effect".

use wardkey_evidence::Hash;
use wardkey_ledger::{Tagger, Transaction, View};
use wardkey_policy::{Call, Evaluation};

use crate::{Result, record_keys};

/// The name under which a call's key is kept, if it has one.
pub(crate) fn tag(tagger: &Tagger, call: &Call, evaluation: &Evaluation<'_>) -> Option<Hash> {
    evaluation
        .once_key()
        .map(|key| tagger.tag("once", &[call.tool.as_bytes(), key.as_bytes()]))
}

/// Whether any action holds `key`.
pub(crate) fn is_spent(view: &View<'_>, key: &Hash) -> Result<bool> {
    Ok(holders(view, key)? > 0)
}

/// Counts one more action as holding `key` if `is_held`, and otherwise one fewer.
pub(crate) fn set_held(tx: &mut Transaction<'_>, key: &Hash, is_held: bool) -> Result<()> {
    let holders = holders(tx, key)?.saturating_add_signed(if is_held { 1 } else { -1 });
    Ok(tx.put(record_keys::once(key), &holders)?)
}

/// How many actions hold `key`.
fn holders(view: &View<'_>, key: &Hash) -> Result<u64> {
    Ok(view.get(&record_keys::once(key))?.unwrap_or_default())
}
