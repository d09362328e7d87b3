//! Runs one confined shell command to its end, or to a limit.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};

use crate::disk_usage::DiskAllowance;
use crate::{Environment, ExceededLimit, Jail, Pipes, ProcessTree, process_usage};

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const USAGE_CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// How long to wait for the last output of a tree that has been ended.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// What one command may take.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How long the command may run before it is ended.
    pub time: Duration,
    /// How many bytes are kept of each of the command's two output streams.
    pub output_bytes: usize,
    /// How much the command may add to its folder.
    pub disk_mb: u32,
}

/// What a command did.
#[derive(Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub struct CommandOutput {
    pub ending: Ending,
    pub stdout: Captured,
    pub stderr: Captured,
}

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The command exited by itself, with this status.
    Exited(i32),
    /// The command's time was up.
    TimedOut,
    /// The command went past another limit.
    Exceeded(ExceededLimit),
}

/// The start of a stream.
#[derive(Debug, Default)]
pub struct Captured {
    /// The bytes that were kept.
    pub bytes: Vec<u8>,
    /// How many more bytes the stream had.
    pub dropped: u64,
}

impl Jail {
    /// Runs `script` with `sh`. Nothing that the script starts outlives this call, even if the
    /// future is dropped.
    pub async fn run(
        &self,
        script: &str,
        mut env: Environment,
        limits: Limits,
    ) -> io::Result<CommandOutput> {
        env.entry("PATH".into()).or_insert_with(|| PATH.into());
        env.entry("LANG".into()).or_insert_with(|| "C.UTF-8".into());
        let launch = self.confine(["/bin/sh", "-c", "--", script].map(Into::into).into(), env);
        let disk = DiskAllowance::begin(&launch.folder, limits.disk_mb);
        let (
            mut tree,
            Pipes {
                stdin,
                stdout,
                stderr,
            },
        ) = ProcessTree::spawn(&launch)?;
        drop(stdin);

        let mut out = Captured::default();
        let mut err = Captured::default();
        let root = tree.id().unwrap_or_default();
        let ending = {
            let mut capture = std::pin::pin!(async {
                tokio::join!(
                    out.fill(stdout, limits.output_bytes),
                    err.fill(stderr, limits.output_bytes)
                )
            });
            let mut end = std::pin::pin!(async {
                let ending = tokio::select! {
                    status = tree.wait() => Ending::Exited(status?.code().unwrap_or(-1)),
                    () = tokio::time::sleep(limits.time) => Ending::TimedOut,
                    excess = process_usage::watch(root, self.memory_mb(), disk, USAGE_CHECK_INTERVAL) => Ending::Exceeded(excess),
                };
                tree.kill();
                Ok::<_, io::Error>(ending)
            });
            tokio::select! {
                ending = &mut end => {
                    let _ = tokio::time::timeout(DRAIN_TIMEOUT, capture).await;
                    ending
                }
                _ = &mut capture => end.await,
            }
        };
        Ok(CommandOutput {
            ending: ending?,
            stdout: out,
            stderr: err,
        })
    }
}

impl Captured {
    /// Keeps the first `limit` bytes of `stream`. The rest is read too, so that a full pipe does
    /// not stop the command halfway through its work.
    async fn fill(&mut self, mut stream: impl AsyncRead + Unpin, limit: usize) {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(count @ 1..) = stream.read(&mut buffer).await {
            let kept = count.min(limit - self.bytes.len());
            self.bytes.extend(buffer.iter().take(kept));
            self.dropped += (count - kept) as u64;
        }
    }
}
