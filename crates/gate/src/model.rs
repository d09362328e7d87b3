//! A model's answers, recorded as hashes, and what each run has cost. They authorize nothing.

use wardkey_evidence::Hash;
use wardkey_ledger::{Private, Tagger, Transaction, View};
use wardkey_policy::Permission;
use wardkey_policy::record::{Completion, Ending, Exchange, Notice, PipelineRun, Trace};

use crate::notice::announce;
use crate::{Caller, Gate, GateError, Pending, Result, limits, names, tags};

const MAX_CALL_IDS: usize = 256;

/// Where a model call belongs. Only keyed hashes of it are kept, since the call may belong to no
/// action that could be erased.
#[derive(Clone, Debug)]
pub struct Turn {
    pub(crate) session: String,
    pub(crate) run: Option<String>,
}

impl Turn {
    /// Without a run, the whole session is one.
    pub fn new(session: String, run: Option<String>) -> Result<Self> {
        limits::label("session", &session)?;
        limits::label("run", &run)?;
        Ok(Self { session, run })
    }

    /// The session.
    pub fn session(&self) -> &str {
        &self.session
    }

    /// The run, if one was named.
    pub fn run(&self) -> Option<&str> {
        self.run.as_deref()
    }

    pub(crate) fn tags(&self, tagger: &Tagger, caller: &Caller) -> TurnTags {
        let session = tags::session(tagger, caller, &self.session);
        let run = tags::run(tagger, &session, self.run.as_ref().unwrap_or(&self.session));
        TurnTags { session, run, named_run: self.run.as_ref().map(|_| run) }
    }
}

pub(crate) struct TurnTags {
    pub(crate) session: Hash,
    run: Hash,
    named_run: Option<Hash>,
}

impl TurnTags {
    pub(crate) fn spent(&self, view: &View<'_>) -> Result<u64> {
        Ok(view.get(&names::spend(&self.run))?.unwrap_or_default())
    }

    fn spend(&self, tx: &mut Transaction<'_>, nanousd: Option<u64>) -> Result<()> {
        let Some(nanousd @ 1..) = nanousd else { return Ok(()) };
        Ok(tx.put(names::spend(&self.run), &self.spent(tx)?.saturating_add(nanousd))?)
    }
}

/// One answer of a model. The fields are [`Completion`]'s.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "they are documented there")]
pub struct ModelCall {
    pub model: String,
    pub provider: Option<String>,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub cost_nanousd: Option<u64>,
    pub ending: Option<Ending>,
    pub processors: Vec<Trace>,
    /// The part that is kept private.
    pub exchange: Exchange,
}

impl Gate {
    /// Records it, and gives its id. The bundle of each action that it asked for will hold it.
    pub fn record_model_call(
        &self,
        caller: &Caller,
        turn: &Turn,
        call: ModelCall,
    ) -> Result<Pending<String>> {
        let ModelCall {
            model,
            provider,
            input_tokens,
            output_tokens,
            cost_nanousd,
            ending,
            processors,
            exchange,
        } = call;
        if exchange.call_ids.len() > MAX_CALL_IDS {
            return Err(GateError::Invalid(format!("`call_ids` holds at most {MAX_CALL_IDS}; send fewer")));
        }
        exchange.call_ids.iter().try_for_each(|id| limits::label("call_ids", id))?;
        limits::label("model", &model)?;
        limits::label("provider", &provider)?;

        let tagger = self.tagger(caller);
        let turn = turn.tags(&tagger, caller);
        let notice = Notice::ModelCompleted(Completion {
            session: turn.session,
            run: turn.named_run,
            model,
            provider,
            input_tokens,
            output_tokens,
            cost_nanousd,
            ending,
            processors,
        });
        self.queue(caller, Permission::Act, move |tx, caller| {
            let (id, seq) = announce(tx, notice, caller.actor(), Some(Private::erasable(&exchange)?))?;
            for call_id in &exchange.call_ids {
                tx.put(names::model(&tags::call(&tagger, &turn.session, call_id)), &seq)?;
            }
            turn.spend(tx, cost_nanousd).map(|()| id)
        })
    }

    /// Records processors that ran apart from a call of ours, and the cost of the host's own call.
    pub fn record_pipeline_run(
        &self,
        caller: &Caller,
        turn: &Turn,
        processors: Vec<Trace>,
        cost_nanousd: Option<u64>,
    ) -> Result<Pending<()>> {
        let turn = turn.tags(&self.tagger(caller), caller);
        let notice =
            Notice::PipelineRan(PipelineRun { session: turn.session, run: turn.named_run, processors });
        self.queue(caller, Permission::Act, move |tx, caller| {
            announce(tx, notice, caller.actor(), None)?;
            turn.spend(tx, cost_nanousd)
        })
    }
}
