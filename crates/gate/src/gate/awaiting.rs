//! Notes that a request is waiting for a review, for as long as it does.

use wardkey_evidence::Hash;
use wardkey_ledger::{Prefetch, Transaction};

use crate::actions::waiting::{LEASE_SECONDS, Lease, MAX_NOTED, load, name};
use crate::sessions::values;
use crate::{ActionId, Caller, Gate, GateError, Summary};

/// A guard that shows a held action as awaited by a client, until the guard is dropped.
pub(crate) struct Awaiting<'a> {
    gate: &'a Gate,
    caller: &'a Caller,
    action: ActionId,
    session: Hash,
    request: String,
}

impl<'a> Awaiting<'a> {
    /// Notes that a request of `caller` has begun to wait for the review of `held`.
    pub(crate) fn begin(gate: &'a Gate, caller: &'a Caller, held: &Summary) -> Self {
        let action = held.id.clone();
        let session = held.action.subject().session;
        let awaiting = Self {
            gate,
            caller,
            action,
            session,
            request: wardkey_ledger::new_id("wait"),
        };
        awaiting.write_lease(true);
        awaiting
    }

    /// Adds or removes this request's lease on the action. A lease only informs reviewers, so
    /// nobody waits for the write, and a ledger that cannot take it stops nothing.
    fn write_lease(&self, is_waiting: bool) {
        let name = name(&self.action);
        let session = self.session;
        let request = self.request.clone();
        let prefetch = Prefetch::default().with([name.clone()]).deferred_commit();
        let _ = self
            .gate
            .ledger
            .queue(self.caller, prefetch, move |tx: &mut Transaction<'_>| {
                let mut leases = load(tx, &name)?;
                let until = tx.now().plus_seconds(LEASE_SECONDS);
                leases.retain(|lease| lease.request != request);
                if is_waiting {
                    leases.insert(0, Lease { request, until });
                    leases.truncate(MAX_NOTED);
                }
                if leases.is_empty() {
                    tx.remove(name);
                    return Ok(());
                }
                let text = serde_json::to_string(&leases).map_err(GateError::damaged)?;
                values::put_until(tx, name, &session, until, &text)
            });
    }
}

impl Drop for Awaiting<'_> {
    fn drop(&mut self) {
        self.write_lease(false);
    }
}
