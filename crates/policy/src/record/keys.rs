//! What the record says of a key, and of who holds it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use wardkey_evidence::Timestamp;

use crate::Role;

/// A key, as it was made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewKey {
    /// The key's id.
    pub id: String,
    /// The name of the key's holder.
    pub name: String,
    /// The key's role.
    pub role: Role,
    /// The only agents that the key may see and act on. Absent: all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agents: Option<BTreeSet<String>>,
    /// When the key stops working.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
    /// Present if no secret opens the key, but only the company's provider.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<CompanyIdentity>,
}

impl NewKey {
    pub(super) fn predates_format_6(&self) -> bool {
        self.role != Role::Deployer
            && self.agents.is_none()
            && self.expires_at.is_none()
            && self.identity.is_none()
    }
}

/// A person or a client, as the company's identity provider knows them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CompanyIdentity {
    /// The provider.
    pub issuer: String,
    /// The provider's id for the person or the client.
    pub subject: String,
    /// The person's groups at the provider. An event has only those that it rests on.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub groups: BTreeSet<String>,
}

impl CompanyIdentity {
    /// The same identity, with only the groups that `is_kept` accepts.
    #[must_use]
    pub fn with_groups(&self, is_kept: impl Fn(&str) -> bool) -> Self {
        let mut identity = self.clone();
        identity.groups.retain(|group| is_kept(group));
        identity
    }
}
