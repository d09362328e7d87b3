//! How a draft policy would have judged a workspace's latest actions.

use wardkey_gate::stored::{ActionRecord, action_keys, step_at};
use wardkey_gate::{Caller, Filter, GateError};
use wardkey_ledger::View;
use wardkey_policy::record::{Reasoning, Step};
use wardkey_policy::{Decision, Facts, Permission, Policy, Ruling};

use crate::{Queries, Result, Row};

const MAX_REPLAYED: usize = 10_000;
const MAX_DIFFERENCES: usize = 100;

/// What a draft would have made of the latest actions.
#[derive(Debug, Default)]
pub struct Replay {
    /// How many actions the draft judged.
    pub judged: usize,
    /// How many actions the draft could not judge, because they are erased.
    pub erased: usize,
    /// For each pair of an earlier decision and the draft's, how many actions would have changed
    /// so.
    pub changes: Vec<(Decision, Decision, usize)>,
    /// The newest 100 of the actions that the draft judges otherwise.
    pub differences: Vec<Difference>,
}

/// An action that a draft would have judged otherwise.
#[derive(Debug)]
pub struct Difference {
    /// The action.
    pub row: Row,
    /// The decision of the action's first verdict.
    pub was: Decision,
    /// The draft's ruling on the action.
    pub ruling: Ruling,
}

impl Queries<'_> {
    /// Judges the latest `count` actions by `draft`, each on the facts of its first verdict.
    /// Nothing is recorded.
    pub async fn replay(self, caller: &Caller, draft: Policy, count: usize) -> Result<Replay> {
        if !(1..=MAX_REPLAYED).contains(&count) {
            return Err(GateError::Invalid(format!(
                "a draft is tried on 1 to {MAX_REPLAYED} actions"
            )));
        }
        self.gate
            .read(caller, Permission::ReadPolicy, move |view, _| {
                let mut replay = Replay::default();
                for key in action_keys(view, &Filter::default(), count)? {
                    replay.judge(view, &draft, ActionRecord::load(view, &key)?)?;
                }
                replay.changes.sort();
                Ok(replay)
            })
            .await
    }
}

impl Replay {
    /// Judges one action by `draft`, and counts it if the decision or the approvals that it needs
    /// would differ.
    fn judge(&mut self, view: &View<'_>, draft: &Policy, record: ActionRecord) -> Result<()> {
        let Some((proposal, &seq)) = record.proposal(view)?.zip(record.events().all.get(1)) else {
            self.erased += 1;
            return Ok(());
        };
        let (Step::PolicyEvaluated(first), _) = step_at(view, seq)? else {
            return Err(GateError::damaged("an action has no verdict"));
        };
        let evaluation = draft.evaluation_of(record.action().agent(), &proposal.call);
        let was = first.verdict.decision;
        let may_repeat = draft
            .tool(&proposal.call.tool)
            .is_some_and(|tool| tool.repeat);
        // A fact about a limit does not hold under a draft that drops the limit.
        let facts = Facts {
            once_spent: first.facts.once_spent && evaluation.once_key().is_some(),
            premature: first.facts.premature
                && !draft
                    .document()
                    .requirements(&proposal.call.tool)
                    .is_empty(),
            repeat: first
                .facts
                .repeat
                .filter(|repeat| repeat.is_retry || !may_repeat),
            ..first.facts
        };
        let mut ruling = evaluation.rule(
            &facts,
            &view
                .private::<Reasoning>(seq)?
                .map(|reasoning| reasoning.totals)
                .unwrap_or_default(),
        );
        self.judged += 1;
        if ruling.verdict.decision == was {
            if ruling.verdict.quorum == first.verdict.quorum {
                return Ok(());
            }
            ruling.reason = format!("it would need other approvals; {}", ruling.reason);
        }
        match self
            .changes
            .iter_mut()
            .find(|(from, to, _)| (*from, *to) == (was, ruling.verdict.decision))
        {
            Some((.., count)) => *count += 1,
            None => self.changes.push((was, ruling.verdict.decision, 1)),
        }
        if self.differences.len() < MAX_DIFFERENCES {
            self.differences.push(Difference {
                row: Row::new(view, record)?,
                was,
                ruling,
            });
        }
        Ok(())
    }
}
