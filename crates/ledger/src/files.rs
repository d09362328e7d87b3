//! The files of a data folder, which only its owner may read.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::path::Path;

use tempfile::{NamedTempFile, PersistError};

use crate::OpenError;

/// Writes a new file with mode 0600, and returns its length. After a crash it is either absent or
/// whole.
pub fn create_private_file(path: &Path, contents: impl Read) -> io::Result<u64> {
    write(path, contents, |file| file.persist_noclobber(path))
}

/// Like [`create_private_file`], but replaces any file that is at `path`.
pub fn replace_private_file(path: &Path, contents: impl Read) -> io::Result<u64> {
    write(path, contents, |file| file.persist(path))
}

fn write(
    path: &Path,
    mut contents: impl Read,
    persist: impl FnOnce(NamedTempFile) -> Result<File, PersistError>,
) -> io::Result<u64> {
    let folder = path
        .parent()
        .filter(|folder| *folder != Path::new(""))
        .unwrap_or(Path::new("."));
    let mut file = NamedTempFile::new_in(folder)?;
    let length = io::copy(&mut contents, &mut file)?;
    file.as_file().sync_all()?;
    persist(file)?;
    sync_folder(folder)?;
    Ok(length)
}

pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    if cfg!(unix) {
        File::open(folder)?.sync_all()
    } else {
        Ok(())
    }
}

/// The file's inode, which tells it from another file of the same name. The file is not opened,
/// because closing it again would drop SQLite's locks.
#[cfg(unix)]
pub(crate) fn inode(path: &Path) -> Option<u64> {
    fs::metadata(path)
        .ok()
        .as_ref()
        .map(std::os::unix::fs::MetadataExt::ino)
}

/// Gives no inode. None is needed, since Windows does not let an open database be moved.
#[cfg(not(unix))]
pub(crate) fn inode(_: &Path) -> Option<u64> {
    None
}

pub(crate) fn make_folder(folder: &Path) -> Result<(), OpenError> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    if folder.exists() {
        return Ok(());
    }
    // The default folder lies in the user's project, and its keys must not be committed.
    let made = builder
        .recursive(true)
        .create(folder)
        .and_then(|()| fs::write(folder.join(".gitignore"), "*\n"));
    made.map_err(|error| OpenError::Io(folder.to_owned(), error))
}

/// Makes the folder if need be, and keeps other processes out until the returned file is dropped.
pub fn lock_folder(folder: &Path) -> Result<File, OpenError> {
    make_folder(folder)?;
    lock_file(folder, "lock")
}

pub(crate) fn lock_file(folder: &Path, name: &str) -> Result<File, OpenError> {
    let failed = |error| OpenError::Io(folder.to_owned(), error);
    let lock = File::create(folder.join(name)).map_err(failed)?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => Err(OpenError::InUse(folder.to_owned())),
        Err(TryLockError::Error(error)) => Err(failed(error)),
    }
}
