//! Completes the file's catalogue of tools.

use std::collections::BTreeMap;

use serde_json::Value;
use wardkey_evidence::Json;
use wardkey_policy::document::Tool;
use wardkey_policy::{Finding, Place};

use super::locate::Source;

type Tools = BTreeMap<String, Tool>;

/// Parses each tool schema that is given as JSON text. Generators write that form, and it alone can
/// say `null`.
pub(super) fn read_json_schemas(tools: &mut Tools) -> Result<(), Vec<Finding>> {
    for (name, tool) in tools {
        if let Some(Value::String(text)) = &tool.schema {
            let place = Place::of("tools").key(name).key("schema");
            let fault =
                |error| vec![place.error(format_args!("a schema in quotes must be JSON: {error}"))];
            tool.schema = Some(
                Json::parse(text)
                    .and_then(|json| json.decode())
                    .map_err(fault)?,
            );
        }
    }
    Ok(())
}

/// Adds the entries that other sections imply. A key that the file spells out wins.
pub(super) fn add_implied(
    tools: &mut Tools,
    implied: BTreeMap<String, Value>,
    source: &Source<'_>,
) -> Result<(), Vec<Finding>> {
    for (name, mut entry) in implied {
        let place = Place::of("tools").key(&name);
        let fault = |error| vec![place.error(error)];
        if let (Value::Object(entry), Value::Object(declared)) = (
            &mut entry,
            serde_json::to_value(tools.get(&name)).map_err(fault)?,
        ) {
            // A value that is false or empty is not serialised, and so would not overwrite the
            // implied one. Remove each implied key that the file spells out first.
            entry.retain(|key, _| !source.has(&place.key(key)));
            entry.extend(
                declared
                    .into_iter()
                    .filter(|(key, _)| source.has(&place.key(key))),
            );
        }
        tools.insert(name, serde_json::from_value(entry).map_err(fault)?);
    }
    Ok(())
}
