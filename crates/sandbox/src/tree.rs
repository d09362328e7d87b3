//! A child process with all that it starts.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};

use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};

/// All the variables that a child gets.
pub type Environment = BTreeMap<OsString, OsString>;

/// How to start a child.
#[derive(Clone)]
pub struct Launch {
    /// The program, and then its arguments.
    pub command: Vec<OsString>,
    /// The child's environment. Nothing else is inherited.
    pub env: Environment,
    /// The child's working folder.
    pub folder: PathBuf,
}

/// A child's standard streams.
#[expect(missing_docs, reason = "the names say it")]
pub struct Pipes {
    pub stdin: ChildStdin,
    pub stdout: ChildStdout,
    pub stderr: ChildStderr,
}

/// A running child. On Unix its whole process group ends when the `ProcessTree` is dropped, or when this
/// process dies.
pub struct ProcessTree {
    child: Child,
    #[cfg(unix)]
    guard: Child,
}

impl ProcessTree {
    /// Starts the child that `launch` describes, with pipes for its standard streams.
    pub fn spawn(launch: &Launch) -> io::Result<(Self, Pipes)> {
        let (program, arguments) = launch
            .command
            .split_first()
            .ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = Command::new(program);
        command
            .args(arguments)
            .env_clear()
            .envs(&launch.env)
            .current_dir(&launch.folder);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut tree = Self::start(&mut command)?;
        match (
            tree.child.stdin.take(),
            tree.child.stdout.take(),
            tree.child.stderr.take(),
        ) {
            (Some(stdin), Some(stdout), Some(stderr)) => Ok((
                tree,
                Pipes {
                    stdin,
                    stdout,
                    stderr,
                },
            )),
            _ => Err(io::ErrorKind::BrokenPipe.into()),
        }
    }

    /// The child's process id, until it has been waited for.
    pub fn id(&self) -> Option<u32> {
        self.child.id()
    }

    /// Waits for the child alone.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }
}

#[cfg(unix)]
impl ProcessTree {
    /// Starts `command` in a new process group. A guard process leads the group, and reads a pipe
    /// that only this process can write to. However the pipe closes, even by SIGKILL, the guard
    /// ends the group.
    fn start(command: &mut Command) -> io::Result<Self> {
        const GUARD: &str = "trap '' TERM; read -r _; kill -s TERM 0; sleep 1; kill -s KILL 0";
        let mut guard = Command::new("/bin/sh");
        guard
            .args(["-c", GUARD])
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        let guard = guard
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let group = guard
            .id()
            .and_then(|id| id.try_into().ok())
            .ok_or(io::ErrorKind::NotFound)?;
        Ok(Self {
            child: command.process_group(group).spawn()?,
            guard,
        })
    }

    /// Ends the whole process group at once, with no time to clean up.
    pub fn kill(&mut self) {
        use rustix::process::{Pid, Signal, kill_process_group};
        // The guard has not been waited for, so no other group can have its id.
        if let Some(group) = self
            .guard
            .id()
            .and_then(|id| Pid::from_raw(id.try_into().ok()?))
        {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

#[cfg(not(unix))]
impl ProcessTree {
    fn start(command: &mut Command) -> io::Result<Self> {
        Ok(Self {
            child: command.kill_on_drop(true).spawn()?,
        })
    }

    /// Ends the child at once, with no time to clean up.
    pub fn kill(&mut self) {
        let _ = self.child.start_kill();
    }
}
