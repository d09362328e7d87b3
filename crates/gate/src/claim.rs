//! Proposing a call, and claiming the one right to run it.

use std::fmt;

use wardkey_evidence::Hash;
use wardkey_evidence::json::Object;
use wardkey_ledger::{Private, Tagger, Transaction};
use wardkey_policy::action::State;
use wardkey_policy::record::{Proposal, Step, Subject};
use wardkey_policy::{Call, CallDigest, Permission};

use crate::dossier::{Dossier, Origin};
use crate::joining::{self, Leads};
use crate::summary::Detail;
use crate::{
    ActionId, ActivePolicy, Caller, Gate, GateError, Result, Summary, halts, judge, limits, model, names,
    review,
};

/// A random token that one attempt made, and holds only in memory.
#[derive(Clone)]
pub struct ClaimToken(String);

impl ClaimToken {
    /// Accepts a token that is long enough to be random.
    pub fn new(token: String) -> Result<Self> {
        limits::length("claim", &token, 16, 256).map(|()| Self(token))
    }

    /// All that is ever stored of it.
    pub(crate) fn hash(&self, tagger: &Tagger) -> Hash {
        tagger.tag("claim", &[self.0.as_bytes()])
    }
}

impl fmt::Debug for ClaimToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ClaimToken(..)")
    }
}

/// The right to run one call once. It cannot be cloned, and exists only after its claim is on disk.
#[derive(Debug)]
pub struct Permit {
    digest: CallDigest,
}

impl Permit {
    /// The call that it permits.
    pub fn digest(&self) -> CallDigest {
        self.digest
    }
}

/// The answer to a proposal or a claim.
#[derive(Debug)]
pub struct Answer {
    /// The action.
    pub summary: Summary,
    /// Present if this attempt may run the tool.
    pub permit: Option<Permit>,
}

impl Answer {
    /// Takes what a write returned, and so comes after its commit.
    fn committed((summary, is_granted): (Summary, bool)) -> Self {
        Self { permit: is_granted.then(|| Permit { digest: summary.action.subject().digest }), summary }
    }
}

impl Gate {
    /// Finds or opens the action for `call`. With a token, also claims it if it is allowed.
    pub async fn propose(&self, caller: &Caller, call: Call, token: Option<ClaimToken>) -> Result<Answer> {
        check(&call)?;
        // Hashing grows with the arguments, so it is done before the workspace's lock is taken.
        let (tagger, policies) = (self.ledger.tagger(caller.workspace()), self.policies.clone());
        let (digest, digest_salt) = digest(&tagger, &call.tool, &call.arguments);
        let subject =
            Subject { tool: call.tool.clone(), digest, session: session_tag(&tagger, caller, &call.session) };
        let claim = token.map(|token| token.hash(&tagger));
        let leads = Leads::new(&tagger, &subject, &call, claim.as_ref());
        let call_tag = call.call_id.as_deref().map(|id| model::call_tag(&tagger, &subject.session, id));
        let proposal = Proposal { call, digest_salt };
        let private = Private::erasable(&proposal)?;

        let write = self.write(caller, Permission::Act, move |tx, caller| {
            let (call, policy) = (proposal.call, policies.active(tx)?);
            let attempt = claim.map(|claim| Attempt { caller, tagger: &tagger, policy: &policy, claim });
            let (dossier, is_granted) =
                if let Some(mut dossier) = leads.follow(tx, &policy.policy, &call.tool)? {
                    leads.point_at_joined(tx, &dossier)?;
                    let is_granted =
                        attempt.map_or(Ok(false), |attempt| attempt.claim_afresh(tx, &mut dossier))?;
                    (dossier, is_granted)
                } else {
                    let ruled = judge::rule(tx, &tagger, &policy, caller.name(), &call)?;
                    let origin = Origin::find(tx, call_tag)?;
                    let mut dossier = Dossier::open(tx, caller, subject, private, ruled, origin)?;
                    leads.point_at_new(tx, &dossier)?;
                    review::reuse_approval(tx, &mut dossier)?;
                    let is_granted = attempt.map_or(Ok(false), |attempt| attempt.claim(tx, &mut dossier))?;
                    (dossier, is_granted)
                };
            Ok((Summary::new(tx, dossier, Detail::Result)?, is_granted))
        });
        write.await.map(Answer::committed)
    }

    /// Claims an action for the call that is about to run, which must be the one proposed.
    pub async fn claim(
        &self,
        caller: &Caller,
        id: ActionId,
        tool: Option<String>,
        arguments: Object,
        token: ClaimToken,
    ) -> Result<Answer> {
        let (tagger, policies) = (self.ledger.tagger(caller.workspace()), self.policies.clone());
        let write = self.write(caller, Permission::Act, move |tx, caller| {
            let mut dossier = Dossier::load_for(tx, caller, &id)?;
            let subject = dossier.action().subject();
            if digest(&tagger, tool.as_ref().unwrap_or(&subject.tool), &arguments).0 != subject.digest {
                return Err(GateError::CallMismatch);
            }
            dossier.lapse(tx)?;
            let attempt = Attempt {
                caller,
                tagger: &tagger,
                policy: &policies.active(tx)?,
                claim: token.hash(&tagger),
            };
            let is_granted = attempt.claim_afresh(tx, &mut dossier)?;
            if is_granted {
                tx.put(joining::by_claim(dossier.action().subject(), &attempt.claim), &id)?;
            }
            Ok((Summary::new(tx, dossier, Detail::Result)?, is_granted))
        });
        write.await.map(Answer::committed)
    }
}

/// One token's try for an action.
#[derive(Clone, Copy)]
struct Attempt<'a> {
    caller: &'a Caller,
    tagger: &'a Tagger,
    policy: &'a ActivePolicy,
    claim: Hash,
}

impl Attempt<'_> {
    /// Claims an action from an earlier commit, by the policy and the facts of this one.
    fn claim_afresh(self, tx: &mut Transaction<'_>, dossier: &mut Dossier) -> Result<bool> {
        let action = dossier.action();
        if action.state() == State::Claimed {
            // The winner's answer may have been lost.
            return Ok(action.claim() == Some(self.claim) && !halts::is_halted(tx, action.agent())?);
        }
        if action.state() == State::Allowed {
            let proposal =
                dossier.proposal(tx)?.ok_or_else(|| GateError::damaged("an allowed action has no call"))?;
            let ruled = judge::rule(tx, self.tagger, self.policy, action.agent(), &proposal.call)?;
            if ruled.judgement != *action.judgement() {
                dossier.rejudge(tx, ruled)?;
                review::reuse_approval(tx, dossier)?;
            }
        }
        self.claim(tx, dossier)
    }

    /// Claims an action whose verdict holds in this commit.
    fn claim(self, tx: &mut Transaction<'_>, dossier: &mut Dossier) -> Result<bool> {
        let action = dossier.action();
        if action.state() != State::Allowed {
            return Ok(false);
        }
        // In observe mode a spent key does not stop the claim, and stays with its holder.
        if let Some(once) = action.judgement().once.filter(|_| !action.judgement().facts.once_spent) {
            tx.put(names::once(&once), dossier.id())?;
        }
        let step = Step::ToolRequested { digest: action.subject().digest, claim: self.claim };
        dossier.record(tx, step, self.caller.actor(), None).map(|_| true)
    }
}

fn check(call: &Call) -> Result<()> {
    limits::name("tool", &call.tool)?;
    limits::label("session", &call.session)?;
    limits::label("run", &call.run)?;
    limits::label("parent_run", &call.parent_run)?;
    limits::label("call_id", &call.call_id)
}

/// A call's digest and its salt. The salt is keyed, so equal calls in a workspace have equal digests.
fn digest(tagger: &Tagger, tool: &str, arguments: &Object) -> (CallDigest, Hash) {
    let identity = Call::identity(tool, arguments);
    let salt = tagger.tag("digest", &[identity.as_bytes()]);
    (CallDigest::new(&salt, &identity), salt)
}

/// Two agents that use one session name do not share a session.
pub(crate) fn session_tag(tagger: &Tagger, agent: &Caller, session: &str) -> Hash {
    tagger.tag("session", &[agent.name().as_bytes(), session.as_bytes()])
}
