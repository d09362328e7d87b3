//! Lets a person clear the labels of a session or a store.

use wardkey_policy::record::Notice;
use wardkey_policy::{LabelSet, Permission};

use crate::notices::{announce, remark};
use crate::sessions::session::Session;
use crate::sessions::{stores, tags};
use crate::{Caller, GateError, Labelled, PeopleOperations, Result, limits, record_keys};

impl PeopleOperations<'_> {
    /// Removes all labels from a session or a store, and gives those that it had.
    pub async fn clear_labels(
        self,
        caller: &Caller,
        what: Labelled,
        reason: String,
    ) -> Result<LabelSet> {
        limits::reason(&reason)?;
        let tagger = self.gate.tagger(caller);
        self.gate
            .write(caller, Permission::Review, move |tx, caller| {
                let (of, cleared) = match what {
                    Labelled::Session { agent, .. } if agent == caller.name() => {
                        return Err(GateError::SelfReview);
                    }
                    Labelled::Session { agent, .. } if !caller.sees_agent(&agent) => {
                        return Err(GateError::Limited(Permission::Review));
                    }
                    Labelled::Store(_) if caller.key().agents.is_some() => {
                        return Err(GateError::Limited(Permission::Review));
                    }
                    Labelled::Session { agent, session } => {
                        let tag = tags::session_of(&tagger, &agent, &session);
                        let mut session = Session::load(tx, &tag)?;
                        let cleared =
                            LabelSet::from_iter(std::mem::take(&mut session.labels).into_keys());
                        session.save(tx, &tag)?;
                        (tag, cleared)
                    }
                    Labelled::Store(name) => {
                        let tag = stores::tag(&tagger, &name);
                        let cleared = stores::marks(tx, &tag)?;
                        tx.remove(record_keys::store(&tag));
                        (tag, cleared)
                    }
                };
                // A mistyped name must not look like a clearing that worked.
                if cleared.is_empty() {
                    return Err(GateError::NotFound(
                        "nothing of that name has labels; check the agent, session or store",
                    ));
                }
                announce(
                    tx,
                    Notice::LabelsCleared { of },
                    caller.actor(),
                    Some(remark(reason)?),
                )?;
                Ok(cleared)
            })
            .await
    }
}
