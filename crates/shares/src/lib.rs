//! Shares what a process has among its callers, so that none can take it all.
//!
//! Every resource is shared first among workspaces, and then among a workspace's keys. A [`Holder`]
//! names both.
//!
//! - `pool` shares what is held for long, such as memory or places in a queue. It refuses at once.
//! - `turns` shares what is used briefly, such as a database's connections. Callers wait.
//! - `pace` spaces out one caller's large writes while others are at work.
//! - `processors` keeps one caller's computing from stalling the requests of others.

mod pace;
mod pool;
mod processors;
mod turns;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use pace::Pace;
pub use pool::{Pool, Share};
pub use processors::share_processors;
pub use turns::{Turn, Turns};

/// Whose share something counts toward. The default is nobody's, for a resource with one user.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Holder {
    workspace: Arc<str>,
    key: Arc<str>,
}

impl Holder {
    /// The holder of a workspace's key.
    pub fn new(workspace: &str, key: &str) -> Self {
        Self {
            workspace: workspace.into(),
            key: key.into(),
        }
    }
}

/// Locks `mutex`, even if it is poisoned. No code under these locks can leave a count half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
