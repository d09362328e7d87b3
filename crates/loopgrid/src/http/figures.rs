//! The routes that report on a whole workspace: its integrity, dashboard, usage and journal.

use std::collections::BTreeMap;

use wardkey_evidence::json::Object;
use wardkey_evidence::{Json, object};
use wardkey_verify::loopgrid_rules::{Review, Verdict};

use super::call::Call;
use super::{Reply, reply};
use crate::Summary;
use crate::admin::journal;
use crate::admin::profile::Profile;
use crate::decisions::{Coverage, Selection};
use crate::integrity::verification;
use crate::scope::Scope;
use crate::tally::Tally;

/// The dashboard counts all decisions and events. Its other figures are of the newest decisions.
const DASHBOARD_DECISIONS: usize = 500;

pub(super) async fn verify(call: Call) -> Reply {
    let workspace_access = call.queried_workspace(Scope::Read)?;
    let flaws = workspace_access.all_flaws().await?;
    let response = workspace_access
        .read(move |view| reply(verification(view, None, &flaws)?))
        .await?;
    workspace_access.count(|tally| tally.verifications += 1);
    Ok(response)
}

pub(super) async fn dashboard(call: Call) -> Reply {
    let workspace_access = call.queried_workspace(Scope::Read)?;
    let is_valid = workspace_access.known_flaws().is_empty();
    workspace_access.read(move |view| {
        let profile = Profile::load(view)?;
        let tally = Tally::load(view)?;
        let newest = Selection::newest(DASHBOARD_DECISIONS).list(view)?.decisions;
        let count = |holds: &dyn Fn(&Summary) -> bool| newest.iter().filter(|summary| holds(summary)).count();
        let approvals = count(&|summary| summary.state().review() == Some(Review::Approved));
        let rejections = count(&|summary| summary.state().review() == Some(Review::Rejected));
        let blocks = count(&|summary| summary.state().verdict() == Some(Verdict::Blocked));
        let allowed = count(&|summary| summary.state().verdict() == Some(Verdict::AutoAllowed));
        let mut outcomes = BTreeMap::<_, u32>::new();
        for summary in &newest {
            let status = summary.outcome().and_then(|outcome| outcome.get("status")?.as_str());
            *outcomes.entry(status.unwrap_or("pending")).or_default() += 1;
        }
        let scores: u32 = newest.iter().map(|summary| Coverage::of(summary, is_valid).score()).sum();
        reply(object! {
            "workspace_id": view.workspace().as_str(),
            "workspace_name": profile.name,
            "privacy_mode": Json::encode(&profile.privacy_mode)?,
            "decisions": tally.decisions,
            "events": tally.events,
            "integrity_valid": is_valid,
            "human_approvals": approvals,
            "human_rejections": rejections,
            "completed_reviews": approvals + rejections,
            "pending_reviews": count(&|summary| summary.state().is_waiting()),
            "policy_blocks": blocks,
            "outcomes": Object::from_iter(outcomes.into_iter().map(|(status, count)| (status.to_owned(), count.into()))),
            "outcome_verified": count(&|summary| summary.outcome().is_some()),
            "auto_allowed": allowed,
            "average_evidence_coverage": (f64::from(scores) / newest.len().max(1) as f64).round_ties_even() as u32,
            "key_id": view.signing_key().public().id(),
        })
    })
    .await
}

pub(super) async fn usage(call: Call) -> Reply {
    let workspace_access = call.workspace(Scope::Read)?;
    // The tally is loaded in a write, because only a write waits for the queued counts.
    let tally = workspace_access.write(|tx, _| Ok(Tally::load(tx)?)).await?;
    let totals = [
        ("checkpoint", tally.checkpoints),
        ("decision", tally.decisions),
        ("evidence_export", tally.exports),
        ("review", tally.reviews),
        ("verification", tally.verifications),
    ];
    let used = totals.into_iter().filter(|(_, count)| *count > 0);
    reply(object! {
        "workspace_id": workspace_access.workspace.as_str(),
        "billing_unit": "consequential_decision",
        "billable_decisions": tally.decisions,
        "totals": Object::from_iter(used.map(|(name, count)| (name.to_owned(), count.into()))),
        "note": "These are counts. Wardkey bills nothing.",
    })
}

pub(super) async fn audit(call: Call) -> Reply {
    let workspace_access = call.workspace(Scope::Admin)?;
    let limit = call
        .query(|query| query.whole("limit", 1..=500))?
        .unwrap_or(100);
    reply(Json::from_iter(
        workspace_access
            .read(move |view| journal::newest(view, limit as usize))
            .await?,
    ))
}
