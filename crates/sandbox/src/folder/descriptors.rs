//! Opens a path one name at a time, each from the descriptor of the folder before it, and follows
//! no link. No name is checked first and used later, so there is no race to win.

use std::fs;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{
    AtFlags, Dir, FileType, Mode, OFlags, mkdirat, open, openat, renameat, statat, unlinkat,
};
use rustix::io::Errno;

use super::{Entry, File, FileError, MAX_ENTRIES, MAX_FILE_BYTES, Result};

/// The flags of every open. Without `NONBLOCK`, opening a named pipe would wait for ever.
const SAFE_FLAGS: OFlags = OFlags::NOFOLLOW
    .union(OFlags::CLOEXEC)
    .union(OFlags::NONBLOCK)
    .union(OFlags::NOCTTY);
/// The mode bits that are read and written. The set-id bits are left out.
const PERMISSIONS: u32 = 0o777;

pub(super) fn read(root: &Path, folders: &[&str], name: &str) -> Result<File> {
    let file = fs::File::from(openat(
        descend(root, folders, false)?,
        name,
        SAFE_FLAGS,
        Mode::empty(),
    )?);
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(FileError::NotRegular);
    }
    let mut bytes = Vec::new();
    if file
        .take(MAX_FILE_BYTES as u64 + 1)
        .read_to_end(&mut bytes)?
        > MAX_FILE_BYTES
    {
        return Err(FileError::TooLarge);
    }
    Ok(File {
        bytes,
        mode: metadata.permissions().mode() & PERMISSIONS,
    })
}

/// Writes a temporary file and renames it to `name`. Renaming replaces a name, and so never writes
/// through a hard link to a file elsewhere.
pub(super) fn write(root: &Path, folders: &[&str], name: &str, content: &File) -> Result<()> {
    let folder = descend(root, folders, true)?;
    let temporary_name = format!(".wardkey-{}", uuid::Uuid::now_v7());
    let flags = SAFE_FLAGS | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
    let mut file = fs::File::from(openat(
        &folder,
        &temporary_name,
        flags,
        Mode::RUSR | Mode::WUSR,
    )?);
    let mut finish = || {
        file.write_all(&content.bytes)?;
        file.set_permissions(fs::Permissions::from_mode(content.mode & PERMISSIONS))?;
        file.sync_all()?;
        Ok(renameat(&folder, &temporary_name, &folder, name)?)
    };
    let outcome: Result<()> = finish();
    if outcome.is_err() {
        let _ = unlinkat(&folder, &temporary_name, AtFlags::empty());
    }
    outcome
}

pub(super) fn delete(root: &Path, folders: &[&str], name: &str) -> Result<()> {
    Ok(unlinkat(
        descend(root, folders, false)?,
        name,
        AtFlags::empty(),
    )?)
}

pub(super) fn list(root: &Path, folders: &[&str]) -> Result<Vec<Entry>> {
    let folder = descend(root, folders, false)?;
    let mut entries = Vec::new();
    for entry in Dir::read_from(&folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let Ok(status) = statat(&folder, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW) else {
            continue;
        };
        let (kind, bytes) = match FileType::from_raw_mode(status.st_mode) {
            FileType::RegularFile => ("file", status.st_size.try_into().ok()),
            FileType::Directory if name == "." || name == ".." => continue,
            FileType::Directory => ("folder", None),
            FileType::Symlink => ("link", None),
            _ => ("other", None),
        };
        if entries.len() == MAX_ENTRIES {
            return Err(FileError::TooMany);
        }
        entries.push(Entry { name, kind, bytes });
    }
    Ok(entries)
}

fn descend(root: &Path, folders: &[&str], create_missing: bool) -> Result<OwnedFd> {
    let flags = SAFE_FLAGS | OFlags::DIRECTORY;
    let mut folder = open(root, flags, Mode::empty())?;
    for name in folders {
        if create_missing
            && let Err(error) = mkdirat(&folder, *name, Mode::RWXU | Mode::RWXG | Mode::RWXO)
            && error != Errno::EXIST
        {
            return Err(error.into());
        }
        folder = openat(&folder, *name, flags, Mode::empty())?;
    }
    Ok(folder)
}

impl From<Errno> for FileError {
    fn from(error: Errno) -> Self {
        match error {
            Errno::NOENT => Self::Missing,
            Errno::LOOP | Errno::NOTDIR => Self::Link,
            Errno::ISDIR | Errno::NXIO => Self::NotRegular,
            other => Self::Io(other.into()),
        }
    }
}
