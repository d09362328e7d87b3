//! The private payloads, which are encrypted and can be erased.

use serde::{Deserialize, Serialize};
use wardkey_evidence::{Hash, Json, json};

use crate::{Call, Totals};

/// The private payload of [`super::Step::DecisionCreated`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Proposal {
    /// The call.
    pub call: Call,
    /// The salt of the call's digest.
    pub digest_salt: Hash,
}

/// A private payload that gives a reason.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Remark {
    /// The reason.
    pub reason: String,
    /// What a reviewer wants the agent to be told. The reason is never shown to a model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// The private payload of [`super::Step::EndUserAnswered`]. An end user's name is private, so that it
/// can be erased.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Respondent {
    /// Who answered, if the host has named them.
    pub end_user: Option<String>,
    /// Their reason.
    pub reason: String,
}

/// The private payload of [`super::Step::PolicyEvaluated`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reasoning {
    /// The verdict's reason in full.
    pub reason: String,
    /// What the end user is told, if they are asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub question: Option<String>,
    /// The running totals that the rules saw. They are private because they are sums of arguments.
    #[serde(default, skip_serializing_if = "Totals::is_empty")]
    pub totals: Totals,
}

/// The private payload of [`super::Notice::InputReceived`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Input {
    /// The text.
    pub text: String,
    /// Values that the user chose, each of which vouches as a whole.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<Json>,
}

/// The private payload of [`super::Step::ToolResult`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Output {
    /// What the tool returned or threw.
    #[serde(
        default,
        deserialize_with = "json::present",
        skip_serializing_if = "Option::is_none"
    )]
    pub result: Option<Json>,
    /// The host's hash of the result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result_hash: Option<Hash>,
}

/// The private payload of a receipt or an outcome.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Observation {
    /// Who gave the receipt.
    pub provider: Option<String>,
    /// The provider's id for what it did.
    pub reference: Option<String>,
    /// Anything else.
    pub details: Option<Json>,
}

/// The private payload of [`super::Notice::ModelCompleted`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Exchange {
    /// The host's hash of the request.
    pub request_hash: Option<Hash>,
    /// The host's hash of the response.
    pub response_hash: Hash,
    /// The tool calls that the response asked for.
    pub call_ids: Vec<String>,
    /// Whom the call was for. Formats before 6 do not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub occasion: Option<Occasion>,
}

/// Where a model call or a run of processors belongs, by name, and why it was blocked.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Occasion {
    /// The session.
    pub session: String,
    /// The run, or for a sub-agent the run that started it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    /// The end user, if the request named one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub end_user: Option<String>,
    /// The reason of the processor that blocked, if one did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blocked: Option<String>,
}
