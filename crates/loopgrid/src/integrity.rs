//! Checks each workspace's chain, so that an answer can say `valid` without a pass over the whole
//! chain for each request.
//!
//! A decision's own events are checked whenever it is read. Every event of its workspace is checked
//! once after the server starts or the event is written, and then again and again, a few events at
//! a time. A flaw that these workspace checks find is remembered until the server stops, and makes
//! every answer in that workspace invalid.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::http::StatusCode;
use wardkey_evidence::event::{EventError, SignedEvent};
use wardkey_evidence::json::Object;
use wardkey_evidence::{Hash, Json, object};
use wardkey_gate::GateError;
use wardkey_ledger::{LedgerError, Snapshot, Workspace};

use crate::tally::Tally;
use crate::workspace_access::WorkspaceAccess;
use crate::{Door, Error, Result, record_keys};

const EVENTS_PER_BATCH: u64 = 64;
const MAX_FLAWS: usize = 100;
/// How long a request waits for the chain to be checked. It is within the 15 seconds that the
/// LangChain and LangGraph clients wait.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(10);

/// An event that is not as it was written.
#[derive(Clone, Debug)]
pub(crate) struct Flaw {
    seq: u64,
    /// The ids of the event and of its subject, if the event's body can still be parsed.
    ids: Option<(String, String)>,
    reason: &'static str,
}

impl Flaw {
    pub(crate) fn new(seq: u64, event: Option<&SignedEvent>, reason: &'static str) -> Self {
        let body = event.and_then(|event| event.unverified_body().ok());
        Self {
            seq,
            ids: body.map(|body| (body.event_id, body.subject)),
            reason,
        }
    }

    /// Checks an event's hashes, its signature and its link to the event before it.
    pub(crate) fn find(
        view: &Snapshot<'_>,
        event: &SignedEvent,
        previous: Option<Hash>,
    ) -> Option<Self> {
        let reason = match event.check(view.signing_key().succession().signer_of(&event.proof)) {
            Err(EventError::NotSigned(_)) => "signature_invalid",
            Err(_) => "content_hash_mismatch",
            Ok(()) if previous != Some(event.proof.previous_chain_hash) => {
                "previous_chain_hash_mismatch"
            }
            Ok(()) => return None,
        };
        Some(Self::new(event.seq, Some(event), reason))
    }

    fn to_json(&self) -> Object {
        let (event, decision) = self.ids.clone().unzip();
        object! { "seq": self.seq, "event_id": event, "decision_id": decision, "reasons": Json::from_iter([self.reason]) }
    }
}

/// The chain hash that the event at `seq` must follow, unless the event before it is gone.
pub(crate) fn hash_before(
    view: &Snapshot<'_>,
    seq: u64,
) -> std::result::Result<Option<Hash>, LedgerError> {
    match seq.checked_sub(1) {
        None | Some(0) => Ok(Some(Hash::ZERO)),
        Some(before) => view.chain_hash_at(before),
    }
}

/// Whether the events at `seqs` are all present and have no flaw. This is quicker than finding
/// which of them has one.
fn is_sound(
    view: &Snapshot<'_>,
    seqs: Range<u64>,
    previous: Option<Hash>,
) -> std::result::Result<bool, LedgerError> {
    let events = view.events(seqs.clone())?;
    let keys = view.signing_key().succession();
    let hashes = previous
        .into_iter()
        .chain(events.iter().map(|event| event.proof.chain_hash));
    Ok(events.iter().map(|event| event.seq).eq(seqs)
        && events
            .iter()
            .zip(hashes)
            .all(|(event, before)| event.proof.previous_chain_hash == before)
        && events
            .iter()
            .all(|event| event.check(keys.signer_of(&event.proof)).is_ok()))
}

/// The state of the chain's check in each workspace.
#[derive(Default)]
pub(crate) struct IntegrityChecks(Mutex<HashMap<Workspace, Arc<IntegrityCheck>>>);

/// What is known of one workspace's chain.
#[derive(Default)]
pub(crate) struct IntegrityCheck {
    /// The last event that has been checked at all, and the last that has been checked again in
    /// this round.
    cursors: tokio::sync::Mutex<(u64, u64)>,
    flaws: Mutex<BTreeMap<u64, Flaw>>,
}

impl IntegrityChecks {
    fn of(&self, workspace: &Workspace) -> Arc<IntegrityCheck> {
        Arc::clone(lock(&self.0).entry(workspace.clone()).or_default())
    }

    /// The flaws found so far in a workspace. Adds no entry to the map, because a reader may name a
    /// workspace that does not exist.
    pub(crate) fn known(&self, workspace: &Workspace) -> Vec<Flaw> {
        let check = lock(&self.0).get(workspace).cloned();
        check
            .map(|check| lock(&check.flaws).values().cloned().collect())
            .unwrap_or_default()
    }
}

impl Door {
    /// Checks the new events of each workspace that has decisions, and a few old ones again.
    pub async fn check_integrity(&self) -> std::result::Result<(), GateError> {
        if !self.settings().enabled {
            return Ok(());
        }
        for workspace in self.ledger.workspaces().await? {
            let has_tally = self
                .ledger
                .read(&workspace, |view| view.has(record_keys::TALLY))
                .await?;
            if has_tally {
                self.catch_up(&workspace).await?;
            }
        }
        Ok(())
    }

    /// Rechecks one batch of old events, then checks new ones until each event that is in the chain
    /// now has been checked.
    async fn catch_up(&self, workspace: &Workspace) -> std::result::Result<(), LedgerError> {
        let size = self
            .ledger
            .read(workspace, |view| Ok::<_, LedgerError>(view.size()))
            .await?;
        if size == 0 {
            return Ok(());
        }
        let check = self.integrity_checks.of(workspace);
        {
            let (checked, rechecked) = &mut *check.cursors.lock().await;
            let end = self
                .check_batch(workspace, &check, *rechecked, *checked)
                .await?;
            *rechecked = if end < *checked { end } else { 0 };
        }
        loop {
            let (checked, _) = &mut *check.cursors.lock().await;
            if *checked >= size {
                return Ok(());
            }
            *checked = self.check_batch(workspace, &check, *checked, size).await?;
        }
    }

    /// Checks one batch of the events after `done`, up to `last`, and returns the position at which
    /// the batch ends.
    async fn check_batch(
        &self,
        workspace: &Workspace,
        check: &IntegrityCheck,
        done: u64,
        last: u64,
    ) -> std::result::Result<u64, LedgerError> {
        let end = last.min(done + EVENTS_PER_BATCH);
        let found = self.ledger.read(workspace, move |view| {
            let mut previous = hash_before(view, done + 1)?;
            let mut found = Vec::new();
            if is_sound(view, done + 1..end + 1, previous)? {
                return Ok(found);
            }
            for seq in done + 1..=end {
                let event = view.events(seq..seq + 1)?.pop();
                let flaw = match &event {
                    Some(event) => Flaw::find(view, event, previous),
                    None => Some(Flaw::new(seq, None, "event_missing")),
                };
                if let Some(flaw) = flaw {
                    found.push(flaw);
                }
                previous = event.map(|event| event.proof.chain_hash);
            }
            Ok::<_, LedgerError>(found)
        });
        for flaw in found.await? {
            let mut flaws = lock(&check.flaws);
            if flaws.len() < MAX_FLAWS && flaws.insert(flaw.seq, flaw.clone()).is_none() {
                tracing::error!(%workspace, seq = flaw.seq, reason = flaw.reason, "an event is not as it was written");
            }
        }
        Ok(end)
    }
}

impl WorkspaceAccess<'_> {
    /// What the checks of the workspace have found so far.
    pub(crate) fn known_flaws(&self) -> Vec<Flaw> {
        self.door.integrity_checks.known(&self.workspace)
    }

    /// Waits until every event of the workspace has been checked, and returns the flaws found.
    /// Fails with 503 after `CATCH_UP_TIMEOUT`.
    pub(crate) async fn all_flaws(&self) -> Result<Vec<Flaw>> {
        let late = |_| {
            let message = "the server is still checking this workspace's chain, as it does once after each start; try again shortly";
            Error::new(StatusCode::SERVICE_UNAVAILABLE, message)
        };
        tokio::time::timeout(CATCH_UP_TIMEOUT, self.door.catch_up(&self.workspace))
            .await
            .map_err(late)??;
        Ok(self.known_flaws())
    }
}

/// Builds Core's `verification` object. `events` is the number of a decision's events, or `None`
/// for a check of the whole workspace.
pub(crate) fn verification(
    view: &Snapshot<'_>,
    events: Option<u32>,
    flaws: &[Flaw],
) -> Result<Object> {
    let total = Tally::load(view)?.events;
    let flaws = BTreeMap::from_iter(flaws.iter().map(|flaw| (flaw.seq, flaw)));
    Ok(object! {
        "valid": flaws.is_empty(),
        "checked_events": events.map_or(total, u64::from),
        "total_ledger_events": total,
        "failures": Json::from_iter(flaws.into_values().map(Flaw::to_json)),
        "key_id": view.signing_key().public().id(),
        "signature_algorithm": "Ed25519",
        "signer_provider": "local_ed25519",
        "workspace_id": view.workspace().as_str(),
        "algorithm": "Ed25519 + SHA-256 workspace hash chain",
        "chain_scope": "workspace",
    })
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
