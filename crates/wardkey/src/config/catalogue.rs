//! Completes the file's catalogue of tools.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use wardkey_evidence::Json;
use wardkey_policy::document::{Document, Tool};
use wardkey_policy::{Finding, Place};

use super::locate::Source;
use super::presets::{Expansion, NamedPreset};

type Tools = BTreeMap<String, Tool>;

/// Adds to `document` the tools and rules that its `presets` and the MCP gateway's sections bring.
pub(super) fn complete(
    document: &mut Document,
    presets: Vec<NamedPreset>,
    served: &wardkey_mcp::Config,
    source: &Source<'_>,
    findings: &mut Vec<Finding>,
) -> Result<(), Vec<Finding>> {
    let listed = presets
        .into_iter()
        .enumerate()
        .map(|(index, preset)| (Place::of("presets").index(index), preset));
    let of_servers = served.mcp.iter().filter_map(|(server, config)| {
        let preset = NamedPreset::Prefixed {
            name: config.preset.clone()?,
            prefix: format!("{server}_"),
        };
        Some((Place::of("mcp").key(server).key("preset"), preset))
    });
    let expansion = Expansion::of(listed.chain(of_servers), findings);
    document
        .rules
        .extend(expansion.rules.into_iter().chain(served.rules()));

    for name in expansion.tools.keys() {
        document.tools.entry(name.clone()).or_default();
    }
    let mut implied = served.catalogue(document);
    for (name, keys) in expansion.tools {
        if let Value::Object(entry) = implied.entry(name).or_insert_with(|| json!({})) {
            entry.extend(keys);
        }
    }
    add_implied(&mut document.tools, implied, source)?;
    read_json_schemas(&mut document.tools)
}

/// Parses each tool schema that is given as JSON text. Generators write that form, and it alone can
/// say `null`.
fn read_json_schemas(tools: &mut Tools) -> Result<(), Vec<Finding>> {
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
fn add_implied(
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
