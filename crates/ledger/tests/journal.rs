//! On SQLite, a read gives the same answer whether a commit is in the journal or in the tables.
#![cfg(test)]

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde::{Deserialize, Serialize};
use wardkey_evidence::event::Actor;
use wardkey_evidence::{Json, Timestamp};
use wardkey_ledger::{
    Draft, Index, KeyKind, Ledger, LedgerError, Location, Private, Rotation, Sealed, Snapshot,
    Transaction, Workspace,
};

type Result<T> = std::result::Result<T, LedgerError>;

const STATUSES: [&str; 2] = ["open", "shut"];
const OWNERS: [&str; 2] = ["ada", "bo"];

fn location(folder: &Path) -> Location {
    Location {
        folder: folder.to_owned(),
        database: None,
        unlock_key: None,
        clocks: None,
    }
}

fn open_as_command(location: &Location) -> Arc<Ledger> {
    Rotation::open(location, KeyKind::Signing).unwrap().ledger
}

fn commits_in_journal(folder: &Path) -> u32 {
    let database = rusqlite::Connection::open(folder.join("ledger.sqlite")).unwrap();
    let count = database.query_row("SELECT count(*) FROM journal", [], |row| row.get(0));
    count.unwrap()
}

#[derive(Clone, Debug)]
enum Change {
    /// A key, and the numbers of its status and its owner if listings can find it.
    Put(u8, Option<(usize, usize)>),
    Remove(u8),
    Append {
        is_erasable: bool,
        bytes: usize,
    },
    EraseLatest,
}

fn change() -> impl Strategy<Value = Change> {
    let listed = prop::option::of((0..2usize, 0..2usize));
    let bytes = prop_oneof![30 => Just(10), 1 => Just(40_000)];
    prop_oneof![
        20 => (0..12u8, listed).prop_map(|(key, listed)| Change::Put(key, listed)),
        10 => (0..12u8).prop_map(Change::Remove),
        15 => (any::<bool>(), bytes).prop_map(|(is_erasable, bytes)| Change::Append { is_erasable, bytes }),
        1 => Just(Change::EraseLatest),
    ]
}

fn key(number: u8) -> String {
    format!("{}/{number:02}", ["a", "b"][usize::from(number % 2)])
}

fn apply(tx: &mut Transaction<'_>, change: &Change, number: usize) -> Result<()> {
    match *change {
        Change::Put(name, None) => tx.put(key(name), &number)?,
        Change::Put(name, Some((status, owner))) => {
            let index = Index {
                status: STATUSES[status].into(),
                owner: OWNERS[owner].to_owned(),
                due: (status == 0).then(|| Timestamp::from_micros(100 - i64::from(name))),
            };
            tx.put_indexed(key(name), &number, index)?;
        }
        Change::Remove(name) => tx.remove(key(name)),
        Change::Append { is_erasable, bytes } => {
            let text = format!("{number:bytes$}");
            let private = if is_erasable {
                Private::erasable(&text)?
            } else {
                Private::lasting(&text)?
            };
            tx.append(Draft {
                subject: number.to_string(),
                event_type: "test".into(),
                actor: Actor::server(),
                readable: Json::Null,
                private: Some(private),
            })?;
        }
        Change::EraseLatest => tx.erase(tx.size()),
    }
    Ok(())
}

/// The answer to every kind of read, by the question.
fn answers(view: &Snapshot<'_>) -> Result<BTreeMap<String, String>> {
    let mut answers = BTreeMap::new();
    let mut note = |question: String, answer: &dyn std::fmt::Debug| {
        answers.insert(question, format!("{answer:?}"));
    };
    for limit in [1, 3, 99] {
        note(format!("due {limit}"), &view.due(limit)?);
        note(format!("oldest {limit}"), &view.oldest_erasable(limit)?);
        for after in ["", "a/04", "b/07", "z"] {
            let under = view.under_after::<usize>("a/", after, limit)?;
            note(format!("under {after} {limit}"), &under);
            for owner in [None, Some("ada")] {
                let listed = view.list(&["open"], owner, after, limit)?;
                note(format!("list {after} {owner:?} {limit}"), &listed);
            }
        }
    }
    for name in (0..12).map(key) {
        note(format!("get {name}"), &view.get::<usize>(&name)?);
    }
    note("keys".to_owned(), &view.keys_under("b/")?);
    for seq in 1..=view.size() {
        let events = view.events(seq..seq + 3)?;
        note(format!("events {seq}"), &events);
        note(format!("payload {seq}"), &view.private::<String>(seq)?);
        note(format!("root {seq}"), &view.root_at(seq)?);
    }
    Ok(answers)
}

async fn all_answers(ledger: &Ledger, workspaces: &[Workspace]) -> Vec<BTreeMap<String, String>> {
    let mut all = Vec::new();
    for workspace in workspaces {
        all.push(ledger.read(workspace, answers).await.unwrap());
    }
    all
}

/// A command and a backup decode the journal's rows, as a server does after a crash.
#[test]
fn the_server_a_command_a_backup_and_the_tables_agree_after_any_commits() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let workspaces = [Workspace::default(), "other".parse().unwrap()];
    let commit = (0..2usize, prop::collection::vec(change(), 1..4));
    let mut runner = TestRunner::new(Config {
        cases: 24,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    });
    let journaled = std::cell::Cell::new(0);

    let outcome = runner.run(&prop::collection::vec(commit, 20..60), |commits| {
        let folder = tempfile::tempdir().unwrap();
        let [live, backup, restored] =
            ["live", "backup", "restored"].map(|name| folder.path().join(name));
        let ledger = Ledger::open(&location(&live)).unwrap();
        runtime.block_on(async {
            for (number, (workspace, mut changes)) in commits.into_iter().enumerate() {
                // A backup copies the workspaces that have an event.
                let workspace = if number < 2 { number } else { workspace };
                if number < 2 {
                    changes = vec![Change::Append {
                        is_erasable: true,
                        bytes: 10,
                    }];
                }
                let write = move |tx: &mut Transaction<'_>| {
                    let mut changes = changes.iter();
                    changes.try_for_each(|change| apply(tx, change, number))
                };
                ledger.write(&workspaces[workspace], write).await.unwrap();
            }
            journaled.set(journaled.get() + commits_in_journal(&live));

            let served = all_answers(&ledger, &workspaces).await;
            let command = open_as_command(&location(&live));
            prop_assert_eq!(&all_answers(&command, &workspaces).await, &served);

            wardkey_ledger::back_up(&location(&live), &backup).unwrap();
            let copy = wardkey_ledger::restore(&backup, &location(&restored)).unwrap();
            prop_assert_eq!(&all_answers(&copy.ledger, &workspaces).await, &served);

            ledger.tidy().await.unwrap();
            prop_assert_eq!(commits_in_journal(&live), 0);
            prop_assert_eq!(&all_answers(&ledger, &workspaces).await, &served);
            Ok(())
        })
    });
    outcome.unwrap();
    assert!(journaled.get() > 100, "{journaled:?}");
}

#[tokio::test]
async fn a_commands_write_follows_the_journal_and_the_servers_next_follows_that() {
    let folder = tempfile::tempdir().unwrap();
    let server = Ledger::open(&location(folder.path())).unwrap();
    let command = open_as_command(&location(folder.path()));
    let count = |tx: &mut Transaction<'_>| {
        let count = tx.get::<u32>("count")?.unwrap_or_default() + 1;
        tx.put("count".to_owned(), &count).map(|()| count)
    };

    let mut seen = Vec::new();
    for writer in [&server, &server, &*command, &server, &server] {
        let count = writer.write(&Workspace::default(), count).await.unwrap();
        seen.push((count, commits_in_journal(folder.path())));
    }
    assert_eq!(seen, [(1, 1), (2, 2), (3, 0), (4, 1), (5, 2)]);

    drop(server);
    assert_eq!(commits_in_journal(folder.path()), 0);
}

#[derive(Serialize, Deserialize)]
struct Secret(Sealed);

/// The removal shortens the tables' first page, which must not pass for the last.
#[tokio::test]
async fn a_rotation_reaches_every_record_when_the_journal_has_removed_some() {
    let folder = tempfile::tempdir().unwrap();
    let ledger = Ledger::open(&location(folder.path())).unwrap();
    let workspace = Workspace::default();
    let name = |number: u32| format!("secret/{number:04}");
    let put = move |numbers: std::ops::Range<u32>| {
        move |tx: &mut Transaction<'_>| {
            let mut names = numbers.map(name);
            names.try_for_each(|name| tx.put(name.clone(), &Secret(tx.seal(&name, "text")?)))
        }
    };
    ledger.write(&workspace, put(0..700)).await.unwrap();
    let mut rotation = Rotation::open(&location(folder.path()), KeyKind::Payload).unwrap();
    rotation.prepare().unwrap();
    let switch = rotation.switch(|_, _| Ok::<_, LedgerError>(()));
    switch.await.unwrap();
    let remove = move |tx: &mut Transaction<'_>| {
        tx.remove(name(0));
        Ok::<_, LedgerError>(())
    };
    ledger.write(&workspace, remove).await.unwrap();
    assert_eq!(commits_in_journal(folder.path()), 1);

    let reseal = rotation
        .reseal_records::<Secret>(&workspace, "secret/", |key, secret| (key, &mut secret.0));
    reseal.await.unwrap();
    rotation.finish().unwrap();
    drop(ledger);

    let ledger = Ledger::open(&location(folder.path())).unwrap();
    let read = ledger.read(&workspace, move |view| {
        let open = |name: String| view.unseal(&name, &view.get::<Secret>(&name)?.unwrap().0);
        (1..700).map(name).map(open).collect::<Result<Vec<_>>>()
    });
    assert_eq!(read.await.unwrap(), ["text"; 699]);
}

#[tokio::test]
async fn an_erased_record_leaves_no_copy_in_the_journal_or_the_log() {
    let folder = tempfile::tempdir().unwrap();
    let ledger = Ledger::open(&location(folder.path())).unwrap();
    let workspace = Workspace::default();
    let is_on_disk = || {
        ["ledger.sqlite", "ledger.sqlite-wal"].iter().any(|name| {
            let bytes = std::fs::read(folder.path().join(name)).unwrap();
            String::from_utf8_lossy(&bytes).contains("a user's token")
        })
    };
    let put = ledger.write(&workspace, |tx| tx.put("key".to_owned(), &"a user's token"));
    put.await.unwrap();
    assert!(is_on_disk());

    let erase = ledger.write(&workspace, |tx| {
        tx.erase_record("key".to_owned());
        Ok::<_, LedgerError>(())
    });
    erase.await.unwrap();

    assert!(!is_on_disk());
}

#[tokio::test]
async fn a_workspace_whose_head_is_damaged_signs_no_position_twice_and_stops_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let [damaged, sound] = [Workspace::default(), "other".parse().unwrap()];
    let append = |tx: &mut Transaction<'_>| {
        let event = Change::Append {
            is_erasable: true,
            bytes: 10,
        };
        apply(tx, &event, 0)
    };
    let ledger = Ledger::open(&location(folder.path())).unwrap();
    let database = rusqlite::Connection::open(folder.path().join("ledger.sqlite")).unwrap();
    ledger.write(&damaged, append).await.unwrap();
    let keep = "CREATE TABLE earlier AS SELECT * FROM heads";
    database.execute_batch(keep).unwrap();
    ledger.write(&damaged, append).await.unwrap();
    drop(ledger);
    let set_back = "REPLACE INTO heads SELECT * FROM earlier";
    database.execute_batch(set_back).unwrap();

    let ledger = Ledger::open(&location(folder.path())).unwrap();
    assert!(ledger.write(&damaged, append).await.is_err());
    for _ in 0..40 {
        ledger.write(&sound, append).await.unwrap();
    }
}
