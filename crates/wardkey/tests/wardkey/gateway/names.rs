//! The name by which the policy knows a tool in a namespace.

use serde_json::{Value, json};

use super::provider::reply;
use super::{RESPONSES, Shop, pay, question};

/// The tool and the state of the action for a call of `crm.pay`, under more `rules`. `None`: the gate was not asked.
fn judged(rules: &str, more: &str, tools: &Value, amount: u32) -> Option<String> {
    let shop = Shop::open_with(&format!("gateway.hold_seconds = 0\n{more}"), |config| {
        config.replace("rules = [", &format!("rules = [{rules}"))
    });
    let call =
        reply(RESPONSES, false, &[], &[pay(amount)]).replace(r#""name""#, r#""namespace":"crm","name""#);
    shop.provider.replace_script([call, reply(RESPONSES, false, &["No."], &[])]);
    let mut request = question(RESPONSES, "Pay", false);
    request["tools"] = tools.clone();
    assert_eq!(shop.ask(RESPONSES, request).status, 200);
    let action = shop.actions().pop()?;
    Some(format!("{} {}", action["tool"].as_str().unwrap(), action["state"].as_str().unwrap()))
}

#[test]
fn a_namespace_changes_no_verdict_unless_the_policy_or_the_request_needs_it() {
    let space =
        |name| json!({ "type": "namespace", "name": name, "tools": [{ "type": "function", "name": "pay" }] });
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
        ("{ id = 'd', tools = ['crm.*'], when = 'args.amount > 1', then = 'deny' },", "", &one, 5, None),
    ] {
        assert_eq!(judged(rules, more, tools, amount).as_deref(), expected, "{rules} {more} {amount}");
    }
}

#[test]
fn two_tools_of_one_name_are_two_actions() {
    let shop = Shop::open("gateway.hold_seconds = 0");
    let space = |name| json!({ "type": "namespace", "name": name, "tools": [{ "type": "function", "name": "order" }] });
    let mut request = question(RESPONSES, "Order", false);
    request["tools"] = json!([space("crm"), space("bank")]);
    for name in ["crm", "bank"] {
        let call = reply(RESPONSES, false, &[], &[("order".to_owned(), json!({}))]);
        let call = call.replace(r#""name""#, &format!(r#""namespace":"{name}","name""#));
        shop.provider.replace_script([call, reply(RESPONSES, false, &["Held."], &[])]);
        shop.ask_in(Some("s"), RESPONSES, &request);
    }
    assert_eq!(
        json!(Vec::from_iter(shop.actions().iter().map(|action| &action["tool"]))),
        json!(["crm.order", "bank.order"])
    );
}
