//! A provider runs its own tool each time that it is sent the client's approval. So the gate lets each
//! such approval out once.

use wardkey_policy::Permission;

use crate::{AgentOperations, Caller, Result, record_keys};

impl AgentOperations<'_> {
    /// Notes on disk that the approvals with these ids are about to be sent, and gives the ids of
    /// those that have not been sent before.
    pub async fn spend_approvals(self, caller: &Caller, ids: Vec<String>) -> Result<Vec<String>> {
        let keys = self.approval_keys(caller, &ids);
        self.gate
            .write(caller, Permission::Act, move |tx, _| {
                let mut unsent = Vec::new();
                for (id, key) in ids.into_iter().zip(keys) {
                    if !tx.has(&key)? {
                        tx.put(key, &true)?;
                        unsent.push(id);
                    }
                }
                Ok(unsent)
            })
            .await
    }

    /// Gives back approvals that the provider surely did not act on.
    pub async fn restore_approvals(self, caller: &Caller, ids: &[String]) -> Result<()> {
        let keys = self.approval_keys(caller, ids);
        self.gate
            .write(caller, Permission::Act, move |tx, _| {
                keys.into_iter().for_each(|key| tx.remove(key));
                Ok(())
            })
            .await
    }

    fn approval_keys(self, caller: &Caller, ids: &[String]) -> Vec<String> {
        let tagger = self.gate.tagger(caller);
        let key = |id: &String| {
            record_keys::sent_approval(
                &tagger.tag("sent", &[caller.name().as_bytes(), id.as_bytes()]),
            )
        };
        ids.iter().map(key).collect()
    }
}
