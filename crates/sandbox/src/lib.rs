//! Commands and files that cannot leave one folder, and processes that cannot outlive their owner.
//!
//! It builds everywhere. Where isolation is missing, [`Jail::new`] or [`Jail::probe`] says how to get it.

mod folder;
mod jail;
mod process_usage;
mod shell;
mod tree;

pub use folder::{Entry, File, FileError, Folder, MAX_FILE_BYTES};
pub use jail::{Jail, Walls};
pub use process_usage::Excess;
pub use shell::{Captured, Ending, Limits, Ran};
pub use tree::{Environment, Launch, Pipes, Tree};
