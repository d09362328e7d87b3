//! The part of a submission that runs under the workspace's lock.

use std::sync::Arc;

use wardkey_evidence::Hash;
use wardkey_ledger::{Tagger, Transaction};
use wardkey_policy::action::State;
use wardkey_policy::{Call, Policy, Share};

use super::record::ActionRecord;
use super::summary::UnreadSummary;
use crate::actions::authorizer::{Authorizer, ClaimCharges, RunBy};
use crate::actions::groundwork::{Groundwork, PreparedCall};
use crate::actions::handover::Handovers;
use crate::actions::joining;
use crate::actions::request::Request;
use crate::{ActivePolicy, Answer, Caller, Outcome, Result, Runner, Summary};

/// A call on its way to a claim, or the outcome of one that has no action.
type Slot<T> = std::result::Result<T, Outcome>;

/// A [`Runner`], with a host's token hashed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Claimant {
    Host(Option<Hash>),
    Client,
    Server,
    ServerThroughClient,
    HostThroughClient,
}

impl Claimant {
    /// Whether an allowed action is claimed now, and not only judged or handed over.
    fn claims(self) -> bool {
        matches!(self, Self::Host(Some(_)) | Self::Client | Self::Server)
    }

    fn run_by(self) -> RunBy {
        match self {
            Self::Host(_) => RunBy::Host,
            Self::Server => RunBy::Server,
            Self::Client | Self::ServerThroughClient | Self::HostThroughClient => RunBy::Client,
        }
    }
}

/// A call that is checked and hashed, with who would claim it.
pub(crate) struct CheckedCall {
    pub(crate) request: Request,
    claimant: Claimant,
}

impl CheckedCall {
    pub(crate) fn new(
        tagger: &Tagger,
        caller: &Caller,
        call: Call,
        runner: Runner,
    ) -> Result<Self> {
        let claimant = match runner {
            Runner::Host(token) => Claimant::Host(token.map(|token| token.hash(tagger))),
            Runner::Client => Claimant::Client,
            Runner::Server => Claimant::Server,
            Runner::ServerThroughClient => Claimant::ServerThroughClient,
            Runner::HostThroughClient => Claimant::HostThroughClient,
        };
        let token = match &claimant {
            Claimant::Host(token) => token.as_ref(),
            _ => None,
        };
        Ok(Self {
            request: Request::new(tagger, caller, call, token)?,
            claimant,
        })
    }

    /// The keys of the records that [`SubmissionJudge::enter`] will probably read for this call.
    pub(crate) fn records(
        &self,
        tagger: &Tagger,
        agent: &str,
        policy: Option<&Policy>,
    ) -> Vec<String> {
        let mut records = self.request.records(tagger, agent, policy);
        if matches!(
            self.claimant,
            Claimant::Server | Claimant::ServerThroughClient
        ) {
            records.push(Handovers::record_key(tagger, agent, self.request.digest()));
        }
        records
    }
}

/// A call whose action has been found or opened.
pub(crate) struct Entered {
    record: ActionRecord,
    claimant: Claimant,
    /// What a claim would use up. Present if the action was opened in this write.
    charges: Option<ClaimCharges>,
}

impl Entered {
    pub(crate) fn new(record: ActionRecord, claimant: Claimant) -> Self {
        Self {
            record,
            claimant,
            charges: None,
        }
    }
}

/// A call's action as a write left it.
struct CallState {
    unread: UnreadSummary,
    claimant: Claimant,
    /// Whether the call was claimed, or handed over for the server to claim when the client passes
    /// it on.
    is_granted: bool,
}

impl CallState {
    /// Whether the action is worth waiting for: it is held, or it is running. A model's client
    /// reports a released call only with its next request, so nobody waits for such a call.
    fn is_awaited(&self) -> bool {
        let action = &self.unread.summary.action;
        action.state() == State::Pending
            || action.state() == State::Claimed && !action.is_released_without_result()
    }
}

/// The state of a submission's calls after one write.
pub(crate) struct Round {
    calls: Vec<Slot<CallState>>,
    /// Whether nothing was granted, and there is something to wait for.
    pub(crate) is_deferred: bool,
    /// Whether nothing was granted because an earlier action's call must first be read and prepared.
    pub(crate) is_unprepared: bool,
}

impl Round {
    /// The action of each call that has one, with the call's position.
    pub(crate) fn summaries(&self) -> impl Iterator<Item = (usize, &Summary)> {
        self.calls
            .iter()
            .enumerate()
            .filter_map(|(at, slot)| Some((at, &slot.as_ref().ok()?.unread.summary)))
    }

    /// The actions that are worth waiting for.
    pub(crate) fn awaited(&self) -> impl Iterator<Item = &Summary> {
        self.calls
            .iter()
            .flatten()
            .filter(|call| call.is_awaited())
            .map(|call| &call.unread.summary)
    }

    /// Reads the actions again, after a wait.
    pub(crate) fn reopen(self, tx: &mut Transaction<'_>) -> Result<Vec<Slot<Entered>>> {
        let reopen = |slot: Slot<CallState>| match slot {
            Ok(call) => Ok(Ok(Entered::new(
                ActionRecord::load_current(tx, &call.unread.summary.id)?,
                call.claimant,
            ))),
            Err(outcome) => Ok(Err(outcome)),
        };
        self.calls.into_iter().map(reopen).collect()
    }

    /// Gives each of the submission's `calls` its outcome. This makes the permits, so it must come
    /// after the commit.
    pub(crate) fn into_outcomes(self, calls: &[Option<Arc<PreparedCall>>]) -> Result<Vec<Outcome>> {
        let outcome = |(slot, call): (_, &Option<Arc<PreparedCall>>)| match slot {
            Ok(CallState {
                claimant: Claimant::ServerThroughClient,
                is_granted: true,
                ..
            }) => Ok(Outcome::PassedOn),
            Ok(CallState {
                unread, is_granted, ..
            }) => {
                let granted = call.as_ref().filter(|_| is_granted);
                let answer =
                    Answer::committed(unread.read()?, granted.map(|granted| granted.call.clone()));
                Ok(Outcome::Judged(Box::new(answer)))
            }
            Err(outcome) => Ok(outcome),
        };
        self.calls.into_iter().zip(calls).map(outcome).collect()
    }
}

/// What all the calls of one write are judged by.
pub(crate) struct SubmissionJudge<'a> {
    pub(crate) caller: &'a Caller,
    pub(crate) tagger: &'a Tagger,
    pub(crate) policy: &'a ActivePolicy,
    pub(crate) groundwork: &'a Groundwork,
}

impl SubmissionJudge<'_> {
    /// Finds or opens each call's action. A call is judged as if the unclaimed calls before it had
    /// been claimed.
    pub(crate) fn enter(
        &self,
        tx: &mut Transaction<'_>,
        proposed: Vec<Result<CheckedCall>>,
    ) -> Result<Vec<Slot<Entered>>> {
        let mut entered = Vec::new();
        let mut promised = Vec::new();
        let mut writes = Vec::new();
        for checked in proposed {
            let CheckedCall { request, claimant } = match checked {
                Ok(call) => call,
                Err(error) => {
                    entered.push(Err(Outcome::Invalid(error)));
                    continue;
                }
            };
            let authorizer = self.authorizer(claimant, &promised);
            let digest = request.digest();
            if claimant == Claimant::HostThroughClient
                && !is_denied_outright(tx, authorizer, &request)?
            {
                entered.push(Err(Outcome::PassedOn));
                continue;
            }
            if claimant == Claimant::Server
                && let Some(record) = Handovers::load(tx, self.tagger, self.caller.name(), digest)?
                    .take(tx, &request)?
            {
                entered.push(Ok(Entered::new(record, claimant)));
                continue;
            }
            let is_write = self.policy.policy.writes(&request.call().tool);
            let (record, charges) = request.enter(tx, authorizer, &writes)?;
            if record.action().is_unclaimed() {
                if let Some(charges) = &charges {
                    promised.extend(charges.shares.clone());
                }
                if is_write {
                    writes.push((record.id().clone(), digest));
                }
            }
            entered.push(Ok(Entered {
                record,
                claimant,
                charges,
            }));
        }
        Ok(entered)
    }

    /// Claims the calls that are allowed, in order. If `may_wait`, it claims none while one is
    /// held. If `may_prepare`, it claims none while the groundwork lacks one.
    pub(crate) fn claim(
        &self,
        tx: &mut Transaction<'_>,
        entered: Vec<Slot<Entered>>,
        may_wait: bool,
        may_prepare: bool,
    ) -> Result<Round> {
        let is_held = |call: &Entered| call.record.action().state() == State::Pending;
        let must_wait = may_wait && entered.iter().flatten().any(is_held);
        let lacks_its_call = |call: &Entered| {
            call.claimant.claims()
                && call.record.action().state() == State::Allowed
                && !self.groundwork.has_call(call.record.id())
        };
        let is_unprepared =
            may_prepare && !must_wait && entered.iter().flatten().any(lacks_its_call);
        let is_alone = entered.len() == 1;
        let mut calls: Vec<Slot<CallState>> = Vec::new();
        for slot in entered {
            let mut call = match slot {
                Ok(call) => call,
                Err(outcome) => {
                    calls.push(Err(outcome));
                    continue;
                }
            };
            if !is_alone {
                // An earlier claim has changed the facts, and may have been of this very action.
                call = Entered::new(
                    ActionRecord::load_current(tx, call.record.id())?,
                    call.claimant,
                );
            }
            let is_duplicate = calls
                .iter()
                .flatten()
                .any(|earlier| earlier.unread.summary.id == *call.record.id());
            let is_granted =
                !must_wait && !is_unprepared && !is_duplicate && self.grant(tx, &mut call)?;
            calls.push(Ok(CallState {
                unread: UnreadSummary::new(tx, call.record)?,
                claimant: call.claimant,
                is_granted,
            }));
        }
        let states = || calls.iter().flatten();
        let is_deferred = may_wait
            && !is_unprepared
            && !states().any(|call| call.is_granted)
            && states().any(CallState::is_awaited);
        Ok(Round {
            calls,
            is_deferred,
            is_unprepared,
        })
    }

    /// Claims one call for its claimant, or hands it over if the server will run it once the client
    /// passes it on. Returns whether it did either.
    fn grant(&self, tx: &mut Transaction<'_>, entered: &mut Entered) -> Result<bool> {
        let Entered {
            record,
            claimant,
            charges,
        } = entered;
        let claim = match *claimant {
            Claimant::Host(Some(token)) => token,
            Claimant::Client | Claimant::Server => wardkey_ledger::random()?,
            Claimant::ServerThroughClient if record.action().state() == State::Allowed => {
                let digest = record.action().subject().digest;
                Handovers::load(tx, self.tagger, self.caller.name(), digest)?.add(tx, record)?;
                return Ok(true);
            }
            Claimant::Host(None) | Claimant::ServerThroughClient | Claimant::HostThroughClient => {
                return Ok(false);
            }
        };
        let authorizer = self.authorizer(*claimant, &[]);
        if let Some(charges) = charges.take() {
            return authorizer.claim(tx, record, claim, charges);
        }
        let is_granted = authorizer.claim_afresh(tx, record, claim)?;
        if is_granted && authorizer.run_by == RunBy::Host {
            tx.put(
                joining::by_claim(record.action().subject(), &claim),
                record.id(),
            )?;
        }
        Ok(is_granted)
    }

    fn authorizer<'a>(&'a self, claimant: Claimant, promised: &'a [Share]) -> Authorizer<'a> {
        let Self {
            caller,
            tagger,
            policy,
            groundwork,
        } = *self;
        Authorizer {
            caller,
            tagger,
            policy,
            run_by: claimant.run_by(),
            groundwork,
            promised,
        }
    }
}

/// Whether the policy denies a call so that no host could get it allowed. A host never sees a call
/// that is withheld from the model's client, so that denial must be recorded now.
fn is_denied_outright(
    tx: &Transaction<'_>,
    authorizer: Authorizer<'_>,
    request: &Request,
) -> Result<bool> {
    let (new_verdict, _) =
        authorizer.judge(tx, request.prepared(), request.digest(), None, None)?;
    Ok(authorizer
        .policy
        .policy
        .denies_outright(&new_verdict.judgement.verdict))
}
