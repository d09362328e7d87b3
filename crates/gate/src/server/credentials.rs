//! Credentials for tools. Each is encrypted, and one that belongs to an end user is erased with them.

use serde::Serialize;
use serde::de::DeserializeOwned;
use wardkey_evidence::{Hash, Timestamp};
use wardkey_ledger::{Wanted, Workspace};

use crate::sessions::{tags, values};
use crate::{GateError, Result, ServerOperations, record_keys};

/// How many of one holder's credentials are listed.
const MAX_LISTED: usize = 10_000;

/// What can be stored as a credential.
pub trait Credential: Clone + PartialEq + Serialize + DeserializeOwned + Send + 'static {
    /// For how many days after its last change it is kept.
    fn kept_days(&self) -> u32;
}

/// Where one credential is stored.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct CredentialSlot {
    /// The workspace that holds it.
    pub workspace: Workspace,
    /// A keyed hash of its names.
    pub tag: Hash,
    /// The tag of its end user, or of the server.
    holder: Hash,
}

impl ServerOperations<'_> {
    /// The slot of the credential with these names. With no end user it is the server's own.
    pub fn credential_slot(
        self,
        workspace: &Workspace,
        names: &[&str],
        end_user: Option<&str>,
    ) -> CredentialSlot {
        let holder = self.holder(workspace, end_user);
        let parts = Vec::from_iter(
            names
                .iter()
                .map(|name| name.as_bytes())
                .chain([&holder.as_bytes()[..]]),
        );
        let tag = self.gate.ledger.tagger(workspace).tag("credential", &parts);
        CredentialSlot {
            workspace: workspace.clone(),
            tag,
            holder,
        }
    }

    /// The credential with this tag, and the ledger's time.
    pub async fn credential<T: Credential>(
        self,
        workspace: &Workspace,
        tag: &Hash,
    ) -> Result<(Option<T>, Timestamp)> {
        let record = record_keys::session_value(tag);
        let read = self.gate.ledger.read(workspace, move |view| {
            // A stranger's tag may name a value of another kind.
            let text = values::get(view, &record)?.unwrap_or_default();
            Ok((serde_json::from_str(&text).ok(), view.now()))
        });
        read.await
    }

    /// The credentials of this kind that an end user has, or else the server.
    pub async fn credentials<T: Credential>(
        self,
        workspace: &Workspace,
        end_user: Option<&str>,
    ) -> Result<Vec<T>> {
        let holder = self.holder(workspace, end_user);
        let read = self.gate.ledger.read(workspace, move |view| {
            let records = values::list(view, &holder, MAX_LISTED)?;
            view.prefetch(|| Wanted::records(records.clone()))?;
            let mut credentials = Vec::new();
            for record in records {
                let text = values::get(view, &record)?.unwrap_or_default();
                credentials.extend(serde_json::from_str::<T>(&text).ok());
            }
            Ok(credentials)
        });
        read.await
    }

    /// Changes, makes or removes a credential under the workspace's lock, which all nodes share.
    pub async fn change_credential<T: Credential, R: Send + 'static>(
        self,
        slot: &CredentialSlot,
        change: impl FnOnce(&mut Option<T>, Timestamp) -> R + Send + 'static,
    ) -> Result<R> {
        let (record, holder) = (record_keys::session_value(&slot.tag), slot.holder);
        let write = self.gate.ledger.write(&slot.workspace, move |tx| {
            let before = values::get_json::<T>(tx, &record)?;
            let mut after = before.clone();
            let outcome = change(&mut after, tx.now());
            match after {
                same if same == before => {}
                Some(credential) => {
                    let text = serde_json::to_string(&credential).map_err(GateError::damaged)?;
                    values::put(tx, record, &holder, credential.kept_days(), &text)?;
                }
                None => tx.erase_record(record),
            }
            Ok(outcome)
        });
        write.await
    }

    fn holder(self, workspace: &Workspace, end_user: Option<&str>) -> Hash {
        let tagger = self.gate.ledger.tagger(workspace);
        match end_user {
            Some(name) => tags::user(&tagger, name),
            None => tagger.tag("server credentials", &[]),
        }
    }
}
