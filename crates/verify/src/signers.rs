//! Who must have signed: the key that an auditor pinned or a successor of it, and enough witnesses.

use std::collections::BTreeSet;

use wardkey_evidence::bundle::BundleError;
use wardkey_evidence::checkpoint::{Note, NoteKey};
use wardkey_evidence::{Handover, PublicKey, Succession};

use crate::Report;

/// Fails unless `pinned` is among `keys`. Only the newest key may have signed a bundle, so pinning
/// a key shuts out all before it.
pub(crate) fn confirm(keys: &Succession, pinned: &PublicKey) -> Result<(), BundleError> {
    if keys.keys().any(|key| key == pinned) {
        Ok(())
    } else {
        Err(BundleError::NotSigned(pinned.id().to_owned()))
    }
}

/// The lines by which a valid report states each hand-over between `keys`.
pub(crate) fn handovers(keys: &Succession) -> impl Iterator<Item = String> {
    let line = |Handover { from, to, at, .. }: &Handover| {
        format!(
            "The key {} handed over to {}, and dated that {}.",
            from.id(),
            to.id(),
            at.readable()
        )
    };
    keys.handovers().iter().map(line)
}

/// The witnesses that an auditor trusts, and how many of them must have cosigned.
#[derive(Debug)]
pub(crate) struct Quorum {
    witnesses: Vec<NoteKey>,
    least: usize,
}

impl Quorum {
    /// A quorum of `least` of the witnesses, or of all without `least`. A key counts once, under
    /// however many names.
    pub(crate) fn new(mut witnesses: Vec<NoteKey>, least: Option<usize>) -> Result<Self, String> {
        let mut keys = BTreeSet::new();
        witnesses.retain(|witness| keys.insert(*witness.key.as_bytes()));
        match least.unwrap_or(witnesses.len()) {
            least if (1..=witnesses.len()).contains(&least) => Ok(Self { witnesses, least }),
            least => Err(format!(
                "it has {} witnesses, so {least} cosignatures cannot be demanded",
                witnesses.len()
            )),
        }
    }

    /// Makes a valid report invalid, unless enough witnesses have cosigned its checkpoint.
    pub(crate) fn demand(&self, mut report: Report) -> Report {
        let note = report
            .checkpoint
            .as_deref()
            .and_then(|note| note.parse::<Note>().ok());
        let cosigned = |witness: &NoteKey| {
            let at = note.as_ref()?.cosignature(witness)?.at.readable();
            Some(format!(
                "The witness {} cosigned that checkpoint at {at}, as extending all that it had seen.",
                witness.name
            ))
        };
        let lines = Vec::from_iter(self.witnesses.iter().filter_map(cosigned));
        if !report.valid || lines.len() >= self.least {
            report.proved.extend(lines);
            return report;
        }
        let failure = match note {
            Some(_) => format!(
                "{} of your witnesses cosigned its checkpoint, and you demand {}; export it again while they are up, or ask why they refuse",
                lines.len(),
                self.least
            ),
            None => "a LoopGrid bundle has no checkpoint that witnesses cosign; audit its ledger"
                .to_owned(),
        };
        Report {
            action: report.action,
            decision: report.decision,
            ..Report::invalid(failure)
        }
    }
}
