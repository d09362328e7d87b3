//! The fields that the protocol fixes for what a server lists. A client rejects a whole list for
//! one bad item, and the gateway's lists hold every server's.

use std::sync::LazyLock;

use serde_json::{Value, json};
use wardkey_evidence::json;
use wardkey_fields::Fields;
use wardkey_policy::Schema;

use crate::listing::Listing;

/// Checks a listed item against the protocol's shape, and returns it without its nulls, which
/// clients refuse where a field is optional.
pub(crate) fn conform(listing: Listing, item: Fields) -> Result<Fields, String> {
    static SCHEMAS: LazyLock<[Schema; 4]> =
        LazyLock::new(|| shapes().map(|shape| Schema::published(&shape)));
    let [tool, prompt, resource, template] = &*SCHEMAS;
    let mut cleaned = Fields::default();
    cleaned.overlay(item);
    let mut arguments: Vec<Fields> = cleaned.or_empty("arguments").unwrap_or_default();
    if !arguments.is_empty() {
        for argument in &mut arguments {
            let given = std::mem::take(argument);
            argument.overlay(given);
        }
        cleaned.set("arguments", arguments);
    }
    let schema = match listing {
        Listing::Tools => tool,
        Listing::Prompts => prompt,
        Listing::Resources => resource,
        Listing::Templates => template,
    };
    schema.check(&json::decode(&cleaned.to_json()).map_err(|error| error.to_string())?)?;
    Ok(cleaned)
}

/// The JSON schemas of a tool, a prompt, a resource and a resource template, in that order.
fn shapes() -> [Value; 4] {
    let [text, truth, number, object] =
        ["string", "boolean", "number", "object"].map(|kind| json!({ "type": kind }));
    let of = |required: &[&str], properties: Value| json!({ "type": "object", "required": required, "properties": properties });
    let list = |items: &Value| json!({ "type": "array", "items": items });
    let icon = of(
        &["src"],
        json!({ "src": text, "mimeType": text, "sizes": list(&text) }),
    );
    let common = json!({ "name": text, "title": text, "description": text, "icons": list(&icon), "_meta": object });
    let item = |required: &[&str], specific: Value| json!({ "allOf": [of(&["name"], common.clone()), of(required, specific)] });

    let members = json!({ "type": "object", "additionalProperties": object });
    let input = of(
        &["type"],
        json!({ "type": { "const": "object" }, "properties": members, "required": list(&text) }),
    );
    let hints = json!({ "title": text, "readOnlyHint": truth, "destructiveHint": truth, "idempotentHint": truth, "openWorldHint": truth });
    let execution = of(
        &[],
        json!({ "taskSupport": { "enum": ["forbidden", "optional", "required"] } }),
    );
    let argument = of(
        &["name"],
        json!({ "name": text, "description": text, "required": truth }),
    );
    let audience = list(&json!({ "enum": ["user", "assistant"] }));
    let notes = of(
        &[],
        json!({ "audience": audience, "priority": { "type": "number", "minimum": 0, "maximum": 1 }, "lastModified": text }),
    );
    [
        item(
            &["inputSchema"],
            json!({ "inputSchema": input, "outputSchema": object, "annotations": of(&[], hints), "execution": execution }),
        ),
        item(&[], json!({ "arguments": list(&argument) })),
        item(
            &["uri"],
            json!({ "uri": text, "mimeType": text, "size": number, "annotations": notes }),
        ),
        item(
            &["uriTemplate"],
            json!({ "uriTemplate": text, "mimeType": text, "annotations": notes }),
        ),
    ]
}
