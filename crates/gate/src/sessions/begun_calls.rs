//! The model calls that the server has begun and not recorded, so that a crash loses none.

use serde::{Deserialize, Serialize};
use wardkey_evidence::event::Actor;
use wardkey_ledger::{Index, Transaction, new_id};
use wardkey_policy::budget::Spend;
use wardkey_policy::record::{Completion, Ending, Notice};

use super::budgets::replace_reservation;
use super::turn::TurnTags;
use crate::notices::announce;
use crate::{Result, record_keys};

/// The status under which the calls are listed.
pub(crate) const STATUS: &str = "model call begun";

/// Where a model call goes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Destination {
    /// The model's name.
    pub model: String,
    /// The upstream's name.
    pub provider: String,
    /// The version of the config that has the upstream.
    pub config: Option<u32>,
}

/// All that is needed to record a call whose process has stopped.
#[derive(Serialize, Deserialize)]
pub(crate) struct BegunCall {
    pub(crate) node: u64,
    pub(crate) actor: Actor,
    pub(crate) turn: TurnTags,
    pub(crate) destination: Destination,
    pub(crate) day: i64,
    pub(crate) spend: Spend,
}

impl BegunCall {
    /// Stores the call, and gives its record's key.
    pub(crate) fn save(&self, tx: &mut Transaction<'_>) -> Result<String> {
        let key = record_keys::begun_call(new_id("mdl"));
        let index = Index {
            status: STATUS.into(),
            owner: String::new(),
            due: None,
        };
        tx.put_indexed(key.clone(), self, index)?;
        Ok(key)
    }

    /// Records the call under `key` as failed, at the cost of its whole reservation, unless it has
    /// been recorded meanwhile.
    pub(crate) fn record_lost(tx: &mut Transaction<'_>, key: &str) -> Result<()> {
        let Some(call) = tx.get::<Self>(key)? else {
            return Ok(());
        };
        tx.remove(key.to_owned());
        let notice = Notice::ModelCompleted(Completion {
            session: call.turn.session,
            run: call.turn.named_run,
            model: call.destination.model,
            provider: Some(call.destination.provider),
            input_tokens: None,
            output_tokens: None,
            cost_nanousd: None,
            charged: Some(call.spend),
            ending: Some(Ending::Failed),
            processors: Vec::new(),
            provider_calls: Vec::new(),
            config: call.destination.config,
            micros: None,
        });
        let agent = call.actor.id.clone();
        announce(tx, notice, call.actor, None)?;
        replace_reservation(tx, &agent, &call.turn, (call.day, call.spend), call.spend)
    }
}
