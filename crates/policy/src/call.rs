//! The call that an agent asks to make, and the salted digest that binds it.

use std::fmt;

use serde::{Deserialize, Serialize};
use wardkey_evidence::Hash;
use wardkey_evidence::json::{Object, lossless};

/// What an agent asks to do. It is the private payload of `decision_created`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Call {
    /// The tool's name.
    pub tool: String,
    /// The tool's arguments.
    #[serde(with = "lossless")]
    pub arguments: Object,
    /// The session's name. A session is everything that shares the model's context.
    pub session: String,
    /// The run's name. A run is one turn of the session.
    pub run: Option<String>,
    /// The run that started the call's run.
    pub parent_run: Option<String>,
    /// Whom the agent acts for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub end_user: Option<String>,
    /// The issuer of the token that named the end user. Absent: the name is the host's word.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub end_user_verified_by: Option<String>,
    /// The model's id for the call.
    pub call_id: Option<String>,
    /// What the host says that the agent may do.
    #[serde(with = "lossless")]
    pub authority: Object,
    /// Whatever else the host wants rules and reviewers to see.
    #[serde(with = "lossless")]
    pub context: Object,
    /// What the host says of the model.
    pub model: Object,
    /// In a session that never ends, how far back the call's run reaches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window_seconds: Option<u32>,
    /// The action that a person wants this call to take back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undoes: Option<String>,
}

impl Call {
    /// The call's run. Without a named run, the whole session is one run.
    pub fn run_or_session(&self) -> &str {
        self.run.as_ref().unwrap_or(&self.session)
    }

    /// The bytes that say which call this is: its tool and its arguments, and nothing else.
    pub fn identity(tool: &str, arguments: &Object) -> String {
        format!("{}:{tool}{}", tool.len(), arguments.exact())
    }
}

/// A salted hash of a tool and its arguments. Without the salt, which is erased with the call, the
/// digest cannot be matched against a guess.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CallDigest(Hash);

impl CallDigest {
    /// The digest of a [`Call::identity`].
    pub fn new(salt: &Hash, identity: &str) -> Self {
        Self(Hash::of_parts(&[salt.as_bytes(), identity.as_bytes()]))
    }

    /// The raw bytes.
    pub fn as_bytes(&self) -> &[u8; 32] {
        self.0.as_bytes()
    }
}

impl fmt::Display for CallDigest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::str::FromStr for CallDigest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}
