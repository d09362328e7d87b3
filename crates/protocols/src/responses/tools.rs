//! Finds and hides the tools that a Responses request offers, in its `tools` and in its items.

use std::collections::HashSet;

use wardkey_fields::{Fields, Parsed};

use super::table::TOOLS;
use crate::Offer;
use crate::dialect::hide_listed;
use crate::kinds::{Tool, look_up};
use crate::offer::without_hidden;

/// The tools that `request` offers. A tool that a later item withdraws still counts, since the gate
/// judges its calls all the same.
pub(super) fn offer(request: &Fields) -> Parsed<Offer> {
    let mut tools: Vec<Fields> = request.or_empty("tools")?;
    for item in items_with_tools(request)? {
        match item.text("type")?.as_str() {
            "additional_tools" | "tool_search_output" => {
                tools.extend(item.or_empty::<Vec<Fields>>("tools")?)
            }
            "configuration_update" => {
                let change: Fields = item.or_empty("tools")?;
                tools.extend(change.or_empty::<Vec<Fields>>("add")?);
                tools.extend(change.or_empty::<Vec<Fields>>("replace")?);
            }
            _ => {}
        }
    }
    let mut offer = Offer::default();
    // A stored prompt can offer a server, which then shows only in the history.
    offer.has_hosted_mcp = request
        .raw("input")
        .is_some_and(|json| json.contains("\"mcp_approval_response\""));
    for tool in tools {
        let (kind, name) = classify(&tool)?;
        offer.has_hosted_mcp |= name == "mcp";
        offer.add(kind, name, &tool)?;
    }
    Ok(offer)
}

pub(super) fn hide(request: &mut Fields, hidden: &HashSet<&str>) -> Parsed<()> {
    hide_listed(request, hidden, classify)?;
    let items = items_with_tools(request)?;
    let mut kept = Vec::new();
    if items.is_empty() {
        return Ok(());
    }
    for item in items {
        if item.text("type")? != "additional_tools" {
            kept.push(item);
            continue;
        }
        let tools = without_hidden(item.or_empty("tools")?, hidden, classify)?;
        if !tools.is_empty() {
            kept.push(item.with("tools", tools));
        }
    }
    request.set("input", kept);
    Ok(())
}

/// All of a request's items, or none if none of them has tools.
fn items_with_tools(request: &Fields) -> Parsed<Vec<Fields>> {
    let has_tools = request
        .raw("input")
        .is_some_and(|json| json.starts_with('[') && json.contains("\"tools\""));
    if has_tools {
        request.or_empty("input")
    } else {
        Ok(Vec::new())
    }
}

fn classify(tool: &Fields) -> Parsed<(Tool, String)> {
    let type_name = tool.text("type")?;
    let kind = match type_name.as_str() {
        "" => Tool::Client,
        // A search for tools then brings the server's descriptions to the model.
        "mcp" if tool.raw("defer_loading") == Some("true") => Tool::Untraced,
        name => look_up(TOOLS, name),
    };
    Ok((kind, tool.get("name")?.unwrap_or(type_name)))
}
