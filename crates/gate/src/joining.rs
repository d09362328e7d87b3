//! Asking again finds the same action.

use wardkey_evidence::Hash;
use wardkey_ledger::{Tagger, Transaction};
use wardkey_policy::Call;
use wardkey_policy::action::State;
use wardkey_policy::document::{Access, Door, Mode};
use wardkey_policy::record::Subject;

use crate::court::Court;
use crate::dossier::Dossier;
use crate::{ActionId, Result, names, tags};

/// The keys of the records that can lead from a proposal to an action for the same agent, session,
/// tool and arguments.
pub(crate) struct Leads {
    claim: Option<String>,
    call_id: Option<String>,
    session: String,
    run: String,
    revived: String,
    pub(crate) run_tag: Hash,
}

impl Leads {
    pub(crate) fn new(tagger: &Tagger, subject: &Subject, call: &Call, claim: Option<&Hash>) -> Self {
        let run_tag = tags::run(tagger, &subject.session, call.run_or_session());
        let by_id =
            |id: &str| names::of_call(subject, format_args!("id/{:.32}", tagger.tag("id", &[id.as_bytes()])));
        Self {
            claim: claim.map(|claim| by_claim(subject, claim)),
            call_id: call.call_id.as_deref().map(by_id),
            session: names::of_call(subject, "latest"),
            run: names::of_call(subject, format_args!("run/{run_tag:.32}")),
            revived: revived(subject),
            run_tag,
        }
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = String> {
        self.claim.iter().chain(&self.call_id).chain([&self.session, &self.run, &self.revived]).cloned()
    }

    /// The action that this proposal asks for again, if there is one.
    pub(crate) fn follow(
        &self,
        tx: &mut Transaction<'_>,
        court: Court<'_>,
        call: &Call,
    ) -> Result<Option<Dossier>> {
        for lead in self.claim.iter().chain(&self.call_id) {
            if let Some(dossier) = load(tx, lead)? {
                return Ok(Some(dossier));
            }
        }
        let policy = &court.policy.policy;
        // Joining withholds a call, which observe mode promises not to do. An undo is found by its original.
        if policy.document().mode == Mode::Observe || call.undoes.is_some() {
            return Ok(None);
        }
        let entry = policy.tool(&call.tool);
        if entry.is_some_and(|entry| entry.effect == Access::Read) {
            // An MCP client sends no call id, by which it could come back for a read that was held.
            let held = if court.door == Door::Mcp { load(tx, &self.session)? } else { None };
            return Ok(held.filter(|dossier| dossier.action().is_unclaimed()));
        }
        // The run's own comes first: having run it once, a run must not take over another's.
        let may_repeat = entry.is_some_and(|entry| entry.repeat);
        for lead in [&self.run, &self.revived, &self.session] {
            let Some(dossier) = load(tx, lead)? else { continue };
            let is_this_runs = match call.window_seconds {
                Some(seconds) => tx.now() < dossier.last_changed(tx)?.plus_seconds(seconds),
                None => *lead == self.run || dossier.run() == self.run_tag,
            };
            let is_undone = dossier.undo(tx)?.is_some_and(|undo| undo.action().took_effect());
            if !is_undone && dossier.action().absorbs(is_this_runs && !may_repeat) {
                return Ok(Some(dossier));
            }
        }
        Ok(None)
    }

    pub(crate) fn follow_id(&self, tx: &mut Transaction<'_>) -> Result<Option<Dossier>> {
        self.call_id.as_ref().map_or(Ok(None), |lead| load(tx, lead))
    }

    /// Makes every lead point at a new action.
    pub(crate) fn point_at_new(self, tx: &mut Transaction<'_>, dossier: &Dossier, door: Door) -> Result<()> {
        let action = dossier.action();
        let may_be_joined = action.judgement().verdict.terms.access == Access::Write
            || door == Door::Mcp && action.state() == State::Pending;
        let implicit = [self.session, self.run].into_iter().filter(|_| may_be_joined);
        self.claim
            .into_iter()
            .chain(self.call_id)
            .chain(implicit)
            .try_for_each(|lead| Ok(tx.put(lead, dossier.id())?))
    }

    /// Makes this proposal's token, call id and run name the action that it joined. Asking once
    /// more then writes nothing.
    pub(crate) fn point_at_joined(self, tx: &mut Transaction<'_>, dossier: &Dossier) -> Result<()> {
        if dossier.action().absorbs(false)
            && load(tx, &self.run)?.is_none_or(|own| !own.action().absorbs(true))
        {
            tx.put(self.run, dossier.id())?;
        }
        for lead in self.claim.into_iter().chain(self.call_id) {
            if !tx.has(&lead)? {
                tx.put(lead, dossier.id())?;
            }
        }
        Ok(())
    }
}

/// The lead to an action that was thought to have had no effect, and then turned out otherwise. By
/// that time the other leads may point at a later action.
pub(crate) fn revived(subject: &Subject) -> String {
    names::of_call(subject, "revived")
}

/// The lead from a token to the action that it was sent for.
pub(crate) fn by_claim(subject: &Subject, claim: &Hash) -> String {
    names::of_call(subject, format_args!("claim/{claim:.32}"))
}

fn load(tx: &mut Transaction<'_>, lead: &str) -> Result<Option<Dossier>> {
    let Some(id) = tx.get::<ActionId>(lead)? else { return Ok(None) };
    let mut dossier = Dossier::load(tx, &names::action(id))?;
    dossier.lapse(tx)?;
    Ok(Some(dossier))
}
