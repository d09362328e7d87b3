//! What any database must do for the ledger, through its public operations.
#![cfg(test)]

mod database;

use std::path::Path;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, mpsc};

use tempfile::TempDir;
use tokio::task::JoinSet;
use wardkey_evidence::checkpoint::Checkpoint;
use wardkey_evidence::event::Actor;
use wardkey_evidence::{Hash, Json, Timestamp, merkle};
use wardkey_ledger::{
    Clock, Draft, Index, Ledger, LedgerError, Location, OpenError, Prefetch, Priority, Private,
    Requester, Snapshot, Transaction, Workspace,
};

type Result<T> = std::result::Result<T, LedgerError>;

fn open(folder: &TempDir) -> std::result::Result<Ledger, OpenError> {
    Ledger::open(&database::location(folder.path(), None))
}

/// For the tests of what only SQLite's files do.
fn open_sqlite(folder: &TempDir) -> std::result::Result<Ledger, OpenError> {
    Ledger::open(&Location {
        folder: folder.path().to_owned(),
        database: None,
        unlock_key: None,
        clocks: None,
    })
}

fn fresh_sqlite() -> (Ledger, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    (open_sqlite(&folder).unwrap(), folder)
}

fn fresh() -> (Arc<Ledger>, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    (Arc::new(open(&folder).unwrap()), folder)
}

fn append(tx: &mut Transaction<'_>, secret: &str) -> Result<u64> {
    let private = Some(Private::erasable(&secret)?);
    Ok(tx
        .append(Draft {
            subject: "s".into(),
            event_type: "test".into(),
            actor: Actor::server(),
            readable: Json::Null,
            private,
        })?
        .seq)
}

async fn write<T: Send + 'static>(
    ledger: &Ledger,
    job: impl FnOnce(&mut Transaction<'_>) -> Result<T> + Send + 'static,
) -> Result<T> {
    ledger.write(&Workspace::default(), job).await
}

async fn read<T: Send + 'static>(
    ledger: &Ledger,
    job: impl FnOnce(&Snapshot<'_>) -> Result<T> + Send + 'static,
) -> T {
    ledger.read(&Workspace::default(), job).await.unwrap()
}

/// Keeps the writer busy until the sender is dropped, so that later writes queue up as one batch.
async fn stall(ledger: &Arc<Ledger>) -> mpsc::Sender<()> {
    let ((release, released), (started, is_started)) =
        (mpsc::channel::<()>(), tokio::sync::oneshot::channel());
    let ledger = Arc::clone(ledger);
    tokio::spawn(
        async move { write(&ledger, move |_| Ok((started.send(()), released.recv()))).await },
    );
    is_started.await.unwrap();
    release
}

fn alter(folder: &TempDir, sqlite: &str, postgres: &str) {
    match database::url(folder.path()) {
        Some(url) => drop(database::psql(&url, postgres)),
        None => rusqlite::Connection::open(folder.path().join("ledger.sqlite"))
            .unwrap()
            .execute_batch(sqlite)
            .unwrap(),
    }
}

fn on_disk(folder: &Path, needle: &[u8]) -> bool {
    let files = std::fs::read_dir(folder)
        .unwrap()
        .map(|file| std::fs::read(file.unwrap().path()).unwrap());
    files
        .into_iter()
        .any(|bytes| bytes.windows(needle.len()).any(|window| window == needle))
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_writes_form_one_provable_chain_and_lose_no_update() {
    let (ledger, folder) = fresh();
    let mut writes = JoinSet::new();
    for _ in 0..200 {
        let ledger = Arc::clone(&ledger);
        writes.spawn(async move {
            let job = |tx: &mut Transaction<'_>| {
                let count = tx.get::<u64>("count")?.unwrap_or_default() + 1;
                tx.put("count".into(), &count)?;
                Ok((count, append(tx, "x")?))
            };
            write(&ledger, job).await.unwrap()
        });
    }
    assert!(
        writes
            .join_all()
            .await
            .iter()
            .all(|(count, seq)| count == seq)
    );

    drop(ledger);
    let ledger = open(&folder).unwrap();
    let key = ledger.public_key();
    let size = read(&ledger, move |view| {
        let (checkpoint, mut previous) = (
            Checkpoint::open(&view.checkpoint(view.size())?, &key).unwrap(),
            Hash::ZERO,
        );
        for event in view.events(1..1_000)? {
            event.verify(&key, view.entry(event.seq)?.payload).unwrap();
            assert_eq!(
                std::mem::replace(&mut previous, event.proof.chain_hash),
                event.proof.previous_chain_hash
            );
            assert!(merkle::is_included(
                &previous,
                event.seq - 1,
                &view.proof(&merkle::inclusion_path(event.seq - 1, view.size()))?,
                checkpoint.size,
                &checkpoint.root
            ));
        }
        Ok(checkpoint.size)
    });
    assert_eq!(size.await, 200);
}

#[tokio::test]
async fn a_write_that_fails_or_panics_leaves_no_trace_in_its_batch() {
    let (ledger, _folder) = fresh();
    let release = stall(&ledger).await;
    let spoil =
        |tx: &mut Transaction<'_>| append(tx, "lost").and_then(|_| tx.put("spoiled".into(), &true));
    let (first, failed, panicked, last, ()) = tokio::join!(
        biased;
        write(&ledger, |tx| append(tx, "first")),
        write(&ledger, move |tx| spoil(tx).and(Err::<(), _>(LedgerError::Damaged("on purpose".into())))),
        write::<()>(&ledger, move |tx| panic!("on purpose: {:?}", spoil(tx))),
        write(&ledger, |tx| Ok((tx.private::<String>(1)?, tx.get::<bool>("spoiled")?, append(tx, "last")?))),
        async { drop(release) },
    );
    assert_eq!(first.unwrap(), 1);
    assert!(matches!(
        (failed, panicked),
        (Err(LedgerError::Damaged(_)), Err(LedgerError::Uncertain))
    ));
    assert_eq!(last.unwrap(), (Some("first".to_owned()), None, 2));
}

#[tokio::test]
async fn a_full_queue_refuses_at_once_while_reads_go_on() {
    let (ledger, _folder) = fresh();
    let release = stall(&ledger).await;
    let mut writes = JoinSet::new();
    for _ in 0..4_097 {
        let ledger = Arc::clone(&ledger);
        writes.spawn(async move { write(&ledger, |_| Ok(())).await });
    }
    assert!(matches!(
        writes.join_next().await,
        Some(Ok(Err(LedgerError::Overloaded)))
    ));
    assert_eq!(read(&ledger, |view| Ok(view.size())).await, 0);
    drop(release);
    assert!(writes.join_all().await.iter().all(Result::is_ok));
}

#[tokio::test]
async fn a_key_that_fills_its_queue_keeps_nobody_out_and_nobody_waiting() {
    let (ledger, _folder) = fresh();
    let release = stall(&ledger).await;
    let queue = |key, priority| {
        let requester = Requester::new(Workspace::default(), key).with(priority);
        ledger.queue(requester, Prefetch::default(), |tx| {
            let place = tx.get::<u32>("place")?.unwrap_or_default() + 1;
            tx.put("place".to_owned(), &place).map(|()| place)
        })
    };
    let flood = Vec::from_iter(std::iter::from_fn(|| {
        queue("noisy", Priority::Ordinary).ok()
    }));
    assert_eq!(flood.len(), 4_096);
    let others = [
        queue("reader", Priority::Last),
        queue("quiet", Priority::Ordinary),
        queue("noisy", Priority::Reserved),
    ];
    drop(release);
    let mut places = Vec::new();
    for write in others {
        places.push(write.unwrap().committed().await.unwrap());
    }
    assert_eq!(places, [4_099, 2, 3]);
}

#[tokio::test]
async fn a_commit_that_fails_is_uncertain_and_stores_nothing() {
    let (ledger, folder) = fresh();
    alter(
        &folder,
        "CREATE TRIGGER refuse BEFORE INSERT ON records BEGIN SELECT RAISE(FAIL, 'disk full'); END",
        "ALTER TABLE wardkey_records ADD CONSTRAINT refuse CHECK (false)",
    );
    let job = |tx: &mut Transaction<'_>| tx.put("key".into(), &1).and_then(|()| append(tx, "x"));
    assert!(matches!(
        write(&ledger, job).await,
        Err(LedgerError::Uncertain)
    ));
    alter(
        &folder,
        "DROP TRIGGER refuse",
        "ALTER TABLE wardkey_records DROP CONSTRAINT refuse",
    );
    assert_eq!(write(&ledger, job).await.unwrap(), 1);
}

#[tokio::test]
async fn a_payload_is_encrypted_and_erasure_leaves_none_of_it_on_disk() {
    let (ledger, folder) = fresh_sqlite();
    write(&ledger, |tx| {
        append(tx, &"a private matter ".repeat(1_000)).and_then(|_| append(tx, "kept"))
    })
    .await
    .unwrap();
    let database = rusqlite::Connection::open(folder.path().join("ledger.sqlite")).unwrap();
    let sealed: Vec<u8> = database
        .query_row("SELECT sealed FROM payloads WHERE seq = 1", [], |row| {
            row.get(0)
        })
        .unwrap();
    let pieces = [&sealed[..32], &sealed[9_000..9_032]];
    assert!(
        pieces.iter().all(|piece| on_disk(folder.path(), piece))
            && !on_disk(folder.path(), b"private matter")
    );

    let erase = |tx: &mut Transaction<'_>| {
        tx.erase(1);
        tx.private::<String>(1)
    };
    // A reader that is still on the old state delays the overwriting, but not for good.
    database
        .execute_batch("BEGIN; SELECT 1 FROM payloads WHERE seq = 0;")
        .unwrap();
    assert_eq!(write(&ledger, erase).await.unwrap(), None);
    database.execute_batch("COMMIT").unwrap();
    ledger.tidy().await.unwrap();
    assert!(!pieces.iter().any(|piece| on_disk(folder.path(), piece)));
    assert_eq!(
        read(&ledger, |view| Ok((
            view.private::<String>(2)?,
            view.oldest_erasable(9)?
        )))
        .await,
        (Some("kept".to_owned()), vec![2])
    );
}

#[tokio::test]
async fn records_are_found_by_prefix_status_owner_and_time_within_their_workspace() {
    let (ledger, _folder) = fresh();
    let fill = |tx: &mut Transaction<'_>| {
        let (past, future) = (Some(tx.now()), Some(tx.now().plus_seconds(999)));
        for (key, status, owner, due) in [
            ("a/1", "open", "x", past),
            ("a/2", "shut", "x", None),
            ("a/3", "open", "y", future),
        ] {
            tx.put_indexed(
                key.into(),
                &key,
                Index {
                    status: status.into(),
                    owner: owner.into(),
                    due,
                },
            )?;
        }
        tx.put("b/1".into(), &"b/1")
    };
    write(&ledger, fill).await.unwrap();
    read(&ledger, |view| {
        assert_eq!(view.under::<String>("a/", 9)?, ["a/1", "a/2", "a/3"]);
        assert_eq!(view.list(&["open", "shut"], None, "z", 2)?, ["a/3", "a/2"]);
        assert_eq!(view.list(&["open", "shut"], Some("x"), "a/2", 9)?, ["a/1"]);
        assert_eq!(view.due(9)?, ["a/1"]);
        Ok(())
    })
    .await;
    let other: Workspace = "other".parse().unwrap();
    assert_eq!(
        ledger
            .read(&other, |view| view.get::<String>("b/1"))
            .await
            .unwrap(),
        None
    );
    assert_ne!(
        ledger.tagger(&other).tag("t", &[b"x"]),
        ledger.tagger(&Workspace::default()).tag("t", &[b"x"])
    );
}

#[tokio::test]
async fn time_never_goes_back_behind_the_chain() {
    let (folder, micros) = (
        tempfile::tempdir().unwrap(),
        Arc::new(AtomicI64::new(2_000)),
    );
    let source = Arc::clone(&micros);
    let clock = Clock::new(move || Timestamp::from_micros(source.load(Ordering::SeqCst)));
    let ledger = Ledger::open(&database::location(folder.path(), Some(clock.into()))).unwrap();
    write(&ledger, |tx| append(tx, "x")).await.unwrap();
    micros.store(1_000, Ordering::SeqCst);
    assert_eq!(
        write(&ledger, |tx| Ok(tx.now())).await.unwrap(),
        Timestamp::from_micros(2_000)
    );
}

#[test]
fn a_second_server_on_a_sqlite_folder_is_refused() {
    let (_ledger, folder) = fresh_sqlite();
    assert!(matches!(open_sqlite(&folder), Err(OpenError::InUse(_))));
}

#[cfg(unix)]
#[tokio::test]
async fn a_ledger_whose_folder_was_moved_does_nothing_until_it_is_back() {
    let ((ledger, folder), elsewhere) = (fresh_sqlite(), tempfile::tempdir().unwrap());
    let is_refused = async || {
        let reading = ledger
            .read(&Workspace::default(), |view| {
                view.get::<String>("a").map(drop)
            })
            .await;
        let writing = write(&ledger, |tx| append(tx, "x")).await;
        matches!(reading, Err(LedgerError::Unavailable(why)) if why.contains("was moved"))
            && writing.is_err()
    };
    let moved = elsewhere.path().join("moved");
    std::fs::rename(&folder, &moved).unwrap();
    std::fs::create_dir(&folder).unwrap();
    assert!(is_refused().await);
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);

    let other = open_sqlite(&folder).unwrap();
    assert!(is_refused().await);

    drop(other);
    std::fs::rename(&folder, elsewhere.path().join("other")).unwrap();
    std::fs::rename(&moved, &folder).unwrap();
    assert_eq!(write(&ledger, |tx| append(tx, "x")).await.unwrap(), 1);
}

#[test]
fn other_secrets_or_a_newer_format_are_refused() {
    let ((ledger, folder), (_other, other_folder)) = (fresh(), fresh());
    drop(ledger);

    let secrets = folder.path().join("secrets.json");
    let own = std::fs::read_to_string(&secrets).unwrap();
    std::fs::remove_file(&secrets).unwrap();
    assert!(matches!(open(&folder), Err(OpenError::WrongSecrets(_))) && !secrets.exists());
    std::fs::copy(other_folder.path().join("secrets.json"), &secrets).unwrap();
    assert!(matches!(open(&folder), Err(OpenError::WrongSecrets(_))));
    std::fs::write(&secrets, own.replace("\"format\": 1", "\"format\": 3")).unwrap();
    assert!(matches!(open(&folder), Err(OpenError::Newer(_, 3))));

    std::fs::write(&secrets, own).unwrap();
    alter(
        &folder,
        "PRAGMA user_version = 99",
        "UPDATE wardkey_format SET version = 99",
    );
    assert!(matches!(open(&folder), Err(OpenError::Newer(_, 99))));
}

#[test]
fn a_lost_database_is_not_silently_started_afresh() {
    let (ledger, folder) = fresh();
    drop(ledger);
    match database::url(folder.path()) {
        Some(url) => drop(database::psql(&url, "DROP TABLE wardkey_format")),
        None => std::fs::remove_file(folder.path().join("ledger.sqlite")).unwrap(),
    }
    for _ in 0..2 {
        assert!(matches!(open(&folder), Err(OpenError::LostDatabase(_))));
    }
}

#[tokio::test]
async fn any_text_can_be_a_key_and_large_events_come_in_pages() {
    let (ledger, _folder) = fresh();
    let keys = ["k/\0", "k/A", "k/a", "k/é", "k/\u{1F600}"];
    let fill = move |tx: &mut Transaction<'_>| {
        for key in keys {
            tx.put_indexed(
                key.into(),
                &key,
                Index {
                    status: "open".into(),
                    owner: "\0".into(),
                    due: None,
                },
            )?;
            let readable = Json::from("x".repeat(3 << 20));
            tx.append(Draft {
                subject: key.into(),
                event_type: "test".into(),
                actor: Actor::server(),
                readable,
                private: None,
            })?;
        }
        Ok(())
    };
    write(&ledger, fill).await.unwrap();
    read(&ledger, move |view| {
        assert_eq!(view.under::<String>("k/", 9)?, keys);
        assert_eq!(view.under_after::<String>("k/", "k/A", 1)?, ["k/a"]);
        assert_eq!(view.list(&["open"], Some("\0"), "k/a", 9)?, ["k/A", "k/\0"]);
        assert_eq!(
            Vec::from_iter(view.events(2..99)?.iter().map(|event| event.seq)),
            [2, 3]
        );
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn no_write_goes_on_unnoticed_after_a_committed_event_is_lost() {
    let (ledger, folder) = fresh();
    write(&ledger, |tx| append(tx, "x")).await.unwrap();
    let lose = "DELETE FROM heads; DELETE FROM events; DELETE FROM payloads";
    alter(&folder, lose, &lose.replace("FROM ", "FROM wardkey_"));
    assert!(matches!(
        write(&ledger, |tx| append(tx, "y")).await,
        Err(LedgerError::Uncertain)
    ));

    ledger.on_rollback(|tx, had| tx.put("lost".into(), &had));
    assert_eq!(
        write(&ledger, |tx| tx.get::<u64>("lost")).await.unwrap(),
        Some(1)
    );
}

#[tokio::test]
async fn unhurried_writes_keep_their_order_and_are_committed_with_nothing_after_them() {
    let ((ledger, _folder), workspace) = (fresh(), Workspace::default());
    let deferred_commit = || {
        ledger
            .queue(&workspace, Prefetch::default().deferred_commit(), |tx| {
                append(tx, "")
            })
            .unwrap()
    };
    assert_eq!(deferred_commit().committed().await.unwrap(), 1);
    drop([deferred_commit(), deferred_commit()]);
    assert_eq!(write(&ledger, |tx| append(tx, "")).await.unwrap(), 4);
    assert_eq!(
        ledger
            .read_inline(&workspace, |view| Ok::<_, LedgerError>(view.size()))
            .await
            .unwrap(),
        4
    );
}
