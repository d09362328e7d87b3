//! The built-in shell and file tools.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Map, Value, json};
use tokio::sync::{Mutex, OnceCell};
use wardkey_evidence::{Json, json};
use wardkey_fields::{Fields, fields};
use wardkey_gate::{Caller, Gate, Permit};
use wardkey_policy::document::{Ask, Rule};
use wardkey_policy::record::Status;
use wardkey_policy::{Decision, LabelSet};
use wardkey_sandbox::{
    Captured, CommandOutput, Ending, Entry, File, FileError, Folder, Jail, Proxy,
};
use wardkey_shares::Pool;

use super::Outcome;
use super::snapshot::{self, Snapshot};
use crate::definition::Definition;
use crate::upstream::Fault;
use crate::{SandboxConfig, rpc};

/// What the tools' names start with.
pub(crate) const OWNER: &str = "sandbox";

const MAX_COMMANDS: usize = 16;
/// The longest shell command. Linux takes 128 KiB in one argument, and a character has up to four
/// bytes.
const MAX_COMMAND_CHARS: usize = 32_000;
const NEW_FILE_MODE: u32 = 0o644;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Shell,
    Read,
    List,
    Write,
    Delete,
    /// Puts a file back as it was. Only an undo calls this tool.
    Restore,
}

impl Kind {
    const ALL: [Self; 6] = [
        Self::Shell,
        Self::Read,
        Self::List,
        Self::Write,
        Self::Delete,
        Self::Restore,
    ];

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Shell => "sandbox_shell",
            Self::Read => "sandbox_read_file",
            Self::List => "sandbox_list_files",
            Self::Write => "sandbox_write_file",
            Self::Delete => "sandbox_delete_file",
            Self::Restore => "sandbox:restore",
        }
    }

    fn description(self, config: &SandboxConfig) -> String {
        let limits = config.limits();
        let network = match config.hosts.as_slice() {
            [] => "no network".to_owned(),
            hosts => format!("a proxy to {} and no other network", hosts.join(", ")),
        };
        match self {
            Self::Shell => format!(
                "Run a command with /bin/sh in the workspace folder. It has {network}, only its changes to that folder \
                 last, and it is stopped after {} seconds. The first {} KiB of its output are returned.",
                limits.time.as_secs(),
                limits.output_bytes >> 10
            ),
            Self::Read => "Read a text file in the workspace folder.".to_owned(),
            Self::List => "List the workspace folder, or a folder inside it.".to_owned(),
            Self::Write => "Create or replace a text file in the workspace folder.".to_owned(),
            Self::Delete => "Delete a file in the workspace folder.".to_owned(),
            Self::Restore => String::new(),
        }
    }

    fn schema(self) -> Value {
        let text = json!({ "type": "string" });
        let path = json!({ "type": "string", "description": "Relative to the workspace folder, like notes/today.txt" });
        let members = match self {
            Self::Shell => vec![(
                "command",
                json!({ "type": "string", "maxLength": MAX_COMMAND_CHARS }),
            )],
            Self::Read | Self::List | Self::Delete => vec![("path", path)],
            Self::Write => vec![("path", path), ("content", text)],
            Self::Restore => vec![("path", path), ("action", text)],
        };
        let required = Vec::from_iter(
            members
                .iter()
                .map(|(name, _)| *name)
                .filter(|_| self != Self::List),
        );
        let properties = Map::from_iter(
            members
                .into_iter()
                .map(|(name, schema)| (name.to_owned(), schema)),
        );
        json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
    }

    /// The tool's default entry in the policy. A file or a command's output may hold anybody's
    /// words, so neither is trusted. The same write is often meant twice, so it may be repeated. With
    /// `hosts`, a command can send out its own text and whatever a write has put in the folder.
    fn entry(self, config: &SandboxConfig) -> Value {
        let undo = json!({ "tool": Self::Restore.name(), "args": { "action": "action", "path": "args.path" } });
        let internal = config.hosts.is_empty();
        let mut entry = match self {
            Self::Shell => json!({ "internal": internal, "repeat": true }),
            Self::Read | Self::List => json!({ "effect": "read" }),
            Self::Write | Self::Delete => {
                json!({ "output": "trusted", "targets": ["path"], "internal": internal, "repeat": true, "undo": undo })
            }
            Self::Restore => json!({ "output": "trusted", "internal": true }),
        };
        if let Value::Object(entry) = &mut entry {
            entry.extend([
                ("door".to_owned(), "mcp".into()),
                ("schema".to_owned(), self.schema()),
            ]);
        }
        entry
    }
}

pub(crate) fn catalogue(config: &SandboxConfig) -> impl Iterator<Item = (String, Value)> {
    Kind::ALL
        .into_iter()
        .map(|kind| (kind.name().to_owned(), kind.entry(config)))
}

pub(crate) fn restore_rule() -> Rule {
    Rule {
        id: Kind::Restore.name().to_owned(),
        tools: vec![Kind::Restore.name().to_owned()],
        when: Some("session.undo".to_owned()),
        then: Decision::Allow,
        reason: None,
        ask: Ask::Reviewer,
        uses: None,
        reviewers: None,
        group: None,
        passkey: false,
        waive: LabelSet::new(),
    }
}

pub(crate) struct Sandbox {
    config: SandboxConfig,
    /// The paths that the sandbox must never see.
    secret: Vec<PathBuf>,
    pub(crate) definitions: Vec<(Kind, Arc<Definition>)>,
    /// Set once isolation is known to work.
    jail: OnceCell<(Jail, Option<Proxy>)>,
    commands: Pool,
    /// Locked from the snapshot of a file until the file has been changed.
    changing: Mutex<()>,
}

impl Sandbox {
    pub(crate) fn new(config: SandboxConfig, secret: Vec<PathBuf>) -> Self {
        let define = |kind: Kind| {
            let fields = fields! { "name": kind.name(), "description": kind.description(&config), "inputSchema": kind.schema() };
            Some((
                kind,
                Arc::new(Definition::new(kind.name().to_owned(), fields).ok()?),
            ))
        };
        let definitions = Kind::ALL.into_iter().filter_map(define).collect();
        Self {
            config,
            secret,
            definitions,
            jail: OnceCell::new(),
            commands: Pool::new(MAX_COMMANDS),
            changing: Mutex::new(()),
        }
    }

    /// The jail, or what this machine lacks for one.
    pub(crate) async fn jail(&self) -> Result<&Jail, String> {
        let built = self
            .jail
            .get_or_try_init(|| self.config.jail(self.secret.clone()));
        built.await.map(|(jail, _)| jail)
    }

    pub(crate) async fn run(
        &self,
        kind: Kind,
        gate: &Gate,
        caller: &Caller,
        permit: &Permit,
    ) -> Result<Outcome, Fault> {
        let arguments = &permit.call().arguments;
        let text = |name| {
            if let Some(Json::String(text)) = arguments.get(name) {
                Some(text.clone())
            } else {
                None
            }
        };
        let jail = self.jail().await.map_err(Fault::Unsent)?;
        let path = text("path").unwrap_or_else(|| ".".to_owned());
        let folder = jail.folder();
        let message = match kind {
            Kind::Shell => {
                return self
                    .shell(caller, jail, &text("command").unwrap_or_default())
                    .await;
            }
            Kind::Read => run_blocking(move || read(&folder, &path)).await?,
            Kind::List => {
                run_blocking(move || folder.list(&path).map(|entries| listing(&entries))).await?
            }
            Kind::Write | Kind::Delete => {
                let _guard = self.changing.lock().await;
                change(gate, caller, permit, folder, path, text("content")).await?
            }
            Kind::Restore => {
                let _guard = self.changing.lock().await;
                restore(
                    gate,
                    caller,
                    folder,
                    path,
                    &text("action").unwrap_or_default(),
                )
                .await?
            }
        };
        Ok(Outcome::of(Ok(rpc::text_result(message, false))))
    }

    /// Runs a shell command. A command that fails or is stopped has still run, and what it did is
    /// known, so its status is `Returned` too.
    async fn shell(&self, caller: &Caller, jail: &Jail, command: &str) -> Result<Outcome, Fault> {
        let busy = || unsent("too many commands are running already; try again shortly");
        let _slot = self.commands.take(caller.holder(), 1).ok_or_else(busy)?;
        let limits = self.config.limits();
        let env = self.config.environment();
        let CommandOutput {
            ending,
            stdout,
            stderr,
        } = jail.run(command, env, limits).await.map_err(unsent)?;
        let shown = |Captured { bytes, dropped }| {
            let more = if dropped > 0 {
                format!("\n[and {dropped} more bytes]")
            } else {
                String::new()
            };
            format!("{}{more}", String::from_utf8_lossy(&bytes))
        };
        let report = match ending {
            Ending::Exited(status) => fields! { "exit_code": status },
            Ending::TimedOut => {
                fields! { "stopped": format!("it timed out after {} seconds", limits.time.as_secs()) }
            }
            Ending::Exceeded(excess) => fields! { "stopped": excess.to_string() },
        };
        let report: Fields = report
            .with("stdout", shown(stdout))
            .with("stderr", shown(stderr));
        let result = rpc::text_result(report.to_json(), report.has("stopped"))
            .with("structuredContent", report);
        Ok(Outcome {
            status: Status::Returned,
            ..Outcome::of(Ok(result))
        })
    }
}

fn read(folder: &Folder, path: &str) -> Result<String, String> {
    let file = folder
        .read(path)
        .and_then(|file| file.ok_or(FileError::Missing))
        .map_err(|error| error.to_string())?;
    String::from_utf8(file.bytes)
        .map_err(|_| "the file is not UTF-8 text; use the shell for it".to_owned())
}

fn listing(entries: &[Entry]) -> String {
    let entry = |Entry { name, kind, bytes }: &Entry| fields! { "name": name, "type": kind, "bytes": bytes };
    fields! { "entries": Vec::from_iter(entries.iter().map(entry)) }.to_json()
}

/// Writes `content`, or deletes the file. A snapshot of what it replaces is stored first.
async fn change(
    gate: &Gate,
    caller: &Caller,
    permit: &Permit,
    folder: Folder,
    path: String,
    content: Option<String>,
) -> Result<String, Fault> {
    let folder_to_read = folder.clone();
    let path_to_read = path.clone();
    let before = run_blocking(move || folder_to_read.read(&path_to_read)).await?;
    let message = match (&content, &before) {
        (Some(content), _) => format!("Wrote {} bytes to {path}.", content.len()),
        (None, Some(_)) => format!("Deleted {path}."),
        (None, None) => return Err(unsent(FileError::Missing)),
    };
    let mode = before.as_ref().map_or(NEW_FILE_MODE, |file| file.mode);
    let after = content.map(|content| File {
        bytes: content.into_bytes(),
        mode,
    });
    let kept = serde_json::to_string(&Snapshot::new(&path, before.as_ref(), after.as_ref()))
        .map_err(unsent)?;
    gate.for_people()
        .keep_for_undo(caller, permit, kept)
        .await
        .map_err(|error| unsent(error.for_caller()))?;
    run_blocking(move || snapshot::put(&folder, &path, after.as_ref())).await?;
    Ok(message)
}

async fn restore(
    gate: &Gate,
    caller: &Caller,
    folder: Folder,
    path: String,
    action: &str,
) -> Result<String, Fault> {
    let kept = gate
        .for_people()
        .kept_for_undo(caller, &action.parse().map_err(unsent)?)
        .await;
    let kept = kept.map_err(|error| unsent(error.for_caller()))?;
    let kept =
        kept.ok_or_else(|| unsent("what that action replaced has expired, or was erased"))?;
    let snapshot: Snapshot = json::decode(&kept).map_err(unsent)?;
    let message = format!("Restored {path}.");
    run_blocking(move || snapshot.restore(&folder, &path)).await?;
    Ok(message)
}

/// Runs file work on a blocking thread. A file is replaced in one step, so an error from `work`
/// means that no file has changed.
async fn run_blocking<T: Send + 'static, E: Display + Send + 'static>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, Fault> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| Fault::Lost(error.to_string()))?
        .map_err(unsent)
}

fn unsent(cause: impl Display) -> Fault {
    Fault::Unsent(cause.to_string())
}
