//! The agent as which a reviewer tries a pipeline.

use wardkey_evidence::event::Actor;
use wardkey_policy::{Permission, Role};

use crate::identity::keys::enrol;
use crate::{Caller, Key, PeopleOperations, Result, record_keys};

const PLAYGROUND: &str = "console playground";

impl PeopleOperations<'_> {
    /// The agent as which a reviewer tries a pipeline. Nobody has its secret. What it asks of a
    /// model is budgeted and recorded like any agent's.
    pub async fn playground(self, caller: &Caller) -> Result<Caller> {
        self.gate
            .write(caller, Permission::TryPipelines, |tx, _| {
                let known = match tx.get::<String>(record_keys::PLAYGROUND)? {
                    Some(id) => tx.get::<Key>(&record_keys::key(&id))?,
                    None => None,
                };
                let key = match known {
                    Some(key) => key,
                    None => enrol(
                        tx,
                        wardkey_ledger::random()?,
                        PLAYGROUND.to_owned(),
                        Role::Agent,
                        None,
                        Actor::server(),
                    )?,
                };
                tx.put(record_keys::PLAYGROUND.to_owned(), &key.id)?;
                Ok(Caller::new(tx.workspace().clone(), key))
            })
            .await
    }
}
