//! What the index knows of a session: whose it is, and what else goes when it is erased.

use serde::{Deserialize, Serialize};
use wardkey_evidence::Hash;
use wardkey_gate::GateError;
use wardkey_gate::stored::{Owner, owner_of, user_tag};
use wardkey_ledger::{Snapshot, Tagger, View};
use wardkey_policy::Call;
use wardkey_policy::record::{Exchange, Notice, Occasion, Proposal, Record, Respondent, Step};

use super::lists::{Listing, Scan, Shelf, Trait};
use super::{Batch, runs};
use crate::Result;

/// The prefix of the rows for sessions whose end users do not list them.
pub(crate) const UNLISTED: &str = "index/unlisted/";
const MAX_ATTACHMENTS: usize = 1_000_000;

/// The row of a session that has an end user.
#[derive(Serialize, Deserialize)]
struct Owned {
    user: Hash,
    /// The latest event whose payload names that user.
    named_at: Option<u64>,
}

/// Something outside a session's runs that is erased with it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Attachment {
    /// A person's reason for clearing its labels.
    Event(u64),
    /// The session of an undo.
    Session(Hash),
}

pub(super) fn owner_key(session: &Hash) -> String {
    format!("index/owner/{session:.32}")
}

pub(crate) fn unlisted_key(session: &Hash) -> String {
    format!("{UNLISTED}{session:.32}")
}

fn attachments_of(session: &Hash) -> String {
    format!("index/attached/{session:.32}/")
}

pub(crate) fn attachments(view: &Snapshot<'_>, session: &Hash) -> Result<Vec<Attachment>> {
    Ok(view.under(&attachments_of(session), MAX_ATTACHMENTS)?)
}

/// The listings of a session's runs.
pub(crate) fn runs_of(
    view: &Snapshot<'_>,
    tagger: &Tagger,
    session: &Hash,
) -> Result<Vec<Listing>> {
    Scan::new(
        Shelf::Runs,
        tagger,
        [Trait::Session(*session)],
        1..view.size() + 1,
    )
    .collect(view)
}

/// The name of a session's end user, if a payload still has it.
pub(crate) fn end_user(view: &View<'_>, session: &Hash) -> Result<Option<String>> {
    match view.get(&owner_key(session))? {
        Some(Owned {
            named_at: Some(seq),
            ..
        }) => Ok(occasion_at(view, seq)?.and_then(|occasion| occasion.end_user)),
        _ => Ok(None),
    }
}

/// The names in the payload of the event at `seq`, unless that is erased or has none.
pub(super) fn occasion_at(view: &View<'_>, seq: u64) -> Result<Option<Occasion>> {
    let entry = view.entry(seq)?;
    let Some(payload) = entry.payload else {
        return Ok(None);
    };
    Ok(
        match Record::of(&entry.event.unverified_body()?).map_err(GateError::damaged)? {
            Record::Step(_, Step::DecisionCreated(_)) => {
                Some(occasion_of(payload.content::<Proposal>()?.call))
            }
            Record::Step(_, Step::EndUserAnswered(_)) => Some(Occasion {
                end_user: payload.content::<Respondent>()?.end_user,
                ..Occasion::default()
            }),
            Record::Notice(Notice::ModelCompleted(_)) => payload.content::<Exchange>()?.occasion,
            Record::Notice(Notice::PipelineRan(_)) => Some(payload.content()?),
            _ => None,
        },
    )
}

pub(super) fn occasion_of(call: Call) -> Occasion {
    Occasion {
        session: call.session,
        run: call.parent_run.or(call.run),
        end_user: call.end_user,
        blocked: None,
    }
}

impl Batch<'_> {
    /// The tag of a session's end user. `named` is a name that an event gives, with that event's
    /// position. When the user first becomes known, all that the session did before becomes theirs.
    pub(super) fn user_of(
        &mut self,
        session: &Hash,
        named: Option<(&str, u64)>,
    ) -> Result<Option<Hash>> {
        let known = self
            .get::<Owned>(&owner_key(session))?
            .map(|owned| owned.user);
        if known.is_some() && named.is_none() {
            return Ok(known);
        }
        let user = match owner_of(self.view, session)? {
            Owner::Nobody => None,
            Owner::Listed(user) => Some(user),
            Owner::Unlisted => {
                self.put(unlisted_key(session), session)?;
                named.map(|(name, _)| user_tag(self.tagger, name))
            }
        };
        let Some(user) = user else { return Ok(None) };
        let named_at = named.map(|(_, seq)| seq);
        self.put(owner_key(session), &Owned { user, named_at })?;
        if known.is_none() {
            self.list_under_user(session, user)?;
        }
        Ok(Some(user))
    }

    fn list_under_user(&mut self, session: &Hash, user: Hash) -> Result<()> {
        let list = Trait::User(user).list(self.tagger);
        for run in self.runs_in(session)? {
            self.run_listing(&run)?.private.insert(list.clone());
        }
        for seq in self.proposals_in(session)? {
            let listing = self.listing(Shelf::Actions, seq)?;
            // An action has private lists until it is erased.
            if !listing.private.is_empty() {
                listing.private.insert(list.clone());
            }
        }
        Ok(())
    }

    /// The ids of a session's runs, with those that this batch has begun.
    fn runs_in(&self, session: &Hash) -> Result<Vec<Hash>> {
        let stored = runs_of(self.view, self.tagger, session)?
            .into_iter()
            .filter_map(|listing| listing.run);
        let touched = self.runs.values().filter(|run| run.session == *session);
        Ok(stored.chain(touched.map(|run| run.id)).collect())
    }

    /// The positions of a session's proposals, with those of this batch.
    fn proposals_in(&self, session: &Hash) -> Result<Vec<u64>> {
        let runs = self.runs_in(session)?;
        let mut seqs = Vec::new();
        for run in &runs {
            for seq in runs::all_steps(self.view, run)? {
                if self.view.has(&Shelf::Actions.listing_key(seq))? {
                    seqs.push(seq);
                }
            }
        }
        let touched = self.listings.values().map(|(_, listing)| listing);
        let touched = touched.filter(|listing| {
            listing.action.is_some() && listing.run.is_some_and(|run| runs.contains(&run))
        });
        seqs.extend(touched.map(|listing| listing.seq));
        Ok(seqs)
    }

    pub(super) fn attach(
        &mut self,
        session: &Hash,
        seq: u64,
        attachment: Attachment,
    ) -> Result<()> {
        self.put(
            format!("{}{seq:016x}", attachments_of(session)),
            &attachment,
        )
    }

    /// Removes all that links an erased session to a name. Each action's own erasure sees to its lists.
    pub(super) fn forget_session(&mut self, session: &Hash) -> Result<()> {
        self.remove(owner_key(session));
        self.remove(unlisted_key(session));
        for run in self.runs_in(session)? {
            self.run_listing(&run)?.private.clear();
        }
        Ok(())
    }
}
