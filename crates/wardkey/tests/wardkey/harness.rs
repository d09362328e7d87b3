//! Runs the built binary, and speaks plain HTTP/1.1 to it with nothing in between.

#[path = "../../../ledger/tests/database/mod.rs"]
pub(crate) mod database;

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_wardkey");
pub(crate) const STARTER: &str = include_str!("../../src/cli/starter.toml");
/// Every server has these in its environment.
pub(crate) const PROVIDER_KEY: &str = "the-providers-own-key";
pub(crate) const WEBHOOK_SECRET: &str = "whsec_bWFkZSB1cCBmb3IgdGhlIHRlc3RzIQ==";

pub(crate) fn token() -> String {
    wardkey_ledger::new_id("t")
}

/// Polls until `probe` gives something. The limit only keeps a broken test from hanging.
pub(crate) fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Opens the SQLite file of a running server, once its tables have all that is committed.
pub(crate) fn folded_tables(server: &Server) -> rusqlite::Connection {
    let database = rusqlite::Connection::open(server.path("wardkey-data/ledger.sqlite")).unwrap();
    eventually("the journal's fold", || {
        let count = database.query_row("SELECT count(*) FROM journal", [], |row| row.get(0));
        (count == Ok(0)).then_some(())
    });
    database
}

pub(crate) struct Server {
    pub(crate) folder: TempDir,
    pub(crate) address: String,
    pub(crate) process: Child,
    /// Absent on SQLite.
    pub(crate) database: Option<String>,
}

impl Server {
    pub(crate) fn start(config: &str) -> Self {
        Self::start_in(
            tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(),
            config,
        )
    }

    pub(crate) fn start_in(folder: TempDir, config: &str) -> Self {
        let database = database::url(folder.path());
        Self::start_on(database, folder, config)
    }

    /// On this PostgreSQL database, or else on SQLite, whichever the other tests use.
    pub(crate) fn start_on(database: Option<String>, folder: TempDir, config: &str) -> Self {
        fs::write(folder.path().join("wardkey.toml"), config).unwrap();
        let (process, address) = spawn(&folder, database.as_deref());
        Self {
            folder,
            address,
            process,
            database,
        }
    }

    /// Another node of the same ledger, with copies of its files.
    #[allow(dead_code, reason = "a benchmark uses it")]
    pub(crate) fn sibling(&self) -> Self {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        fs::create_dir(folder.path().join("wardkey-data")).unwrap();
        for name in ["wardkey-data/secrets.json", "wardkey-data/admin.key"] {
            fs::copy(self.path(name), folder.path().join(name)).unwrap();
        }
        Self::start_on(
            self.database.clone(),
            folder,
            &fs::read_to_string(self.path("wardkey.toml")).unwrap(),
        )
    }

    /// All that it has stored.
    pub(crate) fn contents(&self) -> String {
        database::contents(&self.path("wardkey-data"), self.database.as_deref())
    }

    /// Kills it without warning, and starts it again on a new port.
    pub(crate) fn crash(&mut self) {
        self.kill();
        (self.process, self.address) = spawn(&self.folder, self.database.as_deref());
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn admin(&self) -> Client {
        let key = match unlock_command(&self.folder) {
            Some(command) => {
                let mut wardkey = Command::new(BINARY);
                wardkey
                    .args(["admin-key", "--unlock-command", command])
                    .current_dir(&self.folder);
                String::from_utf8(wardkey.output().unwrap().stdout).unwrap()
            }
            None => fs::read_to_string(self.path("wardkey-data/admin.key")).unwrap(),
        };
        Client::new(&self.address, key.trim())
    }

    pub(crate) fn client(&self, name: &str, role: &str) -> Client {
        let made = self
            .admin()
            .post("/v1/keys", &json!({ "name": name, "role": role }));
        Client::new(&self.address, made["key"].as_str().unwrap())
    }

    fn kill(&mut self) {
        let _ = self.process.kill();
        self.process.wait().unwrap();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A server's keys are locked if its folder has the file `vault`, which stands for one.
fn unlock_command(folder: &TempDir) -> Option<&'static str> {
    folder.path().join("vault").exists().then_some("cat vault")
}

fn spawn(folder: &TempDir, database: Option<&str>) -> (Child, String) {
    let log = folder.path().join("log");
    let mut command = Command::new(BINARY);
    command
        .args(["serve", "--listen", "127.0.0.1:0"])
        .envs([
            ("TEST_PROVIDER_KEY", PROVIDER_KEY),
            ("TEST_WEBHOOK_SECRET", WEBHOOK_SECRET),
        ])
        .envs(database.map(|url| ("WARDKEY_DATABASE", url)))
        .envs(unlock_command(folder).map(|command| ("WARDKEY_UNLOCK_COMMAND", command)))
        .current_dir(folder)
        .stdout(File::create(folder.path().join("printed")).unwrap())
        .stderr(File::create(&log).unwrap());
    let mut process = command.spawn().unwrap();
    let address = eventually("the server to start", || {
        let (ended, log) = (
            process.try_wait().unwrap(),
            fs::read_to_string(&log).unwrap(),
        );
        assert!(ended.is_none(), "the server ended: {log}");
        Some(
            log.split_once("listening on http://")?
                .1
                .split_once('\n')?
                .0
                .to_owned(),
        )
    });
    (process, address)
}

pub(crate) struct Client {
    pub(crate) address: String,
    pub(crate) key: String,
    /// More lines for each request's head.
    pub(crate) headers: String,
    link: Option<BufReader<TcpStream>>,
}

pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) head: String,
    pub(crate) body: Vec<u8>,
}

impl Answer {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    pub(crate) fn ok(self) -> Self {
        assert_eq!(
            self.status,
            200,
            "{}{}",
            self.head,
            String::from_utf8_lossy(&self.body)
        );
        self
    }
}

impl Clone for Client {
    fn clone(&self) -> Self {
        Self {
            headers: self.headers.clone(),
            ..Self::new(&self.address, &self.key)
        }
    }
}

impl Client {
    pub(crate) fn new(address: &str, key: &str) -> Self {
        Self {
            address: address.to_owned(),
            key: key.to_owned(),
            headers: String::new(),
            link: None,
        }
    }

    pub(crate) fn post(&mut self, path: &str, body: &Value) -> Value {
        self.send("POST", path, body.to_string())
            .unwrap()
            .ok()
            .json()
    }

    pub(crate) fn get(&mut self, path: &str) -> Value {
        self.send("GET", path, "").unwrap().ok().json()
    }

    pub(crate) fn send(
        &mut self,
        method: &str,
        path: &str,
        body: impl AsRef<[u8]>,
    ) -> io::Result<Answer> {
        let mut link = self
            .link
            .take()
            .map_or_else(|| TcpStream::connect(&self.address).map(BufReader::new), Ok)?;
        let (key, more, length) = (&self.key, &self.headers, body.as_ref().len());
        let head = format!(
            "{method} {path} HTTP/1.1\r\nhost: wardkey\r\n{more}authorization: Bearer {key}\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\r\n"
        );
        link.get_mut()
            .write_all(&[head.as_bytes(), body.as_ref()].concat())?;

        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if link.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let length = head
            .lines()
            .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or_default()];
        link.read_exact(&mut body)?;
        // A streamed body is left unread, so its connection is of no more use.
        self.link = length.map(|_| link);
        Ok(Answer {
            status: head.split(' ').nth(1).unwrap().parse().unwrap(),
            head,
            body,
        })
    }
}

/// A proposal to refund `amount` on a new order, in a new session, with a new claim.
pub(crate) fn refund(amount: u32) -> Value {
    json!({ "session": token(), "tool": "refund", "arguments": { "order": token(), "amount": amount }, "claim": token() })
}

/// The path of one of an action's routes.
pub(crate) fn route(action: &Value, rest: &str) -> String {
    format!("/v1/actions/{}{rest}", action["id"].as_str().unwrap())
}

/// Proposes, claims and settles an allowed call.
pub(crate) fn run(agent: &mut Client, proposal: &Value) -> Value {
    let action = agent.post("/v1/actions", proposal);
    assert_eq!(action["granted"], true, "{action}");
    agent.post(
        &route(&action, "/result"),
        &json!({ "claim": proposal["claim"], "status": "returned", "result": { "refund": "re_1" } }),
    )
}
