//! Proposing a call, and claiming the one right to run it.

use std::fmt;
use std::ops::ControlFlow;

use wardkey_evidence::Hash;
use wardkey_evidence::json::Object;
use wardkey_ledger::Tagger;
use wardkey_policy::document::Door;
use wardkey_policy::{Call, CallDigest, Permission};

use crate::court::Court;
use crate::dossier::Dossier;
use crate::provenance::Trail;
use crate::request::{Request, digest};
use crate::summary::Detail;
use crate::{ActionId, Caller, Gate, GateError, Result, Summary, joining, limits};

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
    action: ActionId,
    digest: CallDigest,
}

impl Permit {
    /// The action that was claimed.
    pub fn action(&self) -> &ActionId {
        &self.action
    }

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
    pub(crate) fn committed((summary, is_granted): (Summary, bool)) -> Self {
        let permit = || Permit { action: summary.id.clone(), digest: summary.action.subject().digest };
        Self { permit: is_granted.then(permit), summary }
    }
}

impl Gate {
    /// Finds or opens the action for `call`. With a token, also claims it if it is allowed.
    pub async fn propose(&self, caller: &Caller, call: Call, token: Option<ClaimToken>) -> Result<Answer> {
        self.enter(caller, call, Door::Adapter, token.map(|token| token.hash(&self.tagger(caller)))).await
    }

    /// Most calls need no search for their values. One that does is sent back for it, and comes a second time.
    pub(crate) async fn enter(
        &self,
        caller: &Caller,
        call: Call,
        door: Door,
        claim: Option<Hash>,
    ) -> Result<Answer> {
        let (tagger, policies) = (self.tagger(caller), self.policies.clone());
        let mut request = Request::new(&tagger, caller, call, claim.as_ref())?;
        let mut trail = None;
        loop {
            let (tagger, policies) = (tagger.clone(), policies.clone());
            let forecast = self.forecast(|| {
                request.records(&tagger, caller.name(), policies.last(caller.workspace()).as_deref())
            });
            let write = self.queue(caller, Permission::Act, forecast, move |tx, caller| {
                let policy = policies.active(tx)?;
                if trail.is_none() && Trail::is_needed(tx, &policy.policy, &request)? {
                    return Ok(ControlFlow::Continue(request));
                }
                let court = Court {
                    caller,
                    tagger: &tagger,
                    policy: &policy,
                    door,
                    trail: &trail.unwrap_or_default(),
                };
                let (dossier, is_granted) = request.enter(tx, court, claim)?;
                Ok(ControlFlow::Break((Summary::new(tx, dossier, Detail::Result)?, is_granted)))
            });
            let untraced = match write?.committed().await? {
                ControlFlow::Break(outcome) => return Ok(Answer::committed(outcome)),
                ControlFlow::Continue(request) => request,
            };
            let policies = self.policies.clone();
            let read = self.read(caller, Permission::Act, move |view, caller| {
                Ok((
                    Some(Trail::follow(
                        view,
                        &policies.active(view)?,
                        caller.name(),
                        Vec::new(),
                        [&untraced],
                    )?),
                    untraced,
                ))
            });
            (trail, request) = read.await?;
        }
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
        let (tagger, policies) = (self.tagger(caller), self.policies.clone());
        let write = self.queue(caller, Permission::Act, self.forecast_for(&id), move |tx, caller| {
            let mut dossier = Dossier::load_for(tx, caller, &id)?;
            let subject = dossier.action().subject();
            if digest(&tagger, tool.as_ref().unwrap_or(&subject.tool), &arguments).0 != subject.digest {
                return Err(GateError::CallMismatch);
            }
            dossier.lapse(tx)?;
            let (policy, trail) = (policies.active(tx)?, Trail::default());
            let court =
                Court { caller, tagger: &tagger, policy: &policy, door: Door::Adapter, trail: &trail };
            let claim = token.hash(&tagger);
            let is_granted = court.claim_afresh(tx, &mut dossier, claim)?;
            if is_granted {
                tx.put(joining::by_claim(dossier.action().subject(), &claim), &id)?;
            }
            Ok((Summary::new(tx, dossier, Detail::Result)?, is_granted))
        });
        write?.committed().await.map(Answer::committed)
    }
}
