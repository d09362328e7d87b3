//! A tool call, whatever its protocol.

use serde::{Deserialize, Serialize};
use wardkey_fields::Fields;
use wardkey_processors::ToolUse;

use crate::ToolName;

/// A tool call, as the provider made it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ToolCall {
    /// The id by which a result refers to the call.
    pub id: String,
    /// The tool's name, with its namespace if it has one.
    pub name: String,
    /// The tool's namespace, or empty if it has none.
    #[serde(default)]
    pub namespace: String,
    /// The arguments as text. They should be a JSON object, but the model may have written
    /// anything.
    pub arguments: String,
    /// The call in the provider's own JSON, which keeps the members that have no field here.
    pub form: Fields,
    /// In a stream, how many of the reply's other blocks or items came before the call.
    #[serde(skip)]
    pub position: usize,
}

/// A call that did not reach the client, and the result that its model reads.
pub struct UndeliveredCall<'a> {
    /// The id of the call.
    pub id: &'a str,
    /// The `type` of the call's [`ToolCall::form`].
    pub kind: &'a str,
    /// The text that the model reads as the call's result.
    pub result: &'a str,
}

impl ToolCall {
    /// The name of the called tool, with its namespace.
    pub fn tool_name(&self) -> ToolName<'_> {
        ToolName {
            full: &self.name,
            namespace: &self.namespace,
        }
    }

    /// The call's id and name, as the processors see them.
    pub fn tool_use(&self) -> ToolUse {
        ToolUse {
            id: self.id.clone(),
            name: self.name.clone(),
        }
    }
}
