//! Shows the policy's tracer what a session has read. The texts are the payloads of the session's
//! own events, so nothing is stored twice, and what is erased vouches for nothing.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use wardkey_evidence::{Hash, Json};
use wardkey_ledger::View;
use wardkey_policy::provenance::{Basis, Clearance, Origin};
use wardkey_policy::record::{Channel, Input, Notice, PolicyId, Proposal, Record};
use wardkey_policy::{CallDigest, Evaluation, Label, Labels, Policy, Reading, Source, Tracer};

use super::call_readings::{CallReadings, ReadCall};
use super::record::ActionRecord;
use crate::actions::remembered;
use crate::sessions::session::{Session, in_history};
use crate::{ActivePolicy, GateError, Result, record_keys};

/// How many bytes of a session's inputs are searched for one call, from the newest back. The
/// session's calls have a limit of the same size.
const LOOKBACK_BYTES: usize = 8 << 20;

/// What is known of where some calls' values came from.
#[derive(Default)]
pub(crate) struct ProvenanceCache {
    /// What a door has seen of the conversation, which may be more than the ledger has.
    transcript: Vec<(Reading, Source)>,
    /// The origins that were found beforehand, by the policy and the call.
    traced: HashMap<(Hash, CallDigest), Vec<Origin>>,
    readings: CallReadings,
}

/// A call whose values may have to be traced.
pub(crate) struct Traceable<'a> {
    pub(crate) evaluation: Evaluation<'a>,
    pub(crate) digest: CallDigest,
    pub(crate) session: Hash,
    pub(crate) labels: Labels,
}

impl ProvenanceCache {
    /// Finds where the values of `calls` came from. Calls of one session share one search.
    pub(crate) fn follow(
        view: &View<'_>,
        ActivePolicy { id, policy, .. }: &ActivePolicy,
        agent: &str,
        transcript: Vec<Reading>,
        calls: &[Traceable<'_>],
        readings: CallReadings,
    ) -> Result<Self> {
        let transcript = within_lookback(transcript, policy, agent);
        let mut traced = HashMap::new();
        for alike in calls.chunk_by(|a, b| a.session == b.session && a.labels == b.labels) {
            let mut counts = Vec::new();
            let tracers = alike.iter().filter_map(|call| {
                let tracer = call.evaluation.tracer(&call.labels)?;
                counts.push((call.digest, tracer.origin_count()));
                Some(tracer)
            });
            let Some((tracer, first)) = tracers.reduce(Tracer::join).zip(alike.first()) else {
                continue;
            };
            let session = Session::load(view, &first.session)?;
            let mut origins =
                trace(view, *id, tracer, &session, &transcript, &readings)?.into_iter();
            for (digest, count) in counts {
                traced.insert((id.digest, digest), origins.by_ref().take(count).collect());
            }
        }
        Ok(Self {
            transcript,
            traced,
            readings,
        })
    }

    /// The origins of one call's values. This searches only if the policy, the labels or a
    /// remembered approval have changed since [`Self::follow`].
    pub(crate) fn origins(
        &self,
        view: &View<'_>,
        (policy, digest): (PolicyId, CallDigest),
        tracer: Tracer<'_>,
        session: &Session,
    ) -> Result<Vec<Origin>> {
        match self.traced.get(&(policy.digest, digest)) {
            Some(origins) if approvals_stand(view, origins, policy)? => Ok(origins.clone()),
            _ => trace(
                view,
                policy,
                tracer,
                session,
                &self.transcript,
                &self.readings,
            ),
        }
    }
}

/// Whether each remembered approval that `origins` cite still vouches.
fn approvals_stand(view: &View<'_>, origins: &[Origin], policy: PolicyId) -> Result<bool> {
    for origin in origins {
        if let (Basis::Approved, Some(Source::Action { id, .. })) = (origin.basis, &origin.source) {
            let record = ActionRecord::load(view, &record_keys::action(id))?;
            if remembered::in_force(view, &record, policy)?.is_none() {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// How many bytes have been counted against [`LOOKBACK_BYTES`].
#[derive(Default)]
struct LookbackBytes(usize);

impl LookbackBytes {
    /// Counts `bytes`, and returns whether the sum is still within the limit.
    fn add_and_check(&mut self, bytes: usize) -> bool {
        self.0 += bytes;
        self.0 <= LOOKBACK_BYTES
    }
}

/// The latest `readings` that fit the lookback, each with its source. The user's words become
/// untrusted if the policy does not trust `agent`'s input.
fn within_lookback(readings: Vec<Reading>, policy: &Policy, agent: &str) -> Vec<(Reading, Source)> {
    let size = |json: &Json| {
        if let Json::String(text) = json {
            text.len()
        } else {
            0
        }
    };
    let mut words = LookbackBytes::default();
    let mut calls = LookbackBytes::default();
    let take = |reading| match reading {
        Reading::Call {
            ref tool,
            ref arguments,
            ref result,
            ..
        } => {
            let source = in_history(tool);
            calls
                .add_and_check(size(arguments) + result.as_ref().map_or(0, size))
                .then_some((reading, source))
        }
        Reading::Words(text) | Reading::SystemPrompt(text) if !words.add_and_check(text.len()) => {
            None
        }
        Reading::Words(text) if !policy.document().trusts_input(agent) => {
            Some((Reading::Untrusted(text), Source::History { tool: None }))
        }
        _ => Some((reading, Source::History { tool: None })),
    };
    let mut kept = Vec::from_iter(readings.into_iter().rev().filter_map(take));
    kept.reverse();
    kept
}

/// Shows `tracer` what the session has read, and returns the origins that it finds. Approvals and
/// the user's words come first, since they are short and settle most calls.
fn trace(
    view: &View<'_>,
    policy: PolicyId,
    mut tracer: Tracer<'_>,
    session: &Session,
    transcript: &[(Reading, Source)],
    readings: &CallReadings,
) -> Result<Vec<Origin>> {
    read_remembered(view, policy, session, &mut tracer)?;
    let (calls, words): (Vec<_>, Vec<_>) = transcript
        .iter()
        .partition(|(reading, _)| matches!(reading, Reading::Call { .. }));
    for (reading, source) in words {
        tracer.read(reading, source);
    }
    let mut searched = LookbackBytes::default();
    for seq in &session.inputs {
        if tracer.is_done() || !read_input(view, *seq, &mut searched, &mut tracer)? {
            break;
        }
    }
    if !tracer.is_done() {
        let recorded = recorded_calls(view, session, readings)?;
        let mut in_order = BTreeMap::new();
        for call in &recorded {
            for (seq, reading) in &call.readings {
                in_order.insert(seq, (reading, &call.source));
            }
        }
        let calls = calls.into_iter().map(|(reading, source)| (reading, source));
        for (reading, source) in in_order.into_values().chain(calls) {
            tracer.read(reading, source);
            if tracer.is_done() {
                break;
            }
        }
    }
    Ok(tracer.finish())
}

/// Shows `tracer` the calls whose approvals are remembered, as far as they fit the lookback.
fn read_remembered(
    view: &View<'_>,
    policy: PolicyId,
    session: &Session,
    tracer: &mut Tracer<'_>,
) -> Result<()> {
    let mut searched = LookbackBytes::default();
    for id in &session.remembered {
        let record = ActionRecord::load(view, &record_keys::action(id))?;
        let Some(terms) = remembered::in_force(view, &record, policy)? else {
            continue;
        };
        let Some(Proposal { call, .. }) = record.proposal(view)? else {
            continue;
        };
        if !searched.add_and_check(call.arguments.exact().len()) {
            break;
        }
        let source = Source::Action {
            id: id.to_string(),
            tool: call.tool.clone(),
        };
        // A target that was chosen after a private read may itself hold private data.
        let labels = &record.action().judgement().facts.labels;
        let clearance = if terms.discloses {
            Some(Clearance::Recipient)
        } else {
            (!labels.contains_key(&Label::Private)).then_some(Clearance::Public)
        };
        let reading = Reading::Remembered {
            tool: call.tool,
            arguments: call.arguments,
            clearance,
        };
        tracer.read(&reading, &source);
    }
    Ok(())
}

/// Shows `tracer` the input at `seq`, unless it is erased. Returns false if the input does not fit
/// the lookback.
fn read_input(
    view: &View<'_>,
    seq: u64,
    searched: &mut LookbackBytes,
    tracer: &mut Tracer<'_>,
) -> Result<bool> {
    let entry = view.entry(seq)?;
    let Some(payload) = entry.payload else {
        return Ok(true);
    };
    if !searched.add_and_check(payload.as_str().len()) {
        return Ok(false);
    }
    let body = entry.event.unverified_body()?;
    let Input { text, values } = payload.content()?;
    let record = Record::of(&body).map_err(GateError::damaged)?;
    let source = Source::Input { id: body.subject };
    tracer.read(&Reading::Choice(Json::Array(values)), &source);
    match record {
        Record::Notice(Notice::InputReceived {
            source: Channel::User,
            ..
        }) => tracer.read(&Reading::Words(text), &source),
        Record::Notice(Notice::InputReceived {
            source: Channel::System,
            ..
        }) => tracer.read(&Reading::SystemPrompt(text), &source),
        Record::Notice(Notice::InputReceived {
            source: Channel::Untrusted,
            ..
        }) => tracer.read(&Reading::Untrusted(text), &source),
        _ => {}
    }
    Ok(true)
}

/// The session's latest calls, as far as they fit the lookback.
fn recorded_calls(
    view: &View<'_>,
    session: &Session,
    readings: &CallReadings,
) -> Result<Vec<Arc<ReadCall>>> {
    readings.prefetch(view, session.calls.iter().copied())?;
    let mut calls = Vec::new();
    let mut searched = LookbackBytes::default();
    for claim in &session.calls {
        let call = readings.get(view, *claim)?;
        if !searched.add_and_check(call.bytes) {
            break;
        }
        calls.push(call);
    }
    Ok(calls)
}
