//! Which database a test runs on: SQLite, or a schema of its own in the PostgreSQL at `WARDKEY_TEST_DATABASE`.
//! `scripts/postgres run cargo test` sets that.
#![allow(dead_code, reason = "each suite uses a part")]

use std::path::Path;
use std::process::Command;

use wardkey_evidence::Hash;
use wardkey_ledger::{Clocks, Location};

/// The URL of the database that goes with a test's folder, if that is PostgreSQL.
pub(crate) fn url(folder: &Path) -> Option<String> {
    let server = std::env::var("WARDKEY_TEST_DATABASE").ok()?;
    let schema = format!(
        "test_{:.16}",
        Hash::of(folder.as_os_str().as_encoded_bytes())
    );
    psql(&server, &format!("CREATE SCHEMA IF NOT EXISTS {schema}"));
    Some(format!("{server}?options=-csearch_path%3D{schema}"))
}

pub(crate) fn location(folder: &Path, clocks: Option<Clocks>) -> Location {
    Location {
        folder: folder.to_owned(),
        database: url(folder).map(|url| url.parse().unwrap()),
        unlock_key: None,
        clocks,
    }
}

/// Everything in a data folder, and in the PostgreSQL tables at `url`.
pub(crate) fn contents(folder: &Path, url: Option<&str>) -> String {
    let files = std::fs::read_dir(folder)
        .unwrap()
        .filter_map(|file| std::fs::read(file.unwrap().path()).ok());
    let dump = "SET bytea_output = escape; TABLE wardkey_events; TABLE wardkey_payloads; TABLE wardkey_records";
    files
        .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        .chain(url.map(|url| psql(url, dump)))
        .collect()
}

pub(crate) fn psql(url: &str, statements: &str) -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/postgres");
    let output = Command::new(script)
        .args(["tool", "psql", url, "-XAtq", "-c", statements])
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}
