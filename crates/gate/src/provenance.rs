//! Shows the policy's tracer what a session has read. The texts are the payloads of the session's own events,
//! so nothing is stored twice, and what is erased vouches for nothing.

use wardkey_evidence::Json;
use wardkey_evidence::event::Payload;
use wardkey_ledger::View;
use wardkey_policy::provenance::{Origin, Reading, Tracer};
use wardkey_policy::record::{Channel, Input, Notice, Output, Proposal, Record, Status};
use wardkey_policy::{Label, Marks, Policy, Source};

use crate::dossier::Dossier;
use crate::sessions::Session;
use crate::{GateError, Result, limits, names};

/// How much of a session's inputs is searched for one call, from the newest back, and as much of its calls.
const LOOKBACK_BYTES: usize = 8 << 20;

/// What a door has seen of a conversation, which may be more than the ledger has.
#[derive(Clone, Debug, Default)]
pub struct Transcript {
    /// The tools whose results the model has read.
    pub tools: Vec<String>,
    /// The user's words and the calls, in order. A door may leave these out where no call is a write.
    pub readings: Vec<Reading>,
}

impl Transcript {
    /// Keeps the readings that are within the lookback, and takes them as the policy says for `agent`.
    pub(crate) fn into_readings(self, policy: &Policy, agent: &str) -> Vec<(Reading, Source)> {
        let size = |json: &Json| if let Json::String(text) = json { text.len() } else { 0 };
        let (mut words, mut calls) = (Room::default(), Room::default());
        let take = |reading| match reading {
            Reading::Call { ref tool, ref arguments, ref result, .. } => {
                let source = in_history(tool);
                calls.takes(size(arguments) + result.as_ref().map_or(0, size)).then_some((reading, source))
            }
            Reading::Words(text) if !words.takes(text.len()) => None,
            Reading::Words(text) if !policy.document().trusts_input(agent) => {
                Some((Reading::Untrusted(text), Source::History { tool: None }))
            }
            _ => Some((reading, Source::History { tool: None })),
        };
        let mut kept = Vec::from_iter(self.readings.into_iter().rev().filter_map(take));
        kept.reverse();
        kept
    }

    /// The labels that it brings.
    pub(crate) fn marks(&self, policy: &Policy, agent: &str) -> Vec<(Marks, Source)> {
        let by_outsider = (Marks::from([Label::Untrusted]), Source::History { tool: None });
        let results = self.tools.iter().map(|tool| (policy.marks(tool), in_history(tool)));
        results.chain((!policy.document().trusts_input(agent)).then_some(by_outsider)).collect()
    }
}

/// A source can never be erased, so it names only what could be a tool's name.
pub(crate) fn in_history(tool: &str) -> Source {
    Source::History { tool: limits::name("tool", tool).is_ok().then(|| tool.to_owned()) }
}

/// The user's words come first, since they are short and settle most calls.
pub(crate) fn trace(
    view: &View<'_>,
    mut tracer: Tracer<'_>,
    session: &Session,
    transcript: &[(Reading, Source)],
) -> Result<Vec<Origin>> {
    let (calls, words): (Vec<_>, Vec<_>) =
        transcript.iter().partition(|(reading, _)| matches!(reading, Reading::Call { .. }));
    words.into_iter().for_each(|(reading, source)| tracer.read(reading, source));
    let mut room = Room::default();
    for seq in &session.inputs {
        if tracer.is_done() || !read_input(view, *seq, &mut room, &mut tracer)? {
            break;
        }
    }
    if !tracer.is_done() {
        for (reading, source) in own_calls(view, session)?.iter().rev().chain(calls) {
            tracer.read(reading, source);
            if tracer.is_done() {
                break;
            }
        }
    }
    Ok(tracer.finish())
}

/// Says whether there was room for it.
fn read_input(view: &View<'_>, seq: u64, room: &mut Room, tracer: &mut Tracer<'_>) -> Result<bool> {
    let entry = view.entry(seq)?;
    let Some(payload) = entry.payload else { return Ok(true) };
    if !room.takes(payload.as_str().len()) {
        return Ok(false);
    }
    let (body, Input { text, values }) = (entry.event.unverified_body()?, payload.content()?);
    let record = Record::of(&body).map_err(GateError::damaged)?;
    let source = Source::Input { id: body.subject };
    tracer.read(&Reading::Choice(Json::Array(values)), &source);
    match record {
        Record::Notice(Notice::InputReceived { source: Channel::User, .. }) => {
            tracer.read(&Reading::Words(text), &source)
        }
        Record::Notice(Notice::InputReceived { source: Channel::Untrusted, .. }) => {
            tracer.read(&Reading::Untrusted(text), &source)
        }
        _ => {}
    }
    Ok(true)
}

/// The newest first.
fn own_calls(view: &View<'_>, session: &Session) -> Result<Vec<(Reading, Source)>> {
    let (mut calls, mut room) = (Vec::new(), Room::default());
    let payload = |seq: Option<u64>| {
        Ok::<_, GateError>(seq.map(|seq| view.entry(seq)).transpose()?.and_then(|entry| entry.payload))
    };
    for claim in &session.calls {
        let id = view.event(*claim)?.unverified_body()?.subject;
        let dossier = Dossier::load(view, &names::action(&id))?;
        // Without the arguments, nobody can tell what in the result is their echo.
        let Some(proposal) = payload(dossier.events().all.first().copied())? else { continue };
        let output = payload(dossier.events().result)?;
        if !room.takes(proposal.as_str().len() + output.as_ref().map_or(0, |output| output.as_str().len())) {
            break;
        }
        let Proposal { call, .. } = proposal.content()?;
        let reading = Reading::Call {
            tool: call.tool.clone(),
            arguments: Json::Object(call.arguments),
            result: output
                .as_ref()
                .map(Payload::content::<Output>)
                .transpose()?
                .and_then(|output| output.result),
            has_returned: dossier.action().status() == Some(Status::Returned),
        };
        calls.push((reading, Source::Action { id, tool: call.tool }));
    }
    Ok(calls)
}

/// How much of the lookback is used.
#[derive(Default)]
struct Room(usize);

impl Room {
    fn takes(&mut self, bytes: usize) -> bool {
        self.0 += bytes;
        self.0 <= LOOKBACK_BYTES
    }
}
