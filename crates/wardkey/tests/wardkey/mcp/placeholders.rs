//! A placeholder is restored, or its write is held.

use super::*;

pub(super) const PII: &str =
    "processors.pii.type = 'pii'\npipelines.default.tool_result = ['pii']\n";

#[test]
fn a_write_with_a_placeholder_that_is_not_restored_is_held() {
    let (server, agent) = shop(PII);
    let echo = |text: &str| {
        agent.call("shop_look", json!({ "text": text }))["structuredContent"]["text"].take()
    };
    let pay = |note: Value| {
        action(
            &server,
            &agent.call("shop_pay", json!({ "amount": 5, "note": note })),
        )
    };
    assert_eq!(
        pay(echo("ada@example.com"))["arguments"]["note"],
        "ada@example.com"
    );

    let unknown = wardkey_processors::detect::TYPES
        .iter()
        .map(|kind| json!(format!("[{}_0123abcd]", kind.to_uppercase())));
    for note in unknown.chain([
        echo("DB_PASSWORD=t9!mossKettle"),
        json!("TOKEN=[secret removed]"),
    ]) {
        let held = pay(note);
        assert_eq!(
            (&held["state"], &held["verdict"]["cause"]),
            (&json!("pending"), &json!("placeholder"))
        );
    }
    assert_eq!(pay(json!("[ORDER_0123abcd]"))["state"], "returned");
    assert_eq!(echo("[SECRET_0123abcd]"), "[SECRET_0123abcd]");
    assert!(audited(&server).contains(r#""placeholder":true"#));
}
