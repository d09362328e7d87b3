//! The server's own check that its stored chain is the one that it signed.

use wardkey_evidence::merkle::Frontier;
use wardkey_evidence::{Hash, Timestamp};
use wardkey_gate::{Caller, GateError};
use wardkey_ledger::{LedgerError, Snapshot, Wanted};
use wardkey_policy::Permission;

use crate::{Queries, Result};

/// How many of the newest events each look at the ledger's health checks.
const NEWEST_EVENTS: u64 = 16;
const EVENTS_PER_READ: u64 = 512;

/// Where a workspace's chain stands.
#[derive(Debug)]
pub struct Health {
    /// How many events the chain has.
    pub events: u64,
    /// How many of the newest were checked.
    pub checked: u64,
    /// Why those do not verify, if they do not.
    pub fault: Option<String>,
    /// When the chain's last event was written.
    pub last_at: Timestamp,
    /// The signed checkpoint.
    pub checkpoint: String,
}

/// A check of a whole chain, in progress.
#[derive(Clone, Debug, Default)]
pub struct ChainCheck {
    /// How many events are to be checked. Zero until the check has begun.
    pub events: u64,
    /// How many have passed.
    pub checked: u64,
    /// Why the next does not, if it does not.
    pub fault: Option<String>,
    /// The hash of the last event that has passed, if the next must follow it.
    hash: Option<Hash>,
    tree: Frontier,
}

impl ChainCheck {
    /// Whether every event has passed, or one has failed.
    pub fn is_over(&self) -> bool {
        self.fault.is_some() || self.events > 0 && self.checked == self.events
    }

    /// Checks the signature, the link and any payload of the next few events.
    fn advance(&mut self, view: &Snapshot<'_>, with_payloads: bool) -> Result<()> {
        let seqs = self.checked + 1..self.events.min(self.checked + EVENTS_PER_READ) + 1;
        view.prefetch(|| Wanted {
            entries: seqs.clone().filter(|_| with_payloads).collect(),
            ..Wanted::default()
        })?;
        let events = view.events(seqs)?;
        let keys = view.signing_key().succession();
        if events.is_empty() {
            self.fail("it is missing");
        }
        for event in events {
            let proof = event.proof.clone();
            if event.seq != self.checked + 1
                || self
                    .hash
                    .is_some_and(|hash| hash != proof.previous_chain_hash)
            {
                self.fail("it is missing, or does not follow the one before it");
                break;
            }
            let verified = match view.disclose(event, with_payloads) {
                Ok(entry) => entry
                    .event
                    .verify(keys.signer_of(&proof), entry.payload)
                    .map_err(|error| error.to_string()),
                Err(LedgerError::Damaged(cause)) => Err(cause),
                Err(error) => return Err(error.into()),
            };
            if let Err(cause) = verified {
                self.fail(&cause);
                break;
            }
            self.tree.push(&proof.chain_hash);
            self.hash = Some(proof.chain_hash);
            self.checked += 1;
        }
        Ok(())
    }

    fn fail(&mut self, cause: &str) {
        self.fault = Some(format!("event {}: {cause}", self.checked + 1));
    }
}

impl Queries<'_> {
    /// Checks the chain's newest events.
    pub async fn health(self, caller: &Caller) -> Result<Health> {
        let read = self.gate.read(caller, Permission::ReadAll, |view, _| {
            let events = view.size();
            let mut check = ChainCheck {
                events,
                checked: events.saturating_sub(NEWEST_EVENTS),
                ..ChainCheck::default()
            };
            while !check.is_over() {
                check.advance(view, false)?;
            }
            Ok(Health {
                events,
                checked: events.min(NEWEST_EVENTS),
                fault: check.fault,
                last_at: view.event(events)?.unverified_body()?.occurred_at,
                checkpoint: view.checkpoint(events)?,
            })
        });
        read.await
    }

    /// Takes a check of the whole chain some events further. Start from the default.
    pub async fn check_chain(self, caller: &Caller, mut check: ChainCheck) -> Result<ChainCheck> {
        let read = self.gate.read(caller, Permission::Audit, move |view, _| {
            if check.events == 0 {
                check.events = view.size();
                check.hash = Some(Hash::ZERO);
            }
            check.advance(view, true)?;
            if check.checked == check.events && view.root_at(check.events)? != check.tree.root() {
                check.fault = Some("the events are not those that the checkpoint signs".to_owned());
            }
            Ok::<_, GateError>(check)
        });
        read.await
    }
}
