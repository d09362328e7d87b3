//! Which held actions have a client waiting for them. It is kept in the ledger, so that every node's reviewers see it.

use serde::{Deserialize, Serialize};
use wardkey_evidence::{Hash, Timestamp};
use wardkey_ledger::{Prefetch, Transaction, View};

use crate::{ActionId, Caller, Gate, GateError, Result, Summary, memory, names};

/// A note of a waiting request ends by itself after this long, in case its process has died.
pub(crate) const LEASE_SECONDS: u32 = 60;
const MAX_NOTED: usize = 16;

#[derive(Serialize, Deserialize)]
struct Lease {
    request: String,
    until: Timestamp,
}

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
                memory::put_until(tx, name, &session, until, &text)
            },
        );
    }
}

impl Drop for Awaiting<'_> {
    fn drop(&mut self) {
        self.note(false);
    }
}

pub(crate) fn is_awaited(view: &View<'_>, action: &ActionId) -> Result<bool> {
    Ok(!load(view, &name(action))?.is_empty())
}

pub(crate) fn name(action: impl std::fmt::Display) -> String {
    names::memo(&Hash::of(format!("waiting/{action}")))
}

fn load(view: &View<'_>, name: &str) -> Result<Vec<Lease>> {
    let mut leases: Vec<Lease> = memory::get_json(view, name)?.unwrap_or_default();
    leases.retain(|lease| view.now() < lease.until);
    Ok(leases)
}
