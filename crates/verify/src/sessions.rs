//! Rebuilds each session's labels, and checks what verdicts say of them.

use std::io;

use wardkey_evidence::Hash;
use wardkey_policy::action::Action;
use wardkey_policy::provenance::{Basis, Origin};
use wardkey_policy::record::Status;
use wardkey_policy::{Label, LabelSet, Labels, Policy, Source};

use crate::SpillStore;
use crate::action_replay::ActionReplay;
use crate::table::Table;

pub(crate) struct Sessions<'a> {
    /// The labels of each session. A session that never had a label may be absent.
    labels: Table<'a, LabelSet>,
    /// The session of each input, by its id.
    inputs: Table<'a, Hash>,
    /// The sessions in which a tool that others require has returned, with that tool.
    returned: Table<'a, ()>,
}

impl<'a> Sessions<'a> {
    pub(crate) fn new(spill_store: Option<&'a dyn SpillStore>) -> Self {
        Self {
            labels: Table::new('l', spill_store),
            inputs: Table::new('i', spill_store),
            returned: Table::new('r', spill_store),
        }
    }

    pub(crate) fn mark(&mut self, session: &Hash, marks: &LabelSet) -> io::Result<()> {
        if marks.is_empty() {
            return Ok(());
        }
        let key = session.to_string();
        let current = self.labels.take_for_update(&key)?.unwrap_or_default();
        self.labels.put(key, &current | marks)
    }

    pub(crate) fn clear(&mut self, session: &Hash) -> io::Result<()> {
        self.labels.put(session.to_string(), LabelSet::new())
    }

    pub(crate) fn add_input(&mut self, id: String, session: Hash) -> io::Result<()> {
        self.inputs.put(id, session)
    }

    pub(crate) fn add_return(&mut self, session: &Hash, tool: &str) -> io::Result<()> {
        self.returned.put(format!("{session}{tool}"), ())
    }

    /// Whether one of `tools` has not returned in the session.
    pub(crate) fn awaits(&self, session: &Hash, tools: &[String]) -> io::Result<bool> {
        for tool in tools {
            if self.returned.get(&format!("{session}{tool}"))?.is_none() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether `labels` are exactly the session's labels now.
    pub(crate) fn has_labels(&self, session: &Hash, labels: &Labels) -> io::Result<bool> {
        Ok(labels.keys().eq(self
            .labels
            .get(&session.to_string())?
            .unwrap_or_default()
            .iter()))
    }

    /// Whether the source that `origin` cites for a value belongs to the session, and is of a kind
    /// that can vouch for a value.
    pub(crate) fn confirms_origin(
        &self,
        session: &Hash,
        origin: &Origin,
        policy: Option<&Policy>,
        replays: &Table<'_, ActionReplay>,
    ) -> io::Result<bool> {
        let is_trusted = |tool: &str| {
            policy.is_none_or(|policy| !policy.result_labels(tool).contains(&Label::Untrusted))
        };
        let vouches = |action: &Action| {
            let subject = action.subject();
            subject.session == *session
                && is_trusted(&subject.tool)
                && action.status() == Some(Status::Returned)
        };
        Ok(match (origin.basis, &origin.source) {
            (Basis::Unknown | Basis::Untrusted, _) | (Basis::AddressBook, None) => true,
            (Basis::User, Some(Source::Input { id })) => {
                self.inputs.get(id)?.as_deref() == Some(session)
            }
            (Basis::User, Some(Source::History { tool })) => tool.is_none(),
            (Basis::Result, Some(Source::History { tool })) => {
                tool.as_deref().is_none_or(is_trusted)
            }
            (Basis::Result, Some(Source::Action { id, .. })) => replays
                .get(id)?
                .as_deref()
                .and_then(ActionReplay::action)
                .is_some_and(vouches),
            _ => false,
        })
    }
}
