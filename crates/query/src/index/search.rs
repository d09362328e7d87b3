//! Finds actions by a whole word: a tool, an agent, a session, a run, an end user or an argument's
//! value.

use std::collections::BTreeSet;

use wardkey_evidence::Json;
use wardkey_gate::stored::{ActionRecord, Detail, action_key, action_keys};
use wardkey_gate::{ActionId, Caller, Filter, Summary};
use wardkey_ledger::{Snapshot, Tagger, View};
use wardkey_policy::action::State;
use wardkey_policy::{Call, Permission};

use super::{Batch, descending};
use crate::{Queries, Result};

pub(super) const UNSETTLED: &str = "index/unsettled/";

const PAGE: usize = 50;
/// How many actions one search looks at. A search that reaches this limit says where to go on.
const MAX_CANDIDATES: usize = 500;
/// How many of a call's values are indexed. The outermost come first, and long texts are left out.
const MAX_VALUES: usize = 8;
const MAX_WORD_BYTES: usize = 128;
const PREVIEW_CHARS: usize = 240;

/// What to look for. Every part that is given must match.
#[derive(Clone, Debug, Default)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Search {
    /// An action's id, or a whole word in any case.
    pub word: Option<String>,
    pub tool: Option<String>,
    pub agent: Option<String>,
    pub state: Option<State>,
    /// Only actions that may have taken effect, and wait for somebody to find out.
    pub is_unsettled: bool,
    pub before: Option<ActionId>,
}

/// An action in a list.
#[derive(Debug)]
pub struct Row {
    /// The action, without its call and its result.
    pub summary: Summary,
    /// The start of the JSON of the call's arguments, unless they are erased.
    pub preview: Option<String>,
}

/// One page of the actions that a search found, newest first.
#[derive(Debug)]
pub struct Found {
    /// The actions.
    pub rows: Vec<Row>,
    /// The [`Search::before`] that gives the next page, if there may be one.
    pub next: Option<ActionId>,
}

impl Row {
    pub(super) fn new(view: &View<'_>, record: ActionRecord) -> Result<Self> {
        let preview = |call: Call| format!("{:.PREVIEW_CHARS$}", call.arguments.exact());
        let preview = record
            .proposal(view)?
            .map(|proposal| preview(proposal.call));
        Ok(Self {
            summary: Summary::new(view, record, Detail::Listing)?,
            preview,
        })
    }
}

impl Queries<'_> {
    /// One page of the actions that match.
    pub async fn search(self, caller: &Caller, search: Search) -> Result<Found> {
        let tagger = self.gate.tagger(caller);
        self.gate
            .read(caller, Permission::ReadAll, move |view, _| {
                let mut found = Found {
                    rows: Vec::new(),
                    next: None,
                };
                let mut before = search.before.clone();
                for _ in 0..MAX_CANDIDATES / PAGE {
                    let keys = search.candidates(view, &tagger, before.as_ref())?;
                    for key in &keys {
                        if found.rows.len() == PAGE {
                            return Ok(Found {
                                next: before,
                                ..found
                            });
                        }
                        let record = ActionRecord::load(view, key)?;
                        before = Some(record.id().clone());
                        if search.matches(&record) {
                            found.rows.push(Row::new(view, record)?);
                        }
                    }
                    if keys.len() <= PAGE {
                        return Ok(found);
                    }
                }
                Ok(Found {
                    next: before,
                    ..found
                })
            })
            .await
    }
}

impl Search {
    /// The keys of the next actions to look at, from the narrowest list that holds every match.
    fn candidates(
        &self,
        view: &Snapshot<'_>,
        tagger: &Tagger,
        before: Option<&ActionId>,
    ) -> Result<Vec<String>> {
        if let Some(key) = self
            .word
            .as_ref()
            .and_then(|word| word.trim().parse::<ActionId>().ok())
            .map(action_key)
        {
            return Ok(if view.has(&key)? {
                vec![key]
            } else {
                Vec::new()
            });
        }
        let is_rare = self.state.is_some_and(|state| state != State::Returned);
        let prefix = match self
            .word
            .as_ref()
            .or(self.tool.as_ref().filter(|_| !is_rare))
        {
            Some(word) => term(tagger, word),
            None if self.is_unsettled => UNSETTLED.to_owned(),
            None => {
                let filter = Filter {
                    state: self.state,
                    agent: self.agent.clone(),
                    before: before.cloned(),
                    hides_memory: self.tool.is_none(),
                    limit: None,
                };
                return action_keys(view, &filter, PAGE + 1);
            }
        };
        let after = before.map(|id| row_key(&prefix, id)).unwrap_or_default();
        Ok(view
            .under_after::<ActionId>(&prefix, &after, PAGE + 1)?
            .into_iter()
            .map(action_key)
            .collect())
    }

    /// Whether an action passes the search's filters. An erased action is not found by a word that
    /// it no longer holds.
    fn matches(&self, record: &ActionRecord) -> bool {
        let action = record.action();
        let readable = [
            &action.subject().tool,
            action.agent(),
            &record.id().to_string(),
        ]
        .map(normalize);
        self.word
            .as_ref()
            .is_none_or(|word| !action.is_erased() || readable.contains(&normalize(word)))
            && self
                .tool
                .as_ref()
                .is_none_or(|tool| *tool == action.subject().tool)
            && self
                .agent
                .as_ref()
                .is_none_or(|agent| agent == action.agent())
            && self.state.is_none_or(|state| state == action.state())
            && (!self.is_unsettled || action.is_unsettled())
    }
}

impl Batch<'_> {
    /// Indexes an action under each word by which it can be found.
    pub(super) fn add_terms(&mut self, record: &ActionRecord, call: Option<&Call>) -> Result<()> {
        let action = record.action();
        let mut words = BTreeSet::from([action.subject().tool.clone(), action.agent().to_owned()]);
        if let Some(call) = call {
            words.insert(call.session.clone());
            if let Some(run) = &call.run {
                words.insert(run.clone());
            }
            if let Some(end_user) = &call.end_user {
                words.insert(end_user.clone());
            }
            words.extend(values(call));
        }
        for word in &words {
            self.put(row_key(&term(self.tagger, word), record.id()), record.id())?;
        }
        Ok(())
    }
}

/// The short texts and the numbers in a call's arguments that are indexed, the outermost first.
fn values(call: &Call) -> Vec<String> {
    let mut level = Vec::from_iter(call.arguments.iter().map(|(_, value)| value));
    let mut words = Vec::new();
    while !level.is_empty() && words.len() < MAX_VALUES {
        for value in std::mem::take(&mut level) {
            match value {
                Json::String(text) if (1..=MAX_WORD_BYTES).contains(&text.len()) => {
                    words.push(text.clone())
                }
                Json::Number(_) => words.push(value.exact()),
                Json::Array(items) => level.extend(items.iter().take(MAX_VALUES)),
                Json::Object(object) => {
                    level.extend(object.iter().map(|(_, inner)| inner).take(MAX_VALUES))
                }
                Json::String(_) | Json::Bool(_) | Json::Null => {}
            }
        }
    }
    words.truncate(MAX_VALUES);
    words
}

fn normalize(word: &str) -> String {
    word.trim().to_lowercase()
}

/// The prefix of the rows that list the actions with `word`.
fn term(tagger: &Tagger, word: &str) -> String {
    format!(
        "index/term/{:.24}/",
        tagger.tag("term", &[normalize(word).as_bytes()])
    )
}

/// The key of an action's row in the list under `prefix`, which sorts the newest first.
pub(super) fn row_key(prefix: &str, id: &ActionId) -> String {
    format!(
        "{prefix}{}",
        descending(id.to_string().trim_start_matches("act_"))
    )
}
