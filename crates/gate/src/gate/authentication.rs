//! Finds the holder of a key.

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
        let key = self
            .ledger
            .read(&secret.workspace, move |view| view.get::<Key>(&record))
            .await?;
        let key = key
            .filter(|key| key.hash == hash)
            .ok_or(GateError::Unauthenticated)?;
        let caller = Caller::new(secret.workspace, key);
        let mut known = self.callers.lock();
        if known.len() >= MAX_KEYS {
            known.clear();
        }
        known.insert(hash, caller.clone());
        Ok(caller)
    }
}
