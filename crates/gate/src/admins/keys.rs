//! Making, listing and revoking keys.

use wardkey_evidence::event::Actor;
use wardkey_ledger::{Wanted, Workspace};
use wardkey_policy::{Permission, Role};

use crate::identity::keys::{MAX_KEYS, enrol, revoke};
use crate::{AdminOperations, Caller, GateError, Key, Result, Rights, Secret, limits, record_keys};

impl AdminOperations<'_> {
    /// Enrols the operator's admin key, unless it has been enrolled before: a revoked key stays
    /// revoked.
    pub async fn enrol_operator(self, secret: Secret) -> Result<()> {
        self.gate
            .ledger
            .write(&Workspace::default(), move |tx| {
                let marker = record_keys::operator(&secret.id());
                if !tx.has(&marker)? {
                    tx.put(marker, &true)?;
                    enrol(
                        tx,
                        secret.hash(),
                        "admin".to_owned(),
                        Role::Admin,
                        None,
                        Actor::server(),
                    )?;
                }
                Ok(())
            })
            .await
    }

    /// Makes a key for the caller's workspace. Its secret is not kept.
    pub async fn create_key(
        self,
        caller: &Caller,
        name: String,
        rights: impl Into<Rights>,
    ) -> Result<(Key, Secret)> {
        let rights = rights.into();
        rights.check()?;
        limits::name("name", &name)?;
        let secret = Secret::generate(caller.workspace().clone())?;
        self.gate
            .write(caller, Permission::Administer, move |tx, caller| {
                let key = enrol(tx, secret.hash(), name, rights, None, caller.actor())?;
                Ok((key, secret))
            })
            .await
    }

    /// Revokes a key, and ends the invitations for its name. The chain keeps its history.
    pub async fn revoke_key(self, caller: &Caller, id: String) -> Result<Key> {
        let write = self
            .gate
            .write(caller, Permission::Administer, move |tx, caller| {
                if id == caller.key().id {
                    return Err(GateError::Conflict(
                        "a key may not revoke itself, lest no admin be left; use another admin key"
                            .to_owned(),
                    ));
                }
                let key = tx.get::<Key>(&record_keys::key(&id))?;
                let key = key.ok_or(GateError::NotFound(
                    "there is no such live key; `wardkey key list` shows their ids",
                ))?;
                let seq = revoke(tx, id, caller.actor())?;
                if key.role != Role::Agent {
                    tx.put(record_keys::revoked(&key.name), &seq)?;
                }
                Ok(key)
            });
        let key = write.await?;
        self.gate.forget_revoked(&key);
        Ok(key)
    }

    /// The workspace's live keys, oldest first.
    pub async fn keys(self, caller: &Caller) -> Result<Vec<Key>> {
        caller.require(Permission::Audit)?;
        // The list must still be readable when nothing can be written.
        let _ = self.gate.record_uses().await;
        let read = self.gate.read(caller, Permission::Audit, |view, _| {
            let mut keys: Vec<Key> = view.under(record_keys::KEYS, MAX_KEYS)?;
            view.prefetch(|| {
                Wanted::records(keys.iter().map(|key| record_keys::key_use(&key.id)))
            })?;
            for key in &mut keys {
                key.last_used_at = view.get(&record_keys::key_use(&key.id))?;
            }
            Ok(keys)
        });
        let mut keys = read.await?;
        keys.sort_by_key(|key| key.created_at);
        Ok(keys)
    }
}
