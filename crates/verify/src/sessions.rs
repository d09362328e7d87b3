//! Rebuilds each session's labels, and checks what verdicts say of them.

use std::io;

use wardkey_evidence::{Hash, Timestamp};
use wardkey_policy::action::Action;
use wardkey_policy::document::{Output, Tool};
use wardkey_policy::provenance::{Basis, Clearance, Origin};
use wardkey_policy::record::{PolicyId, Status};
use wardkey_policy::{LabelSet, Labels, Policy, Source};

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
    /// that can vouch for the value as the origin says.
    pub(crate) fn confirms_origin(
        &self,
        verdict: &CitingVerdict<'_>,
        origin: &Origin,
        replays: &Table<'_, ActionReplay>,
    ) -> io::Result<bool> {
        let cited = match &origin.source {
            Some(Source::Action { id, .. }) => replays.get(id)?,
            _ => None,
        };
        let cited = cited
            .as_deref()
            .and_then(ActionReplay::action)
            .filter(|action| action.subject().session == verdict.session);
        let has_returned = |action: &&Action| action.status() == Some(Status::Returned);
        if origin.clearance == Some(Clearance::Recipient) && origin.basis != Basis::Approved {
            return Ok(false);
        }
        Ok(match (origin.basis, &origin.source) {
            (Basis::Unknown | Basis::Untrusted, _) | (Basis::AddressBook, None) => true,
            (Basis::User | Basis::SystemPrompt, Some(Source::Input { id })) => {
                self.inputs.get(id)?.as_deref() == Some(&verdict.session)
            }
            (Basis::User, Some(Source::History { tool })) => tool.is_none(),
            (Basis::SystemPrompt, Some(Source::History { tool: None })) => verdict
                .policy
                .is_none_or(|policy| policy.document().trusts_system_prompt(verdict.agent)),
            (Basis::Site | Basis::Result | Basis::Owned, Some(Source::History { tool })) => tool
                .as_deref()
                .is_none_or(|tool| verdict.trusts(tool, origin)),
            (Basis::Site | Basis::Result | Basis::Owned, Some(Source::Action { .. })) => cited
                .filter(has_returned)
                .is_some_and(|action| verdict.trusts(&action.subject().tool, origin)),
            (Basis::Approved, _) => cited.is_some_and(|action| verdict.may_rest_on(action, origin)),
            _ => false,
        })
    }
}

/// The verdict whose origins are checked.
pub(crate) struct CitingVerdict<'a> {
    pub(crate) session: Hash,
    pub(crate) agent: &'a str,
    pub(crate) policy_id: PolicyId,
    /// Absent if the policy is not disclosed.
    pub(crate) policy: Option<&'a Policy>,
    /// Whether the key with this id is live.
    pub(crate) is_live: &'a dyn Fn(&str) -> bool,
    /// When the origins were found. Absent for a later verdict, which may keep those of the first.
    pub(crate) traced_at: Option<Timestamp>,
}

impl CitingVerdict<'_> {
    /// Whether a result of `tool` could give a value its `origin`.
    fn trusts(&self, tool: &str, origin: &Origin) -> bool {
        let Some(policy) = self.policy else {
            return true;
        };
        let undeclared = Tool::default();
        let tool = policy.tool(tool).unwrap_or(&undeclared);
        let is_trusted = match origin.basis {
            Basis::Site => tool.output == Output::Untrusted,
            Basis::Owned => tool.output == Output::EndUser,
            _ => tool.output == Output::Trusted || !tool.trusted_fields.is_empty(),
        };
        is_trusted && !(tool.private && origin.clearance.is_some())
    }

    /// Whether the approval of `earlier` was remembered, and could give a value its `origin`.
    fn may_rest_on(&self, earlier: &Action, origin: &Origin) -> bool {
        let mut keys = earlier
            .approvers()
            .iter()
            .filter_map(|approver| approver.key.as_deref());
        let terms = match self.traced_at {
            Some(_) if !keys.all(self.is_live) => None,
            Some(at) => earlier.remembered_at(at, self.policy_id),
            None => earlier
                .remembered()
                .filter(|terms| terms.policy == self.policy_id),
        };
        terms.is_some_and(|terms| terms.discloses || origin.clearance != Some(Clearance::Recipient))
    }
}
