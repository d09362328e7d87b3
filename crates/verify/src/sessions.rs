//! Rebuilds each session's labels, and checks what verdicts say of them.

use std::collections::HashMap;

use wardkey_evidence::Hash;
use wardkey_policy::action::Action;
use wardkey_policy::provenance::{Basis, Origin};
use wardkey_policy::record::Status;
use wardkey_policy::{Label, Labels, Marks, Policy, Source};

#[derive(Default)]
pub(crate) struct Sessions {
    /// Only those that have any.
    labels: HashMap<Hash, Marks>,
    /// The session of each input, by its id.
    inputs: HashMap<String, Hash>,
}

impl Sessions {
    pub(crate) fn mark(&mut self, session: Hash, marks: &Marks) {
        if !marks.is_empty() {
            self.labels.entry(session).or_default().extend(marks);
        }
    }

    pub(crate) fn clear(&mut self, session: &Hash) {
        self.labels.remove(session);
    }

    pub(crate) fn add_input(&mut self, id: String, session: Hash) {
        self.inputs.insert(id, session);
    }

    /// Whether these are the session's labels now.
    pub(crate) fn has(&self, session: &Hash, labels: &Labels) -> bool {
        labels.keys().eq(self.labels.get(session).into_iter().flatten())
    }

    /// Whether what is said to vouch for a value is the session's, and of a kind that can.
    pub(crate) fn bears_out<'a>(
        &self,
        session: &Hash,
        origin: &Origin,
        policy: Option<&Policy>,
        action: impl Fn(&str) -> Option<&'a Action>,
    ) -> bool {
        let is_trusted =
            |tool: &str| policy.is_none_or(|policy| !policy.marks(tool).contains(&Label::Untrusted));
        match (origin.basis, &origin.source) {
            (Basis::Unknown | Basis::Untrusted, _) | (Basis::AddressBook, None) => true,
            (Basis::User, Some(Source::Input { id })) => self.inputs.get(id) == Some(session),
            (Basis::User, Some(Source::History { tool })) => tool.is_none(),
            (Basis::Result, Some(Source::History { tool })) => tool.as_deref().is_none_or(is_trusted),
            (Basis::Result, Some(Source::Action { id, .. })) => action(id).is_some_and(|action| {
                let subject = action.subject();
                subject.session == *session
                    && is_trusted(&subject.tool)
                    && action.status() == Some(Status::Returned)
            }),
            _ => false,
        }
    }
}
