//! Sends a provider each of a client's approvals once, since the provider runs the tool each time.

use std::borrow::Cow;
use std::collections::HashSet;

use wardkey_fields::Fields;
use wardkey_protocols::{ApprovedCall, check_count, decline_approvals, open_approvals};
use wardkey_runtime::RequestContext;

use super::calls::MAX_REPEATED_CHARS;
use crate::Result;
use crate::continuity::marks;

const ALREADY_SENT: &str = "Wardkey: this approval has been sent before, so the call may have been made then, and it \
    was not made again. Tell the user so, and ask for the call anew only if they still want it.";

/// Spends the approvals in `body` that the provider would act on, and declines those that are spent
/// already. Gives the ids of those that it spent.
pub(super) async fn spend(
    context: &RequestContext,
    body: &mut Cow<'_, Fields>,
) -> Result<Vec<String>> {
    let open = open_approvals(body)?;
    if open.is_empty() {
        return Ok(open);
    }
    check_count(open.len())?;
    let agents = context.runtime.gate.for_agents();
    let names = open.iter().map(|id| name(id).to_owned()).collect();
    let spent = agents.spend_approvals(&context.caller, names).await?;
    if spent.len() < open.len() {
        let mut unsent = HashSet::<&str>::from_iter(spent.iter().map(String::as_str));
        let is_declined = |id: &str| open.iter().any(|open| open == id) && !unsent.remove(name(id));
        decline_approvals(body.to_mut(), is_declined, ALREADY_SENT)?;
    }
    Ok(spent)
}

/// Readies `body` for another attempt, after a reply in which the provider made the `approved` calls.
/// The model gets their results, and they are not made again.
pub(super) fn report_made(body: &mut Fields, approved: &[ApprovedCall]) -> Result<()> {
    for call in approved {
        let reason = format!(
            "Wardkey: this call was approved and has been made, so it was not made again. Its result was:\n{:.MAX_REPEATED_CHARS$}",
            call.result
        );
        decline_approvals(body, |id| name(id) == name(&call.request_id), &reason)?;
    }
    Ok(())
}

/// An approval's id without what a client may have added to it.
fn name(id: &str) -> &str {
    marks::call_ids(id).next().unwrap_or(id)
}
