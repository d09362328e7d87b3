//! What one key can and cannot do to the others.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::json;

use crate::harness::{Client, STARTER, Server, eventually, refund, run};

/// Sends an upload of `size` bytes but for its last, or as much as the server takes.
fn stall(server: &Server, key: &str, size: usize) -> TcpStream {
    let mut link = TcpStream::connect(&server.address).unwrap();
    let head = format!(
        "POST /v1/actions HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {key}\r\ncontent-length: {size}\r\n\r\n"
    );
    let _ = link.write_all(&[head.into_bytes(), vec![b' '; size - 1]].concat());
    link
}

#[test]
fn stalled_uploads_refuse_only_their_own_keys_proposals_and_end_with_the_key() {
    let server = Server::start(STARTER);
    let mut admin = server.admin();
    let made = admin.post("/v1/keys", &json!({ "name": "noisy", "role": "agent" }));
    let key = made["key"].as_str().unwrap();
    let mut links = Vec::from_iter((0..64).map(|_| stall(&server, key, 4 << 20)));
    let mut noisy = Client::new(&server.address, key);
    let large = format!("{}{}", refund(5), " ".repeat(1024));
    eventually("the key's share to fill", || {
        // A probe may have taken the last bytes from an upload, which then needs a successor.
        links.push(stall(&server, key, 4 << 20));
        let status = noisy.send("POST", "/v1/actions", &large).unwrap().status;
        (status == 503).then_some(())
    });

    run(&mut server.client("support", "agent"), &refund(5));
    admin.post("/v1/halts", &json!({ "agent": "noisy" }));
    assert_eq!(admin.send("GET", "/readyz", "").unwrap().status, 200);

    let path = format!("/v1/keys/{}", made["id"].as_str().unwrap());
    admin.send("DELETE", &path, "").unwrap().ok();
    let mut answer = [0; 12];
    links[0].read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"HTTP/1.1 401");
}

#[test]
fn a_model_call_that_a_revocation_ends_is_recorded() {
    let provider = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", provider.local_addr().unwrap());
    let server = Server::start(&format!(
        "upstreams.slow = {{ api = 'openai', url = '{url}' }}"
    ));
    let mut admin = server.admin();
    let made = admin.post("/v1/keys", &json!({ "name": "support", "role": "agent" }));
    let mut agent = Client::new(&server.address, made["key"].as_str().unwrap());
    let request = json!({ "model": "gpt-5.2", "messages": [{ "role": "user", "content": "Hi" }] });
    let call =
        std::thread::spawn(move || agent.send("POST", "/v1/chat/completions", request.to_string()));

    let _unanswered = provider.accept().unwrap();
    let path = format!("/v1/keys/{}", made["id"].as_str().unwrap());
    admin.send("DELETE", &path, "").unwrap().ok();
    assert_eq!(call.join().unwrap().unwrap().status, 401);
    server.wardkey("export --out ledger.jsonl").says(0, "");
    assert_eq!(
        server
            .read("ledger.jsonl")
            .matches("model_completed")
            .count(),
        1
    );
}
