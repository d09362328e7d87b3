//! What a proposal has to do with the earlier actions of its session that have the same call.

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
    claim: Option<String>,
    call_id: Option<String>,
    session: String,
    run: String,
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

    /// The earlier action that bears on this proposal, if there is one. `docs/actions.md` has the rules.
    pub(crate) fn follow(
        &self,
        tx: &mut Transaction<'_>,
        authorizer: Authorizer<'_>,
        call: &Call,
        earlier: EarlierWrites<'_>,
    ) -> Result<Option<Precedent>> {
        for dedup_key in self.claim.iter().chain(&self.call_id) {
            if let Some(record) = load(tx, dedup_key)? {
                return Ok(Some(Precedent::Same(record)));
            }
        }
        let policy = &authorizer.policy.policy;
        // Joining withholds a call, which observe mode promises not to do. An undo is found by its original.
        if policy.document().mode == Mode::Observe || call.undoes.is_some() {
            return Ok(None);
        }
        if !policy.writes(&call.tool) {
            // A gateway's client has no call id by which it could come back for a read that was held.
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
        let write = Write {
            call,
            run_tag: self.run_tag,
            may_repeat,
            earlier,
        };
        // The run's own comes first: having run it once, a run must not take over another's.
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
                    return Ok(Some(
                        held.map_or(Precedent::Repeated(attempt, repeat), Precedent::Same),
                    ));
                }
                precedent => return Ok(precedent),
            }
        }
        Ok(None)
    }

    pub(crate) fn follow_id(&self, tx: &mut Transaction<'_>) -> Result<Option<ActionRecord>> {
        self.call_id
            .as_ref()
            .map_or(Ok(None), |dedup_key| load(tx, dedup_key))
    }

    /// Makes every lead point at a new action.
    pub(crate) fn point_at_new(
        self,
        tx: &mut Transaction<'_>,
        record: &ActionRecord,
        run_by: RunBy,
    ) -> Result<()> {
        let action = record.action();
        let may_be_joined = action.judgement().verdict.terms.access == Access::Write
            || run_by != RunBy::Host && action.state() == State::Pending;
        let implicit = [self.session, self.run]
            .into_iter()
            .filter(|_| may_be_joined);
        self.claim
            .into_iter()
            .chain(self.call_id)
            .chain(implicit)
            .try_for_each(|dedup_key| Ok(tx.put(dedup_key, record.id())?))
    }

    /// Makes this proposal's token, call id and run name the action that it joined. Asking once
    /// more then writes nothing.
    pub(crate) fn point_at_joined(
        self,
        tx: &mut Transaction<'_>,
        record: &ActionRecord,
    ) -> Result<()> {
        if record.action().deduplicates(false)
            && load(tx, &self.run)?.is_none_or(|own| !own.action().deduplicates(true))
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
struct Write<'a> {
    call: &'a Call,
    run_tag: Hash,
    may_repeat: bool,
    earlier: EarlierWrites<'a>,
}

impl Write<'_> {
    /// What `twin` means for this write. `is_listed_for_run` says that the write's run has proposed or joined it.
    fn compare(
        &self,
        tx: &mut Transaction<'_>,
        twin: ActionRecord,
        is_listed_for_run: bool,
    ) -> Result<Option<Precedent>> {
        let action = twin.action();
        if self.earlier.iter().any(|(id, _)| id == twin.id()) {
            return if self.may_repeat {
                Ok(None)
            } else {
                self.join_or_hold(tx, twin).map(Some)
            };
        }
        if action.is_unclaimed() || action.state() == State::Claimed && !action.is_out() {
            return Ok(Some(Precedent::Same(twin)));
        }
        let is_binding = !self.may_repeat && self.is_in_same_run(tx, &twin, is_listed_for_run)?;
        if action.state() == State::Rejected && is_binding {
            return Ok(Some(Precedent::Same(twin)));
        }
        if action.claim().is_none() {
            // A repeat that never ran leaves the action before it as it was.
            let Some(repeat) = &action.judgement().facts.repeat else {
                return Ok(None);
            };
            let before = ActionRecord::load_current(tx, &repeat.of)?;
            return self.compare(tx, before, is_listed_for_run && !repeat.is_retry);
        }
        let is_reported_failure = action.state() == State::Failed && !action.is_disputed();
        if action.is_unsettled() && !(self.may_repeat && is_reported_failure)
            || action.is_out() && is_binding
        {
            return repeated(tx, twin, true).map(Some);
        }
        let is_undone = twin
            .undo(tx)?
            .is_some_and(|undo| undo.action().took_effect());
        if is_binding && action.took_effect() && !is_undone {
            return self.join_or_hold(tx, twin).map(Some);
        }
        Ok(None)
    }

    /// Another write may have changed what `twin` did, so its old result would then report a false success.
    fn join_or_hold(&self, tx: &Transaction<'_>, twin: ActionRecord) -> Result<Precedent> {
        let subject = twin.action().subject();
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
            Ok(Precedent::Same(twin))
        } else {
            repeated(tx, twin, false)
        }
    }

    /// Where the client names no run, one lasts until the user's next words.
    fn is_in_same_run(
        &self,
        tx: &Transaction<'_>,
        twin: &ActionRecord,
        is_listed_for_run: bool,
    ) -> Result<bool> {
        if self.call.run.is_none() {
            let last_words = Session::load(tx, &twin.action().subject().session)?.last_words;
            if last_words > twin.events().result.or(twin.events().all.last().copied()) {
                return Ok(false);
            }
        }
        Ok(match self.call.window_seconds {
            Some(seconds) => tx.now() < twin.last_changed(tx)?.plus_seconds(seconds),
            None => is_listed_for_run || twin.run() == self.run_tag,
        })
    }
}

fn repeated(tx: &Transaction<'_>, twin: ActionRecord, is_retry: bool) -> Result<Precedent> {
    let repeat = Repeat {
        of: twin.id().to_string(),
        at: twin.last_changed(tx)?,
        is_retry,
    };
    Ok(Precedent::Repeated(twin, repeat))
}

/// The lead to an action that was thought to have had no effect, and then turned out otherwise. By
/// that time the other leads may point at a later action.
pub(crate) fn revived(subject: &Subject) -> String {
    record_keys::of_call(subject, "revived")
}

/// The lead from a token to the action that it was sent for.
pub(crate) fn by_claim(subject: &Subject, claim: &Hash) -> String {
    record_keys::of_call(subject, format_args!("claim/{claim:.32}"))
}

fn load(tx: &mut Transaction<'_>, dedup_key: &str) -> Result<Option<ActionRecord>> {
    tx.get::<ActionId>(dedup_key)?
        .map(|id| ActionRecord::load_current(tx, id))
        .transpose()
}
