//! Records a model's answers, as hashes, and the runs of processors. These records authorize
//! nothing.

use wardkey_evidence::Hash;
use wardkey_ledger::{Private, Transaction};
use wardkey_policy::Permission;
use wardkey_policy::record::{Completion, Ending, Exchange, Notice, PipelineRun, Trace};

use crate::notices::announce;
use crate::sessions::{owners, tags};
use crate::{AgentOperations, Caller, Charge, Pending, Result, Turn, limits, record_keys};

const MAX_CALL_IDS: usize = 256;

/// One answer of a model. The fields are those of [`Completion`] and of its private [`Exchange`].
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
    pub config: Option<u32>,
    pub micros: Option<u64>,
    pub charge: Charge,
    pub request_hash: Option<Hash>,
    pub response_hash: Hash,
    pub call_ids: Vec<String>,
    pub blocked: Option<String>,
}

/// Processors that ran apart from any model call of the server's. The fields are [`PipelineRun`]'s.
#[derive(Debug, Default)]
#[expect(missing_docs, reason = "they are documented there")]
pub struct ProcessorRun {
    pub processors: Vec<Trace>,
    pub config: Option<u32>,
    pub charge: Option<Charge>,
    pub cost_nanousd: Option<u64>,
    pub blocked: Option<String>,
}

impl AgentOperations<'_> {
    /// Records a model call, and gives its event's id. The bundle of each action that the model
    /// asked for will hold that event.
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
            config,
            micros,
            charge,
            request_hash,
            response_hash,
            call_ids,
            blocked,
        } = call;
        let exchange = Exchange {
            request_hash,
            response_hash,
            call_ids,
            occasion: Some(turn.occasion(blocked)),
        };
        limits::count("call_ids", exchange.call_ids.len(), MAX_CALL_IDS)?;
        for id in &exchange.call_ids {
            limits::label("call_ids", id)?;
        }
        limits::label("model", &model)?;
        limits::label("provider", &provider)?;

        let tagger = self.gate.tagger(caller);
        let turn = turn.tags(&tagger, caller);
        let mut completion = Completion {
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
            config,
            micros,
        };
        let begun = charge
            .reservation
            .as_ref()
            .and_then(|reservation| reservation.begun.clone());
        let mut prefetch = self
            .gate
            .prefetch(|| turn.records(caller.name()).chain(begun));
        let is_the_servers = charge.reservation.is_some();
        let record = move |tx: &mut Transaction<'_>, caller: &Caller| {
            owners::enter(tx, &turn)?;
            let is_written_off = charge.is_written_off(tx)?;
            if is_written_off {
                completion.charged = None;
            }
            let notice = Notice::ModelCompleted(completion);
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
            if !is_written_off {
                charge.settle(tx, caller.name(), &turn)?;
            }
            Ok(id)
        };
        if !is_the_servers {
            return self.gate.queue(caller, Permission::Act, prefetch, record);
        }
        // The reply to a call that the server made is not held back for its record. That call is
        // recorded even if its caller's key has been revoked meanwhile.
        prefetch = prefetch.deferred_commit();
        let job_caller = caller.clone();
        Ok(self
            .gate
            .ledger
            .queue(caller, prefetch, move |tx| record(tx, &job_caller))?)
    }

    /// Records processors that ran apart from any model call of the server's, and the cost of the
    /// host's own model call.
    pub fn record_pipeline_run(
        self,
        caller: &Caller,
        turn: &Turn,
        run: ProcessorRun,
    ) -> Result<Pending<()>> {
        let charge = run.charge;
        let private = Private::erasable(&turn.occasion(run.blocked))?;
        let turn = turn.tags(&self.gate.tagger(caller), caller);
        let notice = Notice::PipelineRan(PipelineRun {
            session: turn.session,
            run: turn.named_run,
            charged: charge.as_ref().map(|charge| charge.spend),
            cost_nanousd: run.cost_nanousd,
            processors: run.processors,
            config: run.config,
        });
        self.gate.queue(
            caller,
            Permission::Act,
            self.gate.prefetch(|| turn.records(caller.name())),
            move |tx, caller| {
                owners::enter(tx, &turn)?;
                announce(tx, notice, caller.actor(), Some(private))?;
                if let Some(charge) = charge {
                    charge.settle(tx, caller.name(), &turn)?;
                }
                Ok(())
            },
        )
    }
}
