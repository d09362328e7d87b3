//! The published log, read by another implementation of C2SP's tiles.

use std::cell::RefCell;

use serde_json::json;
use signed_note::{Note, StandardVerifier, VerifierList};
use tlog_tiles::{Checkpoint, Error, Tile, TileHashReader, TileReader, tlog};

use crate::harness::{Client, STARTER, Server, refund, run};

/// It has no key.
struct Monitor(RefCell<Client>);

impl Monitor {
    fn get(&self, path: &str) -> (u16, Vec<u8>) {
        let answer = self
            .0
            .borrow_mut()
            .send("GET", &format!("/log/{path}"), "")
            .unwrap();
        (answer.status, answer.body)
    }

    fn checkpoint(&self, key: &str) -> Checkpoint {
        let note = Note::from_bytes(&self.get("default/checkpoint").1).unwrap();
        note.verify(&VerifierList::new(vec![Box::new(
            StandardVerifier::new(key.trim()).unwrap(),
        )]))
        .unwrap();
        Checkpoint::from_bytes(note.text()).unwrap()
    }
}

impl TileReader for Monitor {
    fn height(&self) -> u8 {
        8
    }

    /// That crate's paths have the height, which C2SP leaves out.
    fn read_tiles(&self, tiles: &[Tile]) -> Result<Vec<Vec<u8>>, Error> {
        Ok(tiles
            .iter()
            .map(|tile| self.get(&tile.path().replace("tile/8/", "default/tile/")).1)
            .collect())
    }

    fn save_tiles(&self, _: &[Tile], _: &[Vec<u8>]) {}
}

#[test]
fn a_monitor_proves_growth_and_inclusion_from_the_tiles() {
    let server = Server::start(&format!("{STARTER}\n[log]\npublish = true"));
    let (monitor, key) = (
        Monitor(RefCell::new(Client::new(&server.address, ""))),
        server.wardkey("public-key --log").out,
    );
    let (mut agent, then) = (server.client("support", "agent"), monitor.checkpoint(&key));
    (0..70).for_each(|_| drop(run(&mut agent, &refund(5))));
    let now = monitor.checkpoint(&key);
    let (size, root) = (now.size(), *now.hash());
    assert_eq!(size, 284);

    let tiles = TileHashReader::new(size, root, &monitor);
    tlog::check_tree(
        &tlog::prove_tree(size, then.size(), &tiles).unwrap(),
        size,
        root,
        then.size(),
        *then.hash(),
    )
    .unwrap();
    let entries = ["000", "001.p/28"]
        .map(|name| monitor.get(&format!("default/tile/entries/{name}")).1)
        .concat();
    assert_eq!(entries.len(), 284 * 34);
    for (index, entry) in (0..).zip(entries.chunks(34)).step_by(47) {
        assert_eq!(entry[..2], [0, 32]);
        let proof = tlog::prove_record(size, index, &tiles).unwrap();
        tlog::check_record(&proof, size, root, index, tlog::record_hash(&entry[2..])).unwrap();
    }

    server
        .admin()
        .post("/v1/workspaces", &json!({ "name": "other" }));
    let absent = [
        "0/001",
        "0/001.p/30",
        "1/000.p/2",
        "63/000.p/1",
        "00/000",
        "0/0",
        "0/x000/000",
        "0/000.p/0",
        "0/000.p/256",
    ];
    for path in absent
        .map(|tile| format!("default/tile/{tile}"))
        .into_iter()
        .chain(["other/checkpoint".to_owned()])
    {
        assert_eq!(monitor.get(&path).0, 404, "{path}");
    }
}
