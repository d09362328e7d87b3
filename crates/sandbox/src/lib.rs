//! Commands and files that cannot leave one folder, and processes that cannot outlive their owner.
//!
//! - `jail` checks what a command may reach, and builds the bubblewrap command that confines it.
//! - `shell` runs one script in a [`Jail`], within limits on its time and output.
//! - `tree` starts a child process, confined or not, and ends it with all that it has started.
//! - `process_usage` polls a process tree for too many processes or too much memory.
//! - `folder` reads and writes the files of a jail's folder, and follows no symbolic link.
//!
//! The crate builds everywhere. Where isolation is missing, [`Jail::new`] or [`Jail::probe`] says
//! how to get it.

mod folder;
mod jail;
mod process_usage;
mod shell;
mod tree;

pub use folder::{Entry, File, FileError, Folder, MAX_FILE_BYTES};
pub use jail::{Jail, JailConfig};
pub use process_usage::ExceededLimit;
pub use shell::{Captured, CommandOutput, Ending, Limits};
pub use tree::{Environment, Launch, Pipes, ProcessTree};
