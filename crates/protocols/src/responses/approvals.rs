//! The approvals in a Responses request on which the provider will act.

use std::collections::HashSet;

use wardkey_fields::{Fields, Parsed};

const RESPONSE: &str = "mcp_approval_response";
const REQUEST_ID: &str = "approval_request_id";

/// The id of each request that `request` approves, and for which its history has no call yet.
pub fn open_approvals(request: &Fields) -> Parsed<Vec<String>> {
    // Any of the name's letters could be written as an escape.
    let signs = [RESPONSE, "\\u005", "\\u006", "\\u007"];
    let may_have_any =
        |json: &str| json.starts_with('[') && signs.iter().any(|sign| json.contains(sign));
    if !request.raw("input").is_some_and(may_have_any) {
        return Ok(Vec::new());
    }
    let mut approved = Vec::new();
    let mut made = HashSet::new();
    for item in request.or_empty::<Vec<Fields>>("input")? {
        if is_approval(&item)? {
            approved.push(item.text(REQUEST_ID)?);
        } else if item.text("type")? == "mcp_call" {
            made.insert(item.text(REQUEST_ID)?);
        }
    }
    approved.retain(|id| !made.contains(id));
    Ok(approved)
}

/// Turns each approval in `request` for which `is_declined` holds into a refusal with `reason`.
pub fn decline_approvals(
    request: &mut Fields,
    mut is_declined: impl FnMut(&str) -> bool,
    reason: &str,
) -> Parsed<()> {
    let mut items: Vec<Fields> = request.or_empty("input")?;
    for item in &mut items {
        if is_approval(item)? && is_declined(&item.text(REQUEST_ID)?) {
            item.set("approve", false);
            item.set("reason", reason);
        }
    }
    request.set("input", items);
    Ok(())
}

fn is_approval(item: &Fields) -> Parsed<bool> {
    Ok(item.text("type")? == RESPONSE && item.raw("approve") != Some("false"))
}
