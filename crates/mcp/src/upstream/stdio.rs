//! A server that is a child process.

use std::collections::HashMap;
use std::ffi::OsString;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, timeout};
use wardkey_evidence::visible;
use wardkey_fields::Fields;
use wardkey_sandbox::{Environment, Jail, Launch, Pipes, ProcessTree};

use super::connection::answer;
use super::{Context, Fault, Relay};
use crate::rpc::{Message, Note, Reply, meta};
use crate::secrets::Secrets;
use crate::{MAX_NOTE_BYTES, ServerConfig, Task, lines, lock};

/// The only variables that a child inherits: what programs need to start, on Unix and then on
/// Windows.
const INHERITED: &[&str] = &[
    "HOME",
    "LANG",
    "LC_ALL",
    "LOGNAME",
    "PATH",
    "SHELL",
    "TMPDIR",
    "TZ",
    "USER",
    "APPDATA",
    "COMSPEC",
    "LOCALAPPDATA",
    "PATHEXT",
    "PROGRAMFILES",
    "SYSTEMDRIVE",
    "SYSTEMROOT",
    "TEMP",
    "USERPROFILE",
];
const QUEUED_MESSAGES: usize = 1_024;
/// How long to wait for the last output and the exit status of a process that is ending.
const GRACE: Duration = Duration::from_millis(200);
const MAX_LOG_LINE_BYTES: u64 = 256 << 10;
const LOG_LINES_A_MINUTE: u32 = 600;

/// A message, and its id if it is a request.
type Outgoing = (Option<u64>, Vec<u8>);

pub(super) struct Stdio {
    shared: Arc<Shared>,
    _process: Task,
}

struct Shared {
    outbox: mpsc::Sender<Outgoing>,
    /// The requests that await an answer, by id. Absent once the process has ended.
    waiting: Mutex<Option<HashMap<u64, Waiter>>>,
    news: Relay,
}

struct Waiter {
    answer: oneshot::Sender<Result<Reply, Fault>>,
    relay: Option<Relay>,
    is_sent: bool,
}

impl Stdio {
    pub(super) async fn spawn(
        name: &str,
        config: &ServerConfig,
        context: &Context,
        news: Relay,
        end: watch::Sender<Option<String>>,
    ) -> Result<Self, String> {
        let (launch, jail) = launch(config, context).await?;
        let (tree, Pipes { stdin, stdout, stderr }) = ProcessTree::spawn(&launch).map_err(|error| {
            format!("it cannot be started ({error}); check its `cwd`, and that `command` is a list of words whose first is a program")
        })?;
        let (outbox, queue) = mpsc::channel(QUEUED_MESSAGES);
        let shared = Arc::new(Shared {
            outbox,
            waiting: Mutex::new(Some(HashMap::new())),
            news,
        });
        let task_shared = Arc::clone(&shared);
        let mut logger = Task::spawn(log(name.to_owned(), stderr, Arc::clone(&context.secrets)));
        let process = Task::spawn(async move {
            let cause = task_shared.run(tree, jail, stdin, stdout, queue).await;
            let _ = timeout(GRACE, &mut logger.0).await;
            end.send_replace(Some(cause.clone()));
            for Waiter {
                answer, is_sent, ..
            } in lock(&task_shared.waiting)
                .take()
                .into_iter()
                .flat_map(HashMap::into_values)
            {
                let fault = if is_sent { Fault::Lost } else { Fault::Unsent };
                let _ = answer.send(Err(fault(cause.clone())));
            }
        });
        Ok(Self {
            shared,
            _process: process,
        })
    }

    pub(super) async fn exchange(
        &self,
        id: u64,
        frame: &Fields,
        relay: Option<Relay>,
    ) -> Result<Reply, Fault> {
        let (answer, answered) = oneshot::channel();
        let ended = || "the server has ended".to_owned();
        let waiter = Waiter {
            answer,
            relay,
            is_sent: false,
        };
        lock(&self.shared.waiting)
            .as_mut()
            .ok_or_else(|| Fault::Unsent(ended()))?
            .insert(id, waiter);
        let _guard = WaiterGuard(&self.shared, id);
        self.shared.queue(Some(id), frame)?;
        answered.await.map_err(|_| Fault::Lost(ended()))?
    }

    pub(super) fn send(&self, frame: &Fields) -> Result<(), Fault> {
        self.shared.queue(None, frame)
    }
}

/// Removes a request's waiter when dropped, so that a request that is given up while it is still
/// queued is never written.
struct WaiterGuard<'a>(&'a Shared, u64);

impl Drop for WaiterGuard<'_> {
    fn drop(&mut self) {
        self.0.take(self.1);
    }
}

impl Shared {
    /// Exchanges messages until the process is of no more use, then ends it and returns the cause.
    async fn run(
        &self,
        mut tree: ProcessTree,
        jail: Option<Jail>,
        stdin: ChildStdin,
        stdout: ChildStdout,
        queue: mpsc::Receiver<Outgoing>,
    ) -> String {
        let mut reading = pin!(self.read(stdout));
        let root = tree.id();
        let watching = async { Some(jail.as_ref()?.watch(root?).await) };
        let cause = tokio::select! {
            cause = &mut reading => cause,
            cause = self.write(stdin, queue) => cause,
            _ = tree.wait() => timeout(GRACE, reading).await.unwrap_or_default(),
            Some(excess) = watching => {
                tree.kill();
                return format!("the server was stopped, because {excess}");
            }
        };
        match timeout(GRACE, tree.wait()).await {
            Ok(Ok(status)) => format!("the server ended, with {status}"),
            _ => cause,
        }
    }

    async fn write(&self, mut stdin: ChildStdin, mut queue: mpsc::Receiver<Outgoing>) -> String {
        while let Some((id, json)) = queue.recv().await {
            let is_wanted =
                id.is_none_or(|id| self.with(id, |waiter| waiter.is_sent = true).is_some());
            if is_wanted && lines::write(&mut stdin, json).await.is_err() {
                break;
            }
        }
        "the server closed its input".to_owned()
    }

    /// Handles the server's messages until its output ends, and returns the cause. A line that is
    /// no message is skipped, since servers print banners. A log message is relayed to no agent,
    /// since nothing shows whose call it belongs to.
    async fn read(&self, stdout: ChildStdout) -> String {
        let mut stdout = BufReader::with_capacity(64 << 10, stdout);
        loop {
            let line = match lines::read(&mut stdout).await {
                Ok(Some(line)) => line,
                Ok(None) => return "the server closed its output".to_owned(),
                Err(error) => return format!("the server cannot be read: {error}"),
            };
            match Message::parse(&line) {
                Ok(Message::Response { id, reply }) => {
                    if let Some(waiter) = id.as_u64().and_then(|id| self.take(id)) {
                        let _ = waiter.answer.send(Ok(reply));
                    }
                }
                Ok(_) if line.len() > MAX_NOTE_BYTES => {}
                Ok(Message::Notification(note)) if note.method == Note::PROGRESS => {
                    let id = note.params.get(meta::PROGRESS).ok().flatten();
                    let relay = id.and_then(|id| self.with(id, |waiter| waiter.relay.clone())?);
                    if let Some(relay) = relay {
                        relay(note);
                    }
                }
                Ok(Message::Notification(note)) => (self.news)(note),
                Ok(Message::Request { id, method, .. }) => {
                    let _ = self.queue(None, &answer(&id, &method));
                }
                Err(error) => {
                    let message = serde_json::from_slice::<Value>(&line)
                        .ok()
                        .filter(|json| json.get("method").is_none());
                    let waiter = message.and_then(|json| self.take(json.get("id")?.as_u64()?));
                    if let Some(waiter) = waiter {
                        let _ = waiter.answer.send(Err(Fault::Lost(error.message())));
                    }
                }
            }
        }
    }

    fn queue(&self, id: Option<u64>, frame: &Fields) -> Result<(), Fault> {
        let queued = self.outbox.try_send((id, frame.to_json().into_bytes()));
        queued.map_err(|_| Fault::Unsent("its server takes no more input".to_owned()))
    }

    fn with<T>(&self, id: u64, change: impl FnOnce(&mut Waiter) -> T) -> Option<T> {
        lock(&self.waiting).as_mut()?.get_mut(&id).map(change)
    }

    fn take(&self, id: u64) -> Option<Waiter> {
        lock(&self.waiting).as_mut()?.remove(&id)
    }
}

async fn launch(
    config: &ServerConfig,
    context: &Context,
) -> Result<(Launch, Option<Jail>), String> {
    let reveal = |text| context.secrets.reveal(text).map(OsString::from);
    let command = config
        .command
        .iter()
        .map(reveal)
        .collect::<Result<_, _>>()?;
    let mut env = Environment::from_iter(
        INHERITED
            .iter()
            .filter_map(|name| Some((name.into(), std::env::var_os(name)?))),
    );
    for (name, text) in &config.env {
        env.insert(name.into(), reveal(text)?);
    }
    let Some(confinement) = &config.sandbox else {
        return Ok((
            Launch {
                command,
                env,
                folder: config.cwd.clone().unwrap_or_default(),
            },
            None,
        ));
    };
    let jail = confinement.jail(context.secret_paths.clone(), None).await?;
    Ok((jail.confine(command, env), Some(jail)))
}

/// Logs the server's stderr at a limited rate. Every line is read, since a full pipe would stop the
/// server.
async fn log(server: String, stderr: ChildStderr, secrets: Arc<Secrets>) {
    let mut stderr = BufReader::new(stderr);
    let mut line = Vec::new();
    let mut minute = Instant::now();
    let mut count = 0_u32;
    while let Ok(1..) = (&mut stderr)
        .take(MAX_LOG_LINE_BYTES)
        .read_until(b'\n', &mut line)
        .await
    {
        if minute.elapsed() > Duration::from_secs(60) {
            minute = Instant::now();
            count = 0;
        }
        count = count.saturating_add(1);
        if count <= LOG_LINES_A_MINUTE {
            let text = secrets.scrub(String::from_utf8_lossy(line.trim_ascii_end()).into_owned());
            tracing::info!(server, "{}", visible(&format!("{text:.2000}")));
        }
        line.clear();
    }
}
