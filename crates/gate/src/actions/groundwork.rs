//! The part of judging that grows with a call or its session, done before the workspace's lock is
//! taken. Whatever it lacks is worked out under the lock, so no verdict depends on it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use wardkey_ledger::View;
use wardkey_policy::record::Judgement;
use wardkey_policy::{Call, Evaluation, Policy, Reading, Workings};

use super::call_readings::CallReadings;
use super::provenance::{ProvenanceCache, Traceable};
use super::record::ActionRecord;
use super::request::Request;
use crate::sessions::session::Session;
use crate::{ActionId, ActivePolicy, GateError, Result};

/// A call, with what has been worked out about it.
pub(crate) struct PreparedCall {
    pub(crate) call: Call,
    workings: Arc<Workings>,
}

impl PreparedCall {
    pub(crate) fn new(call: Call) -> Arc<Self> {
        Arc::new(Self {
            call,
            workings: Arc::default(),
        })
    }

    /// Starts to judge the call, from where the last evaluation left off.
    pub(crate) fn evaluation<'a>(&'a self, policy: &'a Policy, agent: &'a str) -> Evaluation<'a> {
        policy
            .evaluation_of(agent, &self.call)
            .with_workings(&self.workings)
    }
}

/// What is ready for one write that judges calls.
#[derive(Default)]
pub(crate) struct Groundwork {
    pub(crate) provenance: ProvenanceCache,
    /// Whether a read has prepared the write. If not, the write may ask for one.
    pub(crate) is_from_read: bool,
    /// The call that each action was proposed with, as far as it is at hand.
    calls: Mutex<HashMap<ActionId, Arc<PreparedCall>>>,
}

impl Groundwork {
    /// Whether the labels of its session give `request` work that needs a read.
    pub(crate) fn is_needed(
        view: &View<'_>,
        policy: &Policy,
        agent: &str,
        request: &Request,
    ) -> Result<bool> {
        Ok(request
            .prepared()
            .evaluation(policy, agent)
            .depends_on_labels()
            && !Session::load(view, request.session())?.labels.is_empty())
    }

    /// Prepares new proposals. What the snapshot lacks came after the model had chosen these calls.
    pub(crate) fn for_proposals(
        view: &View<'_>,
        policy: &ActivePolicy,
        agent: &str,
        transcript: Vec<Reading>,
        requests: &[&Request],
        readings: CallReadings,
    ) -> Result<Self> {
        let mut calls = Vec::new();
        for request in requests {
            calls.push(Traceable {
                evaluation: request.prepared().evaluation(&policy.policy, agent),
                digest: request.digest(),
                session: *request.session(),
                labels: Session::load(view, request.session())?.labels,
            });
        }
        for call in &calls {
            call.evaluation.work_ahead(&call.labels);
        }
        Ok(Self {
            provenance: ProvenanceCache::follow(view, policy, agent, transcript, &calls, readings)?,
            is_from_read: true,
            ..Self::default()
        })
    }

    /// Prepares the claims of those of `records` that are unclaimed, which are judged again.
    pub(crate) fn for_claims(
        view: &View<'_>,
        policy: &ActivePolicy,
        agent: &str,
        records: &[ActionRecord],
        readings: CallReadings,
    ) -> Result<Self> {
        let groundwork = Self::default();
        let mut unclaimed = Vec::new();
        for record in records
            .iter()
            .filter(|record| record.action().is_unclaimed())
        {
            unclaimed.push((record, groundwork.call_of(view, record)?));
        }
        let mut untraced = Vec::new();
        for (record, call) in &unclaimed {
            let Judgement {
                policy: judged_by,
                facts,
                ..
            } = record.action().judgement();
            let evaluation = call.evaluation(&policy.policy, agent);
            evaluation.work_ahead(&facts.labels);
            // Under the same policy, the origins of the earlier verdict stand.
            if *judged_by != policy.id {
                let subject = record.action().subject();
                untraced.push(Traceable {
                    evaluation,
                    digest: subject.digest,
                    session: subject.session,
                    labels: facts.labels.clone(),
                });
            }
        }
        Ok(Self {
            provenance: ProvenanceCache::follow(
                view,
                policy,
                agent,
                Vec::new(),
                &untraced,
                readings,
            )?,
            is_from_read: true,
            ..groundwork
        })
    }

    /// Notes the call that the action `id` has just been proposed with.
    pub(crate) fn note_call(&self, id: &ActionId, call: &Arc<PreparedCall>) {
        self.calls().insert(id.clone(), Arc::clone(call));
    }

    pub(crate) fn has_call(&self, id: &ActionId) -> bool {
        self.calls().contains_key(id)
    }

    /// The call that an unclaimed action was proposed with.
    pub(crate) fn call_of(
        &self,
        view: &View<'_>,
        record: &ActionRecord,
    ) -> Result<Arc<PreparedCall>> {
        if let Some(call) = self.calls().get(record.id()) {
            return Ok(Arc::clone(call));
        }
        let proposal = record
            .proposal(view)?
            .ok_or_else(|| GateError::damaged("an unclaimed action has no call"))?;
        let call = PreparedCall::new(proposal.call);
        self.note_call(record.id(), &call);
        Ok(call)
    }

    fn calls(&self) -> MutexGuard<'_, HashMap<ActionId, Arc<PreparedCall>>> {
        self.calls.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
