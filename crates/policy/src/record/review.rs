//! What stays readable of a reviewer's consent, and what their passkey signs.

use serde::{Deserialize, Serialize};
use wardkey_evidence::json::JsonError;
use wardkey_evidence::passkey::{Assertion, Ceremony, Passkey};
use wardkey_evidence::{Hash, Json, Timestamp};

use super::Judgement;
use crate::CallDigest;

/// A reviewer's consent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Approval {
    /// The call that the reviewer saw.
    pub digest: CallDigest,
    /// The agent and session that the approval is for, as in [`super::Subject::session`].
    pub session: Hash,
    /// How many identical calls the approval covers, this one included.
    pub uses: u32,
    /// When the approval lapses.
    pub expires_at: Timestamp,
    /// The signature, if the reviewer's passkey signed the approval.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signed: Option<Box<Signed>>,
}

/// A passkey's signature of an approval.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signed {
    /// The position of the `passkey_enrolled` event in the chain.
    pub enrolment: u64,
    /// The [`Judgement::hash`] of the verdict that was approved.
    pub verdict: Hash,
    /// The passkey's assertion over [`Consent::challenge`].
    pub assertion: Assertion,
}

/// A further use of an approval.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reuse {
    /// The position of the `human_approved` event in the chain.
    pub seq: u64,
    /// What the `human_approved` event says.
    pub approval: Approval,
    /// Which use this is, from 2.
    pub number: u32,
}

/// A person's passkey, as it was made. The event's actor is their account.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Enrolment {
    /// The passkey's public half.
    pub passkey: Passkey,
    /// The ceremony that made the passkey, over [`Self::challenge`].
    pub ceremony: Ceremony,
}

impl Enrolment {
    /// The challenge for enrolling a passkey for the account with this key id.
    pub fn challenge(account: &str) -> Hash {
        Hash::of(format!("wardkey enrolment 1\n{account}"))
    }
}

/// All that a passkey's approval is bound to. An action is approved once by one person, so its id
/// is the nonce.
#[derive(Clone, Copy, Debug)]
#[expect(
    missing_docs,
    reason = "they are those of the action, the approval and its signature"
)]
pub struct Consent<'a> {
    pub action: &'a str,
    pub digest: CallDigest,
    pub session: Hash,
    pub verdict: Hash,
    pub uses: u32,
}

impl Consent<'_> {
    /// What the passkey signs.
    pub fn challenge(self) -> Hash {
        let Self {
            action,
            digest,
            session,
            verdict,
            uses,
        } = self;
        Hash::of(format!(
            "wardkey approval 1\n{action}\n{digest}\n{session}\n{verdict}\n{uses}"
        ))
    }
}

impl Judgement {
    /// The hash of the judgement's record, in canonical JSON.
    pub fn hash(&self) -> Result<Hash, JsonError> {
        Ok(Hash::of(Json::encode(self)?.canonical()))
    }
}
