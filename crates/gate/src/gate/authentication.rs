//! Finds the holder of a key, and forgets one whose key is revoked.

use std::collections::HashMap;

use wardkey_ledger::{Priority, Requester, Wanted};

use crate::identity::keys::MAX_KEYS;
use crate::{Caller, Gate, GateError, Key, Result, Secret, record_keys};

impl Gate {
    /// Finds the holder of a key.
    pub async fn authenticate(&self, secret: &str) -> Result<Caller> {
        let secret = Secret::parse(secret).ok_or(GateError::Unauthenticated)?;
        let hash = secret.hash();
        if let Some(caller) = self.callers.lock().get(&hash) {
            return Ok(caller.clone());
        }
        let record = record_keys::key(&secret.id());
        // Whoever sends made-up keys uses up only this share.
        let stranger = Requester::new(secret.workspace.clone(), "unknown").with(Priority::Reserved);
        let key = self
            .ledger
            .read(stranger, move |view| view.get::<Key>(&record))
            .await?;
        let key = key
            .filter(|key| key.hash == hash)
            .ok_or(GateError::Unauthenticated)?;
        let caller = Caller::new(secret.workspace, key);
        let mut known = self.callers.lock();
        if known.len() >= MAX_KEYS {
            known.retain(|_, caller| caller.is_active());
        }
        Ok(known.entry(hash).or_insert(caller).clone())
    }

    /// Ends the requests of keys that another node has revoked. Call it from time to time.
    pub async fn notice_revocations(&self) -> Result<()> {
        let mut active = HashMap::<_, Vec<_>>::new();
        for caller in self
            .callers
            .lock()
            .values()
            .filter(|caller| caller.is_active())
        {
            active
                .entry(caller.workspace().clone())
                .or_default()
                .push(caller.clone());
        }
        for (workspace, callers) in active {
            let read = self.ledger.read(&workspace, move |view| {
                let records = callers
                    .iter()
                    .map(|caller| record_keys::key(&caller.key().id));
                view.prefetch(|| Wanted::records(records))?;
                let is_revoked = |caller: &Caller| {
                    matches!(caller.confirm(view), Err(GateError::Unauthenticated))
                };
                Ok::<_, GateError>(Vec::from_iter(callers.into_iter().filter(is_revoked)))
            });
            for caller in read.await? {
                self.forget_revoked(caller.key());
            }
        }
        Ok(())
    }

    /// Ends the requests of a key that is revoked, and forgets its holder.
    pub(crate) fn forget_revoked(&self, key: &Key) {
        if let Some(caller) = self.callers.lock().remove(&key.hash) {
            caller.mark_revoked();
        }
    }
}
