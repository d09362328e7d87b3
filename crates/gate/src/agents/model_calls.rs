//! A model's answers, recorded as hashes. They authorize nothing.

use wardkey_ledger::Private;
use wardkey_policy::Permission;
use wardkey_policy::record::{Completion, Ending, Exchange, Notice, PipelineRun, Trace};

use crate::notices::announce;
use crate::sessions::tags;
use crate::{AgentOperations, Caller, Charge, Pending, Result, Turn, limits, record_keys};

const MAX_CALL_IDS: usize = 256;

/// One answer of a model. The fields are [`Completion`]'s.
#[derive(Debug)]
#[expect(missing_docs, reason = "they are documented there")]
pub struct ModelCall {
    pub model: String,
    pub provider: Option<String>,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub cost_nanousd: Option<u64>,
    pub ending: Option<Ending>,
    pub processors: Vec<Trace>,
    pub provider_calls: Vec<String>,
    pub charge: Charge,
    /// The part that is kept private.
    pub exchange: Exchange,
}

impl AgentOperations<'_> {
    /// Records it, and gives its id. The bundle of each action that it asked for will hold it.
    pub fn record_model_call(
        self,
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
            provider_calls,
            charge,
            exchange,
        } = call;
        limits::count("call_ids", exchange.call_ids.len(), MAX_CALL_IDS)?;
        exchange
            .call_ids
            .iter()
            .try_for_each(|id| limits::label("call_ids", id))?;
        limits::label("model", &model)?;
        limits::label("provider", &provider)?;

        let tagger = self.gate.tagger(caller);
        let turn = turn.tags(&tagger, caller);
        let notice = Notice::ModelCompleted(Completion {
            session: turn.session,
            run: turn.named_run,
            model,
            provider,
            input_tokens,
            output_tokens,
            cost_nanousd,
            charged: Some(charge.spend),
            ending,
            processors,
            provider_calls,
        });
        let prefetch = self.gate.prefetch(|| turn.records(caller.name()));
        self.gate.queue(
            caller,
            Permission::Act,
            // The gateway does not hold a reply back for its record.
            if charge.reservation.is_some() {
                prefetch.deferred_commit()
            } else {
                prefetch
            },
            move |tx, caller| {
                let (id, seq) = announce(
                    tx,
                    notice,
                    caller.actor(),
                    Some(Private::erasable(&exchange)?),
                )?;
                for call_id in &exchange.call_ids {
                    tx.put(
                        record_keys::model(&tags::call(&tagger, &turn.session, call_id)),
                        &seq,
                    )?;
                }
                charge.settle(tx, caller.name(), &turn).map(|()| id)
            },
        )
    }

    /// Records processors that ran apart from a call of ours, and the cost of the host's own call.
    pub fn record_pipeline_run(
        self,
        caller: &Caller,
        turn: &Turn,
        processors: Vec<Trace>,
        charge: Option<Charge>,
    ) -> Result<Pending<()>> {
        let turn = turn.tags(&self.gate.tagger(caller), caller);
        let notice = Notice::PipelineRan(PipelineRun {
            session: turn.session,
            run: turn.named_run,
            charged: charge.as_ref().map(|charge| charge.spend),
            processors,
        });
        self.gate.queue(
            caller,
            Permission::Act,
            self.gate.prefetch(|| turn.records(caller.name())),
            move |tx, caller| {
                announce(tx, notice, caller.actor(), None)?;
                charge.map_or(Ok(()), |charge| charge.settle(tx, caller.name(), &turn))
            },
        )
    }
}
