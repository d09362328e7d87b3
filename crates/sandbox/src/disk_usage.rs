//! Tells when a command has added too much to its folder.
//!
//! Adding up a large folder takes too long to do often. What a command has added is at most what it
//! has written, and about what the disk has lost, so it counts as the lesser of the two.

use std::path::{Path, PathBuf};

use crate::ExceededLimit;

/// What a command must leave free, since the ledger may be on the same disk.
const RESERVE_MB: u64 = 512;
/// What a command may add even so. It needs a little to clean up.
const LEAST_MB: u64 = 1;

/// How much one command may add to its folder.
#[derive(Clone)]
pub(crate) struct DiskAllowance {
    folder: PathBuf,
    free_mb_at_start: u64,
    allowed_mb: u64,
}

impl DiskAllowance {
    /// Starts to count. Gives `None` if the file system does not say how much it has free.
    pub(crate) fn begin(folder: &Path, limit_mb: u32) -> Option<Self> {
        let free_mb = free_mb(folder)?;
        Some(Self {
            folder: folder.to_owned(),
            free_mb_at_start: free_mb,
            allowed_mb: free_mb
                .saturating_sub(RESERVE_MB)
                .min(limit_mb.into())
                .max(LEAST_MB),
        })
    }

    /// The limit, if the command is past it. `written_mb` gives what its processes have written.
    pub(crate) fn excess(&self, written_mb: impl FnOnce() -> Option<u64>) -> Option<ExceededLimit> {
        let lost_mb = self.free_mb_at_start.saturating_sub(free_mb(&self.folder)?);
        let is_over =
            lost_mb > self.allowed_mb && written_mb().is_none_or(|mb| mb > self.allowed_mb);
        is_over.then_some(ExceededLimit::Disk(self.allowed_mb))
    }
}

#[cfg(unix)]
fn free_mb(folder: &Path) -> Option<u64> {
    let disk = rustix::fs::statvfs(folder).ok()?;
    Some(disk.f_bavail.saturating_mul(disk.f_frsize) >> 20)
}

#[cfg(not(unix))]
fn free_mb(_: &Path) -> Option<u64> {
    None
}
