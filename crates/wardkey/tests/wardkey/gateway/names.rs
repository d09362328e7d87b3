//! The name by which the policy knows a tool in a namespace.

use serde_json::{Value, json};

use super::provider::reply;
use super::{RESPONSES, Shop, pay, question};

/// The tool and the state of the action for a call of `crm.pay`, under more `rules`. `None`: the gate was not asked.
fn judged(rules: &str, more: &str, tools: &Value, amount: u32) -> Option<String> {
    let shop = Shop::open_with(&format!("gateway.hold_seconds = 0\n{more}"), |config| {
        config.replace("rules = [", &format!("rules = [{rules}"))
    });
    let call = reply(RESPONSES, false, &[], &[pay(amount)])
        .replace(r#""name""#, r#""namespace":"crm","name""#);
    shop.provider
        .replace_script([call, reply(RESPONSES, false, &["No."], &[])]);
    let mut request = question(RESPONSES, "Pay", false);
    request["tools"] = tools.clone();
    assert_eq!(shop.ask(RESPONSES, request).status, 200);
    let action = shop.actions().pop()?;
    Some(format!(
        "{} {}",
        action["tool"].as_str().unwrap(),
        action["state"].as_str().unwrap()
    ))
}

#[test]
fn a_namespace_changes_no_verdict_unless_the_policy_or_the_request_needs_it() {
    let space = |name| json!({ "type": "namespace", "name": name, "tools": [{ "type": "function", "name": "pay" }] });
    let (one, two) = (json!([space("crm")]), json!([space("crm"), space("bank")]));
    let allow = "{ id = 'a', tools = ['crm.*'], then = 'allow' },";
    let deny = |tool| format!("{{ id = 'd', tools = ['{tool}'], then = 'deny' }},");
    let declared = "tools.'crm.pay'.effect = 'read'";
    for (rules, more, tools, amount, expected) in [
        ("", "", &one, 5, Some("pay claimed")),
        (allow, declared, &one, 500, Some("pay denied")),
        (&deny("crm.*"), "", &one, 5, Some("crm.pay denied")),
        (&deny("crm"), "", &one, 5, Some("crm denied")),
        ("", "", &two, 500, Some("pay denied")),
        (
            "{ id = 'd', tools = ['crm.*'], when = 'args.amount > 1', then = 'deny' },",
            "",
            &one,
            5,
            Some("crm.pay denied"),
        ),
        (
            "{ id = 'd', tools = ['crm'], when = 'args.amount > 9', then = 'deny' },",
            "",
            &one,
            5,
            Some("pay claimed"),
        ),
        (
            "{ id = 'r', tools = ['crm'], then = 'review' },",
            "",
            &one,
            5,
            Some("crm pending"),
        ),
        (
            "{ id = 'd', tools = ['*'], when = 'tool != \"pay\"', then = 'deny' },",
            "",
            &one,
            5,
            Some("pay claimed"),
        ),
        ("", "", &two, 5, Some("crm.pay pending")),
        (
            "",
            "",
            &json!([{ "type": "function", "name": "pay" }]),
            5,
            Some("crm.pay pending"),
        ),
    ] {
        assert_eq!(
            judged(rules, more, tools, amount).as_deref(),
            expected,
            "{rules} {more} {amount}"
        );
    }
}

#[test]
fn a_rule_on_a_total_hides_no_rule_for_the_namespace() {
    let rules = "{ id = 't', tools = ['pay'], when = 'totals.paid > 500', then = 'deny' }, { id = 'd', tools = ['crm'], then = 'deny' },";
    let total = "totals.paid = { tools = ['pay'], sum = 'args.amount', window_seconds = 60 }";
    assert_ne!(
        judged(rules, total, &json!([]), 5).as_deref(),
        Some("pay claimed")
    );
}

#[test]
fn two_tools_of_one_name_are_two_actions() {
    let shop = Shop::open("gateway.hold_seconds = 0");
    let space = |name| json!({ "type": "namespace", "name": name, "tools": [{ "type": "function", "name": "ship" }] });
    let mut request = question(RESPONSES, "Order", false);
    request["tools"] = json!([space("crm"), space("bank")]);
    for name in ["crm", "bank"] {
        let call = reply(RESPONSES, false, &[], &[("ship".to_owned(), json!({}))]);
        let call = call.replace(r#""name""#, &format!(r#""namespace":"{name}","name""#));
        shop.provider
            .replace_script([call, reply(RESPONSES, false, &["Held."], &[])]);
        shop.ask_in(Some("s"), RESPONSES, &request);
    }
    assert_eq!(
        json!(Vec::from_iter(
            shop.actions().iter().map(|action| &action["tool"])
        )),
        json!(["crm.ship", "bank.ship"])
    );
}

/// The tool and the state of each action for a reply with `item`, where the policy allows all and `more` declares some tools.
fn actions_for(more: &str, tools: &Value, item: &Value) -> Value {
    let shop = Shop::open_with(&format!("gateway.hold_seconds = 0\n{more}"), |config| {
        config.replace("rules = [", "rules = [{ id = 'all', tools = ['*'], then = 'allow' }, { id = 'no', tools = ['bank'], then = 'deny' },")
    });
    let answer = json!({ "status": "completed", "output": [item] }).to_string();
    shop.provider
        .replace_script([answer, reply(RESPONSES, false, &["No."], &[])]);
    let mut request = question(RESPONSES, "Go", false);
    request["tools"] = tools.clone();
    assert_eq!(shop.ask(RESPONSES, request).status, 200);
    json!(Vec::from_iter(shop.actions().iter().map(|action| [
        action["tool"].clone(),
        action["state"].clone()
    ])))
}

#[test]
fn a_dot_in_a_tools_own_name_is_no_namespace() {
    let look = "tools.look.effect = 'read'";
    let call =
        json!({ "type": "function_call", "call_id": "c", "name": "admin.look", "arguments": "{}" });
    assert_eq!(
        actions_for(look, &json!([]), &call),
        json!([["admin.look", "pending"]])
    );
    let request = json!({ "type": "mcp_approval_request", "id": "a", "server_label": "bank", "name": "orders.look", "arguments": "{}" });
    assert_eq!(
        actions_for(look, &json!([]), &request),
        json!([["bank", "denied"]])
    );
}

#[test]
fn a_namesake_does_not_lift_a_requirement() {
    let more = "tools.verify.effect = 'read'\ntools.refund.requires = ['verify']";
    let space = |name| json!({ "type": "namespace", "name": name, "tools": [{ "type": "function", "name": "refund" }] });
    let call = json!({ "type": "function_call", "call_id": "c", "namespace": "crm", "name": "refund", "arguments": "{}" });
    assert_eq!(
        actions_for(more, &json!([space("crm"), space("shop")]), &call),
        json!([["refund", "denied"]])
    );
}

#[test]
fn a_hosted_call_is_settled_by_its_outcome_and_not_by_its_approval() {
    for (outcome, state) in [
        (json!({ "output": "Fine." }), "returned"),
        (json!({ "error": "No." }), "failed"),
    ] {
        let shop = Shop::open("tools.verify.effect = 'read'");
        let asked = json!({ "type": "mcp_approval_request", "id": "a", "server_label": "bank", "name": "verify", "arguments": "{}" });
        shop.provider.says(json!({ "output": [asked] }));
        let mut request = question(RESPONSES, "Verify", false);
        request["tools"] = json!([{ "type": "mcp", "server_label": "bank" }]);
        let asked = shop.ask_in(Some("s"), RESPONSES, &request).json()["output"][0].take();
        let approval = json!({ "type": "mcp_approval_response", "approval_request_id": asked["id"], "approve": true });
        request["input"] = json!([{ "role": "user", "content": "Verify" }, asked, approval]);

        let mut ran = outcome;
        (ran["type"], ran["id"], ran["approval_request_id"]) =
            (json!("mcp_call"), json!("m"), json!("a"));
        shop.provider.says(json!({ "output": [ran] }));
        let got = shop.ask_in(Some("s"), RESPONSES, &request).json();
        assert_eq!(
            got["output"][0]["approval_request_id"],
            request["input"][1]["id"]
        );
        assert_eq!(shop.states(), [state]);
    }
}
