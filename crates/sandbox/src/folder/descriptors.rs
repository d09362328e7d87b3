//! Opens a path one name at a time, each from the descriptor of the folder before it, and follows no link.
//! No name is checked first and used later, so there is no race to win.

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

/// Without `NONBLOCK`, opening a named pipe would wait for ever.
const SAFELY: OFlags = OFlags::NOFOLLOW
    .union(OFlags::CLOEXEC)
    .union(OFlags::NONBLOCK)
    .union(OFlags::NOCTTY);
/// Not the set-id bits.
const PERMISSIONS: u32 = 0o777;

pub(super) fn read(root: &Path, folders: &[&str], name: &str) -> Result<File> {
    let file = fs::File::from(openat(
        descend(root, folders, false)?,
        name,
        SAFELY,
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

/// Renaming replaces a name, and so never writes through a hard link to a file elsewhere.
pub(super) fn write(root: &Path, folders: &[&str], name: &str, content: &File) -> Result<()> {
    let (folder, draft) = (
        descend(root, folders, true)?,
        format!(".wardkey-{}", uuid::Uuid::now_v7()),
    );
    let flags = SAFELY | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
    let mut file = fs::File::from(openat(&folder, &draft, flags, Mode::RUSR | Mode::WUSR)?);
    let mut finish = || {
        file.write_all(&content.bytes)?;
        file.set_permissions(fs::Permissions::from_mode(content.mode & PERMISSIONS))?;
        file.sync_all()?;
        Ok(renameat(&folder, &draft, &folder, name)?)
    };
    finish().inspect_err(|_| _ = unlinkat(&folder, &draft, AtFlags::empty()))
}

pub(super) fn delete(root: &Path, folders: &[&str], name: &str) -> Result<()> {
    Ok(unlinkat(
        descend(root, folders, false)?,
        name,
        AtFlags::empty(),
    )?)
}

pub(super) fn list(root: &Path, folders: &[&str]) -> Result<Vec<Entry>> {
    let (folder, mut entries) = (descend(root, folders, false)?, Vec::new());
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

fn descend(root: &Path, folders: &[&str], makes: bool) -> Result<OwnedFd> {
    let flags = SAFELY | OFlags::DIRECTORY;
    folders
        .iter()
        .try_fold(open(root, flags, Mode::empty())?, |outer, name| {
            if makes
                && let Err(error) = mkdirat(&outer, *name, Mode::RWXU | Mode::RWXG | Mode::RWXO)
                && error != Errno::EXIST
            {
                return Err(error.into());
            }
            Ok(openat(&outer, *name, flags, Mode::empty())?)
        })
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
