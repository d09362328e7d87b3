//! Judges the bundle of a LoopGrid decision. Its clients write their own verdicts and approvals, so
//! it proves less than an action's does, and the report says so.

mod legacy;
mod replay;
mod story;
mod timestamp;

use std::path::Path;

use wardkey_evidence::bundle::{DecisionBundle, Origin};
use wardkey_evidence::event::VerifiedEvent;
use wardkey_evidence::{Json, PublicKey};

use crate::fault::Fault;
use crate::loopgrid_rules::{DecisionState, Kind, Verdict};
use crate::{Pins, Report};

pub(crate) use replay::DecisionEvent;

/// Judges a decision's bundle against a key that the auditor trusts.
pub fn check_decision(bundle: &DecisionBundle, key: &PublicKey, pins: Option<&Pins>) -> Report {
    let report = match bundle.verify(key) {
        Ok(events) => judge(bundle, &events, key, pins).unwrap_or_else(Report::invalid),
        Err(error) => Report::invalid(error),
    };
    Report {
        decision: Some(bundle.decision.clone()),
        ..report
    }
}

/// Adds to a valid report what the bundle's RFC 3161 timestamp shows, if it has one.
pub(crate) fn check_timestamp(
    mut report: Report,
    bundle: &DecisionBundle,
    authorities: Option<&Path>,
) -> Report {
    if !report.valid {
        return report;
    }
    match (&bundle.timestamp, authorities) {
        (None, None) => {}
        (None, Some(_)) => report
            .unchecked
            .push("The bundle has no timestamp for --tsa-ca-file to check.".to_owned()),
        (Some(_), None) => report
            .unchecked
            .push("The bundle's RFC 3161 timestamp. Give --tsa-ca-file to check it.".to_owned()),
        (Some((token, digest)), Some(authorities)) => {
            if let Err(failure) = timestamp::check(token, *digest, authorities) {
                return Report {
                    decision: report.decision,
                    ..*failure
                };
            }
            let later = bundle
                .witnesses
                .iter()
                .flatten()
                .map(|witness| (witness.seq, &witness.proof));
            let last = bundle
                .events
                .last()
                .map(|last| (last.event.seq, &last.event.proof));
            if later.chain(last).any(|(seq, proof)| {
                proof.chain_hash == *digest && Some(seq) >= last.map(|(last_seq, _)| last_seq)
            }) {
                report.proved.push(
                    "A timestamp authority that you trust stamped a checkpoint that covers them."
                        .to_owned(),
                );
            } else {
                report.unchecked.push(
                    "The timestamp is genuine, but its checkpoint is not linked to these events."
                        .to_owned(),
                );
            }
        }
    }
    report
}

fn judge(
    bundle: &DecisionBundle,
    events: &[VerifiedEvent],
    key: &PublicKey,
    pins: Option<&Pins>,
) -> Result<Report, String> {
    let events = events
        .iter()
        .map(|event| DecisionEvent::new(event).map_err(|fault| fault.at(event)));
    let events = events.collect::<Result<Vec<_>, _>>()?;
    let (first, later) = events.split_first().ok_or("the bundle has no event")?;
    let mut state = first.start().map_err(|fault| fault.at(first.event))?;
    let mut irregular = Vec::new();
    for next in later {
        match next
            .follow(&mut state)
            .map_err(|refusal| Fault::DecisionState(refusal).at(next.event))
        {
            Err(fault) if bundle.origin == Origin::Wardkey => return Err(fault),
            Err(fault) => irregular.push(format!(
                "LoopGrid Core accepted what Wardkey refuses. In {fault}."
            )),
            Ok(()) => {}
        }
        if next.kind == Kind::HumanApproved && pins.is_some() {
            return Err(Fault::Unsigned.at(next.event));
        }
    }
    if bundle.origin == Origin::LegacyCore {
        legacy::check(bundle, &events, &state, key).map_err(|error| error.to_string())?;
    }

    let mut asserted = Vec::new();
    for assertion in events.iter().filter_map(story::assertion) {
        if !asserted.contains(&assertion) {
            asserted.push(assertion);
        }
    }
    // The server knows a verdict that the bundle hides.
    let stated = bundle
        .documents
        .lifecycle
        .get("state")
        .and_then(Json::as_str)
        .and_then(|state| state.parse().ok());
    let is_hidden = state.verdict() == Some(Verdict::Hidden) && bundle.origin != Origin::LegacyCore;
    Ok(Report {
        valid: true,
        stage: Some(stated.filter(|_| is_hidden).unwrap_or(state.stage())),
        story: events.iter().map(story::line).collect(),
        proved: proved(bundle, key),
        asserted,
        unchecked: irregular
            .into_iter()
            .chain(unchecked(bundle, &state))
            .collect(),
        ..Report::default()
    })
}

fn proved(bundle: &DecisionBundle, key: &PublicKey) -> Vec<String> {
    let what = if bundle.origin == Origin::LegacyCore {
        "event"
    } else {
        "file and event"
    };
    let mut proved = vec![format!(
        "Every {what} is unchanged and signed by the key {}.",
        key.id()
    )];
    if bundle.witnesses.is_some() {
        let count = bundle.events.len();
        let workspace = &bundle.workspace;
        proved.push(format!(
            "The decision's {count} events stand in this order in the chain of the workspace {workspace}."
        ));
    }
    proved
}

fn unchecked(bundle: &DecisionBundle, state: &DecisionState) -> impl Iterator<Item = String> {
    let gaps = [
        (
            bundle.origin == Origin::LegacyCore,
            "This is a legacy bundle, without an attestation: only its events are signed. What its other files repeat of them \
             agrees, but anybody could have changed the rest, such as report.html, or left out later events.",
        ),
        (
            state.verdict() == Some(Verdict::Hidden),
            "Whether the verdict allowed what followed, because the bundle does not disclose it.",
        ),
        (
            bundle.witnesses.is_none(),
            "The links between the events, which the bundle leaves out.",
        ),
        (
            true,
            "That the server left out none of the decision's events. Only an audit of the whole ledger shows that.",
        ),
    ];
    gaps.into_iter()
        .filter(|(holds, _)| *holds)
        .map(|(_, gap)| gap.to_owned())
}
