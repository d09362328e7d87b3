//! Shows the policy's tracer what a session has read. The texts are the payloads of the session's
//! own events, so nothing is stored twice, and what is erased vouches for nothing.

use std::collections::{BTreeMap, HashMap};

use wardkey_evidence::{Hash, Json};
use wardkey_ledger::View;
use wardkey_policy::document::Access;
use wardkey_policy::provenance::{Basis, Clearance, Origin};
use wardkey_policy::record::{Channel, Input, Notice, Output, PolicyId, Proposal, Record, Status};
use wardkey_policy::{CallDigest, Label, Policy, Reading, Source, Tracer};

use super::record::ActionRecord;
use crate::actions::remembered;
use crate::actions::request::Request;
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
}

impl ProvenanceCache {
    /// Whether [`Self::follow`] might have to search for the values of `request`.
    pub(crate) fn is_needed(view: &View<'_>, policy: &Policy, request: &Request) -> Result<bool> {
        Ok(policy.writes(&request.call().tool)
            && !Session::load(view, request.session())?.labels.is_empty())
    }

    /// Finds where the values of each write in `requests` came from. A search grows with its
    /// session, so it is made on a snapshot, before the workspace's lock is taken. What the
    /// snapshot lacks came after the model had chosen these calls.
    pub(crate) fn follow<'a>(
        view: &View<'_>,
        ActivePolicy { id, policy, .. }: &ActivePolicy,
        agent: &str,
        readings: Vec<Reading>,
        requests: impl IntoIterator<Item = &'a Request>,
    ) -> Result<Self> {
        let mut provenance_cache = Self {
            transcript: within_lookback(readings, policy, agent),
            ..Self::default()
        };
        for request in requests
            .into_iter()
            .filter(|request| policy.writes(&request.call().tool))
        {
            let session = Session::load(view, request.session())?;
            let evaluation = policy.evaluation_of(agent, request.call());
            if let Some(tracer) = evaluation.tracer(&session.labels) {
                provenance_cache.traced.insert(
                    (id.digest, request.digest()),
                    trace(view, *id, tracer, &session, &provenance_cache.transcript)?,
                );
            }
        }
        Ok(provenance_cache)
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
            _ => trace(view, policy, tracer, session, &self.transcript),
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
        for (reading, source) in recorded_calls(view, session)?.values().chain(calls) {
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

/// The session's latest calls, each at the position of its result. A write is also at the position
/// of its claim.
fn recorded_calls(view: &View<'_>, session: &Session) -> Result<BTreeMap<u64, (Reading, Source)>> {
    let mut calls = BTreeMap::new();
    let mut searched = LookbackBytes::default();
    let payload = |seq: Option<u64>| {
        Ok::<_, GateError>(
            seq.map(|seq| view.entry(seq))
                .transpose()?
                .and_then(|entry| entry.payload),
        )
    };
    for claim in &session.calls {
        let id = view.event(*claim)?.unverified_body()?.subject;
        let record = ActionRecord::load(view, &record_keys::action(&id))?;
        // Without the arguments, nobody can tell what in the result is their echo.
        let Some(proposal) = payload(record.events().all.first().copied())? else {
            continue;
        };
        let output = payload(record.events().result)?;
        if !searched.add_and_check(
            proposal.as_str().len() + output.as_ref().map_or(0, |output| output.as_str().len()),
        ) {
            break;
        }
        let Proposal { call, .. } = proposal.content()?;
        let source = Source::Action {
            id,
            tool: call.tool.clone(),
        };
        let arguments = Json::Object(call.arguments);
        if record.action().judgement().verdict.terms.access == Access::Write {
            let tool = call.tool.clone();
            let arguments = arguments.clone();
            calls.insert(
                *claim,
                (
                    Reading::Call {
                        tool,
                        arguments,
                        result: None,
                        has_returned: false,
                    },
                    source.clone(),
                ),
            );
        }
        if let Some((seq, output)) = record.events().result.zip(output) {
            let result = output.content::<Output>()?.result;
            let has_returned = record.action().status() == Some(Status::Returned);
            calls.insert(
                seq,
                (
                    Reading::Call {
                        tool: call.tool,
                        arguments,
                        result,
                        has_returned,
                    },
                    source,
                ),
            );
        }
    }
    Ok(calls)
}
