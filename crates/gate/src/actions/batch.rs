//! The part of a submission that runs under the workspace's lock.

use wardkey_evidence::Hash;
use wardkey_ledger::{Tagger, Transaction};
use wardkey_policy::action::State;
use wardkey_policy::{Call, Policy, Share};

use super::record::ActionRecord;
use super::summary::Detail;
use crate::actions::authorizer::{Authorizer, ClaimCharges, RunBy};
use crate::actions::handover::Handovers;
use crate::actions::joining;
use crate::actions::provenance::ProvenanceCache;
use crate::actions::request::Request;
use crate::{ActivePolicy, Answer, Caller, Outcome, Result, Runner, Summary};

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
    fn run_by(self) -> RunBy {
        match self {
            Self::Host(_) => RunBy::Host,
            Self::Server => RunBy::Server,
            Self::Client | Self::ServerThroughClient | Self::HostThroughClient => RunBy::Client,
        }
    }
}

/// A call that is checked and hashed.
pub(crate) struct Proposed {
    pub(crate) request: Request,
    claimant: Claimant,
}

impl Proposed {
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
        let token = if let Claimant::Host(token) = &claimant {
            token.as_ref()
        } else {
            None
        };
        Ok(Self {
            request: Request::new(tagger, caller, call, token)?,
            claimant,
        })
    }

    /// The records that entering it will probably read.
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
            records.push(Handovers::name(tagger, agent, self.request.digest()));
        }
        records
    }
}

/// A call that has its action.
pub(crate) struct Entered {
    record: ActionRecord,
    claimant: Claimant,
    /// Present if the action was opened in this write.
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

/// A call on its way to a claim, or the outcome of one that has no action.
type Slot<T> = std::result::Result<T, Outcome>;

/// A call's action as a write left it.
struct Standing {
    summary: Summary,
    claimant: Claimant,
    /// Whether the call was claimed, or handed over to the MCP gateway.
    is_granted: bool,
}

impl Standing {
    /// A released call reports only with its client's next request, so nobody waits for it.
    fn is_awaited(&self) -> bool {
        let action = &self.summary.action;
        action.state() == State::Pending || action.state() == State::Claimed && !action.is_out()
    }
}

/// What one write made of a submission.
pub(crate) struct Round {
    calls: Vec<Slot<Standing>>,
    /// Whether nothing was granted, and there is something to wait for.
    pub(crate) is_deferred: bool,
}

impl Round {
    /// The action of each call that has one, with the call's position.
    pub(crate) fn summaries(&self) -> impl Iterator<Item = (usize, &Summary)> {
        self.calls
            .iter()
            .enumerate()
            .filter_map(|(at, slot)| Some((at, &slot.as_ref().ok()?.summary)))
    }

    pub(crate) fn awaited(&self) -> impl Iterator<Item = &Summary> {
        self.calls
            .iter()
            .flatten()
            .filter(|own| own.is_awaited())
            .map(|own| &own.summary)
    }

    /// Reads the actions again, after a wait.
    pub(crate) fn reopen(self, tx: &mut Transaction<'_>) -> Result<Vec<Slot<Entered>>> {
        let reopen = |slot: Slot<Standing>| match slot {
            Ok(own) => Ok(Ok(Entered::new(
                ActionRecord::load_current(tx, &own.summary.id)?,
                own.claimant,
            ))),
            Err(outcome) => Ok(Err(outcome)),
        };
        self.calls.into_iter().map(reopen).collect()
    }

    /// Makes the permits for the submission's `calls`, and so must come after the commit.
    pub(crate) fn into_outcomes(self, calls: Vec<Call>) -> Vec<Outcome> {
        let outcome = |(slot, call)| match slot {
            Ok(Standing {
                claimant: Claimant::ServerThroughClient,
                is_granted: true,
                ..
            }) => Outcome::PassedOn,
            Ok(Standing {
                summary,
                is_granted,
                ..
            }) => Outcome::Judged(Box::new(Answer::committed(
                summary,
                is_granted.then_some(call),
            ))),
            Err(outcome) => outcome,
        };
        self.calls.into_iter().zip(calls).map(outcome).collect()
    }
}

/// What all the calls of one write are judged by.
pub(crate) struct Batch<'a> {
    pub(crate) caller: &'a Caller,
    pub(crate) tagger: &'a Tagger,
    pub(crate) policy: &'a ActivePolicy,
    pub(crate) provenance_cache: &'a ProvenanceCache,
}

impl Batch<'_> {
    /// Finds or opens each call's action. A call is judged as if the open ones before it had been claimed.
    pub(crate) fn enter(
        &self,
        tx: &mut Transaction<'_>,
        proposed: Vec<Result<Proposed>>,
    ) -> Result<Vec<Slot<Entered>>> {
        let (mut entered, mut promised, mut writes) = (Vec::new(), Vec::new(), Vec::new());
        for own in proposed {
            let Proposed { request, claimant } = match own {
                Ok(own) => own,
                Err(error) => {
                    entered.push(Err(Outcome::Invalid(error)));
                    continue;
                }
            };
            let (authorizer, digest) = (self.authorizer(claimant, &promised), request.digest());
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
                promised.extend(charges.iter().flat_map(|charges| charges.shares.clone()));
                writes.extend(is_write.then(|| (record.id().clone(), digest)));
            }
            entered.push(Ok(Entered {
                record,
                claimant,
                charges,
            }));
        }
        Ok(entered)
    }

    /// Claims the calls that are allowed, in order. If `is_patient`, it claims none while one is held.
    pub(crate) fn claim(
        &self,
        tx: &mut Transaction<'_>,
        entered: Vec<Slot<Entered>>,
        is_patient: bool,
    ) -> Result<Round> {
        let is_held = |own: &Entered| own.record.action().state() == State::Pending;
        let (must_wait, is_alone) = (
            is_patient && entered.iter().flatten().any(is_held),
            entered.len() == 1,
        );
        let mut calls: Vec<Slot<Standing>> = Vec::new();
        for slot in entered {
            let mut own = match slot {
                Ok(own) => own,
                Err(outcome) => {
                    calls.push(Err(outcome));
                    continue;
                }
            };
            if !is_alone {
                // An earlier claim has changed the facts, and may have been of this very action.
                own = Entered::new(
                    ActionRecord::load_current(tx, own.record.id())?,
                    own.claimant,
                );
            }
            let is_twin = calls
                .iter()
                .flatten()
                .any(|earlier| earlier.summary.id == *own.record.id());
            let is_granted = !must_wait && !is_twin && self.grant(tx, &mut own)?;
            let summary = Summary::new(tx, own.record, Detail::Result)?;
            calls.push(Ok(Standing {
                summary,
                claimant: own.claimant,
                is_granted,
            }));
        }
        let standing = || calls.iter().flatten();
        let is_deferred = is_patient
            && !standing().any(|own| own.is_granted)
            && standing().any(Standing::is_awaited);
        Ok(Round { calls, is_deferred })
    }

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
            provenance_cache,
        } = *self;
        Authorizer {
            caller,
            tagger,
            policy,
            run_by: claimant.run_by(),
            provenance_cache,
            promised,
        }
    }
}

/// A host never sees a call that the gateway drops, so the gateway records that denial.
fn is_denied_outright(
    tx: &Transaction<'_>,
    authorizer: Authorizer<'_>,
    request: &Request,
) -> Result<bool> {
    let (ruled, _) = authorizer.rule(tx, request.call(), request.digest(), None, None)?;
    Ok(authorizer
        .policy
        .policy
        .denies_outright(&ruled.judgement.verdict))
}
