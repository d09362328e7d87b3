//! What stays readable of a person's consent, and what a reviewer's passkey signs.

use std::fmt;

use serde::{Deserialize, Serialize};
use wardkey_evidence::json::JsonError;
use wardkey_evidence::passkey::{Assertion, Ceremony, Passkey};
use wardkey_evidence::{Hash, Json, Timestamp};

use super::{CompanyIdentity, Judgement};
use crate::{Call, CallDigest};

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
    /// For how long the approval also vouches for the call's targets. Absent: it does not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remember: Option<Remember>,
    /// The signature, if the reviewer's passkey signed the approval.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signed: Option<Box<Signed>>,
    /// Who the reviewer is to the company's provider, if they signed in there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<Box<CompanyIdentity>>,
}

/// For how long an approval vouches for its call's targets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Remember {
    /// For the rest of the session.
    Session,
    /// For this many seconds, in a session that never ends.
    Seconds(u32),
}

impl Remember {
    /// What "for the rest of the session" means for `call`.
    pub fn for_session_of(call: &Call) -> Self {
        call.window_seconds.map_or(Self::Session, Self::Seconds)
    }
}

impl fmt::Display for Remember {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Session => f.write_str("for the rest of the session"),
            Self::Seconds(seconds) if *seconds > 60 && seconds % 60 == 0 => {
                write!(f, "for {} minutes", seconds / 60)
            }
            Self::Seconds(seconds) => write!(f, "for {seconds} s"),
        }
    }
}

/// What an end user said of a call that the policy put to them. The event's actor is the agent,
/// whose key brought the answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EndUserAnswer {
    /// The call that the end user was shown.
    pub digest: CallDigest,
    /// Whether they approved it.
    pub approved: bool,
    /// Who says that they did.
    pub asked_by: Asker,
    /// As in [`Approval::remember`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remember: Option<Remember>,
}

crate::worded! {
    /// Who put a question to an end user, and reports the answer.
    Asker {
        /// The program that runs the agent, through the action API.
        Host = "host",
        /// An MCP client, which the server sent an elicitation.
        McpClient = "mcp_client",
    }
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
    pub remember: Option<Remember>,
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
            remember,
        } = self;
        let remember = match remember {
            None => String::new(),
            Some(Remember::Session) => "\nremember session".to_owned(),
            Some(Remember::Seconds(seconds)) => format!("\nremember {seconds}"),
        };
        Hash::of(format!(
            "wardkey approval 1\n{action}\n{digest}\n{session}\n{verdict}\n{uses}{remember}"
        ))
    }
}

impl Judgement {
    /// The hash of the judgement's record, in canonical JSON.
    pub fn hash(&self) -> Result<Hash, JsonError> {
        Ok(Hash::of(Json::encode(self)?.canonical()))
    }
}
