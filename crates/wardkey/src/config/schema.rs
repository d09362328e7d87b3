//! The config file's JSON Schema, for editors. It comes from the types that read the file.

use schemars::generate::SchemaSettings;
use schemars::{Schema, SchemaGenerator, json_schema};

use super::{CATALOG, File};

/// Returns the config file's schema, in draft 7: the newest that TOML editors widely read.
pub(crate) fn schema() -> Schema {
    SchemaSettings::draft07()
        .into_generator()
        .into_root_schema_for::<File>()
}

/// Returns the schema of `[processors]`. Each type of processor reads its own keys in code, so only
/// the keys that all types share are listed.
pub(super) fn processors(_: &mut SchemaGenerator) -> Schema {
    let types = Vec::from_iter(CATALOG.get_or_init(wardkey_runtime::catalog).types());
    json_schema!({
        "type": "object",
        "additionalProperties": {
            "description": "A processor. Its type has further keys, which `wardkey check` knows.",
            "type": "object",
            "required": ["type"],
            "properties": {
                "type": { "enum": types },
                "on_abort": { "enum": ["error", "text"] },
                "on_failure": { "enum": ["block", "allow"] },
                "message": { "type": "string" },
                "timeout_seconds": { "type": "number" },
            },
        },
    })
}
