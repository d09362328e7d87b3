//! The files of a data folder, which only its owner may read.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::path::Path;

use crate::OpenError;

/// Writes a new file with mode 0600, and returns its length. After a crash it is either absent or whole.
pub fn create_private_file(path: &Path, mut contents: impl Read) -> io::Result<u64> {
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    let length = io::copy(&mut contents, &mut file)?;
    file.as_file().sync_all()?;
    file.persist_noclobber(path)?;
    #[cfg(unix)]
    File::open(folder)?.sync_all()?;
    Ok(length)
}

/// Makes the folder if need be, and keeps other processes out until the file is dropped.
pub(crate) fn lock_folder(folder: &Path) -> Result<File, OpenError> {
    let failed = |error| OpenError::Io(folder.to_owned(), error);
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    if !folder.exists() {
        builder.recursive(true).create(folder).map_err(failed)?;
        // The default folder lies in the user's project, and its keys must not be committed.
        fs::write(folder.join(".gitignore"), "*\n").map_err(failed)?;
    }

    let lock = File::create(folder.join("lock")).map_err(failed)?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => Err(OpenError::InUse(folder.to_owned())),
        Err(TryLockError::Error(error)) => Err(failed(error)),
    }
}
