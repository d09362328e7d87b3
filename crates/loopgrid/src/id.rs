//! Ids, with as many hex digits as Core's have.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use wardkey_evidence::Hash;
use wardkey_evidence::event::DECISION_PREFIX;
use wardkey_ledger::{LedgerError, View, Workspace};

use crate::Error;

/// Names a decision: its time, its first event's position and a hint of its workspace, in 13, 7 and
/// 4 digits. So later decisions have greater ids, and a request that names no workspace finds one
/// without a table of them all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DecisionId(String);

impl DecisionId {
    /// The id of the decision that the chain's next event creates.
    pub(crate) fn next(view: &View<'_>) -> Self {
        let time = view.now().as_micros() % (1 << 52);
        let position = (view.size() + 1) % (1 << 28);
        Self(format!(
            "{DECISION_PREFIX}{time:013x}{position:07x}{}",
            hint(view.workspace())
        ))
    }

    /// Whether the id's hint fits `workspace`. Several workspaces may share a hint.
    pub(crate) fn may_be_in(&self, workspace: &Workspace) -> bool {
        self.0.ends_with(&hint(workspace))
    }

    pub(crate) fn not_found() -> Error {
        Error::not_found("there is no such decision; check its id")
    }
}

fn hint(workspace: &Workspace) -> String {
    format!("{:.4}", Hash::of(workspace.as_str()))
}

impl FromStr for DecisionId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let is_hex = |digits: &str| {
            digits.len() == 24 && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
        };
        if text.strip_prefix(DECISION_PREFIX).is_some_and(is_hex) {
            Ok(Self(text.to_owned()))
        } else {
            Err(Self::not_found())
        }
    }
}

impl fmt::Display for DecisionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Makes an id of `prefix`, an underscore and `digits` random hex digits.
pub(crate) fn random(prefix: &str, digits: usize) -> Result<String, LedgerError> {
    Ok(format!("{prefix}_{:.digits$}", wardkey_ledger::random()?))
}
