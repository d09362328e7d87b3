//! What each type of event says: its readable record, and its private payload.
//!
//! A record holds nothing taken from a user's data unless it is salted or keyed, because a record
//! can never be erased.

mod authors;
mod keys;
mod model;
mod private;
mod review;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use wardkey_evidence::event::{Body, Link};
use wardkey_evidence::json::JsonError;
use wardkey_evidence::{Handover, Hash, Json};

use crate::provenance::Origin;
use crate::{CallDigest, Facts, LabelSet, Role, Verdict};

pub use authors::Authors;
pub use keys::{CompanyIdentity, NewKey};
pub use model::{Completion, Conduct, Costs, Ending, Phase, PipelineRun, Trace};
pub use private::{
    Exchange, Input, Observation, Occasion, Output, Proposal, Reasoning, Remark, Respondent,
};
pub use review::{Approval, Asker, Consent, EndUserAnswer, Enrolment, Remember, Reuse, Signed};

/// The latest version of the records, and of the meaning of a recorded policy. Version 2 adds
/// [`Facts::repeat`] and [`Facts::placeholder`]. Version 3 adds [`Completion::provider_calls`] and
/// an agent's `models`. Version 4 adds [`Facts::strict`]. Version 5 adds answers of end users,
/// remembered approvals, system prompts, more kinds of origin and of tool, and globs in the catalogue.
/// Version 6 adds configs, erased sessions, the [`Occasion`] and time of a model call, limits on a key,
/// and a [`CompanyIdentity`].
pub const FORMAT: u32 = 6;

/// What an event says.
#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    /// A step in an action's life.
    Step(Link, Step),
    /// Anything else.
    Notice(Notice),
}

/// A step in an action's life. The variant's name is the event's type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Step {
    /// An agent proposed a call, or a person an undo. Private: [`Proposal`].
    DecisionCreated(Subject),
    /// The policy judged the call. Private: [`Reasoning`].
    PolicyEvaluated(Judgement),
    /// A reviewer approved the call. Private: [`Remark`].
    HumanApproved(Approval),
    /// A reviewer rejected the call. Private: [`Remark`].
    HumanRejected {
        /// The call that the reviewer saw.
        digest: CallDigest,
    },
    /// The end user approved or declined the call. Private: [`Respondent`].
    EndUserAnswered(EndUserAnswer),
    /// The approval of an identical call covers this one too.
    ApprovalReused(Reuse),
    /// The agent claimed the action, or the server did for an undo.
    ToolRequested {
        /// The call that the agent will run.
        digest: CallDigest,
        /// The hash of the claim's token.
        claim: Hash,
        /// The model gateway claimed the action, to release the call to its client. No result is
        /// owed.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        released: bool,
        /// The server runs the tool itself, and so is the one to say what came of it.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        dispatched: bool,
        /// The labels that the result brings to the session. Format 1 lets a claim leave them out,
        /// and stored evidence has such claims.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        labels: Option<LabelSet>,
    },
    /// The tool returned or threw. Private: [`Output`].
    ToolResult {
        /// The hash of the claim's token.
        claim: Hash,
        /// Whether the tool returned or threw.
        status: Status,
        /// Whoever ran the tool says that a failure changed nothing.
        harmless: bool,
    },
    /// The provider gave a receipt. Private: [`Observation`].
    ToolExecuted {},
    /// The effect was seen. Private: [`Observation`].
    OutcomeObserved {
        /// Whether the effect was the intended one.
        status: Outcome,
    },
    /// Nobody reviewed or claimed the action in time.
    ActionExpired {},
    /// No result came in time.
    ResultOverdue {},
    /// The server dispatched the call, and can no longer learn the result. Private: [`Remark`].
    DispatchLost {},
    /// The action was withdrawn before a claim. Private: [`Remark`].
    ActionCancelled {},
    /// Somebody found out what a failed or silent call did. Private: [`Remark`].
    ActionReconciled {
        /// Whether the call took effect.
        happened: bool,
    },
    /// The private payloads of the events before this one were erased.
    PayloadErased {},
}

/// An event that belongs to no action. The variant's name is the event's type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Notice {
    /// A policy took over. Private: the policy, which is never erased.
    PolicyActivated(PolicyId),
    /// The server took up other sections beside its policy. Private: those sections without their
    /// secrets, which are never erased.
    ConfigApplied {
        /// Counts the server's configs, from 1.
        version: u32,
        /// The entries that differ from the version before, such as `upstreams.openai`.
        changed: Vec<String>,
    },
    /// A key was made.
    KeyCreated(Box<NewKey>),
    /// A person's groups at the company's provider now give their account other rights.
    KeyChanged {
        /// The key's id.
        id: String,
        /// The key's role from now on.
        role: Role,
        /// As in [`NewKey::agents`].
        agents: Option<BTreeSet<String>>,
    },
    /// A person made a passkey for their account, which is the event's actor.
    PasskeyEnrolled(Box<Enrolment>),
    /// A key was revoked.
    KeyRevoked {
        /// The key's id.
        id: String,
    },
    /// Another workspace was made.
    WorkspaceCreated {
        /// The new workspace's name.
        name: String,
    },
    /// Claims were stopped. Private: [`Remark`].
    HaltStarted {
        /// The agent that is halted. Absent: every agent.
        agent: Option<String>,
    },
    /// A halt ended. Private: [`Remark`].
    HaltLifted {
        /// The agent that was halted. Absent: the halt was for every agent.
        agent: Option<String>,
    },
    /// The chain was found to lack events that it once had, or was restored from a backup. A halt
    /// comes with it.
    RollbackDetected {
        /// How many events the chain is known to have had. Absent: it was restored, and nothing
        /// says how many.
        had: Option<u64>,
    },
    /// The ledger changed one of its own keys. This event is still signed by the old one.
    KeyRotated {
        /// For the signing key, its hand-over. Absent: it was the payload key.
        handover: Option<Box<Handover>>,
    },
    /// A model answered an agent. Private: [`Exchange`].
    ModelCompleted(Completion),
    /// Processors ran, and the server called no model for the agent. Private: [`Occasion`].
    PipelineRan(PipelineRun),
    /// Text entered a session other than as an action's result. Private: [`Input`], if the host
    /// sent the text.
    InputReceived {
        /// The session's keyed hash, as in [`Subject::session`].
        session: Hash,
        /// What kind of text.
        source: Channel,
        /// The labels that the text brings to the session.
        labels: LabelSet,
    },
    /// A person removed the labels of a session or of a part of long-term memory. Private:
    /// [`Remark`].
    LabelsCleared {
        /// The session's keyed hash, as in [`Subject::session`], or a keyed hash of the store's
        /// name.
        of: Hash,
    },
    /// All that was private in a session has been erased.
    SessionErased {
        /// The session's keyed hash, as in [`Subject::session`].
        session: Hash,
    },
    /// A part of a tool server was seen for the first time, or a person approved it. Private: its
    /// definition, which is never erased.
    DefinitionPinned(Definition),
    /// A part of a tool server is not as it was pinned, and is out of service. Private: what it is
    /// now.
    DefinitionChanged(Definition),
}

/// Names one version of a part of a tool server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Definition {
    /// The server's name in the config.
    pub server: String,
    /// Which part of the server.
    pub part: Part,
    /// A keyed hash of the server's name, the part and the part's content.
    pub digest: Hash,
}

/// A part of a tool server that is pinned.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// The server's command or address.
    Launch,
    /// What the server tells models about itself.
    Instructions,
    /// All that the server says of its tool with this name.
    Tool(String),
}

crate::worded! {
    /// A kind of text that enters a session.
    Channel {
        /// The user's own words.
        User = "user",
        /// A system prompt that only the operator and the host wrote.
        System = "system",
        /// An outsider's words.
        Untrusted = "untrusted",
        /// Something confidential.
        Private = "private",
        /// A conversation that the client brought along.
        History = "history",
        /// Long-term memory.
        Memory = "memory",
    }
}

/// Who wants to call what.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subject {
    /// The tool.
    pub tool: String,
    /// The digest of the tool and its arguments.
    pub digest: CallDigest,
    /// A keyed hash of the agent's name and its session.
    pub session: Hash,
    /// The action that the call takes back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undoes: Option<String>,
}

/// Names one activation of a policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PolicyId {
    /// Counts a workspace's activations, from 1.
    pub version: u32,
    /// See [`crate::Policy::digest`].
    pub digest: Hash,
}

/// A verdict, with all that is needed to reach it again except the call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Judgement {
    /// The policy that judged.
    pub policy: PolicyId,
    /// What the ledger knew.
    pub facts: Facts,
    /// A keyed hash of the tool and the business key that a claim would spend.
    pub once: Option<Hash>,
    /// The verdict.
    pub verdict: Verdict,
}

crate::worded! {
    /// How a tool ended.
    Status {
        /// It returned. That is no proof of a business effect.
        Returned = "returned",
        /// It threw.
        Failed = "failed",
    }
}

crate::worded! {
    /// What an observer saw.
    Outcome {
        /// The intended effect.
        Succeeded = "succeeded",
        /// Something else.
        Failed = "failed",
    }
}

/// An event that this version cannot read.
#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    /// A later version wrote the event.
    #[error("it is in format {0}, which needs a newer Wardkey")]
    Newer(u32),
    /// A LoopGrid client wrote the event, and could make it look like any record.
    #[error("it belongs to a LoopGrid decision, and means nothing to the gate")]
    LoopGrid,
    /// The event is not a valid Wardkey record.
    #[error("it is malformed: {0}")]
    Malformed(#[from] JsonError),
}

impl Record {
    /// The event's type, and its readable payload: `format`, `record`, and for a step `link`.
    pub fn to_parts(&self) -> Result<(String, Json), JsonError> {
        let (link, tagged) = match self {
            Self::Step(link, step) => (
                Some(("link".to_owned(), Json::encode(link)?)),
                Json::encode(step)?,
            ),
            Self::Notice(notice) => (None, Json::encode(notice)?),
        };
        let (event_type, record) = tagged
            .into_object()?
            .into_iter()
            .next()
            .unwrap_or((String::new(), Json::Null));
        let members = [
            ("format".to_owned(), self.format().into()),
            ("record".to_owned(), record),
        ];
        Ok((
            event_type,
            Json::Object(members.into_iter().chain(link).collect()),
        ))
    }

    /// The oldest format that can express this record, so that older verifiers read all that they
    /// can.
    fn format(&self) -> u32 {
        match self {
            Self::Notice(
                Notice::ModelCompleted(_)
                | Notice::PipelineRan(_)
                | Notice::ConfigApplied { .. }
                | Notice::SessionErased { .. }
                | Notice::KeyChanged { .. },
            ) => 6,
            Self::Notice(Notice::KeyCreated(key)) if !key.predates_format_6() => 6,
            Self::Step(
                _,
                Step::HumanApproved(approval) | Step::ApprovalReused(Reuse { approval, .. }),
            ) if approval.identity.is_some() => 6,
            Self::Step(_, Step::PolicyEvaluated(Judgement { facts, verdict, .. }))
                if verdict.discloses
                    || !verdict.ask.is_reviewer()
                    || !facts.origins.iter().all(Origin::predates_format_5) =>
            {
                5
            }
            Self::Step(
                _,
                Step::EndUserAnswered(_)
                | Step::HumanApproved(Approval {
                    remember: Some(_), ..
                })
                | Step::ApprovalReused(Reuse {
                    approval:
                        Approval {
                            remember: Some(_), ..
                        },
                    ..
                }),
            )
            | Self::Notice(Notice::InputReceived {
                source: Channel::System,
                ..
            }) => 5,
            Self::Step(_, Step::PolicyEvaluated(judgement)) if judgement.facts.strict => 4,
            Self::Step(_, Step::PolicyEvaluated(judgement))
                if judgement.facts.repeat.is_some() || judgement.facts.placeholder =>
            {
                2
            }
            Self::Step(..) | Self::Notice(_) => 1,
        }
    }

    /// Reads an event's type and readable payload.
    pub fn of(body: &Body) -> Result<Self, RecordError> {
        if body.is_loopgrid() {
            return Err(RecordError::LoopGrid);
        }
        let Body {
            event_type,
            payload,
            ..
        } = body;
        let format = payload.require("format")?.decode()?;
        let link = payload.get("link");
        if !(1..=FORMAT).contains(&format) {
            return Err(RecordError::Newer(format));
        }
        payload.refuse_others(&["format", "link", "record"])?;
        let record = payload.require("record")?;
        Ok(match link {
            Some(link) => Self::Step(link.decode()?, record.decode_variant(event_type)?),
            None => Self::Notice(record.decode_variant(event_type)?),
        })
    }
}
