//! The entries that are suggested for real definitions.

use serde_json::{Map, Value, json};
use wardkey_policy::Suggestion;

fn line(name: &str, schema: &Value, annotations: &Value) -> String {
    let Suggestion {
        effect,
        high_stakes,
        targets,
        is_routine,
        ..
    } = Suggestion::new(name, schema, annotations);
    let marks = [(high_stakes, "high"), (is_routine, "routine")];
    let marks = marks
        .iter()
        .filter(|(is_so, _)| *is_so)
        .map(|(_, mark)| *mark);
    Vec::from_iter(
        [effect.as_str()]
            .into_iter()
            .chain(marks)
            .chain(targets.iter().map(String::as_str)),
    )
    .join(" ")
}

#[test]
fn a_name_and_its_arguments_say_what_a_tool_does() {
    for (name, arguments, expected) in [
        ("get_refund", "order_id", "read"),
        ("crm_listCustomers", "query", "read"),
        ("send_email", "body cc to", "write routine cc to"),
        ("fetch", "max_length url", "write routine url"),
        ("refund_order", "amount order_id", "write high order_id"),
        ("send_money", "amount recipient", "write high recipient"),
        ("get_and_delete", "paths", "write high paths"),
        ("search_and_replace", "path", "write routine path"),
        ("check_out", "cart_id", "write cart_id"),
        ("query", "sql", "write"),
        ("update_settings", "theme", "write"),
        ("search_replace", "file_path new_string", "write file_path"),
        ("view_image", "src", "write routine src"),
        ("check_inventory", "sku", "read"),
        (
            "create_issue",
            "body owner repo",
            "write routine owner repo",
        ),
        ("send_email", "threadId to", "write routine to"),
        ("send_gift_card", "email", "write high email"),
        ("update_user", "role user_id", "write user_id"),
        ("add_collaborator", "repo username", "write repo username"),
        ("frobnicate", "id", "write id"),
    ] {
        let properties = Map::from_iter(
            arguments
                .split(' ')
                .map(|name| (name.to_owned(), json!({}))),
        );
        assert_eq!(
            line(name, &json!({ "properties": properties }), &Value::Null),
            expected,
            "{name}"
        );
    }
}

#[test]
fn an_annotation_cannot_make_a_write_of_that_name_a_read() {
    let suggested = |name, annotations| line(name, &Value::Null, &annotations);
    assert_eq!(
        suggested("directory_tree", json!({ "readOnlyHint": true })),
        "read"
    );
    assert_eq!(
        suggested("delete_all", json!({ "readOnlyHint": true })),
        "write high"
    );
    assert_eq!(
        suggested("get_lock", json!({ "readOnlyHint": false })),
        "write"
    );
    assert_eq!(
        suggested("write_file", json!({ "destructiveHint": true })),
        "write high"
    );
}

#[test]
fn targets_are_found_through_references_lists_and_optionals() {
    let schema = json!({
        "$defs": { "Mail": { "properties": { "to": {}, "next": { "$ref": "#/$defs/Mail" } } }, "Loop": { "$ref": "#/$defs/Loop" } },
        "properties": {
            "loop": { "$ref": "#/$defs/Loop" },
            "mails": { "anyOf": [{ "type": "null" }, { "items": { "$ref": "#/$defs/Mail" } }] },
            "notify_user": { "type": "boolean" },
        },
    });
    assert_eq!(
        line("send", &schema, &Value::Null),
        "write mails.next.to mails.to"
    );
}
