//! A legacy bundle signs only its events. What its other files repeat of them must agree.

use wardkey_evidence::bundle::{BundleError, DecisionBundle, Documents};
use wardkey_evidence::json::Object;
use wardkey_evidence::{Json, PublicKey, object};

use super::DecisionEvent;
use crate::loopgrid_rules::{DecisionState, Kind, Verdict};

pub(super) fn check(
    bundle: &DecisionBundle,
    events: &[DecisionEvent<'_>],
    progress: &DecisionState,
    key: &PublicKey,
) -> Result<(), BundleError> {
    let Documents {
        manifest,
        decision,
        lifecycle,
        policy,
        signer,
        verification,
    } = &bundle.documents;
    let latest = |kinds: &[Kind]| events.iter().rfind(|event| kinds.contains(&event.kind));
    let shown = |kinds: &[Kind]| latest(kinds)?.payload.as_ref()?.as_object().cloned();
    let created = shown(&[Kind::DecisionCreated]).unwrap_or_default();
    let verdict = shown(&[Kind::PolicyEvaluated]);
    let reviews = [
        Kind::HumanApproved,
        Kind::HumanRejected,
        Kind::HumanAdjudicated,
    ];

    let mut facts = object! {
        "decision_id": bundle.decision.as_str(),
        "workspace_id": bundle.workspace.as_str(),
        "key_id": key.id(),
        "event_count": events.len(),
        "created_at": events.first().map(|first| first.event.body().occurred_at),
        "approval_event": latest(&reviews).map(|event| event.kind.as_str()),
    };
    facts = facts.with(events.first().and_then(privacy_mode).unwrap_or_default());
    let mut summary = facts.clone();
    if decision.get("payload_disclosure").is_none() {
        let parts: [(&str, &[Kind]); 4] = [
            ("policy", &[Kind::PolicyEvaluated]),
            ("approval", &reviews),
            (
                "tool",
                &[
                    Kind::ToolExecuted,
                    Kind::ToolRequested,
                    Kind::McpToolRequested,
                ],
            ),
            ("outcome", &[Kind::OutcomeObserved]),
        ];
        let known = parts.into_iter().filter_map(|(name, kinds)| {
            Some((
                name.to_owned(),
                latest(kinds).map_or(Some(Json::Null), |event| event.payload.clone())?,
            ))
        });
        summary = summary.with(created.clone()).with(known.collect());
    }
    let cited = verdict.as_ref().map(|payload| {
        let [id, version, digest] = ["policy_id", "version", "policy_digest"].map(|name| payload.get(name));
        object! { "id": id, "version": version, "policy_digest": digest, "input_commitment": payload.get("input_commitment") }
    });
    // Core words some states in its own way, and may know a verdict that the bundle hides.
    let is_plain = !matches!(
        progress.verdict(),
        Some(Verdict::Hidden | Verdict::ManualReview)
    ) && latest(&[Kind::HumanAdjudicated]).is_none();
    let state = if is_plain {
        object! { "state": progress.stage().as_str() }
    } else {
        Object::default()
    };
    let repeats_lifecycle = |document: &Object| {
        lifecycle.is_empty()
            || document
                .get("lifecycle")
                .is_none_or(|stated| stated.as_object() == Some(lifecycle))
    };
    let is_typed = manifest.get("decision_type").is_none_or(|stated| {
        *stated == Json::Null
            || created
                .get("decision_type")
                .is_none_or(|signed| signed == stated)
    });

    let files = [
        ("lifecycle.json", agrees(lifecycle, &state)),
        (
            "manifest.json",
            agrees(manifest, &facts)
                && is_typed
                && repeats_lifecycle(manifest)
                && member_agrees(manifest, "ledger_span", &bundle.span())
                && member_agrees(manifest, "signer", &facts)
                && member_agrees(manifest, "policy", &cited.unwrap_or_default()),
        ),
        (
            "decision.json",
            agrees(decision, &summary) && repeats_lifecycle(decision),
        ),
        (
            "verification.json",
            agrees(verification, &facts) && repeats_lifecycle(verification),
        ),
        ("signer.json", agrees(signer, &facts)),
        (
            "policy/policy.json",
            policy.is_empty()
                || verdict.map_or(progress.verdict().is_some(), |signed| {
                    signed.canonical() == policy.canonical()
                }),
        ),
    ];
    for (name, holds) in files {
        if !holds {
            return Err(BundleError::Contradiction(name));
        }
    }
    Ok(())
}

fn privacy_mode(first: &DecisionEvent<'_>) -> Option<Object> {
    Some(Object::of(
        "privacy_mode",
        Json::encode(&first.event.body().privacy_mode).ok()?,
    ))
}

/// Whether each of `facts` that the document states is stated truly.
fn agrees(document: &Object, facts: &Object) -> bool {
    facts.iter().all(|(name, fact)| {
        document
            .get(name)
            .is_none_or(|stated| stated.canonical() == fact.canonical())
    })
}

fn member_agrees(document: &Object, name: &str, facts: &Object) -> bool {
    document
        .get(name)
        .and_then(Json::as_object)
        .is_none_or(|member| agrees(member, facts))
}
