//! An action's id.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::GateError;

/// Names an action. Later actions have greater ids.
#[derive(Clone, Debug, PartialEq, Eq, std::hash::Hash, Serialize, Deserialize)]
pub struct ActionId(String);

impl ActionId {
    /// Makes the id for a new action.
    pub(crate) fn new() -> Self {
        Self(wardkey_ledger::new_id("act"))
    }

    /// The URL at which a reviewer finds the action, on the server that people reach at
    /// `public_url`.
    pub fn review_url(&self, public_url: &str) -> String {
        format!("{public_url}/v1/actions/{self}")
    }

    /// The error for an unknown id. An id that the caller may not see gets the same error.
    pub(crate) fn not_found() -> GateError {
        GateError::NotFound("there is no such action, or this key may not see it; check the id")
    }
}

impl FromStr for ActionId {
    type Err = GateError;

    fn from_str(text: &str) -> Result<Self, GateError> {
        let is_hex = |digits: &str| {
            digits.len() == 32 && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
        };
        if text.strip_prefix("act_").is_some_and(is_hex) {
            Ok(Self(text.to_owned()))
        } else {
            Err(Self::not_found())
        }
    }
}

impl fmt::Display for ActionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
