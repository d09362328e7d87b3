//! A tool call, whatever its protocol.

use serde::{Deserialize, Serialize};
use wardkey_fields::Fields;
use wardkey_processors::ToolUse;

use crate::ToolName;

/// A tool call, as the provider made it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    /// With its namespace, if it has one.
    pub name: String,
    #[serde(default)]
    pub namespace: String,
    /// Meant to be a JSON object.
    pub arguments: String,
    /// The provider's form of it, for the fields beside those.
    pub form: Fields,
    /// In a stream, how many of the reply's other blocks or items came before it.
    #[serde(skip)]
    pub position: usize,
}

/// A call that did not reach the client, and the result that its model reads.
pub struct Unmade<'a> {
    pub id: &'a str,
    /// The `type` of its form.
    pub kind: &'a str,
    pub result: &'a str,
}

impl ToolCall {
    pub fn tool_name(&self) -> ToolName<'_> {
        ToolName {
            full: &self.name,
            namespace: &self.namespace,
        }
    }

    pub fn tool_use(&self) -> ToolUse {
        ToolUse {
            id: self.id.clone(),
            name: self.name.clone(),
        }
    }
}
