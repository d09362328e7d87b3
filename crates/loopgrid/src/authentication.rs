//! Finds who holds a secret, which may be of one of the door's keys or one of the gate's.

use wardkey_gate::GateError;

use crate::access::{Access, unknown_key};
use crate::admin::keys;
use crate::key::{self, Key};
use crate::{Door, Result};

impl Door {
    pub(crate) async fn authenticate(&self, secret: &str) -> Result<Access> {
        if secret.starts_with(key::PREFIX) {
            let (workspace, key) = keys::find(&self.ledger, secret)
                .await?
                .ok_or_else(unknown_key)?;
            let Key {
                id, name, scopes, ..
            } = key;
            return Ok(Access::Key {
                workspace,
                id,
                name,
                scopes,
            });
        }
        let confirmed = async {
            let caller = self.gate.authenticate(secret).await?;
            self.gate.confirm(&caller).await?;
            Ok::<_, GateError>(caller)
        };
        match confirmed.await {
            Err(GateError::Unauthenticated) => Err(unknown_key()),
            other => Ok(Access::Caller(other?)),
        }
    }
}
