//! Sends a provider each of a client's approvals once, since the provider runs the tool each time.

use std::borrow::Cow;
use std::collections::HashSet;

use wardkey_fields::Fields;
use wardkey_protocols::{check_count, decline_approvals, open_approvals};
use wardkey_runtime::RequestContext;

use crate::Result;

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
    let spent = agents
        .spend_approvals(&context.caller, open.clone())
        .await?;
    if spent.len() < open.len() {
        let mut unsent = HashSet::<&str>::from_iter(spent.iter().map(String::as_str));
        let is_declined = |id: &str| open.iter().any(|open| open == id) && !unsent.remove(id);
        decline_approvals(body.to_mut(), is_declined, ALREADY_SENT)?;
    }
    Ok(spent)
}
