//! The list of a session's held calls, by which a later turn learns where they stand.

use wardkey_evidence::Hash;
use wardkey_ledger::{Transaction, View};
use wardkey_policy::action::State;

use super::record::ActionRecord;
use crate::sessions::session::Session;
use crate::{Result, record_keys};

/// How many of a session's latest held calls are listed.
const MAX_LISTED: usize = 16;
/// For how long a call that will never run stays in the list.
const NEWS_DAYS: u32 = 1;

/// Lists an action in its session, if it is pending.
pub(crate) fn note(tx: &mut Transaction<'_>, record: &ActionRecord) -> Result<()> {
    if record.action().state() != State::Pending {
        return Ok(());
    }
    let tag = record.action().subject().session;
    let mut session = Session::load(tx, &tag)?;
    session.held.retain(|id| id != record.id());
    session.held.push_front(record.id().clone());
    session.held.truncate(MAX_LISTED);
    session.save(tx, &tag)
}

/// The session's held actions that may yet run, or were lately refused, the oldest first.
pub(crate) fn unfinished(view: &View<'_>, session: &Hash) -> Result<Vec<ActionRecord>> {
    let mut records = Vec::new();
    for id in Session::load(view, session)?.held.iter().rev() {
        let record = ActionRecord::load(view, &record_keys::action(id))?;
        let action = record.action();
        let is_news = action.claim().is_none()
            && record.successor().is_none()
            && view.now() < record.last_changed(view)?.plus_days(NEWS_DAYS);
        if action.is_unclaimed() || is_news {
            records.push(record);
        }
    }
    Ok(records)
}
