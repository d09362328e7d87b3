//! Finds actions by a whole word: a tool, an agent, a session, a run, an end user or an argument's value.

use std::collections::BTreeSet;

use wardkey_evidence::Json;
use wardkey_gate::stored::{ActionRecord, Detail, action_key, action_keys};
use wardkey_gate::{ActionId, Caller, Summary};
use wardkey_ledger::{Snapshot, Tagger, View};
use wardkey_policy::action::State;
use wardkey_policy::{Call, Permission};

use super::{Batch, descending};
use crate::{Queries, Result};

pub(super) const UNSETTLED: &str = "index/unsettled/";

const PAGE: usize = 50;
/// How many actions one search looks at. Past that, it says where to go on.
const MAX_CANDIDATES: usize = 500;
/// Of a call's values, this many of the outermost are found, if they are short.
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
    /// Only those that may have taken effect, and wait for somebody to find out.
    pub is_unsettled: bool,
    pub before: Option<ActionId>,
}

/// An action in a list.
#[derive(Debug)]
pub struct Row {
    /// Without its call and its result.
    pub summary: Summary,
    /// The start of its arguments' JSON, unless they are erased.
    pub preview: Option<String>,
}

/// Some actions, newest first.
#[derive(Debug)]
pub struct Found {
    /// The actions.
    pub rows: Vec<Row>,
    /// If there may be more, the [`Search::before`] that gives them.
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
    /// The keys of the next actions in the narrowest list that has all that match.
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
            return Ok(Vec::from_iter(view.has(&key)?.then_some(key)));
        }
        let is_rare = self.state.is_some_and(|state| state != State::Returned);
        let prefix = match self
            .word
            .as_ref()
            .or(self.tool.as_ref().filter(|_| !is_rare))
        {
            Some(word) => term(tagger, word),
            None if self.is_unsettled => UNSETTLED.to_owned(),
            None => return action_keys(view, self.state, self.agent.as_deref(), before, PAGE + 1),
        };
        let after = before.map(|id| row_key(&prefix, id)).unwrap_or_default();
        Ok(view
            .under_after::<ActionId>(&prefix, &after, PAGE + 1)?
            .into_iter()
            .map(action_key)
            .collect())
    }

    /// An erased action is not found by what it no longer says.
    fn matches(&self, record: &ActionRecord) -> bool {
        let action = record.action();
        let readable = [
            &action.subject().tool,
            action.agent(),
            &record.id().to_string(),
        ]
        .map(fold);
        self.word
            .as_ref()
            .is_none_or(|word| !action.is_erased() || readable.contains(&fold(word)))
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
    pub(super) fn add_terms(&mut self, record: &ActionRecord, call: Option<&Call>) -> Result<()> {
        let action = record.action();
        let mut words = BTreeSet::from([action.subject().tool.clone(), action.agent().to_owned()]);
        if let Some(call) = call {
            words.extend(
                [
                    Some(&call.session),
                    call.run.as_ref(),
                    call.end_user.as_ref(),
                ]
                .into_iter()
                .flatten()
                .cloned(),
            );
            words.extend(values(call));
        }
        words.iter().try_for_each(|word| {
            self.put(row_key(&term(self.tagger, word), record.id()), record.id())
        })
    }
}

fn values(call: &Call) -> Vec<String> {
    let (mut level, mut words) = (
        Vec::from_iter(call.arguments.iter().map(|(_, value)| value)),
        Vec::new(),
    );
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

fn fold(word: &str) -> String {
    word.trim().to_lowercase()
}

fn term(tagger: &Tagger, word: &str) -> String {
    format!(
        "index/term/{:.24}/",
        tagger.tag("term", &[fold(word).as_bytes()])
    )
}

pub(super) fn row_key(prefix: &str, id: &ActionId) -> String {
    format!(
        "{prefix}{}",
        descending(id.to_string().trim_start_matches("act_"))
    )
}
