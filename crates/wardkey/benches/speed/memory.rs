//! The server's resident memory. It includes the pages of the binary that have been read.

use crate::harness::{STARTER, Server};
use crate::process::await_rest;
use crate::provider::{self, MODEL, PATH, PII, RUNTIME};
use crate::table::Figure::Bytes;
use crate::table::Table;
use crate::table::Target::AtMost;
use crate::text::prose;
use crate::timing::memory;

const STREAMS: usize = 1_000;

pub(crate) fn idle_and_streaming(table: &mut Table) {
    let mut add = |work, server: &Server, field, limit| {
        await_rest(server);
        table.add(
            work,
            Bytes(memory(server.process.id(), field).unwrap()),
            ("the aim", Bytes(limit)),
            AtMost(1.0),
        );
    };
    add(
        "Memory, idle",
        &Server::start(STARTER),
        "VmRSS:",
        50_000_000,
    );

    let text = prose(1_000);
    let server = provider::gateway(
        &provider::stalling(&Vec::from_iter(text.split_inclusive(' '))),
        PII,
    );
    let (key, url) = (
        server.client("support", "agent").key,
        format!("http://{}{PATH}", server.address),
    );
    add(
        "Memory, idle, with the model gateway",
        &server,
        "VmRSS:",
        50_000_000,
    );
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let open = async {
        let mut open = Vec::new();
        for _ in 0..STREAMS {
            let request = http
                .post(&url)
                .bearer_auth(&key)
                .body(provider::request(MODEL, true));
            open.push(request.send().await.unwrap().error_for_status().unwrap());
        }
        open
    };
    let _open = RUNTIME.block_on(open);
    add(
        "Memory, 1,000 open streams, peak",
        &server,
        "VmHWM:",
        200_000_000,
    );
}
