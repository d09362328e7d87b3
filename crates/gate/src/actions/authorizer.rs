//! Judges an agent's call by the policy and the facts of one commit, and grants its claim.

use wardkey_evidence::Hash;
use wardkey_evidence::event::Actor;
use wardkey_ledger::{Tagger, Transaction, View};
use wardkey_policy::action::State;
use wardkey_policy::document::Access;
use wardkey_policy::record::{Judgement, Reasoning, Step};
use wardkey_policy::{CallDigest, Facts, Policy, Repeat, Ruling, Share, Source, Totals};

use super::record::ActionRecord;
use crate::actions::groundwork::{Groundwork, PreparedCall};
use crate::actions::record::NewVerdict;
use crate::actions::{approvals, held, once, totals};
use crate::controls::halts;
use crate::sessions::runs::Run;
use crate::sessions::session::{self, Session};
use crate::sessions::turn::TurnTags;
use crate::sessions::{budgets, stores};
use crate::{ActivePolicy, Caller, GateError, Result, Turn, record_keys};

/// Who runs the tool once its action is claimed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RunBy {
    /// A host that holds a claim token, and reports the result with it.
    Host,
    /// A model's client, which is given the call once and asserts the result in its next request.
    Client,
    /// Wardkey itself.
    Server,
}

/// Judges and claims calls for one caller, under the policy of one commit.
#[derive(Clone, Copy)]
pub(crate) struct Authorizer<'a> {
    /// The agent that proposed the call, or the person who proposed the undo.
    pub(crate) caller: &'a Caller,
    pub(crate) tagger: &'a Tagger,
    pub(crate) policy: &'a ActivePolicy,
    pub(crate) run_by: RunBy,
    pub(crate) groundwork: &'a Groundwork,
    /// What the earlier calls of the same reply will add to the totals once they are claimed.
    pub(crate) promised: &'a [Share],
}

/// What a claim uses up, as the verdict of the same commit found it.
pub(crate) struct ClaimCharges {
    pub(crate) turn: TurnTags,
    pub(crate) shares: Vec<Share>,
    /// For a write to long-term memory, the tags of the stores that it goes to.
    stores: Option<Vec<Hash>>,
}

impl Authorizer<'_> {
    /// Gathers the facts that the policy asks for, and has the policy judge the call. What the
    /// model read after it made a call cannot have shaped that call, so the labels of an `earlier`
    /// verdict stand.
    pub(crate) fn judge(
        self,
        view: &View<'_>,
        prepared: &PreparedCall,
        digest: CallDigest,
        repeat: Option<Repeat>,
        earlier: Option<&Judgement>,
    ) -> Result<(NewVerdict, ClaimCharges)> {
        let agent = self.caller.name();
        let ActivePolicy {
            id, policy, seq, ..
        } = self.policy;
        let call = &prepared.call;
        let evaluation = prepared.evaluation(policy, agent);
        let turn = Turn::of(call)?.tags(self.tagger, self.caller);
        let once = once::tag(self.tagger, call, &evaluation);
        let (labels, origins) = match earlier {
            Some(Judgement { policy, facts, .. }) if policy == id => {
                (facts.labels.clone(), facts.origins.clone())
            }
            _ => {
                let session = Session::load(view, &turn.session)?;
                let labels = earlier
                    .map_or(&session.labels, |earlier| &earlier.facts.labels)
                    .clone();
                let trace = |tracer| {
                    self.groundwork
                        .provenance
                        .origins(view, (*id, digest), tracer, &session)
                };
                let origins = evaluation
                    .tracer(&labels)
                    .map(trace)
                    .transpose()?
                    .unwrap_or_default();
                (labels, origins)
            }
        };
        let over_budget = if call.is_memory_write() {
            None
        } else {
            let budget = policy.document().budget(agent);
            let today = budgets::today(view, agent)?;
            Run::open(view, &turn)?
                .usage
                .forbids(&budget, digest, today, view.now())
        };
        let facts = Facts {
            halted: halts::is_halted(view, agent)?,
            once_spent: match once {
                Some(key) => once::is_spent(view, &key)?,
                None => false,
            },
            premature: call.undoes.is_none()
                && is_premature(view, policy, &call.tool, || turn.session)?,
            over_budget,
            labels,
            origins,
            repeat,
            strict: evaluation.needs_strict(),
            placeholder: evaluation.has_placeholder(),
        };
        let total = |share: &Share| {
            let promised = self
                .promised
                .iter()
                .filter(|other| other.name == share.name && other.key == share.key);
            let claimed = totals::current(view, self.tagger, share)?;
            Ok((
                share.name.clone(),
                promised.map(|other| other.amount).fold(claimed, Share::sum),
            ))
        };
        let totals = evaluation
            .shares()
            .iter()
            .map(total)
            .collect::<Result<Totals>>()?;

        let Ruling {
            verdict,
            reason,
            question,
        } = evaluation.rule(&facts, &totals);
        let judgement = Judgement {
            policy: *id,
            facts,
            once,
            verdict,
        };
        let stores = call.is_memory_write().then(|| {
            call.stores()
                .map(|store| stores::tag(self.tagger, store))
                .collect()
        });
        let new_verdict = NewVerdict {
            judgement,
            reasoning: Reasoning {
                reason,
                question,
                totals,
            },
            policy_seq: *seq,
        };
        Ok((
            new_verdict,
            ClaimCharges {
                turn,
                shares: evaluation.shares().to_vec(),
                stores,
            },
        ))
    }

    /// Claims an action from an earlier commit, after judging it again by the policy and the facts
    /// of this commit. Returns whether the claim is granted.
    pub(crate) fn claim_afresh(
        self,
        tx: &mut Transaction<'_>,
        record: &mut ActionRecord,
        claim: Hash,
    ) -> Result<bool> {
        let action = record.action();
        match action.state() {
            // The attempt that won the claim may have lost its answer, so the same token is granted
            // again, unless the agent is halted.
            State::Claimed => {
                return Ok(action.claim() == Some(claim) && !halts::is_halted(tx, action.agent())?);
            }
            State::Allowed => {}
            _ => return Ok(false),
        }
        let call = self.groundwork.call_of(tx, record)?;
        let digest = action.subject().digest;
        let earlier = action.judgement();
        let (new_verdict, charges) = self.judge(
            tx,
            &call,
            digest,
            earlier.facts.repeat.clone(),
            Some(earlier),
        )?;
        if !record.has_verdict(tx, &new_verdict)? {
            record.rejudge(tx, new_verdict)?;
            approvals::reuse_approval(tx, record)?;
            held::note(tx, record)?;
        }
        self.claim(tx, record, claim, charges)
    }

    /// Claims an action whose verdict holds in this commit, and applies its `charges`. Returns
    /// whether the claim is granted, which it is only if the action is allowed.
    pub(crate) fn claim(
        self,
        tx: &mut Transaction<'_>,
        record: &mut ActionRecord,
        claim: Hash,
        charges: ClaimCharges,
    ) -> Result<bool> {
        approvals::withdraw_if_in_doubt(tx, record)?;
        if record.action().state() != State::Allowed {
            return Ok(false);
        }
        let subject = record.action().subject().clone();
        // If a host claimed the server's tool, the result would be the host's word, and could
        // unlock a call that the server makes with its own credentials.
        if self.run_by == RunBy::Host && self.policy.policy.is_run_by_server(&subject.tool) {
            return Err(GateError::Conflict(format!(
                "Wardkey runs `{}` itself, so no host may claim it; call it through /mcp, or set its `door`",
                subject.tool
            )));
        }
        let marks = self.policy.policy.result_labels(&subject.tool);
        let mut session = Session::load(tx, &subject.session)?;
        if charges.stores.is_none()
            && record.action().judgement().verdict.terms.access == Access::Write
        {
            record.set_previous_write(session.last_write.replace(record.id().clone()));
        }
        if self.run_by == RunBy::Server {
            record.set_node(tx.node());
        }
        let step = Step::ToolRequested {
            digest: subject.digest,
            claim,
            released: self.run_by == RunBy::Client,
            dispatched: self.run_by == RunBy::Server,
            labels: Some(marks.clone()),
        };
        let actor = if subject.undoes.is_some() {
            Actor::server()
        } else {
            self.caller.actor()
        };
        let seq = record.record(tx, step, actor, None)?;
        for share in &charges.shares {
            totals::add(tx, self.tagger, share)?;
        }

        if let Some(stores) = charges.stores {
            for store in &stores {
                stores::mark(tx, store, &session.labels)?;
            }
            return Ok(true);
        }
        // The model may read the result whether or not the host reports it.
        session.mark(
            &marks,
            &Source::Action {
                id: record.id().to_string(),
                tool: subject.tool,
            },
        );
        session::note(&mut session.calls, seq);
        session.save(tx, &subject.session)?;
        Run::update(tx, &charges.turn, |usage, now| {
            usage.tick(now);
            usage.count_call(subject.digest);
        })?;
        Ok(true)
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
        if !view.has(&record_keys::returned(&session(), required))? {
            return Ok(true);
        }
    }
    Ok(false)
}
