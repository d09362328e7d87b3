//! The routes under `decisions` and `reviews`.

use axum::http::header;
use axum::response::IntoResponse;
use wardkey_evidence::event::ActorKind;
use wardkey_evidence::json::Object;
use wardkey_evidence::{Json, object};
use wardkey_query::BundleOptions;
use wardkey_verify::loopgrid_rules::Kind;

use super::call::Call;
use super::{Reply, reply};
use crate::decisions::{
    Coverage, Decision, Event, NewDecision, NewEvent, Selection, Submission, erasure, replay,
};
use crate::integrity::verification;
use crate::people::MAX_REASON_CHARS;
use crate::scope::Scope;
use crate::{Error, Result, Summary};

const MAX_LISTED: u32 = 500;
const ACTORS: [(&str, ActorKind); 6] = [
    ("agent", ActorKind::Agent),
    ("human", ActorKind::Human),
    ("system", ActorKind::System),
    ("tool", ActorKind::Tool),
    ("policy", ActorKind::Policy),
    ("integration", ActorKind::Integration),
];

pub(super) async fn create(call: Call) -> Reply {
    let (workspace, opening) = call.body(|body| {
        body.require(&["decision_type"]);
        let opening = NewDecision {
            decision_type: body.text("decision_type", 1..=120).unwrap_or_default(),
            service_name: body.text_or("service_name", 120, "ai-agent"),
            agent: body.object_or_empty("agent"),
            authority: body.object_or_empty("authority"),
            model: body.object_or_empty("model"),
            context: body.object_or_empty("context"),
            input: body.object_or_empty("input"),
            proposed_action: body.object_or_empty("proposed_action"),
            metadata: body.object_or_empty("metadata"),
            privacy_mode: body.privacy_mode(),
            idempotency_key: body.idempotency_key(),
        };
        (body.workspace(), opening)
    })?;
    let workspace_access = call.workspace_for_ingest(workspace).await?;
    let Submission {
        decision,
        event,
        is_repeat,
    } = workspace_access
        .write(|tx, context| Decision::open(tx, context, opening))
        .await?;
    reply(
        object! { "decision_id": decision.to_string(), "event": event.to_json()?, "idempotent_replay": is_repeat.then_some(true) },
    )
}

pub(super) async fn append(call: Call) -> Reply {
    let kinds = Vec::from_iter(
        Kind::ALL
            .iter()
            .filter(|kind| **kind != Kind::DecisionCreated)
            .map(|kind| (kind.as_str(), *kind)),
    );
    let (entry, key) = call.body(|body| {
        body.require(&["event_type"]);
        let kind = body
            .choice("event_type", &kinds)
            .unwrap_or(Kind::DecisionCreated);
        let actor_kind = body
            .choice("actor_type", &ACTORS)
            .unwrap_or(ActorKind::System);
        let actor = call
            .access
            .asserted_actor(actor_kind, body.text_or("actor_id", usize::MAX, "loopgrid"));
        (
            NewEvent {
                kind,
                actor,
                payload: body.object_or_empty("payload"),
                privacy_mode: body.privacy_mode(),
            },
            body.idempotency_key(),
        )
    })?;
    let scope = if entry.kind.is_review() && call.door.settings().strict {
        Scope::Review
    } else {
        Scope::Ingest
    };
    let (workspace_access, id) = call.decision(scope).await?;
    let Submission {
        event, is_repeat, ..
    } = workspace_access
        .write(move |tx, context| {
            Decision::load(tx, &id)?.submit(tx, context, entry, key.as_deref())
        })
        .await?;
    reply(event.to_json()?.with(if is_repeat {
        object! { "idempotent_replay": true }
    } else {
        Object::EMPTY
    }))
}

pub(super) async fn review(call: Call) -> Reply {
    let (workspace_access, id) = call.decision(Scope::Review).await?;
    let (approves, reviewer, reason) = call.body(|body| {
        body.require(&["action", "reviewer"]);
        (
            body.choice("action", &[("approve", true), ("reject", false)])
                .unwrap_or_default(),
            call.access.asserted_actor(
                ActorKind::Human,
                body.text("reviewer", 1..=160).unwrap_or_default(),
            ),
            body.text_or("reason", MAX_REASON_CHARS, ""),
        )
    })?;
    let event = workspace_access
        .write(move |tx, _| Decision::load(tx, &id)?.answer(tx, reviewer, approves, reason))
        .await?;
    let state = if approves { "approve" } else { "reject" };
    reply(
        object! { "decision_id": event.body.subject.as_str(), "review": event.to_json()?, "state": state },
    )
}

pub(super) async fn read(call: Call) -> Reply {
    let (workspace_access, id) = call.decision(Scope::Read).await?;
    let known = workspace_access.known_flaws();
    workspace_access
        .read(move |view| {
            let decision = Decision::load(view, &id)?;
            let (events, flaws) = decision.checked_events(view)?;
            let flaws = [known, flaws].concat();
            let verification = verification(view, Some(decision.events), &flaws)?;
            let summary = Summary::new(view, decision, &events);
            reply(object! {
                "summary": summary.to_json()?,
                "events": events.iter().map(Event::to_json).collect::<Result<Json>>()?,
                "verification": verification,
                "coverage": Coverage::of(&summary, flaws.is_empty()).to_json(),
            })
        })
        .await
}

pub(super) async fn verify(call: Call) -> Reply {
    let (workspace_access, id) = call.decision(Scope::Read).await?;
    let known = workspace_access.all_flaws().await?;
    let checked = workspace_access.read(move |view| {
        let decision = Decision::load(view, &id)?;
        reply(verification(
            view,
            Some(decision.events),
            &[known, decision.checked_events(view)?.1].concat(),
        )?)
    });
    let response = checked.await?;
    workspace_access.count(|tally| tally.verifications += 1);
    Ok(response)
}

pub(super) async fn list(call: Call) -> Reply {
    let limit = call
        .query(|query| query.whole("limit", 1..=MAX_LISTED))?
        .unwrap_or(100) as usize;
    let workspace_access = call.queried_workspace(Scope::Read)?;
    let is_valid = workspace_access.known_flaws().is_empty();
    workspace_access
        .read(move |view| {
            let listing = Selection::newest(limit).list(view)?;
            let listed = listing.decisions.len();
            if listing.next.is_some() && listed < limit {
                return Err(Error::too_large(format_args!(
                    "these decisions are too large to list together; ask for {listed} or fewer"
                )));
            }
            let row = |summary: &Summary| {
                Ok(summary
                    .to_json()?
                    .with(object! { "coverage": Coverage::of(summary, is_valid).to_json() }))
            };
            reply(
                listing
                    .decisions
                    .iter()
                    .map(row)
                    .collect::<Result<Json>>()?,
            )
        })
        .await
}

pub(super) async fn waiting(call: Call) -> Reply {
    let row = |summary: &Summary| {
        object! {
            "decision_id": summary.id().to_string(),
            "decision_type": summary.shown_type(),
            "created_at": summary.created_at(),
            "agent": summary.part("agent").clone(),
            "action": summary.part("proposed_action").clone(),
            "policy": summary.verdict().map(|(_, verdict)| verdict),
        }
    };
    let selection = Selection {
        only_waiting: true,
        ..Selection::newest(MAX_LISTED as usize)
    };
    call.queried_workspace(Scope::Review)?
        .read(move |view| {
            reply(Json::from_iter(
                selection.list(view)?.decisions.iter().map(row),
            ))
        })
        .await
}

pub(super) async fn evidence(call: Call) -> Result<impl IntoResponse> {
    let (workspace_access, id) = call.decision(Scope::Read).await?;
    let options = call.query(|query| BundleOptions {
        payloads: query.flag("include_payloads", true),
        chain: query.flag("chain", true),
    })?;
    let headers = [
        (header::CONTENT_TYPE, "application/zip".to_owned()),
        (
            header::CONTENT_DISPOSITION,
            format!("attachment; filename=\"{id}.zip\""),
        ),
    ];
    Ok((headers, workspace_access.bundle(id, options).await?))
}

pub(super) async fn replay(call: Call) -> Reply {
    let (workspace_access, id) = call.decision(Scope::Ingest).await?;
    let request = call.body(|body| {
        let mode = body
            .choice(
                "mode",
                &["policy", "simulation", "live"].map(|mode| (mode, mode)),
            )
            .unwrap_or("policy");
        let [model, prompt, provider] =
            ["model", "prompt", "provider"].map(|name| body.text(name, 0..=usize::MAX));
        let rest = object! { "model": model, "prompt": prompt, "provider": provider };
        replay::Request {
            mode,
            threshold: body.number("policy_threshold"),
            rest,
        }
    })?;
    reply(
        workspace_access
            .write(move |tx, context| replay::replay(tx, context, &id, request))
            .await?,
    )
}

pub(super) async fn erase(call: Call) -> Reply {
    let (workspace_access, id) = call.decision(Scope::Admin).await?;
    let reason = call.body(|body| body.text_or("reason", 160, "customer_request"))?;
    let name = id.to_string();
    let erased = workspace_access
        .write(move |tx, context| erasure::erase(tx, context, &id, &reason))
        .await?;
    reply(
        object! { "decision_id": name, "erased_payloads": erased, "ledger_integrity_valid": workspace_access.known_flaws().is_empty() },
    )
}

pub(super) async fn payload_status(call: Call) -> Reply {
    let (workspace_access, id) = call.decision(Scope::Read).await?;
    let row = |event: &Event| {
        Ok(object! {
            "event_id": event.body.event_id.as_str(),
            "event_type": event.body.event_type.as_str(),
            "privacy_mode": Json::encode(&event.body.privacy_mode)?,
            "payload": event.status(),
        })
    };
    workspace_access.read(move |view| {
        let (events, _) = Decision::load(view, &id)?.checked_events(view)?;
        reply(object! { "decision_id": id.to_string(), "events": events.iter().map(row).collect::<Result<Json>>()? })
    })
    .await
}
