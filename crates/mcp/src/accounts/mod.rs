//! The accounts with which Wardkey calls a server that takes OAuth: the server's own, and each end
//! user's. They are kept in the ledger, so that all nodes share them.
//!
//! `authorizer` talks to the server's authorization server, and `bearer` keeps an account's token fresh.

mod authorizer;
mod bearer;

use serde::{Deserialize, Serialize};
use wardkey_evidence::{Hash, Timestamp};
use wardkey_gate::{Credential, CredentialSlot, Gate};
use wardkey_ledger::Workspace;
use wardkey_oauth::Tokens;

pub(crate) use authorizer::Authorizer;
pub(crate) use bearer::Bearer;

/// An account whose tokens have not been renewed for this long is forgotten.
const KEPT_DAYS: u32 = 400;
/// A token is renewed when a tenth of its life is left, and no sooner than this before its end.
const MAX_MARGIN_SECONDS: u32 = 60;
/// After a renewal has failed, a token that still works is used for this long before another try.
const RETRY_SECONDS: u32 = 15;

/// Whose an account is. A token never follows a server's name to another address.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Holder {
    pub(crate) server: String,
    /// A hash of the server's URL.
    pub(crate) address: Hash,
    /// Absent: the account is the server's own.
    pub(crate) user: Option<User>,
}

/// An end user, and the one agent that may use their account.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct User {
    /// The agent's name.
    pub agent: String,
    /// The end user's name.
    pub name: String,
    /// Whether a token named them. A request that only states the name has another account.
    pub is_verified: bool,
}

impl Holder {
    pub(crate) fn slot(&self, gate: &Gate, workspace: &Workspace) -> CredentialSlot {
        let (agent, user) = self
            .user
            .as_ref()
            .map(|user| (user.agent.as_str(), user.name.as_str()))
            .unzip();
        let names = [
            "account",
            &self.server,
            &self.address.to_string(),
            agent.unwrap_or_default(),
            if self.user.as_ref().is_some_and(|user| user.is_verified) {
                "verified"
            } else {
                ""
            },
        ];
        gate.for_server().credential_slot(workspace, &names, user)
    }
}

/// What is stored of an account.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Account {
    pub(crate) holder: Holder,
    pub(crate) grant: Option<Grant>,
    /// The secret of the link that connects the account, with its end.
    pub(crate) link: Option<(Hash, Timestamp)>,
    /// The id of the renewal that is under way on some node, with the time at which another may take over.
    pub(crate) renewal: Option<(Hash, Timestamp)>,
}

impl Account {
    pub(crate) fn new(holder: Holder) -> Self {
        Self {
            holder,
            grant: None,
            link: None,
            renewal: None,
        }
    }
}

impl Credential for Account {
    fn kept_days(&self) -> u32 {
        if self.grant.is_some() { KEPT_DAYS } else { 1 }
    }
}

/// An account's tokens.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Grant {
    /// The authorization server that gave them. They are sent to no other.
    pub(crate) issuer: String,
    pub(crate) access_token: String,
    pub(crate) refresh_token: Option<String>,
    pub(crate) connected_at: Timestamp,
    renew_at: Option<Timestamp>,
    expires_at: Option<Timestamp>,
}

impl Grant {
    /// The grant of `tokens`, which may have renewed `earlier`.
    pub(crate) fn new(
        issuer: String,
        tokens: Tokens,
        earlier: Option<Self>,
        now: Timestamp,
    ) -> Self {
        let seconds = tokens
            .expires_in
            .map(|life| u32::try_from(life.as_secs()).unwrap_or(u32::MAX));
        Self {
            issuer,
            access_token: tokens.access_token,
            connected_at: earlier.as_ref().map_or(now, |earlier| earlier.connected_at),
            refresh_token: tokens
                .refresh_token
                .or(earlier.and_then(|earlier| earlier.refresh_token)),
            renew_at: seconds
                .map(|seconds| now.plus_seconds(seconds - (seconds / 10).min(MAX_MARGIN_SECONDS))),
            expires_at: seconds.map(|seconds| now.plus_seconds(seconds)),
        }
    }

    /// This grant after a renewal has failed, unless its access token has expired.
    fn postpone_renewal(self, now: Timestamp) -> Option<Self> {
        let end = self.expires_at.filter(|end| now < *end)?;
        Some(Self {
            renew_at: Some(end.min(now.plus_seconds(RETRY_SECONDS))),
            ..self
        })
    }
}
