//! Makes the evidence that leaves a ledger: bundles, checkpoints and exports.

use std::collections::BTreeMap;
use std::ops::Range;

use wardkey_evidence::bundle::{Bundle, MAX_WITNESSES, Witness};
use wardkey_evidence::event::entry::Entry;
use wardkey_evidence::export::{self, Header};
use wardkey_evidence::merkle;
use wardkey_gate::stored::ActionRecord;
use wardkey_gate::{ActionId, Caller, Cosigned, GateError};
use wardkey_ledger::{Snapshot, Wanted};
use wardkey_policy::Permission;
use wardkey_verify::Report;

use crate::{Queries, Result};

/// The most events in one page of an export.
const PAGE_EVENTS: u64 = 512;
/// A page of an export ends early once it has this many bytes.
const PAGE_BYTES: usize = 1 << 20;

/// What a bundle holds beside the action's events.
#[derive(Clone, Copy, Debug, Default)]
pub struct BundleOptions {
    /// The private payloads and the policy, which let a verifier replay the verdicts.
    pub payloads: bool,
    /// The proof of every event between the action's first and last.
    pub chain: bool,
}

/// An export in progress. It ends at the checkpoint in its header, whatever is written meanwhile.
#[derive(Debug)]
pub struct Export {
    header: Option<String>,
    remaining: Range<u64>,
    payloads: bool,
}

impl Queries<'_> {
    /// An action's evidence, as a signed ZIP with a readable report.
    pub async fn bundle(
        self,
        caller: &Caller,
        id: ActionId,
        options: BundleOptions,
    ) -> Result<Vec<u8>> {
        if options.payloads {
            caller.require_host("read the policy, which the payloads include")?;
        }
        self.gate
            .read(caller, Permission::ReadOwn, move |view, caller| {
                let mut bundle = gather(view, caller, &id, options.payloads)?;
                let report =
                    wardkey_verify::check_bundle(&bundle, view.signing_key().public(), None);
                if options.chain {
                    bundle.witnesses = witnesses(view, &bundle.events)?;
                }
                bundle
                    .to_zip(&wardkey_verify::report_page(&report), view.signing_key())
                    .map_err(GateError::damaged)
            })
            .await
    }

    /// The server's own check of an action's evidence, with its payloads.
    pub async fn verify(self, caller: &Caller, id: ActionId) -> Result<Report> {
        self.gate
            .read(caller, Permission::ReadOwn, move |view, caller| {
                Ok(wardkey_verify::check_bundle(
                    &gather(view, caller, &id, true)?,
                    view.signing_key().public(),
                    None,
                ))
            })
            .await
    }

    /// The signed checkpoint of the caller's workspace. With `least`, it may be an earlier
    /// checkpoint of at least that many events, if witnesses have cosigned one.
    pub async fn checkpoint(self, caller: &Caller, least: Option<u64>) -> Result<String> {
        self.gate
            .read(caller, Permission::ReadOwn, move |view, _| {
                Ok(Cosigned::covering(view, least.unwrap_or(view.size()))?.1)
            })
            .await
    }

    /// Starts an export of the caller's workspace, up to the checkpoint that [`Self::checkpoint`]
    /// gives for `least`. With `after`, it leaves out the events up to that one.
    pub async fn export(
        self,
        caller: &Caller,
        payloads: bool,
        least: Option<u64>,
        after: Option<u64>,
    ) -> Result<Export> {
        self.gate
            .read(caller, Permission::Audit, move |view, _| {
                let (size, checkpoint) = Cosigned::covering(view, least.unwrap_or(view.size()))?;
                let skipped = after.unwrap_or_default();
                if skipped > size {
                    return Err(GateError::Conflict(format!(
                        "the ledger has only {size} events, so it is another workspace's, or has lost some; see \"After a \
                         rollback\" in docs/recovery.md"
                    )));
                }
                let keys = view.signing_key().succession();
                let public_key = keys.last().to_pem();
                let succession = keys.handovers().to_vec();
                let header = Header {
                    wardkey_export: export::FORMAT,
                    after,
                    checkpoint,
                    public_key,
                    succession,
                };
                Ok(Export {
                    header: Some(header.to_line()?),
                    remaining: skipped + 1..size + 1,
                    payloads,
                })
            })
            .await
    }

    /// The next lines of an export. Each page is a read of its own, so a slow client holds nothing.
    pub async fn export_page(self, caller: &Caller, export: &mut Export) -> Result<Option<String>> {
        if export.header.is_some() || export.remaining.is_empty() {
            return Ok(export.header.take());
        }
        let Range { start, end } = export.remaining.clone();
        let payloads = export.payloads;
        let read = self.gate.read(caller, Permission::Audit, move |view, _| {
            let mut lines = String::new();
            let mut next = end.min(start + PAGE_EVENTS);
            view.prefetch(|| Wanted {
                entries: (start..next).filter(|_| payloads).collect(),
                ..Wanted::default()
            })?;
            for event in view.events(start..next)? {
                next = event.seq + 1;
                lines += &view.disclose(event, payloads)?.to_line()?;
                if lines.len() >= PAGE_BYTES {
                    break;
                }
            }
            Ok((lines, next))
        });
        let (lines, next) = read.await?;
        export.remaining.start = next;
        Ok(Some(lines))
    }
}

/// Collects an action's events and the related ones, each with its proof of inclusion in a
/// checkpoint.
fn gather(view: &Snapshot<'_>, caller: &Caller, id: &ActionId, payloads: bool) -> Result<Bundle> {
    let record = ActionRecord::load_for(view, caller, id)?;
    let model = record.model_event(view)?;
    let action_events = &record.events().all;
    let related = &record.events().related;
    let (size, checkpoint) = Cosigned::covering(
        view,
        action_events
            .iter()
            .chain(&model)
            .copied()
            .max()
            .unwrap_or_default(),
    )?;
    let mut inclusion = BTreeMap::new();
    let mut entry = |seq: &u64| -> Result<Entry> {
        inclusion.insert(
            *seq,
            view.proof(&merkle::inclusion_path(seq.saturating_sub(1), size))?,
        );
        let mut entry = view.disclose(view.event(*seq)?, payloads)?;
        view.signing_key().endorse(&mut entry.event.proof);
        Ok(entry)
    };
    Ok(Bundle {
        workspace: view.workspace().to_string(),
        action: id.to_string(),
        checkpoint,
        last: record.last_hash(),
        events: action_events
            .iter()
            .map(&mut entry)
            .collect::<Result<_>>()?,
        related: related
            .iter()
            .chain(&model)
            .map(&mut entry)
            .collect::<Result<_>>()?,
        inclusion,
        witnesses: Vec::new(),
    })
}

/// The proofs of the other events that lie between an action's `events` in the chain.
fn witnesses(view: &Snapshot<'_>, events: &[Entry]) -> Result<Vec<Witness>> {
    let seqs = Vec::from_iter(events.iter().map(|entry| entry.event.seq));
    let links: u64 = seqs
        .array_windows()
        .map(|[before, after]| after.saturating_sub(before + 1))
        .sum();
    if links > MAX_WITNESSES {
        return Err(GateError::TooLarge(format!(
            "{links} other events lie between this action's, and a bundle holds at most {MAX_WITNESSES}; \
             leave out `chain`, which `wardkey verify` does not need"
        )));
    }
    Ok(view.witnesses(&seqs)?)
}
