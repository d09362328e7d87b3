//! The policies that the evidence shows being activated, and the replay of verdicts under them.

use std::collections::BTreeMap;

use wardkey_evidence::event::VerifiedEvent;
use wardkey_evidence::{Hash, Json};
use wardkey_policy::record::{Judgement, PolicyId, Reasoning};
use wardkey_policy::{Call, Decision, Policy, Totals};

use crate::fault::Fault;

#[derive(Default)]
pub(crate) struct Policies(BTreeMap<u32, Activation>);

struct Activation {
    id: PolicyId,
    seq: u64,
    policy: Option<Policy>,
}

/// What came of checking a verdict.
pub(crate) enum Replay {
    /// The policy gave the same verdict, and this `once` key.
    Same { once: Option<Hash> },
    /// The call or the policy is not disclosed.
    Impossible,
}

impl Policies {
    pub(crate) fn add(&mut self, id: PolicyId, event: &VerifiedEvent) -> Result<(), Fault> {
        if self
            .0
            .get(&id.version)
            .is_some_and(|known| known.seq == event.seq())
        {
            return Ok(());
        }
        let document = event
            .payload()
            .map(|payload| payload.content::<Json>())
            .transpose()?;
        let compile = |json| {
            Policy::from_json(json)
                .ok()
                .filter(|policy| policy.digest() == id.digest)
        };
        let policy = match document {
            Some(json) => Some(compile(json).ok_or(Fault::WrongPolicy)?),
            None => None,
        };
        self.0.insert(
            id.version,
            Activation {
                id,
                seq: event.seq(),
                policy,
            },
        );
        Ok(())
    }

    /// The id of the policy that was activated last.
    pub(crate) fn latest(&self) -> Option<PolicyId> {
        self.0.values().next_back().map(|activation| activation.id)
    }

    /// The policy that was activated last, if it is disclosed.
    pub(crate) fn latest_disclosed(&self) -> Option<&Policy> {
        self.0.values().next_back()?.policy.as_ref()
    }

    pub(crate) fn clear(&mut self) {
        self.0.clear();
    }

    /// Checks the verdict that `event` records.
    pub(crate) fn replay(
        &self,
        event: &VerifiedEvent,
        judgement: &Judgement,
        agent: &str,
        call: Option<&Call>,
    ) -> Result<Replay, Fault> {
        let Judgement {
            policy: id,
            facts,
            once,
            verdict,
        } = judgement;
        let activation = self
            .0
            .get(&id.version)
            .filter(|activation| activation.id == *id && activation.seq < event.seq());
        let activation = activation.ok_or(Fault::UnknownPolicy(id.version))?;
        // The readable facts alone rule out these verdicts, under any policy.
        if facts.halted && verdict.effective() != Decision::Deny
            || (facts.once_spent || facts.premature || facts.over_budget.is_some())
                && verdict.decision != Decision::Deny
            || (facts.repeat.is_some() || facts.placeholder) && verdict.decision == Decision::Allow
        {
            return Err(Fault::WrongGrounds);
        }
        let Some((policy, call)) = activation.policy.as_ref().zip(call) else {
            return Ok(Replay::Impossible);
        };

        let evaluation = policy.evaluation_of(agent, call).as_recorded(facts);
        let totals = match event
            .payload()
            .map(|payload| payload.content())
            .transpose()?
        {
            Some(Reasoning { totals, .. }) => totals,
            None if evaluation.shares().is_empty() => Totals::new(),
            None => return Ok(Replay::Impossible),
        };
        let mut ruling = evaluation.rule(facts, &totals);
        // Older formats leave this out, and without it a remembered approval only allows less.
        ruling.verdict.discloses &= verdict.discloses;
        if ruling.verdict.decision != verdict.decision {
            let recorded = verdict.decision;
            let replayed = ruling.verdict.decision;
            return Err(Fault::WrongDecision {
                recorded,
                replayed,
                reason: ruling.reason,
            });
        }
        if ruling.verdict != *verdict || evaluation.once_key().is_some() != once.is_some() {
            return Err(Fault::WrongGrounds);
        }
        let once = evaluation
            .once_key()
            .map(|key| Hash::of_parts(&[Hash::of(&call.tool).as_bytes(), key.as_bytes()]));
        Ok(Replay::Same { once })
    }
}
