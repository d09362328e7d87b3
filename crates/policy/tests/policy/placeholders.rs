//! The forms in which a placeholder is known.

use wardkey_evidence::Json;
use wardkey_evidence::json::Object;

use wardkey_policy::Call;

#[test]
fn a_placeholder_is_known_without_its_brackets_and_with_markdowns_escape() {
    let has_one = |text: &str| {
        Call {
            arguments: Object::of("to", Json::from(text)),
            ..Call::default()
        }
        .placeholder()
        .is_some()
    };
    assert!(
        [
            "[IP_12345678]",
            "to:\nEMAIL_5deec930.",
            "%5BEMAIL_5deec930%5D",
            r"[EMAIL\_5deec930]",
            "a\n[SSN_5deec930]"
        ]
        .into_iter()
        .all(has_one)
    );
    assert!(
        ![
            "x\nSECRET_20260101",
            "IP_0a000001",
            "SHIP_5deec930",
            "EMAIL_5deec930ff"
        ]
        .into_iter()
        .any(has_one)
    );
}
