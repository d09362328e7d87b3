//! Whose a model call is, which config it ran under, and what is left when its end user is erased.

use serde_json::json;

use super::provider::{Scripted, chunk, reply, sse};
use super::{CHAT, PII, Shop, pay, question};
use crate::harness::{PROVIDER_KEY, eventually};

impl Shop {
    fn chat(&self, user: &str, calls: &[u32]) {
        let calls = Vec::from_iter(calls.iter().copied().map(pay));
        self.provider.says(reply(CHAT, false, &["Done."], &calls));
        let session = format!("chat-of-{user}-{}", calls.len());
        let words = format!("I am {user}@example.com");
        let got = self.ask_with(
            &[("session", &session), ("end-user", user)],
            CHAT,
            question(CHAT, &words, false),
        );
        assert_eq!(got.status, 200, "{}", got.body);
    }
}

#[test]
fn a_change_of_config_is_an_event_without_secrets_and_each_call_names_its_version() {
    let shop = Shop::open(&format!(
        "{PII}notices.team = {{ format = 'slack', url = 'URL/hooks/secret-path' }}\n\
         processors.words = {{ type = 'regex', patterns = ['secret-pattern'] }}\n"
    ));
    shop.chat("kim", &[]);
    let config = shop.server.read("wardkey.toml");
    shop.server.write("wardkey.toml", config.replace(PII, ""));
    let changes = eventually("the second config", || {
        Some(shop.records("config_applied")).filter(|changes| changes.len() == 2)
    });
    assert_eq!(changes[1]["changed"], json!(["pipelines.default"]));

    shop.chat("kim", &[]);
    let calls = eventually("both calls", || {
        Some(shop.records("model_completed")).filter(|calls| calls.len() == 2)
    });
    assert_eq!([&calls[0]["config"], &calls[1]["config"]], [1, 2]);
    let ledger = shop
        .server
        .wardkey("events --payloads")
        .says(0, "notices.team")
        .out;
    for secret in ["secret-path", "secret-pattern", PROVIDER_KEY] {
        assert!(!ledger.contains(secret), "{secret}");
    }
}

#[test]
fn an_end_users_turns_are_found_and_erased_with_or_without_an_action() {
    let shop = Shop::open(PII);
    for user in ["kimberly", "leopold"] {
        shop.chat(user, &[]);
        shop.chat(user, &[5]);
    }
    let runs = |user: &str| {
        shop.server
            .admin()
            .get(&format!("/v1/runs?end_user={user}"))["runs"]
            .as_array()
            .unwrap()
            .len()
    };
    eventually("the runs", || {
        (runs("kimberly") == 2 && runs("leopold") == 2).then_some(())
    });

    let erased = shop
        .server
        .wardkey("erase --end-user kimberly --json")
        .says(0, "")
        .json();
    assert_eq!(
        [
            &erased["sessions"],
            &erased["actions"],
            &erased["other_events"]
        ],
        [2, 1, 2],
        "{erased}"
    );
    assert_ne!(erased["stored_values"], 0, "{erased}");

    assert_eq!([runs("kimberly"), runs("leopold")], [0, 2]);
    let ledger = shop
        .server
        .wardkey("events --payloads")
        .says(0, "leopold")
        .out;
    assert!(!ledger.contains("kimberly"));
    assert_eq!(shop.records("session_erased").len(), 2);
}

#[test]
fn an_erasure_says_that_a_call_is_still_running() {
    let shop = Shop::open("");
    let body = sse(&[chunk(json!({ "content": "Well" }), None)]);
    shop.provider.script(Scripted {
        status: None,
        body,
        hangs: true,
    });
    let mut request = question(CHAT, "Hi", true);
    request["user"] = json!("kim");
    let _stream = shop.start(CHAT, Some("chat"), request.to_string());
    shop.server
        .wardkey("erase --end-user kim")
        .says(0, "still running: 1");
}

#[test]
fn a_model_call_that_outlasts_its_key_leaves_a_ledger_that_passes_an_audit() {
    let shop = Shop::open("");
    let body = sse(&[chunk(json!({ "content": "Well" }), None)]);
    shop.provider.script(Scripted {
        status: None,
        body,
        hangs: true,
    });
    let _stream = shop.start(CHAT, Some("chat"), question(CHAT, "Hi", true).to_string());
    let id = shop.server.admin().get("/v1/keys")["keys"][1]["id"].take();
    shop.server
        .wardkey(&format!("key revoke {}", id.as_str().unwrap()))
        .says(0, "Revoked");
    eventually("the call's record", || {
        shop.records("model_completed").pop()
    });
}
