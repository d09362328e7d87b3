//! An action's id.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::GateError;

/// Names an action. Later actions have greater ids.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ActionId(String);

impl ActionId {
    pub(crate) fn new() -> Self {
        Self(wardkey_ledger::new_id("act"))
    }

    /// Where a reviewer finds it, on the server that people reach at `public_url`.
    pub fn review_url(&self, public_url: &str) -> String {
        format!("{public_url}/v1/actions/{self}")
    }

    /// The same for an id that never was and one that the caller may not see.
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
        text.strip_prefix("act_")
            .is_some_and(is_hex)
            .then(|| Self(text.to_owned()))
            .ok_or_else(Self::not_found)
    }
}

impl fmt::Display for ActionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
