//! A write that its session has made before, and that only a person may let run again.

use serde::{Deserialize, Serialize};
use wardkey_evidence::Timestamp;

use crate::Cause;

/// The earlier action that has the same session, tool and arguments as a proposed write.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Repeat {
    /// The earlier action's id.
    pub of: String,
    /// When the earlier action ended, or was last heard of.
    pub at: Timestamp,
    /// Whether the earlier action failed or never reported. Otherwise another write has followed
    /// it.
    pub is_retry: bool,
}

impl Repeat {
    /// The verdict's cause when this repeat is the only reason to hold the call.
    pub(crate) fn cause(&self) -> Cause {
        if self.is_retry {
            Cause::Retry
        } else {
            Cause::Repeat
        }
    }

    /// What a reviewer must know of the earlier action.
    pub(crate) fn explain(&self) -> String {
        let id = &self.of;
        let at = self.at.readable();
        if self.is_retry {
            format!(
                "the same call was tried at {at} ({id}) and may have taken effect; approving settles that \
                 attempt and runs the call again"
            )
        } else {
            format!(
                "the same call was made at {at} ({id}), and another write has followed it; it would pass after a new message of the user's, or with `repeat = true`"
            )
        }
    }
}
