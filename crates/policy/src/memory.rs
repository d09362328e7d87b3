//! The one tool that every policy has: a write to an agent's long-term memory.

use serde_json::json;
use wardkey_evidence::Json;

use crate::Call;
use crate::document::{Output, Tool};

/// The name of the built-in tool that writes to long-term memory. Providers allow no colon in a
/// tool's name, so no model's call is mistaken for it.
pub const MEMORY_TOOL: &str = "memory:write";

/// The catalogue's entry for [`MEMORY_TOOL`].
pub(crate) fn entry() -> Tool {
    let store = json!({ "type": "string", "minLength": 1, "maxLength": 512 });
    let stores = json!({ "type": "array", "minItems": 1, "maxItems": 256, "items": store });
    let schema = json!({
        "type": "object",
        "required": ["stores"],
        "properties": { "stores": stores, "kind": { "type": "string" }, "content": {} },
    });
    Tool {
        output: Output::Trusted,
        internal: true,
        repeat: true,
        schema: Some(schema),
        ..Tool::default()
    }
}

impl Call {
    /// Whether the call writes to long-term memory. Such a call is not held for its session's
    /// labels, since they are stored with it, and it does not count against the run's budget.
    pub fn is_memory_write(&self) -> bool {
        self.tool == MEMORY_TOOL
    }

    /// The parts of long-term memory that the call writes to.
    pub fn stores(&self) -> impl Iterator<Item = &str> {
        let stores = match self.arguments.get("stores") {
            Some(Json::Array(stores)) if self.is_memory_write() => stores.as_slice(),
            _ => &[],
        };
        stores.iter().filter_map(|store| {
            if let Json::String(name) = store {
                Some(name.as_str())
            } else {
                None
            }
        })
    }
}
