//! Judges an agent's call by the policy and the facts of one commit, and grants its claim.

use wardkey_evidence::Hash;
use wardkey_ledger::{Tagger, Transaction, View};
use wardkey_policy::action::State;
use wardkey_policy::document::Door;
use wardkey_policy::record::{Judgement, Step};
use wardkey_policy::{Call, Facts, Policy, Ruling};

use crate::dossier::{Dossier, Ruled};
use crate::{ActivePolicy, Caller, GateError, Result, halts, names, once, review, tags};

#[derive(Clone, Copy)]
pub(crate) struct Court<'a> {
    /// The agent whose call it is.
    pub(crate) caller: &'a Caller,
    pub(crate) tagger: &'a Tagger,
    pub(crate) policy: &'a ActivePolicy,
    /// Who claims.
    pub(crate) door: Door,
}

impl Court<'_> {
    /// Gathers the facts that the policy asks for, and has it rule.
    pub(crate) fn rule(self, view: &View<'_>, call: &Call) -> Result<Ruled> {
        let (agent, ActivePolicy { id, policy, seq }) = (self.caller.name(), self.policy);
        let inquiry = policy.examine(agent, call);
        let once =
            inquiry.once_key().map(|key| self.tagger.tag("once", &[call.tool.as_bytes(), key.as_bytes()]));
        let once_spent = once.map_or(Ok(false), |key| once::is_spent(view, &key))?;
        let session = || tags::session(self.tagger, self.caller, &call.session);
        let premature = is_premature(view, policy, &call.tool, session)?;
        let facts = Facts { halted: halts::is_halted(view, agent)?, once_spent, premature };
        let Ruling { verdict, reason } = inquiry.rule(facts);
        Ok(Ruled { judgement: Judgement { policy: *id, facts, once, verdict }, reason, policy_seq: *seq })
    }

    /// Claims an action from an earlier commit, by the policy and the facts of this one.
    pub(crate) fn claim_afresh(
        self,
        tx: &mut Transaction<'_>,
        dossier: &mut Dossier,
        claim: Hash,
    ) -> Result<bool> {
        let action = dossier.action();
        if action.state() == State::Claimed {
            // The winner's answer may have been lost.
            return Ok(action.claim() == Some(claim) && !halts::is_halted(tx, action.agent())?);
        }
        if action.state() == State::Allowed {
            let proposal =
                dossier.proposal(tx)?.ok_or_else(|| GateError::damaged("an allowed action has no call"))?;
            let ruled = self.rule(tx, &proposal.call)?;
            if ruled.judgement != *action.judgement() {
                dossier.rejudge(tx, ruled)?;
                review::reuse_approval(tx, dossier)?;
            }
        }
        self.claim(tx, dossier, claim)
    }

    /// Claims an action whose verdict holds in this commit.
    pub(crate) fn claim(self, tx: &mut Transaction<'_>, dossier: &mut Dossier, claim: Hash) -> Result<bool> {
        let action = dossier.action();
        if action.state() != State::Allowed {
            return Ok(false);
        }

        let released = self.door == Door::Gateway;
        let step = Step::ToolRequested { digest: action.subject().digest, claim, released };
        dossier.record(tx, step, self.caller.actor(), None).map(|_| true)
    }
}

/// Whether `tool` requires another that has not returned in the session.
pub(crate) fn is_premature(
    view: &View<'_>,
    policy: &Policy,
    tool: &str,
    session: impl Fn() -> Hash,
) -> Result<bool> {
    for required in policy.document().requirements(tool) {
        if !view.has(&names::returned(&session(), required))? {
            return Ok(true);
        }
    }
    Ok(false)
}
