//! Core's audit log of what admins did. Like Core's, it is not signed.

use wardkey_evidence::json::Object;
use wardkey_evidence::object;
use wardkey_ledger::{Snapshot, Transaction};

use crate::tally::Tally;
use crate::write_context::WriteContext;
use crate::{Result, record_keys};

/// Notes an action, such as `key.create`, on a target of some type and id.
pub(crate) fn note(
    tx: &mut Transaction<'_>,
    context: &WriteContext,
    action: &str,
    (target_type, target_id): (&str, &str),
    detail: Object,
) -> Result<()> {
    let number = Tally::update(tx, |tally| tally.journal_entries += 1)?.journal_entries;
    let entry = object! {
        "audit_id": number,
        "workspace_id": tx.workspace().as_str(),
        "actor": context.access.name(),
        "action": action,
        "target_type": target_type,
        "target_id": target_id,
        "detail": detail,
        "created_at": tx.now(),
    };
    Ok(tx.put(record_keys::journal(number), &entry)?)
}

pub(crate) fn newest(view: &Snapshot<'_>, limit: usize) -> Result<Vec<Object>> {
    Ok(view.under(record_keys::JOURNAL, limit)?)
}
