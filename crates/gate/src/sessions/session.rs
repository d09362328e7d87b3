//! What is kept of a session: whose it is, its labels, and where to find what its model has read.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use wardkey_evidence::Hash;
use wardkey_ledger::{Transaction, View};
use wardkey_policy::record::{Channel, Notice};
use wardkey_policy::{Label, LabelSet, Labels, Policy, Source};

use crate::notices::announce;
use crate::{ActionId, Caller, Result, limits, record_keys};

/// How many of a session's latest inputs, and how many of its latest calls, can vouch for a value.
pub(crate) const LOOKBACK: usize = 256;

/// A session's record.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Session {
    /// A keyed hash of the first end user that a request named.
    pub(super) end_user: Option<Hash>,
    /// That user's tag across sessions. An erasure removes it, and formats before 6 lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) user: Option<Hash>,
    pub(crate) labels: Labels,
    /// The positions of the session's `input_received` events, the newest first.
    pub(crate) inputs: VecDeque<u64>,
    /// The positions of the session's claims, the newest first.
    pub(crate) calls: VecDeque<u64>,
    /// The actions that were held, the newest first.
    #[serde(default, skip_serializing_if = "VecDeque::is_empty")]
    pub(crate) held: VecDeque<ActionId>,
    /// The actions whose approvals were remembered, the newest first.
    #[serde(default, skip_serializing_if = "VecDeque::is_empty")]
    pub(crate) remembered: VecDeque<ActionId>,
    /// The latest write that was claimed. Each write's record names the write before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) last_write: Option<ActionId>,
    /// The position of the latest input in which the user said something new.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) last_words: Option<u64>,
}

impl Session {
    pub(crate) fn load(view: &View<'_>, tag: &Hash) -> Result<Self> {
        Ok(view.get(&record_keys::session(tag))?.unwrap_or_default())
    }

    pub(crate) fn save(&self, tx: &mut Transaction<'_>, tag: &Hash) -> Result<()> {
        Ok(tx.put(record_keys::session(tag), self)?)
    }

    /// Labels the session for a text that came from `source`. A label keeps its first source.
    pub(crate) fn mark(&mut self, marks: &LabelSet, source: &Source) {
        for label in marks {
            self.labels.entry(*label).or_insert_with(|| source.clone());
        }
    }

    /// Whether any of `marks` is not yet a label of the session.
    pub(crate) fn lacks(&self, marks: &LabelSet) -> bool {
        marks.iter().any(|label| !self.labels.contains_key(label))
    }
}

/// Puts `item` first in one of a session's lists, and keeps the latest [`LOOKBACK`].
pub(crate) fn note<T>(list: &mut VecDeque<T>, item: T) {
    list.push_front(item);
    list.truncate(LOOKBACK);
}

/// Labels a session for texts that the ledger does not have. An event is recorded only if the
/// session gains a label.
pub(crate) fn expose(
    tx: &mut Transaction<'_>,
    caller: &Caller,
    tag: &Hash,
    channel: Channel,
    texts: impl IntoIterator<Item = (LabelSet, Source)>,
) -> Result<()> {
    let mut session = Session::load(tx, tag)?;
    let known = LabelSet::from_iter(session.labels.keys().copied());
    for (marks, source) in texts {
        session.mark(&marks, &source);
    }
    let labels = LabelSet::from_iter(
        session
            .labels
            .keys()
            .copied()
            .filter(|label| !known.contains(label)),
    );
    if labels.is_empty() {
        return Ok(());
    }
    announce(
        tx,
        Notice::InputReceived {
            session: *tag,
            source: channel,
            labels,
        },
        caller.actor(),
        None,
    )?;
    session.save(tx, tag)
}

/// Labels a session for a conversation that holds results of `tools`, and as untrusted if the
/// policy does not trust the input of this agent's user.
pub(crate) fn expose_to_history(
    tx: &mut Transaction<'_>,
    caller: &Caller,
    policy: &Policy,
    tag: &Hash,
    tools: &[String],
) -> Result<()> {
    let mut texts = Vec::from_iter(
        tools
            .iter()
            .map(|tool| (policy.result_labels(tool), in_history(tool))),
    );
    if !policy.document().trusts_input(caller.name()) {
        texts.push((
            LabelSet::from([Label::Untrusted]),
            Source::History { tool: None },
        ));
    }
    if texts.is_empty() {
        Ok(())
    } else {
        expose(tx, caller, tag, Channel::History, texts)
    }
}

/// The source for a result of `tool` in a conversation's history. A source can never be erased, so
/// it names `tool` only if that is a valid name.
pub(crate) fn in_history(tool: &str) -> Source {
    Source::History {
        tool: limits::name("tool", tool).is_ok().then(|| tool.to_owned()),
    }
}
