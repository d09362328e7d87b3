//! A model's answers, recorded as hashes. They authorize nothing.

use wardkey_ledger::Private;
use wardkey_policy::Permission;
use wardkey_policy::record::{Completion, Exchange, Notice};

use crate::notice::announce;

use crate::{Caller, Gate, GateError, Result, limits, names, tags};

const MAX_CALL_IDS: usize = 256;

/// One answer of a model, as the agent's host reports it.
#[derive(Clone, Debug)]
pub struct ModelCall {
    /// The session. Only a keyed hash of it is kept, since the call may belong to no action that
    /// could be erased.
    pub session: String,
    /// The run, kept likewise.
    pub run: Option<String>,
    /// The model's name.
    pub model: String,
    /// Who serves it.
    pub provider: Option<String>,
    /// Tokens sent.
    pub input_tokens: Option<u64>,
    /// Tokens received.
    pub output_tokens: Option<u64>,
    /// The part that is kept private.
    pub exchange: Exchange,
}

impl Gate {
    /// Records it, and returns its id. The bundle of each action that it asked for will hold it.
    pub async fn record_model_call(&self, caller: &Caller, call: ModelCall) -> Result<String> {
        let ModelCall { session, run, model, provider, input_tokens, output_tokens, exchange } = call;
        if exchange.call_ids.len() > MAX_CALL_IDS {
            return Err(GateError::Invalid(format!("`call_ids` holds at most {MAX_CALL_IDS}; send fewer")));
        }
        exchange.call_ids.iter().try_for_each(|id| limits::label("call_ids", id))?;
        limits::label("model", &model)?;
        limits::label("provider", &provider)?;
        limits::label("session", &session)?;
        limits::label("run", &run)?;

        let tagger = self.ledger.tagger(caller.workspace());
        let session = tags::session(&tagger, caller, &session);
        let run = run.map(|run| tags::run(&tagger, &session, &run));
        let notice =
            Notice::ModelCompleted(Completion { session, run, model, provider, input_tokens, output_tokens });
        self.write(caller, Permission::Act, move |tx, caller| {
            let (id, seq) = announce(tx, notice, caller.actor(), Some(Private::erasable(&exchange)?))?;
            for call_id in &exchange.call_ids {
                tx.put(names::model(&tags::call(&tagger, &session, call_id)), &seq)?;
            }
            Ok(id)
        })
        .await
    }
}
