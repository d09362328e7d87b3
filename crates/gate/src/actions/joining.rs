//! Decides whether a proposal joins or repeats an earlier action of its session that has the same
//! call.

use wardkey_evidence::Hash;
use wardkey_ledger::{Tagger, Transaction};
use wardkey_policy::action::State;
use wardkey_policy::document::{Access, Mode};
use wardkey_policy::record::Subject;
use wardkey_policy::{Call, CallDigest, Repeat};

use super::record::ActionRecord;
use crate::actions::authorizer::{Authorizer, RunBy};
use crate::sessions::session::Session;
use crate::sessions::tags;
use crate::{ActionId, Result, record_keys};

/// What an earlier action with the same call means for a proposal.
pub(crate) enum Precedent {
    /// The proposal's token or call id names this action.
    Named(ActionRecord),
    /// The proposal asks for this action again.
    Same(ActionRecord),
    /// The proposal is a new action, which a person must allow because of this one.
    Repeated(ActionRecord, Repeat),
}

/// The writes that the same reply asked for before a call, and that are yet to be claimed.
pub(crate) type EarlierWrites<'a> = &'a [(ActionId, CallDigest)];

/// The keys of the records that can lead from a proposal to an action for the same agent, session,
/// tool and arguments.
pub(crate) struct DedupKeys {
    /// Leads to the action that the host's token was sent for.
    claim: Option<String>,
    /// Leads to the action that the call id asked for.
    call_id: Option<String>,
    /// Leads to the session's latest action with this call that may be joined.
    session: String,
    /// Leads to the action with this call that the run has proposed or joined.
    run: String,
    /// Leads to an action that was thought to have had no effect, and then turned out otherwise.
    revived: String,
    pub(crate) run_tag: Hash,
}

impl DedupKeys {
    pub(crate) fn new(
        tagger: &Tagger,
        subject: &Subject,
        call: &Call,
        claim: Option<&Hash>,
    ) -> Self {
        let run_tag = tags::run(tagger, &subject.session, call.run_or_session());
        let by_id = |id: &str| {
            record_keys::of_call(
                subject,
                format_args!("id/{:.32}", tagger.tag("id", &[id.as_bytes()])),
            )
        };
        Self {
            claim: claim.map(|claim| by_claim(subject, claim)),
            call_id: call.call_id.as_deref().map(by_id),
            session: record_keys::of_call(subject, "latest"),
            run: record_keys::of_call(subject, format_args!("run/{run_tag:.32}")),
            revived: revived(subject),
            run_tag,
        }
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = String> {
        self.claim
            .iter()
            .chain(&self.call_id)
            .chain([&self.session, &self.run, &self.revived])
            .cloned()
    }

    /// Finds the earlier action that bears on this proposal, if there is one. `docs/actions.md` has
    /// the rules.
    pub(crate) fn find_precedent(
        &self,
        tx: &mut Transaction<'_>,
        authorizer: Authorizer<'_>,
        call: &Call,
        earlier: EarlierWrites<'_>,
    ) -> Result<Option<Precedent>> {
        for dedup_key in self.claim.iter().chain(&self.call_id) {
            if let Some(record) = load(tx, dedup_key)? {
                return Ok(Some(Precedent::Named(record)));
            }
        }
        let policy = &authorizer.policy.policy;
        // Joining withholds a call, which observe mode promises not to do. An undo is found by its
        // original.
        if policy.document().mode == Mode::Observe || call.undoes.is_some() {
            return Ok(None);
        }
        if !policy.writes(&call.tool) {
            // Unlike a host, a client has no call id by which it could come back for a read that
            // was held.
            let held = if authorizer.run_by == RunBy::Host {
                None
            } else {
                load(tx, &self.session)?
            };
            return Ok(held
                .filter(|record| record.action().is_unclaimed())
                .map(Precedent::Same));
        }
        let may_repeat = policy.tool(&call.tool).is_some_and(|tool| tool.repeat);
        let write = ProposedWrite {
            call,
            run_tag: self.run_tag,
            may_repeat,
            earlier,
        };
        // The run's own action comes first: a run that has made the call once must not take over
        // another run's action.
        for dedup_key in [&self.run, &self.revived, &self.session] {
            let Some(record) = load(tx, dedup_key)? else {
                continue;
            };
            match write.compare(tx, record, *dedup_key == self.run)? {
                None => {}
                Some(Precedent::Repeated(attempt, repeat)) if repeat.is_retry => {
                    let held = attempt
                        .retry(tx)?
                        .filter(|retry| retry.action().is_unclaimed());
                    return Ok(Some(match held {
                        Some(retry) => Precedent::Same(retry),
                        None => Precedent::Repeated(attempt, repeat),
                    }));
                }
                precedent => return Ok(precedent),
            }
        }
        Ok(None)
    }

    /// Finds the action that the proposal's call id names.
    pub(crate) fn find_by_call_id(&self, tx: &mut Transaction<'_>) -> Result<Option<ActionRecord>> {
        match &self.call_id {
            Some(dedup_key) => load(tx, dedup_key),
            None => Ok(None),
        }
    }

    /// Points the keys for the token and the call id at a new action. The keys for the session and
    /// the run follow if a later proposal may join that action.
    pub(crate) fn point_at_new(
        self,
        tx: &mut Transaction<'_>,
        record: &ActionRecord,
        run_by: RunBy,
    ) -> Result<()> {
        let action = record.action();
        let may_be_joined = action.judgement().verdict.terms.access == Access::Write
            || run_by != RunBy::Host && action.state() == State::Pending;
        for dedup_key in self.claim.into_iter().chain(self.call_id) {
            tx.put(dedup_key, record.id())?;
        }
        if may_be_joined {
            tx.put(self.session, record.id())?;
            tx.put(self.run, record.id())?;
        }
        Ok(())
    }

    /// Makes this proposal's token, call id and run name the action that it joined. Asking once
    /// more then writes nothing.
    pub(crate) fn point_at_joined(
        self,
        tx: &mut Transaction<'_>,
        record: &ActionRecord,
    ) -> Result<()> {
        if record.action().deduplicates(false)
            && load(tx, &self.run)?.is_none_or(|listed| !listed.action().deduplicates(true))
        {
            tx.put(self.run, record.id())?;
        }
        for dedup_key in self.claim.into_iter().chain(self.call_id) {
            if !tx.has(&dedup_key)? {
                tx.put(dedup_key, record.id())?;
            }
        }
        Ok(())
    }
}

/// A proposed write, while it is compared with the earlier actions that have its call.
struct ProposedWrite<'a> {
    call: &'a Call,
    run_tag: Hash,
    may_repeat: bool,
    earlier: EarlierWrites<'a>,
}

impl ProposedWrite<'_> {
    /// What `prior`, an earlier action with the same call, means for this write.
    /// `is_listed_for_run` says that the write's run has proposed or joined `prior`.
    fn compare(
        &self,
        tx: &mut Transaction<'_>,
        prior: ActionRecord,
        is_listed_for_run: bool,
    ) -> Result<Option<Precedent>> {
        let action = prior.action();
        if self.earlier.iter().any(|(id, _)| id == prior.id()) {
            return if self.may_repeat {
                Ok(None)
            } else {
                self.join_or_hold(tx, prior).map(Some)
            };
        }
        if action.is_unclaimed()
            || action.state() == State::Claimed && !action.is_released_without_result()
        {
            return Ok(Some(Precedent::Same(prior)));
        }
        let is_binding = !self.may_repeat && self.is_in_same_run(tx, &prior, is_listed_for_run)?;
        if action.state() == State::Rejected && is_binding {
            return Ok(Some(Precedent::Same(prior)));
        }
        if action.claim().is_none() {
            // `prior` was never claimed, so compare with the action that it repeated.
            let Some(repeat) = &action.judgement().facts.repeat else {
                return Ok(None);
            };
            let before = ActionRecord::load_current(tx, &repeat.of)?;
            return self.compare(tx, before, is_listed_for_run && !repeat.is_retry);
        }
        let is_reported_failure = action.state() == State::Failed && !action.is_disputed();
        if action.is_unsettled() && !(self.may_repeat && is_reported_failure)
            || action.is_released_without_result() && is_binding
        {
            return repeated(tx, prior, true).map(Some);
        }
        let is_undone = prior
            .undo(tx)?
            .is_some_and(|undo| undo.action().took_effect());
        if is_binding && action.took_effect() && !is_undone {
            return self.join_or_hold(tx, prior).map(Some);
        }
        Ok(None)
    }

    /// Joins `prior` if the session's latest write has the same call, and otherwise makes this
    /// write a repeat for a person to review. Another write may have changed what `prior` did, so
    /// its old result would then report a false success.
    fn join_or_hold(&self, tx: &Transaction<'_>, prior: ActionRecord) -> Result<Precedent> {
        let subject = prior.action().subject();
        let last_write = match (
            self.earlier.last(),
            Session::load(tx, &subject.session)?.last_write,
        ) {
            (Some((_, digest)), _) => *digest,
            (None, Some(id)) => {
                ActionRecord::load(tx, &record_keys::action(id))?
                    .action()
                    .subject()
                    .digest
            }
            (None, None) => subject.digest,
        };
        if last_write == subject.digest {
            Ok(Precedent::Same(prior))
        } else {
            repeated(tx, prior, false)
        }
    }

    /// Whether this write and `prior` belong to one run. Where the client names no run, a run lasts
    /// until the user's next words.
    fn is_in_same_run(
        &self,
        tx: &Transaction<'_>,
        prior: &ActionRecord,
        is_listed_for_run: bool,
    ) -> Result<bool> {
        if self.call.run.is_none() {
            let last_words = Session::load(tx, &prior.action().subject().session)?.last_words;
            if last_words > prior.events().result.or(prior.events().all.last().copied()) {
                return Ok(false);
            }
        }
        Ok(match self.call.window_seconds {
            Some(seconds) => tx.now() < prior.last_changed(tx)?.plus_seconds(seconds),
            None => is_listed_for_run || prior.run() == self.run_tag,
        })
    }
}

/// The precedent for a proposal that repeats or retries `prior`.
fn repeated(tx: &Transaction<'_>, prior: ActionRecord, is_retry: bool) -> Result<Precedent> {
    let repeat = Repeat {
        of: prior.id().to_string(),
        at: prior.last_changed(tx)?,
        is_retry,
    };
    Ok(Precedent::Repeated(prior, repeat))
}

/// The key that leads to an action that was thought to have had no effect, and then turned out
/// otherwise. By that time the other keys may point at a later action.
pub(crate) fn revived(subject: &Subject) -> String {
    record_keys::of_call(subject, "revived")
}

/// The key that leads from a token to the action that it was sent for.
pub(crate) fn by_claim(subject: &Subject, claim: &Hash) -> String {
    record_keys::of_call(subject, format_args!("claim/{claim:.32}"))
}

/// Loads the action that `dedup_key` leads to, or the one that has taken its place, and applies any
/// deadline that has passed.
fn load(tx: &mut Transaction<'_>, dedup_key: &str) -> Result<Option<ActionRecord>> {
    let Some(id) = tx.get::<ActionId>(dedup_key)? else {
        return Ok(None);
    };
    let record = ActionRecord::load_current(tx, id)?;
    match record.successor() {
        Some(successor) => ActionRecord::load_current(tx, successor).map(Some),
        None => Ok(Some(record)),
    }
}
