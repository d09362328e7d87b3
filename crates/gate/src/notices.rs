//! Appends notices: the events that are not steps of an action.

use wardkey_evidence::event::Actor;
use wardkey_ledger::{Appended, Draft, Private, Transaction, new_id};
use wardkey_policy::record::{Notice, Record, Remark};

use crate::Result;

/// Records an event that belongs to no action, and returns its subject's id and its position.
pub(crate) fn announce(
    tx: &mut Transaction<'_>,
    notice: Notice,
    actor: Actor,
    private: Option<Private>,
) -> Result<(String, u64)> {
    let subject = new_id("ntc");
    let (event_type, readable) = Record::Notice(notice).to_parts()?;
    let Appended { seq, .. } = tx.append(Draft {
        subject: subject.clone(),
        event_type,
        actor,
        readable,
        private,
    })?;
    Ok((subject, seq))
}

/// Wraps a reason as an erasable private payload.
pub(crate) fn remark(reason: String) -> Result<Private> {
    Ok(Private::erasable(&Remark {
        reason,
        message: None,
    })?)
}
