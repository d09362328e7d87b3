//! Strict mode: no tool runs without a verdict, and a verdict is what a registered policy gives for
//! that decision.

use serde::{Deserialize, Serialize};
use wardkey_evidence::event::Voucher;
use wardkey_evidence::json::{self, Object};
use wardkey_evidence::{Json, object};
use wardkey_ledger::{LedgerError, Rotation, Sealed, Transaction, View, Workspace};
use wardkey_verify::loopgrid_rules::{Kind, Verdict};

use super::{Decision, NewDecision, NewEvent};
use crate::admin::policies::Policy;
use crate::{DecisionId, Error, Result, record_keys};

/// All that a rule can look at in a decision, which its privacy mode may keep out of its events. It
/// is encrypted, and dropped with the verdict or an erasure.
#[derive(Serialize, Deserialize)]
struct Basis {
    /// The members of the proposed action. Any that is not a number is null.
    action: Object,
    /// The members of the action's `arguments`. Any that is not a number is null.
    arguments: Object,
    authority: Object,
    /// Whether the action has a hash of its arguments, which is all that the LangChain and
    /// LangGraph clients send of them.
    is_hashed: bool,
}

/// Encrypts and stores the [`Basis`] of a new decision.
pub(super) fn keep_basis(
    tx: &mut Transaction<'_>,
    id: &DecisionId,
    opening: &NewDecision,
) -> Result<()> {
    let number = |value: &Json| Json::from(value.as_f64().and(Some(value)));
    let numbers = |members: &Object| {
        members
            .iter()
            .map(|(key, value)| (key.to_owned(), number(value)))
            .collect()
    };
    let action = &opening.proposed_action;
    let basis = Basis {
        action: numbers(action),
        arguments: action
            .get("arguments")
            .and_then(Json::as_object)
            .map(numbers)
            .unwrap_or_default(),
        authority: object! { "limit_usd": opening.authority.get("limit_usd").map(number) },
        is_hashed: action.get("arguments_sha256").is_some(),
    };
    let key = record_keys::basis(id);
    let sealed = tx.seal(&key, &Json::encode(&basis)?.canonical())?;
    Ok(tx.put(key, &sealed)?)
}

/// Encrypts the door's records in a workspace under a new key. The ledger itself does so for the
/// payloads of the door's events.
pub async fn reseal(
    rotation: &Rotation,
    workspace: &Workspace,
) -> std::result::Result<(), LedgerError> {
    rotation
        .reseal_records(workspace, record_keys::BASES, |key, basis: &mut Sealed| {
            (key, basis)
        })
        .await
}

/// Refuses an event that strict mode does not take on the host's word. If the server can check all
/// of a verdict, it vouches for the verdict and names the policy as its actor.
pub(super) fn check(view: &View<'_>, decision: &Decision, entry: &mut NewEvent) -> Result<()> {
    if (entry.kind.is_request() || entry.kind.is_execution()) && decision.state.verdict().is_none()
    {
        let message = "in strict mode no tool runs without a verdict; evaluate a policy, and append what it says";
        return Err(Error::coded_conflict("policy_required", message));
    }
    if entry.kind != Kind::PolicyEvaluated {
        return Ok(());
    }
    let refusal = |why: &str| {
        Error::coded_conflict("verdict_not_given", format_args!("in strict mode {why}"))
    };
    let claimed = &entry.payload;
    let key = record_keys::basis(&decision.id);
    let id = claimed
        .get("policy_id")
        .and_then(Json::as_str)
        .unwrap_or_default();
    let policy = Policy::active(view, id)?.ok_or_else(|| {
        refusal("a verdict's `policy_id` must be that of an active policy; register one, and evaluate it")
    })?;
    let sealed = view.get::<Sealed>(&key)?.ok_or_else(|| {
        refusal("a decision that was erased, or recorded before that mode was on, cannot be judged; record a new one")
    })?;
    let basis: Basis = json::decode(&view.unseal(&key, &sealed)?)?;

    let field = policy.threshold().map_or("", |threshold| threshold.field);
    let direct = basis.action.get(field);
    let argument = basis.arguments.get(field);
    if direct
        .zip(argument)
        .is_some_and(|(direct, argument)| direct.exact() != argument.exact())
    {
        return Err(refusal(
            "an action whose amount differs from the one in its `arguments` cannot be judged; send one amount",
        ));
    }
    let is_asserted = basis.is_hashed && direct.or(argument).is_none();
    let amount = if is_asserted {
        claimed.get("amount")
    } else {
        direct.or(argument)
    };
    let given = policy.verdict(view, &Object::of(field, amount.into()), &basis.authority);

    let verdict = |payload: &Object| {
        Verdict::of(&Object::of("decision", payload.get("decision").into()).into())
    };
    if verdict(claimed) != verdict(&given) {
        let why = format!(
            "the verdict must be the policy's, which for this decision's action is `{}`",
            verdict(&given)
        );
        return Err(refusal(&why));
    }
    let differs = |(name, value): &(&str, &Json)| {
        *name != "decision"
            && claimed
                .get(name)
                .is_some_and(|stated| *stated != Json::Null && stated.exact() != value.exact())
    };
    let (reason, facts): (Vec<_>, Vec<_>) = given
        .iter()
        .filter(differs)
        .partition(|(name, _)| *name == "reason");
    if let Some((name, _)) = facts.first() {
        return Err(refusal(&format!(
            "the verdict's `{name}` must be what the active policy gives for this decision; evaluate it again"
        )));
    }
    // A reviewer reads the reason, so the server does not vouch for one that the host wrote.
    if !is_asserted && reason.is_empty() {
        entry.actor.id = policy.id;
        entry.actor.vouched_by = Voucher::Server;
    }
    Ok(())
}
