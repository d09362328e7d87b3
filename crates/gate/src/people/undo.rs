//! Takes an action back, by another that a person proposes and the policy judges like any call.

use std::sync::Arc;

use wardkey_evidence::Json;
use wardkey_ledger::{Tagger, View};
use wardkey_policy::action::{Effect, State};
use wardkey_policy::document::Access;
use wardkey_policy::record::Output;
use wardkey_policy::{Call, Permission, Policy};

use crate::actions::authorizer::{Authorizer, RunBy};
use crate::actions::groundwork::Groundwork;
use crate::actions::record::ActionRecord;
use crate::actions::request::Request;
use crate::actions::summary::Detail;
use crate::sessions::runs::Run;
use crate::sessions::session::Session;
use crate::sessions::values;
use crate::{
    ActionId, Answer, Caller, GateError, PeopleOperations, Permit, Result, Summary, record_keys,
};

/// How many of a session's latest writes are searched for those of one run.
const MAX_SEARCHED: usize = 10_000;
/// For how many days the snapshot of what a write replaced is kept, unless the policy retains
/// payloads for less.
const KEPT_DAYS: u32 = 30;

/// What the gate must know about the tools that the server runs, in order to undo a call.
pub trait Toolbox: Send + Sync {
    /// Whether the server runs `tool` itself.
    fn serves(&self, tool: &str) -> bool;

    /// Whether `tool` takes an action back from the snapshot that was kept of it.
    fn needs_snapshot(&self, tool: &str) -> bool;

    /// What a tool meant by the result that was recorded for it.
    fn value(&self, result: Json) -> Json;
}

/// One write, and how it would be taken back.
#[derive(Debug)]
pub struct Reversal {
    /// The write.
    pub original: Summary,
    /// The call that takes the write back, or why there is none.
    pub call: std::result::Result<Call, String>,
}

impl PeopleOperations<'_> {
    /// Plans how an action would be taken back. With `whole_run`, the plan also has the other
    /// writes of its run and of that run's sub-agents, the newest first. Where a run is a sliding
    /// window, those are the writes since that action.
    pub async fn plan_undo(
        self,
        caller: &Caller,
        id: ActionId,
        whole_run: bool,
        toolbox: Arc<dyn Toolbox>,
    ) -> Result<Vec<Reversal>> {
        let tagger = self.gate.tagger(caller);
        let policies = self.gate.policies.clone();
        self.gate
            .read(caller, Permission::ReadAll, move |view, caller| {
                let named = ActionRecord::load_for(view, caller, &id)?;
                let policy = policies.active(view)?.policy;
                let originals = if whole_run {
                    writes_of_run(view, &named)?
                } else {
                    vec![named]
                };
                let reversal = |original| {
                    let call = compensation(view, &tagger, &policy, &original, toolbox.as_ref())?;
                    Ok(Reversal {
                        original: Summary::new(view, original, Detail::Listing)?,
                        call,
                    })
                };
                originals.into_iter().map(reversal).collect()
            })
            .await
    }

    /// Finds or opens the action that takes `id` back, and claims it if it is allowed and the
    /// caller's own. With a permit comes the call to run.
    pub async fn undo(
        self,
        caller: &Caller,
        id: ActionId,
        toolbox: Arc<dyn Toolbox>,
    ) -> Result<Answer> {
        let tagger = self.gate.tagger(caller);
        let policies = self.gate.policies.clone();
        let claim = wardkey_ledger::random()?;
        let write = self
            .gate
            .write(caller, Permission::Undo, move |tx, caller| {
                let mut original = ActionRecord::load_for(tx, caller, &id)?;
                let policy = &policies.active(tx)?;
                let authorizer = Authorizer {
                    caller,
                    tagger: &tagger,
                    policy,
                    run_by: RunBy::Server,
                    groundwork: &Groundwork::default(),
                    promised: &[],
                };
                let mut earlier = original.undo(tx)?;
                if let Some(undo) = &mut earlier {
                    undo.apply_deadline(tx)?;
                }
                let is_reusable = |undo: &ActionRecord| {
                    undo.action().deduplicates(true) && undo.action().state() != State::Rejected
                };
                let (undo, is_granted) = if let Some(mut undo) = earlier.filter(is_reusable) {
                    let is_callers = undo.action().agent() == caller.name();
                    let is_granted = is_callers && authorizer.claim_afresh(tx, &mut undo, claim)?;
                    (undo, is_granted)
                } else {
                    let call =
                        compensation(tx, &tagger, &policy.policy, &original, toolbox.as_ref())?
                            .map_err(|why| {
                                GateError::Conflict(format!("{id} cannot be undone: {why}"))
                            })?;
                    let (mut undo, _) =
                        Request::new(&tagger, caller, call, None)?.enter(tx, authorizer, &[])?;
                    original.set_undo(tx, undo.id().clone())?;
                    let is_granted = authorizer.claim_afresh(tx, &mut undo, claim)?;
                    (undo, is_granted)
                };
                Ok((Summary::new(tx, undo, Detail::Call)?, is_granted))
            });
        let (summary, is_granted) = write.await?;
        let granted = summary.call.clone().filter(|_| is_granted);
        Ok(Answer::committed(summary, granted))
    }

    /// Keeps a snapshot of what a write is about to replace. The snapshot is encrypted, and erased
    /// with any action of the write's session.
    pub async fn keep_for_undo(
        self,
        caller: &Caller,
        permit: &Permit,
        snapshot: String,
    ) -> Result<()> {
        let key = record_keys::action(permit.action());
        let name = snapshot_key(&self.gate.tagger(caller), permit.action());
        let policies = self.gate.policies.clone();
        self.gate
            .write(caller, Permission::ReadOwn, move |tx, _| {
                let days = policies
                    .active(tx)?
                    .policy
                    .document()
                    .retention_days
                    .unwrap_or(KEPT_DAYS);
                let session = ActionRecord::load(tx, &key)?.action().subject().session;
                values::put(tx, name, &session, days.min(KEPT_DAYS), &snapshot)
            })
            .await
    }

    /// The snapshot that [`Self::keep_for_undo`] kept for the action `id`, unless it has expired or
    /// been erased.
    pub async fn kept_for_undo(self, caller: &Caller, id: &ActionId) -> Result<Option<String>> {
        let name = snapshot_key(&self.gate.tagger(caller), id);
        self.gate
            .read(caller, Permission::Undo, move |view, _| {
                values::get(view, &name)
            })
            .await
    }
}

/// The key of the record that holds an action's snapshot.
fn snapshot_key(tagger: &Tagger, id: &ActionId) -> String {
    record_keys::session_value(&tagger.tag("kept", &[id.to_string().as_bytes()]))
}

/// The call that takes `original` back, or the reason why there is none.
fn compensation(
    view: &View<'_>,
    tagger: &Tagger,
    policy: &Policy,
    original: &ActionRecord,
    toolbox: &dyn Toolbox,
) -> Result<std::result::Result<Call, String>> {
    let action = original.action();
    if !action.took_effect() {
        return Ok(Err(match action.effect() {
            Some(Effect::Unknown) => {
                "whether it took effect is unknown; reconcile it first".to_owned()
            }
            Some(Effect::None | Effect::Happened) => "it had no effect".to_owned(),
            None => format!("it is {}", action.state()),
        }));
    }
    // A host could otherwise report any result, and so choose what the server's credentials are
    // used for.
    if !action.is_dispatched() && toolbox.serves(&action.subject().tool) {
        return Ok(Err(
            "its tool is one that Wardkey runs, but a host claimed it".to_owned(),
        ));
    }
    let Some(proposal) = original.proposal(view)? else {
        return Ok(Err("its call was erased".to_owned()));
    };
    let output = original
        .events()
        .result
        .map(|seq| view.private::<Output>(seq))
        .transpose()?
        .flatten();
    let result = output.and_then(|output| output.result);
    let result = if action.is_dispatched() {
        result.map(|result| toolbox.value(result))
    } else {
        result
    };
    let call = policy.compensation(
        &original.id().to_string(),
        action.agent(),
        proposal.call,
        result,
    );
    if call
        .as_ref()
        .is_ok_and(|call| toolbox.needs_snapshot(&call.tool))
        && !values::has(view, &snapshot_key(tagger, original.id()))?
    {
        return Ok(Err("what it replaced has expired, or was erased".to_owned()));
    }
    Ok(call.and_then(|call| {
        if toolbox.serves(&call.tool) {
            Ok(call)
        } else {
            Err(format!(
                "its `undo` names `{}`, which is not a tool that Wardkey runs",
                call.tool
            ))
        }
    }))
}

/// The writes of the run that `named` belongs to, with those of its sub-agents, the newest first.
fn writes_of_run(view: &View<'_>, named: &ActionRecord) -> Result<Vec<ActionRecord>> {
    let is_window = named
        .proposal(view)?
        .is_some_and(|proposal| proposal.call.window_seconds.is_some());
    let run = Run::top(view, named.run())?;
    let since = named.events().all.first();
    let mut next = Session::load(view, &named.action().subject().session)?.last_write;
    let mut writes = Vec::new();
    for _ in 0..MAX_SEARCHED {
        let Some(id) = next else { break };
        let write = ActionRecord::load(view, &record_keys::action(id))?;
        next = write.previous_write().cloned();
        if Run::top(view, write.run())? == run
            && (!is_window || write.events().all.first() >= since)
        {
            writes.push(write);
        }
    }
    let action = named.action();
    let is_write =
        action.claim().is_some() && action.judgement().verdict.terms.access == Access::Write;
    if is_write && writes.iter().all(|write| write.id() != named.id()) {
        return Err(GateError::Conflict(format!(
            "the action is not among the latest {MAX_SEARCHED} writes of its session; undo its run's actions one by one"
        )));
    }
    Ok(writes)
}
