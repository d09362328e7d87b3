//! The token with which a host claims an action, and the right to run it that a claim wins.

use std::fmt;

use wardkey_evidence::Hash;
use wardkey_ledger::Tagger;
use wardkey_policy::Call;

use crate::{ActionId, Result, Summary, limits};

/// A random token that one attempt made, and holds only in memory.
#[derive(Clone)]
pub struct ClaimToken(String);

impl ClaimToken {
    /// Accepts a token that is long enough to be random.
    pub fn new(token: String) -> Result<Self> {
        limits::length("claim", &token, 16, 256)?;
        Ok(Self(token))
    }

    /// The token's keyed hash, which is all that is ever stored of it.
    pub(crate) fn hash(&self, tagger: &Tagger) -> Hash {
        tagger.tag("claim", &[self.0.as_bytes()])
    }
}

impl fmt::Debug for ClaimToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ClaimToken(..)")
    }
}

/// The right to run one call once. It cannot be cloned, and exists only after its claim is on disk.
#[derive(Debug)]
pub struct Permit {
    action: ActionId,
    call: Call,
    /// Whether the request that holds the permit may have been meant for another session's
    /// identical call.
    pub(crate) is_interchangeable: bool,
}

impl Permit {
    /// Makes the permit for `call`, whose action a committed write has returned as `claimed`.
    pub(crate) fn committed(claimed: &Summary, mut call: Call) -> Self {
        // A claim by id need not name its tool.
        call.tool.clone_from(&claimed.action.subject().tool);
        Self {
            action: claimed.id.clone(),
            call,
            is_interchangeable: claimed.is_interchangeable,
        }
    }

    /// The action that was claimed.
    pub fn action(&self) -> &ActionId {
        &self.action
    }

    /// The call that may run, with the arguments that were judged.
    pub fn call(&self) -> &Call {
        &self.call
    }
}
