//! Notes that a request is waiting for a review, for as long as it does.

use wardkey_evidence::Hash;
use wardkey_ledger::{Prefetch, Transaction};

use crate::actions::waiting::{LEASE_SECONDS, Lease, MAX_NOTED, load, name};
use crate::sessions::values;
use crate::{ActionId, Caller, Gate, GateError, Summary};

/// Shows a held action as awaited until it is dropped.
pub(crate) struct Awaiting<'a> {
    gate: &'a Gate,
    caller: &'a Caller,
    action: ActionId,
    session: Hash,
    request: String,
}

impl<'a> Awaiting<'a> {
    pub(crate) fn begin(gate: &'a Gate, caller: &'a Caller, held: &Summary) -> Self {
        let (action, session) = (held.id.clone(), held.action.subject().session);
        let awaiting = Self {
            gate,
            caller,
            action,
            session,
            request: wardkey_ledger::new_id("wait"),
        };
        awaiting.note(true);
        awaiting
    }

    /// The note only informs reviewers, so nobody waits for it, and a ledger that cannot take it stops nothing.
    fn note(&self, is_waiting: bool) {
        let (name, session, request) = (name(&self.action), self.session, self.request.clone());
        let prefetch = Prefetch::default().with([name.clone()]).deferred_commit();
        let _ = self.gate.ledger.queue(
            self.caller.workspace(),
            prefetch,
            move |tx: &mut Transaction<'_>| {
                let (mut leases, until) = (load(tx, &name)?, tx.now().plus_seconds(LEASE_SECONDS));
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
            },
        );
    }
}

impl Drop for Awaiting<'_> {
    fn drop(&mut self) {
        self.note(false);
    }
}
