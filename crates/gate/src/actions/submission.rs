//! The calls that a door puts to the gate together, and what becomes of each.

use std::time::Duration;

use wardkey_policy::{Call, Reading};

use crate::{Answer, ClaimToken, GateError};

/// Who runs a call that is allowed.
#[derive(Clone, Debug)]
pub enum Runner {
    /// The host that asks, under this token. Without a token the call is judged, and not claimed.
    Host(Option<ClaimToken>),
    /// The model's client, which is given the call once.
    Client,
    /// The server. No token leaves it, so only [`crate::AgentOperations::conclude`] can give the
    /// result.
    Server,
    /// The server, once the model's client has passed the call on to it.
    ServerThroughClient,
    /// A host that will propose the call itself, once the model's client has passed it on. The call
    /// is judged now only if no host could get it allowed.
    HostThroughClient,
}

/// The calls of one reply of a model.
#[derive(Debug)]
pub struct Submission {
    /// Each call with who runs it, in the model's order.
    pub calls: Vec<(Call, Runner)>,
    /// The user's words and the calls that the model has read, in order, where the ledger may not
    /// have them.
    pub transcript: Vec<Reading>,
    /// For how long to wait for reviews, and for the results of other attempts.
    pub wait: Duration,
}

/// What became of one call of a submission.
#[derive(Debug)]
pub enum Outcome {
    /// The gate judged the call. It may run only with the answer's permit.
    Judged(Box<Answer>),
    /// The call may go on to the host or the server, which will claim it.
    PassedOn,
    /// The call cannot be proposed.
    Invalid(GateError),
}
