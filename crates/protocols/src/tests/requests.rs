//! What a request says, and what a change to that leaves alone.

use std::collections::HashSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use wardkey_processors::Role;

use super::{SECRET, fields, value};
use crate::Protocol::{self, Chat, Messages, Responses};
use crate::{Edit, Part, ResultState};

/// The parts of `request`, and that request with each [`SECRET`] in them redacted.
fn redact(protocol: Protocol, request: &Value) -> (Vec<Part>, Value) {
    let (mut parts, mut body) = (Vec::new(), fields(request));
    let mut visit = |part: Part| {
        let edit = if part.text.contains(SECRET) {
            Edit::Replace(part.text.replace(SECRET, "[SSN]"))
        } else {
            Edit::Keep
        };
        parts.push(part);
        edit
    };
    protocol.dialect().walk(&mut body, &mut visit).unwrap();
    (parts, value(&body))
}

fn with_entry(protocol: Protocol, entry: &Value) -> Value {
    json!({ protocol.history_key(): [entry] })
}

fn with_block(protocol: Protocol, block: &Value) -> Value {
    with_entry(protocol, &json!({ "role": "user", "content": [block] }))
}

fn sources(parts: &[Part]) -> Vec<&str> {
    parts
        .iter()
        .filter_map(|part| part.source.as_deref())
        .collect()
}

#[test]
fn an_invented_kind_has_its_words_shown_and_labels() {
    let note = |words: &str| json!({ "type": "field_note", "id": format!("n{SECRET}"), "signature": "Bob", "rows": [{ "size": 1.5, "body": words }] });
    let in_result =
        |block: Value| json!({ "type": "tool_result", "tool_use_id": "c", "content": [block] });
    let places: [(Protocol, &dyn Fn(Value) -> Value); 5] = [
        (Responses, &|note| with_entry(Responses, &note)),
        (Responses, &|note| with_block(Responses, &note)),
        (Chat, &|note| with_block(Chat, &note)),
        (Messages, &|note| with_block(Messages, &note)),
        (Messages, &|note| with_block(Messages, &in_result(note))),
    ];
    for (protocol, place) in places {
        let (parts, sent) = redact(protocol, &place(note(SECRET)));
        assert_eq!(
            (sources(&parts), sent),
            (vec!["field_note"], place(note("[SSN]")))
        );
    }
}

#[test]
fn a_text_file_is_read_however_it_was_saved_and_other_media_only_label() {
    let csv = format!("name,ssn\r\nZoë,{SECRET}\r\n");
    let utf16 = Vec::from_iter(
        format!("\u{feff}{csv}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes),
    );
    let expected = STANDARD.encode(csv.replace(SECRET, "[SSN]"));
    for bytes in [
        csv.clone().into_bytes(),
        format!("\u{feff}{csv}").into_bytes(),
        utf16,
    ] {
        let data = STANDARD.encode(bytes);
        let url = format!("data:application/vnd.ms-excel;base64,{data}");
        for (protocol, block) in [
            (Responses, json!({ "type": "input_file", "file_data": url })),
            (
                Chat,
                json!({ "type": "file", "file": { "file_data": data } }),
            ),
            (
                Messages,
                json!({ "type": "document", "source": { "type": "base64", "media_type": "text/csv", "data": data } }),
            ),
        ] {
            let (parts, sent) = redact(protocol, &with_block(protocol, &block));
            assert!(
                sent.to_string().contains(&expected) && sources(&parts) == ["attachment"],
                "{sent}"
            );
        }
    }
    let legacy =
        |value: &str| STANDARD.encode([b"Jos\xe9 \x83\x65\x81,", value.as_bytes()].concat());
    let (_, sent) = redact(
        Responses,
        &with_block(
            Responses,
            &json!({ "type": "input_file", "file_data": legacy(SECRET) }),
        ),
    );
    assert_eq!(sent["input"][0]["content"][0]["file_data"], legacy("[SSN]"));

    let pdf = STANDARD.encode(format!("%PDF-1.7 {SECRET}"));
    for (protocol, block) in [
        (Responses, json!({ "type": "input_file", "file_data": pdf })),
        (
            Responses,
            json!({ "type": "input_image", "image_url": "https://example.com/a.png" }),
        ),
        (
            Chat,
            json!({ "type": "input_audio", "input_audio": { "data": pdf } }),
        ),
        (
            Messages,
            json!({ "type": "image", "source": { "type": "base64", "media_type": "image/png", "data": pdf } }),
        ),
        (
            Messages,
            json!({ "type": "container_upload", "file_id": "f" }),
        ),
        (
            Messages,
            json!({ "type": "tool_result", "tool_use_id": "c", "content": [{ "type": "image", "source": { "type": "file" } }] }),
        ),
    ] {
        let (parts, sent) = redact(protocol, &with_block(protocol, &block));
        assert_eq!(
            (sources(&parts), sent),
            (vec!["attachment"], with_block(protocol, &block))
        );
    }
}

#[test]
fn the_words_beside_a_text_or_a_file_are_shown() {
    let file = json!({ "type": "input_file", "file_data": STANDARD.encode(SECRET) });
    for (protocol, request) in [
        (
            Messages,
            with_block(
                Messages,
                &json!({ "type": "text", "text": "", "citations": [{ "cited_text": SECRET }] }),
            ),
        ),
        (
            Messages,
            with_block(
                Messages,
                &json!({ "type": "search_result", "source": SECRET, "content": [] }),
            ),
        ),
        (
            Responses,
            with_block(
                Responses,
                &json!({ "type": "input_file", "filename": SECRET }),
            ),
        ),
        (
            Responses,
            with_entry(
                Responses,
                &json!({ "role": "developer", "content": [file] }),
            ),
        ),
        (
            Chat,
            with_block(
                Chat,
                &json!({ "type": "file", "file": { "filename": SECRET } }),
            ),
        ),
        (Chat, json!({ "documents": [{ "text": SECRET }] })),
    ] {
        let (parts, sent) = redact(protocol, &request);
        assert!(
            parts
                .iter()
                .any(|part| part.role == Role::User && part.text.contains(SECRET)),
            "{request}"
        );
        assert!(!sent.to_string().contains(SECRET), "{sent}");
    }
}

#[test]
fn a_files_whole_name_is_scanned_and_keeps_its_extension() {
    let file = |name: &str| {
        with_block(
            Responses,
            &json!({ "type": "input_file", "filename": name }),
        )
    };
    assert_eq!(
        redact(Responses, &file(&format!("Dr. {SECRET}"))).1,
        file("Dr. [SSN]")
    );
    let mut request = fields(&file("ada@example.com.pdf"));
    Responses
        .dialect()
        .walk(&mut request, &mut |_| Edit::Replace("[EMAIL]".to_owned()))
        .unwrap();
    assert_eq!(value(&request), file("[EMAIL].pdf"));
}

#[test]
fn a_long_name_is_not_copied_for_each_of_its_members() {
    let long = "n".repeat(10_000);
    let space = json!({ "type": "namespace", "name": long, "tools": [{ "name": "a" }] });
    assert!(
        Responses
            .dialect()
            .offer(&fields(&json!({ "tools": [space] })))
            .err()
            .unwrap()
            .0
            .contains("shorten")
    );
    let (parts, _) = redact(
        Responses,
        &with_entry(Responses, &json!({ "type": "note", long: ["a", "b", "c"] })),
    );
    assert!(parts[0].text.len() < 1_000);
}

#[test]
fn each_mark_of_a_failed_or_unfinished_result_is_read() {
    let shell = |outcome| json!({ "type": "shell_call_output", "call_id": "c", "output": [{ "outcome": outcome }] });
    let block = |key: &str, mark: Value| {
        with_block(
            Messages,
            &json!({ "type": "tool_result", "tool_use_id": "c", key: mark }),
        )
    };
    let item = |item: Value| with_entry(Responses, &item);
    for (protocol, request, state) in [
        (
            Messages,
            block("is_error", json!(true)),
            ResultState::Failed,
        ),
        (
            Messages,
            block("status", json!("failed")),
            ResultState::Failed,
        ),
        (
            Messages,
            block("status", json!("running")),
            ResultState::Running,
        ),
        (
            Messages,
            block("status", json!("completed")),
            ResultState::Returned,
        ),
        (
            Chat,
            with_entry(
                Chat,
                &json!({ "role": "tool", "tool_call_id": "c", "status": "error" }),
            ),
            ResultState::Failed,
        ),
        (
            Responses,
            item(json!({ "type": "function_call_output", "call_id": "c", "status": "incomplete" })),
            ResultState::Failed,
        ),
        (
            Responses,
            item(
                json!({ "type": "mcp_approval_response", "approval_request_id": "c", "approve": false }),
            ),
            ResultState::Failed,
        ),
        (
            Responses,
            item(json!({ "type": "local_shell_call_output", "id": "c", "output": "" })),
            ResultState::Returned,
        ),
        (
            Responses,
            item(shell(json!({ "type": "timeout" }))),
            ResultState::Failed,
        ),
        (
            Responses,
            item(shell(json!({ "type": "exit", "exit_code": 2 }))),
            ResultState::Failed,
        ),
        (
            Responses,
            item(shell(json!({ "type": "exit", "exit_code": 0 }))),
            ResultState::Returned,
        ),
    ] {
        let (parts, _) = redact(protocol, &request);
        assert_eq!(
            (
                parts[0].role,
                parts[0].tool.as_ref().unwrap().id.as_str(),
                parts[0].state
            ),
            (Role::Tool, "c", state),
            "{request}"
        );
    }
}

#[test]
fn a_shell_that_the_provider_ran_is_no_call_of_the_clients_in_a_history() {
    let call = json!({ "type": "shell_call", "call_id": "c", "environment": { "type": "container_reference" } });
    let output =
        json!({ "type": "shell_call_output", "call_id": "c", "output": [{ "stdout": SECRET }] });
    let (parts, sent) = redact(Responses, &json!({ "input": [call, output] }));
    assert!(parts.iter().all(|part| part.tool.is_none()));
    assert_eq!(
        (sources(&parts), &sent["input"][1]["output"]),
        (vec!["shell", "shell"], &json!([{ "stdout": "[SSN]" }]))
    );
}

#[test]
fn tools_count_wherever_a_request_offers_them_and_can_be_hidden_there() {
    let function = |name| json!({ "type": "function", "name": name });
    let space = |tools: &[Value]| json!({ "type": "namespace", "name": "crm", "tools": tools });
    let added =
        |tools: Value| json!({ "type": "additional_tools", "role": "developer", "tools": tools });
    let mut request = fields(&json!({
        "tools": [function("a")],
        "input": [
            added(json!([space(&[function("b"), function("c")])])),
            added(json!([function("d")])),
            { "type": "tool_search_output", "tools": [function("e")] },
            { "type": "configuration_update", "tools": { "add": [function("f")] } },
        ],
    }));
    assert_eq!(
        Responses.dialect().offer(&request).unwrap().names,
        ["a", "crm.b", "crm.c", "d", "e", "f"]
    );
    Responses
        .dialect()
        .hide(&mut request, &HashSet::from(["a", "crm.b", "d"]))
        .unwrap();
    assert_eq!(
        Responses.dialect().offer(&request).unwrap().names,
        ["crm.c", "e", "f"]
    );
    assert!(!request.has("tools") && value(&request)["input"].as_array().unwrap().len() == 3);

    let addition = json!({ "type": "tool_addition", "tool": { "type": "tool_definition", "definition": { "name": "g" } } });
    assert_eq!(
        Messages
            .dialect()
            .offer(&fields(&with_block(Messages, &addition)))
            .unwrap()
            .names,
        ["g"]
    );
}

#[test]
fn an_offer_labels_only_where_its_use_would_leave_no_trace() {
    let search = json!({ "type": "web_search_20991231", "name": "web_search" });
    let unlisted = json!({ "type": "web_search_20260318", "name": "web_search", "response_inclusion": "excluded" });
    for (protocol, request, untraced) in [
        (
            Responses,
            json!({ "tools": [{ "type": "web_search" }, { "type": "mcp" }] }),
            None,
        ),
        (
            Responses,
            json!({ "tools": [{ "type": "invented" }] }),
            Some("invented"),
        ),
        (
            Messages,
            json!({ "tools": [search, { "type": "browser_toolset_20260801" }] }),
            None,
        ),
        (Messages, json!({ "tools": [unlisted] }), Some("web_search")),
        (
            Messages,
            json!({ "mcp_servers": [{ "name": "crm" }] }),
            Some("mcp"),
        ),
        (Chat, json!({ "model": "gpt-4o", "plugins": [] }), None),
        (
            Chat,
            json!({ "web_search_options": {} }),
            Some("web_search"),
        ),
        (
            Chat,
            json!({ "model": "openai/gpt-4o:online" }),
            Some("web_search"),
        ),
    ] {
        assert_eq!(
            protocol
                .dialect()
                .offer(&fields(&request))
                .unwrap()
                .untraced,
            Vec::from_iter(untraced),
            "{request}"
        );
    }
}
