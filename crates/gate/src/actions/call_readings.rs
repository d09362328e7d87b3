//! What a session's calls were given and gave back, as the tracer reads it. Each write of a labelled
//! session is traced through the same calls, so they are kept decrypted and parsed for a while.
//!
//! A kept call serves only while its action's last event is the same. A result, a correction and an
//! erasure are each an event, on whichever node they happen.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use wardkey_evidence::event::Payload;
use wardkey_evidence::{Hash, Json};
use wardkey_ledger::{View, Wanted, Workspace};
use wardkey_policy::document::Access;
use wardkey_policy::record::{Output, Proposal, Status};
use wardkey_policy::{Reading, Source};

use super::record::ActionRecord;
use crate::{GateError, Result, record_keys};

/// About how much memory each of the two generations may take.
const GENERATION_BYTES: usize = 16 << 20;
/// About how much memory a parsed value takes beside its text, and a call beside its values.
const VALUE_BYTES: usize = 64;
const CALL_BYTES: usize = 512;

/// One claimed call.
pub(crate) struct ReadCall {
    record_key: String,
    last_hash: Hash,
    /// The size of its payloads.
    pub(crate) bytes: usize,
    memory: usize,
    pub(crate) source: Source,
    /// The call at the position of its result, and a write at that of its claim too. It is empty if
    /// the call is erased.
    pub(crate) readings: Vec<(u64, Reading)>,
}

/// The calls that were lately traced through, by their workspace and the position of their claim.
#[derive(Clone, Default)]
pub(crate) struct CallReadings(Arc<Mutex<Generations>>);

#[derive(Default)]
struct Generations {
    recent: Calls,
    recent_memory: usize,
    older: Calls,
}

type Calls = HashMap<(Workspace, u64), Arc<ReadCall>>;

impl CallReadings {
    /// Fetches at once the records by which [`Self::get`] checks the calls that are kept.
    pub(crate) fn prefetch(
        &self,
        view: &View<'_>,
        claims: impl Iterator<Item = u64>,
    ) -> Result<()> {
        let kept = claims.filter_map(|claim| self.kept(view, claim));
        Ok(view.prefetch(|| Wanted::records(kept.map(|call| call.record_key.clone())))?)
    }

    /// The call that was claimed at the position `claim`.
    pub(crate) fn get(&self, view: &View<'_>, claim: u64) -> Result<Arc<ReadCall>> {
        let call = match self.kept(view, claim) {
            Some(kept)
                if ActionRecord::last_hash_of(view, &kept.record_key)? == Some(kept.last_hash) =>
            {
                kept
            }
            _ => Arc::new(ReadCall::load(view, claim)?),
        };
        if call.memory <= GENERATION_BYTES && self.keep(view, claim, &call) > GENERATION_BYTES {
            self.age();
        }
        Ok(call)
    }

    /// Forgets the calls that have not been used since this last ran.
    pub(crate) fn age(&self) {
        let mut generations = self.lock();
        let recent = std::mem::take(&mut generations.recent);
        let forgotten = std::mem::replace(&mut generations.older, recent);
        generations.recent_memory = 0;
        // Freeing them takes a while, which no other search need wait for.
        drop(generations);
        drop(forgotten);
    }

    fn kept(&self, view: &View<'_>, claim: u64) -> Option<Arc<ReadCall>> {
        let key = (view.workspace().clone(), claim);
        let Generations { recent, older, .. } = &*self.lock();
        recent.get(&key).or_else(|| older.get(&key)).cloned()
    }

    /// Puts `call` among the recent ones, and gives how much memory those take.
    fn keep(&self, view: &View<'_>, claim: u64, call: &Arc<ReadCall>) -> usize {
        let mut generations = self.lock();
        let key = (view.workspace().clone(), claim);
        let replaced = generations.recent.insert(key, Arc::clone(call));
        generations.recent_memory += call.memory;
        generations.recent_memory -= replaced.map_or(0, |replaced| replaced.memory);
        generations.recent_memory
    }

    fn lock(&self) -> MutexGuard<'_, Generations> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ReadCall {
    fn load(view: &View<'_>, claim: u64) -> Result<Self> {
        let id = view.event(claim)?.unverified_body()?.subject;
        let record_key = record_keys::action(&id);
        let record = ActionRecord::load(view, &record_key)?;
        let tool = record.action().subject().tool.clone();
        let mut read = Self {
            record_key,
            last_hash: record.last_hash(),
            bytes: 0,
            memory: CALL_BYTES,
            source: Source::Action { id, tool },
            readings: Vec::new(),
        };
        let payload = |seq| Ok::<_, GateError>(view.entry(seq)?.payload);
        // Without the arguments, nobody can tell what in the result is their echo.
        let Some(proposal) = payload(record.first_seq())? else {
            return Ok(read);
        };
        read.bytes = proposal.as_str().len();
        let Proposal { call, .. } = proposal.content()?;
        let arguments = Json::Object(call.arguments);
        let reading = |result, has_returned| Reading::Call {
            tool: call.tool.clone(),
            arguments: arguments.clone(),
            result,
            has_returned,
        };
        if record.action().judgement().verdict.terms.access == Access::Write {
            read.memory += memory_of(&proposal);
            read.readings.push((claim, reading(None, false)));
        }
        if let Some(seq) = record.events().result
            && let Some(output) = payload(seq)?
        {
            read.bytes += output.as_str().len();
            read.memory += memory_of(&proposal) + memory_of(&output);
            let has_returned = record.action().status() == Some(Status::Returned);
            let result = output.content::<Output>()?.result;
            read.readings.push((seq, reading(result, has_returned)));
        }
        Ok(read)
    }
}

/// A high estimate of the memory that a payload takes once it is parsed.
fn memory_of(payload: &Payload) -> usize {
    let text = payload.as_str();
    let values = text.bytes().filter(|byte| b",[{".contains(byte)).count();
    text.len() + values * VALUE_BYTES
}
