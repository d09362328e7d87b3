//! The model gateway's claim: a call is released to its client once, and its result is whatever that
//! client's next request says.

use wardkey_ledger::{Private, Transaction};
use wardkey_policy::action::State;
use wardkey_policy::document::Door;
use wardkey_policy::provenance::Reading;
use wardkey_policy::record::{Output, Status, Step};
use wardkey_policy::{Call, Permission};

use crate::court::Court;
use crate::dossier::Dossier;
use crate::provenance::Trail;
use crate::request::Request;
use crate::summary::Detail;
use crate::{Answer, Caller, Gate, Result, Summary, names};

/// What may become of a call that a model asked for.
#[derive(Debug)]
pub enum Release {
    /// The gate judged it. Only with a permit may it reach the client.
    Judged(Box<Answer>),
    /// The policy leaves its claim to another door, so it goes on unjudged.
    LeftToAdapter,
    /// It cannot be proposed, for this reason.
    Invalid(String),
}

impl Gate {
    /// Proposes the calls of one response, and claims those that are allowed. With `is_patient`, none
    /// is claimed while one is held: a client that leaves during the wait has then spent nothing.
    /// `transcript` has the user's words and the calls that the model has read, in order.
    pub async fn release(
        &self,
        caller: &Caller,
        transcript: Vec<Reading>,
        calls: Vec<Call>,
        is_patient: bool,
    ) -> Result<Vec<Release>> {
        let (tagger, policies) = (self.tagger(caller), self.policies.clone());
        let prepare = |call| Request::new(&tagger, caller, call, None).map_err(|error| error.to_string());
        let requests = Vec::from_iter(calls.into_iter().map(prepare));
        let known = policies.clone();
        let read = self.read(caller, Permission::Act, move |view, caller| {
            let trail = Trail::follow(
                view,
                &known.active(view)?,
                caller.name(),
                transcript,
                requests.iter().flatten(),
            );
            Ok((trail?, requests))
        });
        let (trail, requests) = read.await?;
        let forecast = self.forecast(|| {
            let policy = policies.last(caller.workspace());
            Vec::from_iter(
                requests
                    .iter()
                    .flatten()
                    .flat_map(|own| own.records(&tagger, caller.name(), policy.as_deref())),
            )
        });
        let write = self.queue(caller, Permission::Act, forecast, move |tx, caller| {
            let policy = &policies.active(tx)?;
            let court = Court { caller, tagger: &tagger, policy, door: Door::Gateway, trail: &trail };
            let enter = |request: std::result::Result<Request, String>| match request {
                Ok(request) if is_for_gateway(tx, court, &request)? => {
                    Ok(Ok(request.enter(tx, court, None)?.0))
                }
                Ok(_) => Ok(Err(Release::LeftToAdapter)),
                Err(fault) => Ok(Err(Release::Invalid(fault))),
            };
            let entered = requests.into_iter().map(enter).collect::<Result<Vec<_>>>()?;
            let is_held = |dossier: &Dossier| dossier.action().state() == State::Pending;
            let must_wait = is_patient && entered.iter().flatten().any(is_held);
            let claim = |entry: std::result::Result<Dossier, Release>| match entry {
                Ok(dossier) => {
                    // An earlier call of this response may have joined the same action, and won it.
                    let mut dossier = Dossier::load(tx, &names::action(dossier.id()))?;
                    let is_granted =
                        !must_wait && court.claim_afresh(tx, &mut dossier, wardkey_ledger::random()?)?;
                    Ok(Ok((Summary::new(tx, dossier, Detail::Listing)?, is_granted)))
                }
                Err(release) => Ok(Err(release)),
            };
            entered.into_iter().map(claim).collect::<Result<Vec<_>>>()
        });
        let judged = |outcome| Release::Judged(Box::new(Answer::committed(outcome)));
        Ok(write?
            .committed()
            .await?
            .into_iter()
            .map(|entry| entry.map_or_else(|release| release, judged))
            .collect())
    }

    /// Records the results of the calls that are out, given the newest first. It stops at one whose result
    /// it has, and passes over any other call.
    pub async fn settle_released(&self, caller: &Caller, results: Vec<(Call, Status, Output)>) -> Result<()> {
        let tagger = self.tagger(caller);
        let prepare =
            |(call, status, output)| Some((Request::new(&tagger, caller, call, None).ok()?, status, output));
        let results = Vec::from_iter(results.into_iter().filter_map(prepare));
        self.write(caller, Permission::Act, move |tx, caller| {
            for (request, status, output) in results {
                let Some(mut dossier) = request.find_by_id(tx)? else { continue };
                if let Some(claim) = dossier.action().claim().filter(|_| dossier.action().is_out()) {
                    let step = Step::ToolResult { claim, status, harmless: false };
                    dossier.record(tx, step, caller.actor(), Some(Private::erasable(&output)?))?;
                } else if dossier.action().state() == State::Returned {
                    break;
                }
            }
            Ok(())
        })
        .await
    }
}

/// The adapter will never see a call that the gateway drops, so the gateway records that denial.
fn is_for_gateway(tx: &Transaction<'_>, court: Court<'_>, request: &Request) -> Result<bool> {
    let (policy, call) = (&court.policy.policy, request.call());
    Ok(policy.document().door(court.caller.name(), &call.tool) == Door::Gateway
        || policy.denies_outright(&court.rule(tx, call, request.digest(), None)?.0.judgement.verdict))
}
