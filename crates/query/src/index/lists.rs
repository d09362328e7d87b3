//! The lists by which actions and runs are found. Each list has the things with one trait, such as
//! a tool or an end user, the newest first. A thing is known by the position of its first event.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use wardkey_evidence::Hash;
use wardkey_gate::GateError;
use wardkey_gate::stored::user_tag;
use wardkey_ledger::{Snapshot, Tagger, Wanted};
use wardkey_policy::action::State;
use wardkey_verify::Question;

use super::{Batch, newest_first};
use crate::Result;

/// How many rows are read of a list at a time.
const ROWS_PER_READ: usize = 64;

/// The kind of thing that is listed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Shelf {
    Actions,
    Runs,
}

/// What the things in one list have in common.
#[derive(Clone, Copy)]
pub(crate) enum Trait<'a> {
    /// A name or a value, in any case.
    Word(&'a str),
    Agent(&'a str),
    Tool(&'a str),
    Reviewer(&'a str),
    /// The end user with this tag.
    User(Hash),
    /// The session with this tag.
    Session(Hash),
    State(State),
    Unsettled,
    Blocked,
}

impl Trait<'_> {
    /// The name of the trait's list, which is a keyed hash.
    pub(crate) fn list(self, tagger: &Tagger) -> String {
        let tag = |kind: &str, value: &[u8]| tagger.tag("list", &[kind.as_bytes(), value]);
        let tag = match self {
            Self::Word(word) => tag("word", word.trim().to_lowercase().as_bytes()),
            Self::Agent(name) => tag("agent", name.as_bytes()),
            Self::Tool(name) => tag("tool", name.as_bytes()),
            Self::Reviewer(name) => tag("reviewer", name.as_bytes()),
            Self::User(user) => tag("user", user.as_bytes()),
            Self::Session(session) => tag("session", session.as_bytes()),
            Self::State(state) => tag("state", state.as_str().as_bytes()),
            Self::Unsettled => tag("unsettled", &[]),
            Self::Blocked => tag("blocked", &[]),
        };
        format!("{tag:.24}")
    }
}

/// One thing, and the lists that it is in.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Listing {
    pub(crate) seq: u64,
    /// An action's id. Absent: the thing is a run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) action: Option<wardkey_gate::ActionId>,
    /// The run's id, or that of the run that the action is in.
    pub(crate) run: Option<Hash>,
    /// Why an action's first verdict held it, if it did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) held_by: Option<String>,
    /// The lists that it stays in.
    pub(crate) lasting: BTreeSet<String>,
    /// The lists that come from private data, which it leaves when that is erased.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) private: BTreeSet<String>,
    /// The lists that come from its state.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) current: BTreeSet<String>,
}

impl Listing {
    fn lists(&self) -> BTreeSet<&String> {
        self.lasting
            .iter()
            .chain(&self.private)
            .chain(&self.current)
            .collect()
    }
}

/// A list's row. A [`Listing`] reads as one too.
#[derive(Serialize, Deserialize)]
struct Member {
    seq: u64,
}

impl Shelf {
    /// The prefix of a list's rows. The listings themselves are the list with no name.
    fn prefix(self, list: &str) -> String {
        match self {
            Self::Actions => format!("index/actions/{list}/"),
            Self::Runs => format!("index/of-runs/{list}/"),
        }
    }

    fn row_key(self, list: &str, seq: u64) -> String {
        self.prefix(list) + &newest_first(seq)
    }

    pub(super) fn listing_key(self, seq: u64) -> String {
        self.row_key("", seq)
    }
}

/// Goes through the things that are in all of some lists, the newest first.
pub(crate) struct Scan {
    shelf: Shelf,
    lists: Vec<String>,
    /// The positions that are yet to be looked at.
    pub(crate) remaining: Range<u64>,
}

impl Scan {
    pub(crate) fn new<'a>(
        shelf: Shelf,
        tagger: &Tagger,
        traits: impl IntoIterator<Item = Trait<'a>>,
        remaining: Range<u64>,
    ) -> Self {
        let lists = traits.into_iter().map(|listed| listed.list(tagger));
        Self {
            shelf,
            lists: lists.collect(),
            remaining,
        }
    }

    /// Looks at the next few candidates, and gives those that are in every list. The candidates come
    /// from whichever list is the sparsest there.
    pub(crate) fn next(&mut self, view: &Snapshot<'_>) -> Result<Vec<Listing>> {
        let Range { start, end } = self.remaining.clone();
        let reach = |rows: &[Member]| {
            rows.get(ROWS_PER_READ - 1)
                .map_or(start, |last| last.seq.max(start))
        };
        let all = [String::new()];
        let mut sparsest = None::<Vec<Member>>;
        for list in if self.lists.is_empty() {
            &all[..]
        } else {
            &self.lists
        } {
            let after = self.shelf.row_key(list, end);
            let rows = view.under_after(&self.shelf.prefix(list), &after, ROWS_PER_READ)?;
            if sparsest
                .as_ref()
                .is_none_or(|other| reach(&rows) < reach(other))
            {
                sparsest = Some(rows);
            }
        }
        let mut candidates = sparsest.unwrap_or_default();
        self.remaining.end = reach(&candidates);
        candidates.retain(|candidate| start <= candidate.seq);
        let keys = Vec::from_iter(
            candidates
                .iter()
                .map(|candidate| self.shelf.listing_key(candidate.seq)),
        );
        view.prefetch(|| Wanted::records(keys.clone()))?;
        let mut found = Vec::new();
        for key in keys {
            let listing: Listing = view.get(&key)?.ok_or_else(lost)?;
            let lists = listing.lists();
            if self.lists.iter().all(|list| lists.contains(list)) {
                found.push(listing);
            }
        }
        Ok(found)
    }

    /// Gives all that is left.
    pub(crate) fn collect(mut self, view: &Snapshot<'_>) -> Result<Vec<Listing>> {
        let mut found = Vec::new();
        while !self.remaining.is_empty() {
            found.extend(self.next(view)?);
        }
        Ok(found)
    }
}

/// The traits that a question asks of actions and of runs alike.
pub(crate) fn common_traits<'a>(tagger: &Tagger, question: &'a Question) -> Vec<Trait<'a>> {
    let user = question
        .end_user
        .as_ref()
        .map(|name| user_tag(tagger, name));
    let traits = [
        user.map(Trait::User),
        question.session.as_deref().map(Trait::Word),
        question.word.as_deref().map(Trait::Word),
        question.reviewer.as_deref().map(Trait::Reviewer),
    ];
    traits.into_iter().flatten().collect()
}

/// The positions of the events that are dated within a question's time.
pub(crate) fn positions(view: &Snapshot<'_>, question: &Question) -> Result<Range<u64>> {
    let [start, end] =
        [question.since, question.until].map(|time| time.map(|time| view.first_at(time)));
    Ok(start.transpose()?.unwrap_or(1)..end.transpose()?.unwrap_or(view.size() + 1))
}

fn lost() -> GateError {
    GateError::damaged("a row of the index is missing")
}

impl Batch<'_> {
    /// Starts the listing of a new thing.
    pub(super) fn add_listing(&mut self, shelf: Shelf, listing: Listing) {
        self.listings
            .insert((shelf, listing.seq), (Listing::default(), listing));
    }

    /// The listing of the thing that began at `seq`, to change.
    pub(super) fn listing(&mut self, shelf: Shelf, seq: u64) -> Result<&mut Listing> {
        let (_, listing) = match self.listings.entry((shelf, seq)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(vacant) => {
                let stored: Listing = self.view.get(&shelf.listing_key(seq))?.ok_or_else(lost)?;
                vacant.insert((stored.clone(), stored))
            }
        };
        Ok(listing)
    }

    /// Writes each changed listing, and its rows in the lists that it has joined or left.
    pub(super) fn store_listings(&mut self) -> Result<()> {
        for ((shelf, seq), (stored, listing)) in std::mem::take(&mut self.listings) {
            if stored == listing {
                continue;
            }
            let (before, after) = (stored.lists(), listing.lists());
            for list in before.difference(&after) {
                self.remove(shelf.row_key(list, seq));
            }
            for list in after.difference(&before) {
                self.put(shelf.row_key(list, seq), &Member { seq })?;
            }
            self.put(shelf.listing_key(seq), &listing)?;
        }
        Ok(())
    }
}
