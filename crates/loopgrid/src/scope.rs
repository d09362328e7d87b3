//! What a key of LoopGrid's API may be allowed to do.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Scope {
    Ingest,
    Read,
    Review,
    /// The admin scope implies all other scopes.
    Admin,
}

impl Scope {
    pub(crate) const ALL: [Self; 4] = [Self::Ingest, Self::Read, Self::Review, Self::Admin];

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Ingest => "ingest",
            Self::Read => "read",
            Self::Review => "review",
            Self::Admin => "admin",
        }
    }
}
