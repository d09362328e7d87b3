//! A decision's bundle, in the layout that `loopgrid-verify` reads.

use wardkey_evidence::bundle::{DecisionBundle, Documents, MAX_WITNESSES, Origin, Witness};
use wardkey_evidence::event::entry;
use wardkey_evidence::json::Object;
use wardkey_evidence::{Json, PublicKey, object};
use wardkey_ledger::{LedgerError, Snapshot};
use wardkey_query::BundleOptions;
use wardkey_verify::{Report, check_decision, loopgrid_rules, report_page};

use super::{Coverage, Decision, Event, is_given};
use crate::admin::checkpoints::Checkpoint;
use crate::admin::policies::Policy;
use crate::integrity::{Flaw, verification};
use crate::workspace_access::WorkspaceAccess;
use crate::{DecisionId, Error, Result, Summary};

/// A bundle leaves out a checkpoint that lies more than this many events past the decision's last.
const MAX_LINKS_TO_CHECKPOINT: u64 = 10_000;

pub(crate) const VERSION: &str = concat!("0.8.0+wardkey.", env!("CARGO_PKG_VERSION"));
pub(crate) const PROFILE: &str = "3.0-draft";

pub(crate) fn signer(key: &PublicKey) -> Object {
    object! {
        "provider": "local_ed25519",
        "algorithm": "Ed25519",
        "key_id": key.id(),
        "hardware_backed": false,
        "production_recommendation": "Give auditors the public key by another way than a bundle.",
    }
}

impl WorkspaceAccess<'_> {
    /// Builds a decision's bundle as a signed ZIP, and counts the export.
    pub(crate) async fn bundle(&self, id: DecisionId, options: BundleOptions) -> Result<Vec<u8>> {
        let flaws = self.known_flaws();
        let zip = self.read(move |view| {
            let bundle = gather(view, &id, options, flaws)?;
            let key = view.signing_key();
            let page = report_page(&check_decision(&bundle, key.public(), None));
            Ok(bundle
                .to_zip(&page, key)
                .map_err(|error| LedgerError::Damaged(error.to_string()))?)
        });
        let zip = zip.await?;
        self.count(|tally| tally.exports += 1);
        Ok(zip)
    }
}

/// The server's own check of a decision's evidence, with its payloads.
pub(crate) fn report(view: &Snapshot<'_>, id: &DecisionId) -> Result<Report> {
    let bundle = gather(
        view,
        id,
        BundleOptions {
            payloads: true,
            chain: false,
        },
        Vec::new(),
    )?;
    Ok(check_decision(&bundle, view.signing_key().public(), None))
}

fn gather(
    view: &Snapshot<'_>,
    id: &DecisionId,
    options: BundleOptions,
    known: Vec<Flaw>,
) -> Result<DecisionBundle> {
    let decision = Decision::load(view, id)?;
    let (events, flaws) = decision.checked_events(view)?;
    if events.len() != decision.events as usize {
        return Err(Error::conflict(
            "an event of this decision is damaged, so its evidence is not whole; verify it to see which",
        ));
    }
    let flaws = [known, flaws].concat();
    let integrity = verification(view, Some(decision.events), &flaws)?;
    let summary = Summary::new(view, decision, &events);
    let coverage = Coverage::of(&summary, flaws.is_empty()).to_json();
    let chain = if options.chain {
        Some(links(view, &events)?)
    } else {
        None
    };
    let (witnesses, checkpoint) = chain.unzip();

    let shown = options.payloads.then_some(&summary);
    let verdict = shown.and_then(|summary| summary.verdict()?.1.as_object());
    let cited = verdict.map(|verdict| {
        let [id, version, digest, input] =
            ["policy_id", "version", "policy_digest", "input_commitment"]
                .map(|name| verdict.get(name));
        object! { "id": id, "version": version, "policy_digest": digest, "input_commitment": input }
    });
    let withheld =
        object! { "decision_type": "withheld", "payload_disclosure": "withheld_by_export_option" };
    let documents = Documents {
        manifest: object! {
            "format": "LoopGrid Decision Evidence Bundle",
            "version": PROFILE,
            "software_version": VERSION,
            "privacy_mode": Json::encode(&summary.privacy_mode())?,
            "decision_type": shown.map(Summary::shown_type),
            "capture_source": shown.and_then(|summary| summary.part("metadata").get("capture_source")),
            "policy": cited,
            "payloads_included": options.payloads,
            "integrity": integrity.clone(),
            "evidence_coverage": coverage.clone(),
            "checkpoint": checkpoint.flatten().map(|checkpoint| checkpoint.to_json(view)).transpose()?,
        },
        decision: match shown {
            Some(summary) => summary.to_json()?,
            None => summary.outline()?.with(withheld),
        },
        lifecycle: summary.lifecycle(),
        policy: verdict
            .map(|verdict| policy_document(view, verdict))
            .transpose()?
            .unwrap_or_default(),
        signer: signer(view.signing_key().public()),
        verification: object! {
            "decision_id": id.to_string(),
            "workspace_id": view.workspace().as_str(),
            "verified_at_export": flaws.is_empty(),
            "integrity": integrity,
            "coverage": coverage,
            "lifecycle": summary.lifecycle(),
        },
    };
    let disclose = |Event { mut entry, .. }| {
        view.signing_key().endorse(&mut entry.event.proof);
        entry::Entry {
            payload: entry.payload.filter(|_| options.payloads),
            ..entry
        }
    };
    Ok(DecisionBundle {
        workspace: view.workspace().to_string(),
        decision: id.to_string(),
        origin: Origin::Wardkey,
        events: events.into_iter().map(disclose).collect(),
        witnesses,
        documents,
        timestamp: None,
    })
}

/// The chain from the decision's first event to its last, and on to the newest checkpoint if that
/// is near.
fn links(view: &Snapshot<'_>, events: &[Event]) -> Result<(Vec<Witness>, Option<Checkpoint>)> {
    let mut seqs = Vec::from_iter(events.iter().map(|event| event.entry.event.seq));
    let others: u64 = seqs
        .array_windows()
        .map(|[before, after]| after.saturating_sub(before + 1))
        .sum();
    if others > MAX_WITNESSES {
        return Err(Error::too_large(format_args!(
            "{others} other events lie between this decision's, and a bundle holds at most {MAX_WITNESSES}; \
             add `chain=false`, and check that bundle with `wardkey verify`"
        )));
    }
    let last = seqs.last().copied().unwrap_or_default();
    let checkpoint = Checkpoint::newest(view)?
        .filter(|checkpoint| (last..=last + MAX_LINKS_TO_CHECKPOINT).contains(&checkpoint.seq));
    if let Some(checkpoint) = &checkpoint {
        seqs.push(checkpoint.seq + 1);
    }
    Ok((view.witnesses(&seqs)?, checkpoint))
}

/// The policy file of a bundle. `loopgrid-verify` fails a verdict whose digest is not that of its
/// rule, and the Mastra adapter writes a digest and no rule. So the rule then comes from the
/// registered policy, and if that does not fit either, the file is left out.
fn policy_document(view: &Snapshot<'_>, verdict: &Object) -> Result<Object> {
    let Some(digest) = verdict
        .get("policy_digest")
        .filter(|digest| is_given(digest))
    else {
        return Ok(verdict.clone());
    };
    let [id, version] = ["policy_id", "version"]
        .map(|name| verdict.get(name).and_then(Json::as_str).unwrap_or_default());
    let completed = Policy::find(view, id, version)?
        .map(|policy| verdict.clone().with(object! { "rule": policy.rule }));
    let workspace = view.workspace().as_str();
    let fits = |document: &Object| {
        *digest == loopgrid_rules::digest(workspace, document).into()
            && document
                .get("workspace_id")
                .is_none_or(|named| named.as_str() == Some(workspace))
    };
    if fits(verdict) {
        return Ok(verdict.clone());
    }
    Ok(completed.filter(fits).unwrap_or_default())
}
