//! The checked name of a workspace.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

/// The name of a workspace, which has one chain and its own records.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Workspace(Arc<str>);

impl Workspace {
    /// The workspace's name.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// The workspace that every ledger has.
impl Default for Workspace {
    fn default() -> Self {
        Self("default".into())
    }
}

/// The name becomes part of keys and of a checkpoint's origin, so few characters are allowed.
impl FromStr for Workspace {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let is_plain = name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.'));
        if is_plain && !name.starts_with('.') && (1..=64).contains(&name.len()) {
            Ok(Self(name.into()))
        } else {
            Err(
                "a workspace's name is 1 to 64 ASCII letters, digits, `-`, `_` or `.`, and starts with no `.`",
            )
        }
    }
}

impl fmt::Display for Workspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
