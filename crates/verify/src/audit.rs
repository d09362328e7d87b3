//! Judges a whole ledger in one pass over its export.

use std::error::Error;
use std::io::BufRead;

use wardkey_evidence::checkpoint::{Checkpoint, CheckpointError, Note};
use wardkey_evidence::event::VerifiedEvent;
use wardkey_evidence::export::{self, Header};
use wardkey_evidence::merkle::Frontier;
use wardkey_evidence::{Hash, PublicKey, Succession, Timestamp, json};

use crate::export::Lines;
use crate::workspace::{Counts, Workspace};
use crate::{Pins, Report, SpillStore, signers};

type Failure = Box<dyn Error>;

const REMEDY: &str = "Calls that it has forgotten could run again: halt it, and see \"After a rollback\" in docs/recovery.md";

/// What an export is judged by.
#[derive(Clone, Copy, Default)]
pub struct Audit<'a> {
    /// A checkpoint that was kept earlier.
    pub kept: &'a str,
    /// The ledger's key that the auditor pinned. Without it, the export's own key is used. That is
    /// sound because that key, or one that handed over to it, must have signed `kept`.
    pub key: Option<&'a PublicKey>,
    /// The only passkeys whose approvals count.
    pub pins: Option<&'a Pins>,
    /// Where the audit keeps state outside memory. Without it, memory grows with the number of
    /// actions.
    pub spill_store: Option<&'a dyn SpillStore>,
}

impl Audit<'_> {
    /// Judges an export, calling `progress` with the number of events done and their total.
    pub fn run(self, export: impl BufRead, progress: impl FnMut(u64, u64)) -> Report {
        run(self, Lines(export), progress).unwrap_or_else(Report::invalid)
    }
}

fn run(
    Audit {
        kept,
        key,
        pins,
        spill_store,
    }: Audit<'_>,
    mut lines: Lines<impl BufRead>,
    mut progress: impl FnMut(u64, u64),
) -> Result<Report, Failure> {
    let header = lines
        .next()?
        .and_then(|line| json::decode::<Header>(&line).ok());
    let header = header.ok_or("this is not a Wardkey export; `wardkey export` writes one")?;
    if header.wardkey_export != export::FORMAT {
        return Err(format!(
            "the export is in format {}, which needs a newer Wardkey",
            header.wardkey_export
        )
        .into());
    }
    if let Some(after @ 1..) = header.after {
        let cause = format_args!(
            "this export begins after event {after}, and an audit needs the whole ledger; run `wardkey export`"
        );
        return Ok(Report::unreadable(cause));
    }
    let keys = Succession::new(header.succession, PublicKey::from_pem(&header.public_key)?)?;
    if let Some(pinned) = key.filter(|pinned| keys.keys().all(|known| known != *pinned)) {
        return Err(format!(
            "the ledger's checkpoint: {}",
            CheckpointError::NotSigned(pinned.id().to_owned())
        )
        .into());
    }
    let kept = open_kept(kept, &keys).map_err(|error| format!("the kept checkpoint: {error}"))?;
    let current = Checkpoint::open(&header.checkpoint, keys.last())
        .map_err(|error| format!("the ledger's checkpoint: {error}"))?;
    if kept.origin != current.origin {
        return Err(format!(
            "the kept checkpoint is of the log {}, but this is {}",
            kept.origin, current.origin
        )
        .into());
    }
    if kept.size > current.size {
        let then = kept.size;
        let now = current.size;
        return Err(format!(
            "the ledger had {then} events and this has {now}: its tail was cut, or this is an older copy. {REMEDY}"
        )
        .into());
    }

    let mut chain = Chain {
        tree: Frontier::default(),
        hash: Hash::ZERO,
        time: Timestamp::from_micros(0),
        signer: None,
    };
    let mut workspace = Workspace::new(pins, spill_store);
    lines.for_each_event(&keys, |event| {
        let seq = chain.push(&event, &keys, &current)?;
        if seq == kept.size && chain.tree.root() != kept.root {
            return Err(format!(
                "the first {seq} events are not those of the kept checkpoint: the past was rewritten, or this is an older copy that has grown since. {REMEDY}"
            ));
        }
        workspace.apply(&event).map_err(|fault| fault.at(&event))?;
        progress(seq, current.size);
        Ok(())
    })?;

    if (chain.tree.size(), chain.tree.root()) != (current.size, current.root) {
        let found = chain.tree.size();
        let signed = current.size;
        return Err(format!(
            "the export's {found} events are not the {signed} that its checkpoint signs"
        )
        .into());
    }
    if let Some(action) = workspace.unjudged() {
        return Err(format!("the action {action} has no verdict").into());
    }
    let mut report = report(keys.last(), &kept, &current, workspace.counts);
    report.proved.extend(signers::handovers(&keys));
    report.checkpoint = Some(header.checkpoint);
    report.proved.extend(workspace.reviewers.proved());
    report.asserted.extend(workspace.reviewers.asserted());
    Ok(report)
}

fn open_kept(note: &str, keys: &Succession) -> Result<Checkpoint, CheckpointError> {
    let note: Note = note.parse()?;
    let is_signed = keys.keys().any(|key| note.is_signed_by(key));
    if is_signed {
        Ok(note.checkpoint)
    } else {
        Err(CheckpointError::NotSigned(keys.last().id().to_owned()))
    }
}

struct Chain {
    tree: Frontier,
    hash: Hash,
    time: Timestamp,
    /// The place of the last event's key among the ledger's.
    signer: Option<usize>,
}

impl Chain {
    /// Adds an event that follows the last, and gives its position.
    fn push(
        &mut self,
        event: &VerifiedEvent,
        keys: &Succession,
        log: &Checkpoint,
    ) -> Result<u64, String> {
        let seq = self.tree.size() + 1;
        let body = event.body();
        let proof = event.proof();
        let signer = keys.position(&proof.key_id);
        if signer < self.signer {
            return Err(format!(
                "event {seq} is signed by a key that had handed over"
            ));
        }
        if event.seq() != seq || proof.previous_chain_hash != self.hash {
            return Err(format!(
                "the chain is broken at event {seq}: an event was removed, added or moved"
            ));
        }
        if body.workspace_id != log.workspace() || body.occurred_at < self.time {
            return Err(format!(
                "event {seq} is of another workspace, or dated before the one that it follows"
            ));
        }
        self.hash = proof.chain_hash;
        self.time = body.occurred_at;
        self.signer = signer;
        self.tree.push(&self.hash);
        Ok(seq)
    }
}

fn report(key: &PublicKey, kept: &Checkpoint, current: &Checkpoint, counts: Counts) -> Report {
    let Counts {
        actions,
        decisions,
        claims,
        unenforced,
        verdicts,
        replayed,
        withheld,
        rollbacks,
    } = counts;
    let mut unchecked = Vec::new();
    for (count, why) in [
        (
            withheld,
            "the export does not disclose the call or the policy",
        ),
        (verdicts - replayed - withheld, "the call was erased"),
    ] {
        if count > 0 {
            unchecked.push(format!(
                "{count} of the verdicts could not be replayed, because {why}."
            ));
        }
    }
    if unenforced > 0 {
        unchecked.push(format!(
            "{unenforced} of the claims came in observe mode, where only a halt stops a call."
        ));
    }
    if rollbacks > 0 {
        unchecked.push(format!(
            "What was lost in {rollbacks} rollbacks or restores that the ledger records. A call from then may have run again."
        ));
    }
    if kept.size < current.size {
        let newer = current.size - kept.size;
        unchecked.push(format!(
            "The newest {newer} events are pinned by no kept checkpoint. Keep a new one for the next audit."
        ));
    }
    let mut asserted = vec![
        "The server asserts the times, and whose keys were presented.".to_owned(),
        "It also asserts the state of budgets and running totals, and that a text which vouches for a value has it."
            .to_owned(),
    ];
    if decisions > 0 {
        asserted.push(format!(
            "The verdicts and approvals of the {decisions} LoopGrid decisions are asserted by the host or the server: \
             only the order of their events was checked, and no action rests on them."
        ));
    }
    Report {
        valid: true,
        replayed: replayed == verdicts,
        proved: vec![
            format!(
                "The {} events of {} form one chain, signed by the key {}.",
                current.size,
                current.origin,
                key.id()
            ),
            format!(
                "The first {} are exactly those of the kept checkpoint.",
                kept.size
            ),
            format!(
                "Each step of the {actions} actions was allowed to follow the last, and came from a key that could take it."
            ),
            format!(
                "Each of the {} claims under an enforced policy respected the verdict, halts, approvals, labels and `once` keys of its moment.",
                claims - unenforced
            ),
            format!(
                "{replayed} of the {verdicts} verdicts were reached again from the recorded policy."
            ),
        ],
        asserted,
        unchecked,
        ..Report::default()
    }
}
