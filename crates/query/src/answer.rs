//! Makes the one bundle that answers a question.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use wardkey_evidence::Json;
use wardkey_evidence::bundle::{Findings, FoundAction, QuestionBundle};
use wardkey_evidence::event::SignedEvent;
use wardkey_evidence::event::entry::Entry;
use wardkey_evidence::merkle;
use wardkey_gate::{Caller, Cosigned, GateError};
use wardkey_ledger::{Snapshot, Tagger, Wanted};
use wardkey_policy::Permission;
use wardkey_verify::Question;

use crate::index::lists::{Scan, Shelf, positions};
use crate::index::runs;
use crate::{Queries, Result, Search};

const MAX_ACTIONS: usize = 5_000;
const MAX_MODEL_CALLS: usize = 20_000;
/// The most events that a bundle holds to show that it is complete.
const MAX_STRETCH: u64 = 100_000;
/// The most bytes of events and payloads. With proofs and the report, a bundle stays within what a
/// verifier unpacks.
const MAX_BYTES: usize = 96 << 20;
const REMEDY: &str = "ask about a shorter time, or export the whole ledger";

/// What the bundle for a question holds beside its actions' events.
#[derive(Clone, Copy, Debug, Default)]
pub struct AnswerOptions {
    /// The private payloads and the policies, which let a verifier replay the verdicts.
    pub payloads: bool,
    /// The readable part of every event of that time, which shows what could have been left out.
    pub complete: bool,
}

impl Queries<'_> {
    /// The evidence of all that matches `question`, as a signed ZIP with a readable report. If
    /// witnesses have `cosigned` so many events just now, the search ends with those.
    pub async fn answer(
        self,
        caller: &Caller,
        question: Question,
        options: AnswerOptions,
        cosigned: Option<u64>,
    ) -> Result<Vec<u8>> {
        let permission = if options.complete {
            Permission::Audit
        } else {
            Permission::ReadActions
        };
        caller.require(permission)?;
        // A bundle says that it has all that matches, so the question must name the limit.
        if !caller.sees_agent(question.agent.as_deref().unwrap_or_default()) {
            return Err(GateError::Invalid(
                "you are limited to some agents; name one of them as `agent`".to_owned(),
            ));
        }
        let indexed = self.complete_index(caller).await?;
        let through = cosigned.map_or(indexed, |size| size.min(indexed));
        let tagger = self.gate.tagger(caller);
        let read = self.gate.read(caller, permission, move |view, caller| {
            let bundle = gather(view, &tagger, caller, &question, options, through)?;
            let key = view.signing_key();
            let report = wardkey_verify::check_answer(&bundle, key.public(), None);
            bundle
                .to_zip(&wardkey_verify::report_page(&report), key)
                .map_err(GateError::damaged)
        });
        read.await
    }
}

fn gather(
    view: &Snapshot<'_>,
    tagger: &Tagger,
    caller: &Caller,
    question: &Question,
    options: AnswerOptions,
    through: u64,
) -> Result<QuestionBundle> {
    let mut positions = positions(view, question)?;
    positions.end = positions.end.min(through + 1);
    positions.start = positions.start.min(positions.end);
    let findings = Findings {
        workspace_id: view.workspace().to_string(),
        searched_through: through,
        actions: actions(view, tagger, caller, question, positions.clone())?,
        model_calls: model_calls(view, tagger, question, positions.clone())?,
    };
    let of_actions = findings
        .actions
        .iter()
        .flat_map(|found| found.events.iter().chain(&found.related));
    let seqs = BTreeSet::from_iter(of_actions.chain(&findings.model_calls).copied());
    let (size, checkpoint) =
        Cosigned::covering(view, seqs.last().map_or(through, |last| through.max(*last)))?;

    let mut bytes = 0;
    let mut entry = |event: SignedEvent, payloads: bool| -> Result<Entry> {
        let mut entry = view.disclose(event, payloads)?;
        view.signing_key().endorse(&mut entry.event.proof);
        bytes += entry.event.body.len()
            + entry
                .payload
                .as_ref()
                .map_or(0, |payload| payload.as_str().len());
        if bytes > MAX_BYTES {
            return Err(too_many(format_args!(
                "{} MiB of evidence",
                MAX_BYTES >> 20
            )));
        }
        Ok(entry)
    };
    view.prefetch(|| Wanted {
        entries: seqs.iter().copied().collect(),
        ..Wanted::default()
    })?;
    let mut events = Vec::new();
    for seq in &seqs {
        events.push(entry(view.event(*seq)?, options.payloads)?);
    }
    let mut stretch = Vec::new();
    if options.complete {
        // One more event at each end shows that none of that time lies outside.
        let mut remaining =
            positions.start.saturating_sub(1).max(1)..through.min(positions.end) + 1;
        if remaining.end - remaining.start > MAX_STRETCH {
            return Err(too_many(format_args!("{MAX_STRETCH} events in that time")));
        }
        while !remaining.is_empty() {
            let page = view.events(remaining.clone())?;
            remaining.start = page.last().map_or(remaining.end, |last| last.seq + 1);
            for event in page {
                stretch.push(entry(event, false)?);
            }
        }
    }
    let mut inclusion = BTreeMap::new();
    for seq in seqs
        .into_iter()
        .chain(stretch.last().map(|last| last.event.seq))
    {
        inclusion.insert(seq, view.proof(&merkle::inclusion_path(seq - 1, size))?);
    }
    Ok(QuestionBundle {
        question: Json::encode(question)?,
        findings,
        checkpoint,
        events,
        stretch,
        inclusion,
    })
}

fn actions(
    view: &Snapshot<'_>,
    tagger: &Tagger,
    caller: &Caller,
    question: &Question,
    positions: Range<u64>,
) -> Result<Vec<FoundAction>> {
    let search = Search {
        question: question.clone(),
        ..Search::default()
    };
    let records = search.all(view, tagger, caller, positions, MAX_ACTIONS)?;
    let records = records.ok_or_else(|| too_many(format_args!("{MAX_ACTIONS} actions")))?;
    let mut found = Vec::new();
    for record in records {
        let events = record.events();
        found.push(FoundAction {
            id: record.id().to_string(),
            events: events.all.clone(),
            related: events
                .related
                .iter()
                .copied()
                .chain(record.model_event(view)?)
                .collect(),
        });
    }
    Ok(found)
}

/// The model calls at `positions`, if the question is about an end user or a session, and about no
/// trait that only actions have.
fn model_calls(
    view: &Snapshot<'_>,
    tagger: &Tagger,
    question: &Question,
    positions: Range<u64>,
) -> Result<Vec<u64>> {
    let is_of_actions = question.state.is_some()
        || [&question.tool, &question.reviewer, &question.word]
            .iter()
            .any(|text| text.is_some());
    let mut seqs = Vec::new();
    if is_of_actions || question.end_user.is_none() && question.session.is_none() {
        return Ok(seqs);
    }
    let scan = Scan::new(
        Shelf::Runs,
        tagger,
        runs::traits(tagger, question),
        1..positions.end,
    );
    for listing in scan.collect(view)? {
        let run = runs::matching(view, tagger, question, &listing)?;
        let Some(run) = run.filter(|run| {
            run.model_calls > 0 && question.since.is_none_or(|since| since <= run.last_at)
        }) else {
            continue;
        };
        for seq in runs::all_steps(view, &run.id)? {
            if positions.contains(&seq)
                && view.event(seq)?.unverified_body()?.event_type == "model_completed"
            {
                seqs.push(seq);
            }
        }
        if seqs.len() > MAX_MODEL_CALLS {
            return Err(too_many(format_args!("{MAX_MODEL_CALLS} model calls")));
        }
    }
    seqs.sort_unstable();
    Ok(seqs)
}

fn too_many(limit: impl std::fmt::Display) -> GateError {
    GateError::TooLarge(format!(
        "the answer has over {limit}, which is more than one bundle holds; {REMEDY}"
    ))
}
