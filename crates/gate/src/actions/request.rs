//! Checks and hashes a proposed call, and then joins or opens its action.

use std::sync::Arc;

use wardkey_evidence::event::Actor;
use wardkey_evidence::json::Object;
use wardkey_evidence::{Hash, Json};
use wardkey_ledger::{Private, Tagger, Transaction, View};
use wardkey_policy::action::State;
use wardkey_policy::record::{Channel, Judgement, Proposal, Subject};
use wardkey_policy::{Call, CallDigest, Cause, Decision, Policy, Source};

use super::record::ActionRecord;
use crate::actions::authorizer::{Authorizer, ClaimCharges, RunBy};
use crate::actions::groundwork::PreparedCall;
use crate::actions::joining::{DedupKeys, EarlierWrites, Precedent};
use crate::actions::record::Origin;
use crate::actions::{approvals, held, once};
use crate::sessions::owners;
use crate::sessions::runs::Run;
use crate::sessions::turn::TurnTags;
use crate::sessions::{session, tags};
use crate::{Caller, GateError, Result, Turn, limits, record_keys};

/// A call that is checked and hashed. That work grows with the arguments, so it is done before the
/// workspace's lock is taken.
pub(crate) struct Request {
    prepared: Arc<PreparedCall>,
    subject: Subject,
    turn: TurnTags,
    private: Private,
    dedup_keys: DedupKeys,
    call_tag: Option<Hash>,
}

impl Request {
    pub(crate) fn new(
        tagger: &Tagger,
        agent: &Caller,
        mut call: Call,
        claim: Option<&Hash>,
    ) -> Result<Self> {
        if !(call.authority.is_empty() && call.context.is_empty()) {
            agent.require_host("state `authority` or `context`")?;
        }
        call.end_user = agent.end_user(call.end_user)?;
        call.end_user_verified_by = agent.verified_user().map(|user| user.issuer.clone());
        limits::name("tool", &call.tool)?;
        let turn = Turn::of(&call)?.tags(tagger, agent);
        limits::label("call_id", &call.call_id)?;
        limits::label(
            "model",
            &call
                .model
                .get("name")
                .and_then(Json::as_str)
                .map(str::to_owned),
        )?;

        let (digest, digest_salt) = digest(tagger, &call.tool, &call.arguments);
        let subject = Subject {
            tool: call.tool.clone(),
            digest,
            session: turn.session,
            undoes: call.undoes.clone(),
        };
        let dedup_keys = DedupKeys::new(tagger, &subject, &call, claim);
        let call_tag = call
            .call_id
            .as_deref()
            .map(|id| tags::call(tagger, &subject.session, id));
        let proposal = Proposal { call, digest_salt };
        Ok(Self {
            private: Private::erasable(&proposal)?,
            prepared: PreparedCall::new(proposal.call),
            subject,
            turn,
            dedup_keys,
            call_tag,
        })
    }

    pub(crate) fn call(&self) -> &Call {
        &self.prepared.call
    }

    pub(crate) fn prepared(&self) -> &Arc<PreparedCall> {
        &self.prepared
    }

    pub(crate) fn digest(&self) -> CallDigest {
        self.subject.digest
    }

    pub(crate) fn session(&self) -> &Hash {
        &self.subject.session
    }

    /// The keys of the records that judging the call will probably read, if `policy` is still the
    /// active one.
    pub(crate) fn records(
        &self,
        tagger: &Tagger,
        agent: &str,
        policy: Option<&Policy>,
    ) -> Vec<String> {
        let once = policy.and_then(|policy| {
            once::tag(
                tagger,
                self.call(),
                &self.prepared.evaluation(policy, agent),
            )
        });
        let optional = [
            once.as_ref().map(record_keys::once),
            self.call_tag.as_ref().map(record_keys::model),
        ];
        let halts = [None, Some(agent)].map(record_keys::halt);
        self.dedup_keys
            .keys()
            .chain(self.turn.records(agent))
            .chain(halts)
            .chain(optional.into_iter().flatten())
            .collect()
    }

    /// Finds the action that the request's call id names.
    pub(crate) fn find_by_id(&self, tx: &mut Transaction<'_>) -> Result<Option<ActionRecord>> {
        self.dedup_keys.find_by_call_id(tx)
    }

    /// Makes the request's call id name `record`, which must have the same session and call.
    pub(crate) fn point_at(self, tx: &mut Transaction<'_>, record: &ActionRecord) -> Result<()> {
        if *record.action().subject() != self.subject {
            return Err(GateError::CallMismatch);
        }
        self.dedup_keys.point_at_joined(tx, record)
    }

    /// Joins the action that the request asks for again, or opens a new one. A new action comes
    /// with what claiming it would use up.
    pub(crate) fn enter(
        self,
        tx: &mut Transaction<'_>,
        authorizer: Authorizer<'_>,
        earlier: EarlierWrites<'_>,
    ) -> Result<(ActionRecord, Option<ClaimCharges>)> {
        owners::enter(tx, &self.turn)?;
        session::expose_to_history(
            tx,
            authorizer.caller,
            &authorizer.policy.policy,
            &self.turn.session,
            &[],
        )?;
        let mut superseded = None;
        let (retried, repeat) =
            match self
                .dedup_keys
                .find_precedent(tx, authorizer, self.call(), earlier)?
            {
                Some(Precedent::Same(mut record))
                    if self.now_passes(tx, authorizer, &record)? =>
                {
                    let reason =
                        "the same call was proposed again, and now needs no review".to_owned();
                    approvals::cancel(tx, &mut record, Actor::server(), reason)?;
                    superseded = Some(record);
                    (None, None)
                }
                Some(Precedent::Named(record) | Precedent::Same(record)) => {
                    self.join(tx, authorizer, &record)?;
                    return Ok((record, None));
                }
                Some(Precedent::Repeated(prior, repeat)) => {
                    (repeat.is_retry.then_some(prior), Some(repeat))
                }
                None => (None, None),
            };
        let (new_verdict, charges) =
            authorizer.judge(tx, &self.prepared, self.subject.digest, repeat, None)?;
        let origin = Origin::find(tx, self.call_tag)?;
        let mut record = ActionRecord::open(
            tx,
            authorizer.caller,
            self.subject,
            self.private,
            new_verdict,
            origin,
            self.dedup_keys.run_tag,
        )?;
        authorizer.groundwork.note_call(record.id(), &self.prepared);
        self.dedup_keys
            .point_at_new(tx, &record, authorizer.run_by)?;
        if let Some(mut held) = superseded {
            held.set_successor(tx, record.id().clone())?;
        }
        if let Some(mut attempt) = retried {
            attempt.set_retry(tx, record.id().clone())?;
        }
        Run::update(tx, &charges.turn, |usage, now| {
            usage.tick(now);
            if record.action().state() == State::Pending {
                usage.pause();
            }
        })?;
        approvals::reuse_approval(tx, &mut record)?;
        held::note(tx, &record)?;
        Ok((record, Some(charges)))
    }

    /// Whether a label holds `held`, and would not hold the same call now, as when the user has since
    /// named its target.
    fn now_passes(
        &self,
        view: &View<'_>,
        authorizer: Authorizer<'_>,
        held: &ActionRecord,
    ) -> Result<bool> {
        let action = held.action();
        let Judgement { facts, verdict, .. } = action.judgement();
        let is_held_by_label_alone = action.state() == State::Pending
            && matches!(verdict.cause, Cause::Untrusted | Cause::Private)
            && facts.repeat.is_none();
        if !is_held_by_label_alone {
            return Ok(false);
        }
        let (now, _) = authorizer.judge(view, &self.prepared, self.subject.digest, None, None)?;
        Ok(now.judgement.verdict.decision == Decision::Allow)
    }

    /// Joins the request to `record`. If that action was claimed and no host runs the call, the
    /// session gets the tool's labels again.
    fn join(
        self,
        tx: &mut Transaction<'_>,
        authorizer: Authorizer<'_>,
        record: &ActionRecord,
    ) -> Result<()> {
        self.dedup_keys.point_at_joined(tx, record)?;
        if authorizer.run_by != RunBy::Host && record.action().claim().is_some() {
            // The action's result is about to be read again, and the labels may have been cleared
            // since.
            let source = Source::Action {
                id: record.id().to_string(),
                tool: self.prepared.call.tool.clone(),
            };
            let text = (
                authorizer
                    .policy
                    .policy
                    .result_labels(&self.prepared.call.tool),
                source,
            );
            session::expose(
                tx,
                authorizer.caller,
                &self.turn.session,
                Channel::History,
                [text],
            )?;
        }
        Ok(())
    }
}

/// A call's digest and its salt. The salt is keyed, so equal calls in a workspace have equal
/// digests.
pub(crate) fn digest(tagger: &Tagger, tool: &str, arguments: &Object) -> (CallDigest, Hash) {
    let identity = Call::identity(tool, arguments);
    let salt = tagger.tag("digest", &[identity.as_bytes()]);
    (CallDigest::new(&salt, &identity), salt)
}
