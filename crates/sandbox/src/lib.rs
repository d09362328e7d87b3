//! Commands and files that cannot leave one folder, and processes that cannot outlive their owner.
//!
//! - `jail` checks what a command may reach, and builds the bubblewrap command that confines it.
//! - `shell` runs one script in a [`Jail`], within limits on its time and output.
//! - `tree` starts a child process, confined or not, and ends it with all that it has started.
//! - `syscall_filter` is the seccomp program of every jail.
//! - `process_usage` polls a process tree for too many threads or too much memory, and `disk_usage`
//!   for too much written.
//! - `proxy` leads to the hosts that a jail may reach, and `bridge` leads to it from inside.
//! - `folder` reads and writes the files of a jail's folder, and follows no symbolic link.
//!
//! The crate builds everywhere. Where isolation is missing, [`Jail::new`] or [`Jail::probe`] says
//! how to get it.

mod bridge;
mod disk_usage;
mod folder;
mod jail;
mod process_usage;
mod proxy;
mod shell;
#[cfg(target_os = "linux")]
mod syscall_filter;
mod tree;

pub use bridge::{BRIDGE_COMMAND, run_bridge};
pub use folder::{Entry, File, FileError, Folder, MAX_FILE_BYTES};
pub use jail::{Jail, JailConfig};
pub use process_usage::ExceededLimit;
pub use proxy::{Host, Proxy};
pub use shell::{Captured, CommandOutput, Ending, Limits};
pub use tree::{Environment, Launch, Pipes, ProcessTree};
