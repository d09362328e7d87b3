//! The gate's errors, with their HTTP statuses and what a caller is told of them.

use http::StatusCode;
use wardkey_evidence::json::JsonError;
use wardkey_evidence::passkey::PasskeyError;
use wardkey_ledger::LedgerError;
use wardkey_policy::action::Violation;
use wardkey_policy::{Permission, Role};

/// Why the gate refused a request. A verdict is never an error, and an error changes nothing.
#[derive(Debug, thiserror::Error)]
pub enum GateError {
    /// A field is malformed or past its limit.
    #[error("{0}")]
    Invalid(String),
    /// The key is missing, unknown, expired or revoked.
    #[error(
        "the key is missing, unknown, expired or revoked; send a live one as `Authorization: Bearer KEY`"
    )]
    Unauthenticated,
    /// The key's role lacks a permission.
    #[error("a key with the role {0} may not {1}; use one with the role {roles}", roles = roles_with(*.1))]
    Forbidden(Role, Permission),
    /// The key is limited to some agents, and the request goes beyond them.
    #[error("whoever is limited to some agents may not {0} beyond those; ask somebody who is not")]
    Limited(Permission),
    /// A token is not accepted, for this reason.
    #[error("the token is refused: {0}")]
    BadToken(String),
    /// The company's identity provider cannot be used, for this reason.
    #[error("the identity provider cannot be used: {0}")]
    ProviderDown(String),
    /// A token lacks this scope.
    #[error("the token lacks the scope `{0}`; ask the provider for one that has it")]
    MissingScope(String),
    /// The token may be in its end user's hands.
    #[error(
        "an end user's token may not {0}; if only a host of yours has it, set `host = true` for its agent under [identity.agents]"
    )]
    NotHost(&'static str),
    /// The request names another end user than its token does.
    #[error("the token names another end user than the request; leave `end_user` out")]
    OtherEndUser,
    /// The reviewer has the proposer's name.
    #[error(
        "the reviewer has the name of whoever proposed this call; somebody else must review it"
    )]
    SelfReview,
    /// The approval is not one that the rule asks for.
    #[error("{0}; the action's page in the console says who may approve it")]
    NotAsked(Violation),
    /// A passkey's answer is not accepted.
    #[error("{0}; load the page anew, and try again")]
    Passkey(#[from] PasskeyError),
    /// The request concerns the whole server, and its key is not of the default workspace.
    #[error("only a key of the workspace `default` may {0}")]
    NotOperator(&'static str),
    /// The request names another end user than its session's.
    #[error("this session belongs to another end user; give each user sessions of their own")]
    ForeignSession,
    /// A model call does not fit its budgets.
    #[error("over budget: {0}")]
    OverBudget(String),
    /// A model call would fit its budgets, but for what the calls in progress have reserved.
    #[error("over budget, with what calls in progress have reserved: {0}")]
    Reserved(String),
    /// There is no such thing, or the caller may not see it.
    #[error("{0}")]
    NotFound(&'static str),
    /// The request names another call than the action's.
    #[error(
        "the tool, arguments or digest are not this action's; read the action again, or propose the changed call"
    )]
    CallMismatch,
    /// The request names another claim than the one granted.
    #[error(
        "this is not the token that won the action; only the attempt that was granted may report its result"
    )]
    ClaimMismatch,
    /// The action's state does not allow the step.
    #[error("{0}; read the action to see where it stands")]
    WrongState(Violation),
    /// A name is taken, or a limit on stored things is reached.
    #[error("{0}")]
    Conflict(String),
    /// The answer would be past its limit.
    #[error("{0}")]
    TooLarge(String),
    /// The index lacks this many events that the answer needs.
    #[error("the index has yet to take in {0} events, as after an upgrade; try again shortly")]
    Behind(u64),
    /// The ledger could not do its part.
    #[error(transparent)]
    Ledger(#[from] LedgerError),
}

impl GateError {
    /// The error's HTTP status and stable code, which are the same through every door.
    pub fn status_and_code(&self) -> (StatusCode, &'static str) {
        match self {
            Self::Invalid(_) => (StatusCode::BAD_REQUEST, "invalid_request"),
            Self::Unauthenticated | Self::BadToken(_) => {
                (StatusCode::UNAUTHORIZED, "unauthenticated")
            }
            Self::Forbidden(..)
            | Self::Limited(_)
            | Self::NotHost(_)
            | Self::OtherEndUser
            | Self::SelfReview
            | Self::NotAsked(_)
            | Self::Passkey(_)
            | Self::NotOperator(_) => (StatusCode::FORBIDDEN, "forbidden"),
            Self::MissingScope(_) => (StatusCode::FORBIDDEN, "insufficient_scope"),
            Self::ForeignSession => (StatusCode::FORBIDDEN, "foreign_session"),
            // Clients would retry a 429.
            Self::OverBudget(_) | Self::Reserved(_) => (StatusCode::BAD_REQUEST, "over_budget"),
            Self::NotFound(_) => (StatusCode::NOT_FOUND, "not_found"),
            Self::CallMismatch => (StatusCode::CONFLICT, "call_mismatch"),
            Self::ClaimMismatch => (StatusCode::CONFLICT, "claim_mismatch"),
            Self::WrongState(_) => (StatusCode::CONFLICT, "wrong_state"),
            Self::Conflict(_) => (StatusCode::CONFLICT, "conflict"),
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Self::Behind(_) | Self::Ledger(LedgerError::Overloaded) => {
                (StatusCode::SERVICE_UNAVAILABLE, "overloaded")
            }
            Self::ProviderDown(_)
            | Self::Ledger(LedgerError::Uncertain | LedgerError::Unavailable(_)) => {
                (StatusCode::SERVICE_UNAVAILABLE, "unavailable")
            }
            Self::Ledger(LedgerError::Database(_) | LedgerError::Damaged(_)) => {
                (StatusCode::INTERNAL_SERVER_ERROR, "internal")
            }
        }
    }

    /// The message that the caller may be told. The cause of an internal error goes to the log,
    /// since it may say more than the caller should learn.
    pub fn for_caller(&self) -> String {
        if let Self::Ledger(LedgerError::Unavailable(_)) = self {
            return "the server cannot use its database, and changed nothing; try again shortly"
                .to_owned();
        }
        if self.status_and_code().0 != StatusCode::INTERNAL_SERVER_ERROR {
            return self.to_string();
        }
        tracing::error!(cause = ?self.to_string(), "a request failed");
        "the server failed and changed nothing; its log has the cause".to_owned()
    }

    /// The error for stored data that is missing or is not what the gate wrote.
    pub fn damaged(cause: impl ToString) -> Self {
        Self::Ledger(LedgerError::Damaged(cause.to_string()))
    }
}

impl From<Violation> for GateError {
    fn from(violation: Violation) -> Self {
        match violation {
            Violation::SelfReview => Self::SelfReview,
            Violation::NotAsked | Violation::NotForEndUser | Violation::Unsigned => {
                Self::NotAsked(violation)
            }
            Violation::WrongCall => Self::CallMismatch,
            Violation::WrongClaim => Self::ClaimMismatch,
            Violation::WrongState(_)
            | Violation::SecondResult
            | Violation::SeenToSucceed
            | Violation::BeyondTerms => Self::WrongState(violation),
            // The gate checks roles and deadlines first, so only a wrong record can bring these.
            Violation::WrongActor | Violation::Untimely => Self::damaged(violation),
        }
    }
}

impl From<JsonError> for GateError {
    fn from(error: JsonError) -> Self {
        Self::Ledger(error.into())
    }
}

/// The roles that have `permission`, joined with "or".
fn roles_with(permission: Permission) -> String {
    Vec::from_iter(permission.roles().iter().map(|role| role.as_str())).join(" or ")
}
