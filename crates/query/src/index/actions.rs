//! Lists each action by its traits, and finds the actions that match a question.

use std::collections::BTreeSet;
use std::ops::Range;

use wardkey_evidence::Json;
use wardkey_evidence::event::Body;
use wardkey_gate::stored::{ActionRecord, Detail, action_key, action_keys, session_tag, step_at};
use wardkey_gate::{ActionId, Caller, Filter, GateError, Summary};
use wardkey_ledger::{Snapshot, Tagger, View, Wanted};
use wardkey_policy::action::State;
use wardkey_policy::record::{Proposal, Respondent, Step};
use wardkey_policy::{Call, Permission};
use wardkey_verify::Question;

use super::lists::{Listing, Scan, Shelf, Trait, common_traits, positions};
use super::sessions::{self, Attachment};
use super::{Batch, runs};
use crate::{Queries, Result};

const DEFAULT_PAGE: usize = 50;
const MAX_PAGE: usize = 500;
/// A page ends early once the calls that it has read come to this many bytes.
const MAX_PAGE_BYTES: usize = 16 << 20;
/// A page also ends after this many reads of the lists.
pub(super) const MAX_READS: usize = 64;
/// How many of a call's values are indexed. The outermost come first.
pub const MAX_INDEXED_VALUES: usize = 64;
const MAX_WORD_BYTES: usize = 128;
/// A spreadsheet's cell holds little more.
const MAX_ARGUMENT_CHARS: usize = 32_000;

/// Which actions to list.
#[derive(Clone, Debug, Default)]
pub struct Search {
    /// What they must match.
    pub question: Question,
    /// Only actions that may have taken effect, and wait for somebody to find out.
    pub is_unsettled: bool,
    /// Whether to leave out the writes to memory that ran with no review.
    pub hides_memory: bool,
    /// Only actions that are older than this one.
    pub before: Option<ActionId>,
    /// The most actions in the page.
    pub limit: Option<usize>,
}

/// An action in a list.
#[derive(Debug)]
pub struct Row {
    /// The action, without its call and its result.
    pub summary: Summary,
    /// The JSON of the call's arguments, unless they are erased. A very long one is cut, and ends in `…`.
    pub arguments: Option<String>,
    /// The session's name, unless the call is erased.
    pub session: Option<String>,
    /// The end user that the call names, or else its session's.
    pub end_user: Option<String>,
    bytes: usize,
}

/// One page of the actions that a search found, newest first.
#[derive(Debug, Default)]
pub struct Found {
    /// The actions.
    pub rows: Vec<Row>,
    /// The [`Search::before`] that gives the next page, if there may be one.
    pub next: Option<ActionId>,
}

impl Row {
    pub(crate) fn new(view: &View<'_>, record: ActionRecord) -> Result<Self> {
        let payload = view.entry(record.first_seq())?.payload;
        let proposal = payload
            .as_ref()
            .map(|payload| payload.content::<Proposal>());
        let call = proposal.transpose()?.map(|proposal| proposal.call);
        let arguments = call.as_ref().map(|call| match call.arguments.exact() {
            long if long.chars().nth(MAX_ARGUMENT_CHARS).is_some() => {
                format!("{long:.MAX_ARGUMENT_CHARS$}…")
            }
            short => short,
        });
        let (session, end_user) = call.map(|call| (call.session, call.end_user)).unzip();
        let end_user = match end_user {
            Some(None) => sessions::end_user(view, &record.action().subject().session)?,
            named => named.flatten(),
        };
        Ok(Self {
            summary: Summary::new(view, record, Detail::Listing)?,
            arguments,
            session,
            end_user,
            bytes: payload.map_or(0, |payload| payload.as_str().len()),
        })
    }
}

impl Queries<'_> {
    /// One page of the actions that match, among those that the caller may see. If the search
    /// [needs the index](Search::needs_index), it finds only what that has taken in.
    pub async fn search(self, caller: &Caller, search: Search) -> Result<Found> {
        let limit = search.limit.unwrap_or(DEFAULT_PAGE);
        if !(1..=MAX_PAGE).contains(&limit) {
            return Err(GateError::Invalid(format!(
                "`limit` is 1 to {MAX_PAGE}; ask for older ones with `before`"
            )));
        }
        let tagger = self.gate.tagger(caller);
        let read = self
            .gate
            .read(caller, Permission::ReadOwn, move |view, caller| {
                let mut candidates = Candidates::new(view, &tagger, caller, &search, limit)?;
                let mut found = Found::default();
                let mut bytes = 0;
                for _ in 0..MAX_READS {
                    let Some(records) = candidates.next(view)? else {
                        return Ok(found);
                    };
                    for record in records {
                        if !(search.matches(&tagger, &record)
                            && record.is_visible_to(view, caller)?)
                        {
                            continue;
                        }
                        if found.rows.len() == limit || bytes > MAX_PAGE_BYTES {
                            found.next = found.rows.last().map(|row| row.summary.id.clone());
                            return Ok(found);
                        }
                        let row = Row::new(view, record)?;
                        bytes += row.bytes;
                        found.rows.push(row);
                    }
                }
                found.next = candidates.last_looked_at(view)?;
                Ok(found)
            });
        read.await
    }
}

impl Search {
    /// Whether the search asks for more than a state and an agent, which the gate lists by itself.
    pub fn needs_index(&self) -> bool {
        let plain = Question {
            state: self.question.state,
            agent: self.question.agent.clone(),
            ..Question::default()
        };
        self.is_unsettled || self.question != plain
    }

    /// All the actions at `positions` that match and are of the caller's agents, the oldest first. `None` if there are over `most`.
    pub(crate) fn all(
        &self,
        view: &Snapshot<'_>,
        tagger: &Tagger,
        caller: &Caller,
        positions: Range<u64>,
        most: usize,
    ) -> Result<Option<Vec<ActionRecord>>> {
        let mut candidates = Candidates::indexed(view, tagger, self, positions)?;
        let mut found = Vec::new();
        while let Some(records) = candidates.next(view)? {
            found.extend(records.into_iter().filter(|record| {
                self.matches(tagger, record) && caller.sees_agent(record.owner())
            }));
            if found.len() > most {
                return Ok(None);
            }
        }
        found.reverse();
        Ok(Some(found))
    }

    /// Checks what an action's lists cannot tell: its exact names, and where it stands now.
    fn matches(&self, tagger: &Tagger, record: &ActionRecord) -> bool {
        let action = record.action();
        let subject = action.subject();
        let is_its_session =
            |name: &String| session_tag(tagger, action.agent(), name) == subject.session;
        self.question
            .admits(action.agent(), &subject.tool, action.created_at())
            && self.question.session.as_ref().is_none_or(is_its_session)
            && self
                .question
                .state
                .is_none_or(|state| state == action.state())
            && (!self.is_unsettled || action.is_unsettled())
            && !(self.hides_memory && record.is_routine_memory())
    }
}

/// Where a search finds the actions to look at.
enum Candidates {
    /// The keys of their records, until they are taken.
    Known(Option<Vec<String>>),
    Indexed(Scan),
}

impl Candidates {
    fn new(
        view: &Snapshot<'_>,
        tagger: &Tagger,
        caller: &Caller,
        search: &Search,
        limit: usize,
    ) -> Result<Self> {
        let agents = match &search.question.agent {
            Some(agent) if !caller.sees_agent(agent) => return Ok(Self::Known(None)),
            Some(agent) => Some(BTreeSet::from([agent.clone()])),
            None => caller.confined_to(),
        };
        if !search.needs_index() {
            let filter = Filter {
                state: search.question.state,
                agents,
                before: search.before.clone(),
                hides_memory: search.hides_memory,
            };
            return Ok(Self::Known(Some(action_keys(view, &filter, limit + 1)?)));
        }
        let mut positions = positions(view, &search.question)?;
        if let Some(id) = &search.before {
            let unknown = || GateError::Invalid("`before` must be an action's id".to_owned());
            let before: ActionRecord = view.get(&action_key(id))?.ok_or_else(unknown)?;
            positions.end = positions.end.min(before.first_seq());
        }
        // The list of the caller's one agent spares it a look through the others' actions.
        let mut search = search.clone();
        search.question.agent = agents
            .filter(|agents| agents.len() == 1)
            .and_then(|mut agents| agents.pop_first());
        Self::indexed(view, tagger, &search, positions)
    }

    fn indexed(
        view: &Snapshot<'_>,
        tagger: &Tagger,
        search: &Search,
        mut positions: Range<u64>,
    ) -> Result<Self> {
        let mut question = search.question.clone();
        if let Some(id) = question
            .word
            .as_ref()
            .and_then(|word| word.trim().parse::<ActionId>().ok())
            && let Some(named) = view.get::<ActionRecord>(&action_key(id))?
        {
            let seq = named.first_seq();
            positions = positions.start.max(seq)..positions.end.min(seq + 1);
            question.word = None;
        }
        let own = [
            question.tool.as_deref().map(Trait::Word),
            question.agent.as_deref().map(Trait::Agent),
            question.state.and_then(state_trait),
            search.is_unsettled.then_some(Trait::Unsettled),
        ];
        let traits = common_traits(tagger, &question)
            .into_iter()
            .chain(own.into_iter().flatten());
        Ok(Self::Indexed(Scan::new(
            Shelf::Actions,
            tagger,
            traits,
            positions,
        )))
    }

    /// The next few, or `None` at the end.
    fn next(&mut self, view: &Snapshot<'_>) -> Result<Option<Vec<ActionRecord>>> {
        let keys = match self {
            Self::Known(keys) => keys.take(),
            Self::Indexed(scan) if scan.remaining.is_empty() => None,
            Self::Indexed(scan) => {
                let ids = scan
                    .next(view)?
                    .into_iter()
                    .filter_map(|listing| listing.action);
                Some(ids.map(action_key).collect())
            }
        };
        let Some(keys) = keys else { return Ok(None) };
        view.prefetch(|| Wanted::records(keys.clone()))?;
        keys.iter()
            .map(|key| ActionRecord::load(view, key))
            .collect::<Result<_>>()
            .map(Some)
    }

    /// The action after which a search goes on, unless it has come to the end.
    fn last_looked_at(&self, view: &View<'_>) -> Result<Option<ActionId>> {
        match self {
            Self::Indexed(scan) if !scan.remaining.is_empty() => {
                let listing =
                    view.get::<Listing>(&Shelf::Actions.listing_key(scan.remaining.end))?;
                Ok(listing.and_then(|listing| listing.action))
            }
            _ => Ok(None),
        }
    }
}

/// Most actions have returned, so that state has no list.
fn state_trait(state: State) -> Option<Trait<'static>> {
    (state != State::Returned).then_some(Trait::State(state))
}

impl Batch<'_> {
    /// Brings an action's lists up to date for its step at `seq`.
    pub(super) fn list_action(
        &mut self,
        seq: u64,
        body: &Body,
        step: &Step,
        record: &ActionRecord,
    ) -> Result<()> {
        let tagger = self.tagger;
        let action = record.action();
        let reviewer = match step {
            Step::DecisionCreated(_) => {
                self.add_action(seq, record)?;
                None
            }
            Step::HumanApproved(_) | Step::HumanRejected { .. } => Some(body.actor.id.clone()),
            Step::ApprovalReused(reuse) => Some(step_at(self.view, reuse.seq)?.1.id),
            Step::EndUserAnswered(_) => {
                let name = self
                    .view
                    .private::<Respondent>(seq)?
                    .and_then(|answer| answer.end_user);
                let user =
                    self.user_of(&action.subject().session, name.as_deref().zip(Some(seq)))?;
                let listing = self.listing(Shelf::Actions, record.first_seq())?;
                listing
                    .private
                    .extend(user.map(|user| Trait::User(user).list(tagger)));
                None
            }
            _ => None,
        };
        let reviewer = reviewer.map(|name| Trait::Reviewer(&name).list(tagger));
        let listing = self.listing(Shelf::Actions, record.first_seq())?;
        let current = [
            state_trait(action.state()),
            action.is_unsettled().then_some(Trait::Unsettled),
        ];
        listing.current = current
            .into_iter()
            .flatten()
            .map(|state| state.list(tagger))
            .collect();
        listing.lasting.extend(reviewer.clone());
        if action.is_erased() {
            listing.private.clear();
        }
        if let Some((reviewer, run)) = reviewer.zip(listing.run) {
            self.run_listing(&run)?.lasting.insert(reviewer);
        }
        Ok(())
    }

    fn add_action(&mut self, seq: u64, record: &ActionRecord) -> Result<()> {
        let tagger = self.tagger;
        let action = record.action();
        let subject = action.subject();
        let call = record.proposal(self.view)?.map(|proposal| proposal.call);
        let named = call.as_ref().and_then(|call| call.end_user.as_deref());
        let mut user = self.user_of(&subject.session, named.zip(Some(seq)))?;
        // An undo has a session of its own, and belongs with the action that it takes back.
        if let Some(original) = &subject.undoes {
            let session = ActionRecord::load(self.view, &action_key(original))?
                .action()
                .subject()
                .session;
            self.attach(&session, seq, Attachment::Session(subject.session))?;
            user = user.or(self.user_of(&session, None)?);
        }
        let words = call.iter().flat_map(words);
        let private = words.map(|word| Trait::Word(&word).list(tagger));
        let run = runs::run_of(self.view, record, call.as_ref())?;
        let listing = Listing {
            seq,
            action: Some(record.id().clone()),
            run: Some(run),
            lasting: [
                Trait::Word(&subject.tool),
                Trait::Word(action.agent()),
                Trait::Agent(action.agent()),
            ]
            .map(|lasting| lasting.list(tagger))
            .into(),
            private: private
                .chain(user.map(|user| Trait::User(user).list(tagger)))
                .collect(),
            ..Listing::default()
        };
        self.add_listing(Shelf::Actions, listing);
        self.add_call_to_run(run, seq, record, call)
    }
}

/// The words by which a call is found: its names, and its arguments' short texts and numbers.
fn words(call: &Call) -> BTreeSet<String> {
    let mut level = Vec::from_iter(call.arguments.iter().map(|(_, value)| value));
    let mut values = Vec::new();
    while !level.is_empty() && values.len() < MAX_INDEXED_VALUES {
        for value in std::mem::take(&mut level) {
            match value {
                _ if values.len() == MAX_INDEXED_VALUES => break,
                Json::String(text) if (1..=MAX_WORD_BYTES).contains(&text.len()) => {
                    values.push(text.clone())
                }
                Json::Number(_) => values.push(value.exact()),
                Json::Array(items) => level.extend(items),
                Json::Object(object) => level.extend(object.iter().map(|(_, inner)| inner)),
                Json::String(_) | Json::Bool(_) | Json::Null => {}
            }
        }
    }
    let names = [
        Some(&call.session),
        call.run.as_ref(),
        call.end_user.as_ref(),
    ];
    names.into_iter().flatten().cloned().chain(values).collect()
}
