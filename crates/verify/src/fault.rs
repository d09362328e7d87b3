//! The reasons for which one event makes evidence invalid.

use wardkey_evidence::Hash;
use wardkey_evidence::event::{EventError, VerifiedEvent};
use wardkey_evidence::json::JsonError;
use wardkey_evidence::passkey::PasskeyError;
use wardkey_policy::Decision;
use wardkey_policy::action::Violation;
use wardkey_policy::record::RecordError;

use crate::loopgrid_rules::Refusal;

/// Why one event makes the evidence invalid. Each message follows the event's name.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error(transparent)]
    Event(#[from] EventError),
    #[error(transparent)]
    Record(#[from] RecordError),
    #[error("its disclosed payload is malformed: {0}")]
    Payload(#[from] JsonError),
    #[error("it may not follow the events before it: {0}")]
    Step(#[from] Violation),
    #[error("it may not follow the events before it: {0}")]
    DecisionState(#[from] Refusal),
    #[error("no LoopGrid event has that type")]
    UnknownType,
    #[error("an event of its action was left out before it")]
    LeftOut,
    #[error("it is out of order")]
    OutOfOrder,
    #[error("the action was not proposed and judged before it")]
    Unjudged,
    #[error("the disclosed call is not the one that its digest binds")]
    WrongDigest,
    #[error("it cites policy version {0}, whose activation is missing or differs")]
    UnknownPolicy(u32),
    #[error("the disclosed policy is not the one that it names, or does not compile")]
    WrongPolicy,
    #[error(
        "it records the verdict `{recorded}`, but the recorded policy gives `{replayed}`: {reason}"
    )]
    WrongDecision {
        recorded: Decision,
        replayed: Decision,
        reason: String,
    },
    #[error(
        "its verdict's rules, mode, terms or `once` key are not those that the recorded policy gives"
    )]
    WrongGrounds,
    #[error("it reuses an approval that is missing, differs or is used up")]
    UnknownApproval,
    #[error(transparent)]
    Passkey(#[from] PasskeyError),
    #[error("it is signed by a passkey that was not enrolled for its reviewer")]
    UnknownPasskey,
    #[error("no passkey signed it, so it rests on the server's word alone")]
    Unsigned,
    #[error("its passkey is not pinned for its reviewer: {fingerprint} {name}")]
    Unpinned { fingerprint: Hash, name: String },
    #[error("it does not belong to this action")]
    Unrelated,
    #[error("its key was not valid then, or not its actor's, or its role may not do that")]
    WrongKey,
    #[error("it rests on a policy that was not the active one")]
    StalePolicy,
    #[error("it rests on facts, about halts or `once` keys, that the ledger contradicts")]
    WrongFacts,
    #[error("it could not be checked, because the temporary file failed: {0}; make room in TMPDIR")]
    SpillStore(#[from] std::io::Error),
}

impl Fault {
    /// The sentence by which a report says that `event` has this fault.
    pub(crate) fn at(&self, event: &VerifiedEvent) -> String {
        format!(
            "event {} ({}): {self}",
            event.seq(),
            event.body().event_type
        )
    }
}
