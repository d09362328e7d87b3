//! Gathers the facts that a policy asks for, and has it rule.

use wardkey_ledger::{Tagger, View};
use wardkey_policy::record::Judgement;
use wardkey_policy::{Call, Facts, Ruling};

use crate::dossier::Ruled;
use crate::{ActionId, ActivePolicy, Result, halts, names};

pub(crate) fn rule(
    view: &View<'_>,
    tagger: &Tagger,
    active: &ActivePolicy,
    agent: &str,
    call: &Call,
) -> Result<Ruled> {
    let inquiry = active.policy.examine(agent, call);
    let once = inquiry.once_key().map(|key| tagger.tag("once", &[call.tool.as_bytes(), key.as_bytes()]));
    let holder = once.map(|once| view.get::<ActionId>(&names::once(&once))).transpose()?.flatten();
    let facts = Facts { halted: halts::is_halted(view, agent)?, once_spent: holder.is_some() };
    let Ruling { verdict, reason } = inquiry.rule(facts);
    Ok(Ruled {
        judgement: Judgement { policy: active.id, facts, once, verdict },
        reason,
        policy_seq: active.seq,
    })
}
