//! The texts beside a reply's own, however a stream splits them.

use serde_json::{Value, json};

use super::{SECRET, block, both_ways, chunks, item_events, message_events, relay, streamed};
use crate::Protocol::{Chat, Messages, Responses};

const PIECES: [&str; 3] = ["Hers is 536", "-22-81", "47."];
const REDACTED: &str = "Hers is [SSN].";

#[test]
fn every_place_for_words_is_scanned_and_no_id_or_seal_is() {
    let (said, sealed) = (format!("Hers is {SECRET}."), format!("x{SECRET}"));
    let cited = json!({ "type": "output_text", "text": "", "annotations": [{ "title": said, "file_id": sealed }] });
    for (protocol, item) in [
        (
            Responses,
            json!({ "type": "reasoning", "summary": [{ "text": said }], "encrypted_content": sealed }),
        ),
        (
            Responses,
            json!({ "type": "code_interpreter_call", "id": sealed, "outputs": [{ "logs": said }] }),
        ),
        (
            Responses,
            json!({ "type": "program_output", "call_id": sealed, "result": said }),
        ),
        (
            Responses,
            json!({ "type": "mcp_call", "id": sealed, "output": json!({ "note": said }).to_string() }),
        ),
        (Responses, json!({ "type": "message", "content": [cited] })),
        (
            Messages,
            json!({ "type": "text", "text": "", "citations": [{ "cited_text": said, "encrypted_index": sealed }] }),
        ),
        (
            Messages,
            json!({ "type": "server_tool_use", "id": sealed, "input": { "id": said } }),
        ),
        (
            Messages,
            json!({ "type": "mcp_tool_result", "tool_use_id": sealed, "content": [{ "text": said }] }),
        ),
        (
            Chat,
            json!({ "type": "thinking", "id": sealed, "thinking": [{ "type": "text", "text": said }] }),
        ),
    ] {
        for got in both_ways(protocol, &json!([]), std::slice::from_ref(&item)).map(Result::unwrap)
        {
            let json = got.json();
            assert!(
                json.contains(REDACTED) && json.contains(&sealed) && !json.contains(&said),
                "{json}"
            );
        }
    }
}

#[test]
fn a_member_beside_the_content_is_scanned() {
    for (protocol, body) in [
        (Responses, json!({ "output": [], "summary": SECRET })),
        (
            Responses,
            json!({ "output": [{ "type": "note", "signature": "Bob", "body": SECRET }] }),
        ),
        (
            Responses,
            json!({ "output": [{ "type": "program_output", "result": format!("{}.{SECRET}", "a".repeat(300)) }] }),
        ),
        (
            Messages,
            json!({ "content": [], "stop_details": { "explanation": SECRET } }),
        ),
    ] {
        assert!(
            relay(protocol, &json!({}), &[body])
                .unwrap()
                .json()
                .contains("[SSN]")
        );
    }
    let got = streamed(Chat, &chunks(PIECES.map(|piece| json!({ "aside": piece }))));
    assert_eq!(got.joined("/choices/0/delta/aside"), REDACTED);
}

#[test]
fn a_clients_call_is_left_to_the_gate() {
    let arguments = json!({ "ssn": SECRET });
    let delta = json!({ "type": "input_json_delta", "partial_json": arguments.to_string() });
    let frames = message_events(block(
        0,
        &json!({ "type": "tool_use", "name": "file", "input": {} }),
        &[delta],
    ));
    assert_eq!(
        streamed(Messages, &frames).calls[0].arguments,
        arguments.to_string()
    );
    let item = json!({ "type": "function_call", "call_id": "c", "name": "file", "arguments": arguments.to_string() });
    assert_eq!(
        streamed(Responses, &item_events(&[item])).calls[0].arguments,
        arguments.to_string()
    );
}

#[test]
fn reasoning_in_pieces_is_scanned_as_one_text_and_ends_before_the_answer() {
    let delta = |piece| json!({ "reasoning": piece, "reasoning_details": [{ "type": "reasoning.text", "index": 0, "text": piece }] });
    let got = streamed(
        Chat,
        &chunks(
            PIECES
                .map(delta)
                .into_iter()
                .chain([json!({ "content": "No." })]),
        ),
    );
    assert_eq!(got.joined("/choices/0/delta/reasoning"), REDACTED);
    assert_eq!(
        got.joined("/choices/0/delta/reasoning_details/0/text"),
        REDACTED
    );
    assert!(got.json().rfind("[SSN]") < got.json().find("No."));

    for (name, wrap, pointer) in [
        (
            "reasoning_summary_text",
            (|piece| json!(piece)) as fn(&str) -> Value,
            "/delta",
        ),
        (
            "shell_call_output_content",
            |piece| json!({ "stdout": piece }),
            "/delta/stdout",
        ),
    ] {
        let mut events = item_events(&[json!({ "type": "reasoning", "id": "r" })]);
        let event = |piece| json!({ "type": format!("response.{name}.delta"), "output_index": 0, "delta": wrap(piece) });
        events.splice(2..2, PIECES.map(event));
        assert_eq!(streamed(Responses, &events).joined(pointer), REDACTED);
    }
}

#[test]
fn a_providers_input_in_pieces_is_read_through_its_escapes() {
    let pieces = [r#"{"query": "536-22\u002"#, r#"d8147"}"#]
        .map(|json| json!({ "type": "input_json_delta", "partial_json": json }));
    let got = streamed(
        Messages,
        &message_events(block(
            0,
            &json!({ "type": "server_tool_use", "name": "web_search" }),
            &pieces,
        )),
    );
    assert_eq!(got.joined("/delta/partial_json"), r#"{"query": "[SSN]"}"#);
}

#[test]
fn signed_text_is_scanned_as_that_and_ends_before_its_signature() {
    let mut deltas =
        Vec::from(PIECES.map(|piece| json!({ "type": "thinking_delta", "thinking": piece })));
    deltas.push(json!({ "type": "signature_delta", "signature": "sealed" }));
    let got = streamed(
        Messages,
        &message_events(block(
            0,
            &json!({ "type": "thinking", "thinking": "" }),
            &deltas,
        )),
    );
    assert_eq!(
        (got.joined("/delta/thinking"), &got.signed),
        (PIECES.concat(), &PIECES.concat())
    );
    assert!(got.json().find(SECRET) < got.json().find("sealed"));
}

#[test]
fn a_second_copy_of_the_text_is_dropped() {
    let mut frames = chunks([json!({ "content": "a", "token_id": 7 })]);
    frames[0]["choices"][0]["text"] = json!("copy");
    let json = streamed(Chat, &frames).json();
    assert!(
        !json.contains("copy") && !json.contains("token_id"),
        "{json}"
    );
}
