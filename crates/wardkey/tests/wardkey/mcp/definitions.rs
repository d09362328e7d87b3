//! Tools as real servers publish them, and as real clients can take them.

use super::*;

fn serving(name: &str, properties: &Value, config: &str) -> (Server, Agent) {
    let (folder, schema) = (
        folder(),
        json!({ "type": "object", "properties": properties }),
    );
    set_offer(
        folder.path(),
        "shop",
        &json!({ "greeting": {}, "tools": [{ "name": name, "inputSchema": schema }] }),
    );
    start(
        folder,
        &format!("tools.shop_{name}.effect = 'read'\n{config}\n{SHOP}"),
    )
}

fn listed(agent: &Agent) -> Value {
    agent.result("tools/list", json!({}))["tools"][0].take()
}

#[test]
fn a_long_name_is_listed_within_64_characters_and_judged_whole() {
    let name = "list_".repeat(14);
    let (server, agent) = serving(&name, &json!({}), "");
    let (short, whole) = (
        listed(&agent)["name"].as_str().unwrap().to_owned(),
        format!("shop_{name}"),
    );
    assert_eq!(short.len(), 64);
    for called in [&short, &whole] {
        let ran = action(&server, &agent.call(called, json!({})));
        assert_eq!(
            (&ran["tool"], &ran["state"]),
            (&json!(whole), &json!("returned"))
        );
    }
    assert!(
        received(&server, "shop", "tools/call")
            .iter()
            .all(|params| params["name"] == name)
    );
}

#[test]
fn a_pattern_takes_the_letters_and_digits_of_any_script() {
    let properties = json!({ "name": { "pattern": r"^\w+$" }, "code": { "items": { "pattern": r"^[\w-]+\d$" } } });
    let (server, agent) = serving("greet", &properties, "");
    for arguments in [json!({ "name": "Zoë" }), json!({ "code": ["Юля-٣"] })] {
        assert_eq!(agent.call("shop_greet", arguments)["isError"], false);
    }
    assert_refused(
        &agent.call("shop_greet", json!({ "name": "Zoë; Bo" })),
        "schema",
    );
    assert_eq!(calls(&server), 2);
}

#[test]
fn a_property_whose_schema_is_a_boolean_is_listed_as_an_object() {
    let (_server, agent) = serving("store", &json!({ "any": true, "never": false }), "");
    assert_eq!(
        listed(&agent)["inputSchema"]["properties"],
        json!({ "any": {}, "never": { "not": {} } })
    );
    assert_eq!(
        agent.call("shop_store", json!({ "any": [1] }))["isError"],
        false
    );
    assert_refused(&agent.call("shop_store", json!({ "never": 1 })), "schema");
}

#[test]
fn a_result_that_ends_in_half_a_character_is_scanned_and_arrives() {
    let (_server, agent) = shop(super::placeholders::PII);
    let result = agent.call("shop_look", json!({ "do": "cut" }));
    let text = result["content"][0]["text"].as_str().unwrap();
    assert!(
        text.starts_with("Ask [EMAIL_") && text.ends_with('\u{fffd}'),
        "{text}"
    );
}

#[test]
fn a_header_repeats_an_argument_as_its_client_wrote_it() {
    let properties = json!({ "who": { "type": "string", "x-mcp-header": "Who" } });
    let (server, agent) = serving("orders", &properties, super::placeholders::PII);
    let orders = |who: &str| {
        agent
            .with("mcp-param-who", who)
            .call("shop_orders", json!({ "who": who }))
    };
    let placeholder = orders("ada@example.com")["structuredContent"]["who"].take();
    assert_eq!(
        orders(placeholder.as_str().unwrap())["structuredContent"]["who"],
        placeholder
    );
    assert_eq!(
        received(&server, "shop", "tools/call")[1]["arguments"]["who"],
        "ada@example.com"
    );
}
