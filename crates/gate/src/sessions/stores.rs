//! The labels of long-term memory. Agents can share a store, so its labels belong to the workspace.
//! All that one agent can do to another through them is to have more of its calls held.

use wardkey_evidence::Hash;
use wardkey_ledger::{Tagger, Transaction, View};
use wardkey_policy::{LabelSet, Labels};

use crate::{Result, record_keys};

/// The keyed hash that names a store.
pub(crate) fn tag(tagger: &Tagger, store: &str) -> Hash {
    tagger.tag("store", &[store.as_bytes()])
}

/// The labels of the store with this tag.
pub(crate) fn marks(view: &View<'_>, store: &Hash) -> Result<LabelSet> {
    Ok(view.get(&record_keys::store(store))?.unwrap_or_default())
}

/// Adds a writing session's `labels` to a store. A write never removes a label, since the model may
/// have copied the old text into the new.
pub(crate) fn mark(tx: &mut Transaction<'_>, store: &Hash, labels: &Labels) -> Result<()> {
    if labels.is_empty() {
        return Ok(());
    }
    let mut marks = marks(tx, store)?;
    marks.extend(labels.keys());
    Ok(tx.put(record_keys::store(store), &marks)?)
}
