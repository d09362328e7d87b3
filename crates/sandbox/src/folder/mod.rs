//! Reads, writes, deletes and lists the files of one folder, and refuses paths that lead out of it.

#[cfg_attr(not(unix), path = "elsewhere.rs")]
mod descriptors;

use std::io;
use std::path::PathBuf;

/// The largest file that is read or written whole.
pub const MAX_FILE_BYTES: usize = 4 << 20;
const MAX_PATH_BYTES: usize = 4096;
const MAX_ENTRIES: usize = 10_000;

/// A folder that no path can lead out of. Its methods block.
#[derive(Clone, Debug)]
pub struct Folder(PathBuf);

/// A regular file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    /// The file's content.
    pub bytes: Vec<u8>,
    /// The file's permission bits.
    pub mode: u32,
}

/// One name in a listing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    /// The entry's name.
    pub name: String,
    /// The entry's kind: `file`, `folder`, `link` or `other`.
    pub kind: &'static str,
    /// A file's size.
    pub bytes: Option<u64>,
}

/// Why a file could not be reached. None of these has changed any file.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum FileError {
    #[error(
        "give a path inside the workspace folder, like `notes/today.txt`, with no `..`, `./`, `//` or leading `/`"
    )]
    NotPlain,
    #[error(
        "a part of the path is a symbolic link, or a file where a folder should be; give the real path"
    )]
    Link,
    #[error("there is no such file or folder")]
    Missing,
    #[error("that is not a regular file")]
    NotRegular,
    #[error("the file is over {} MiB; use the shell for it", MAX_FILE_BYTES >> 20)]
    TooLarge,
    #[error("the folder has more than {MAX_ENTRIES} entries; use the shell for it")]
    TooMany,
    #[error("{0}")]
    Io(#[from] io::Error),
}

type Result<T> = std::result::Result<T, FileError>;

impl Folder {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self(path)
    }

    /// The file at `path`, if there is one.
    pub fn read(&self, path: &str) -> Result<Option<File>> {
        let (folders, name) = split(path)?;
        match descriptors::read(&self.0, &folders, name) {
            Err(FileError::Missing) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Replaces the file at `path` in one step, and makes the folders on the way to it.
    pub fn write(&self, path: &str, file: &File) -> Result<()> {
        let (folders, name) = split(path)?;
        if file.bytes.len() > MAX_FILE_BYTES {
            return Err(FileError::TooLarge);
        }
        descriptors::write(&self.0, &folders, name, file)
    }

    /// Removes the file at `path`.
    pub fn delete(&self, path: &str) -> Result<()> {
        let (folders, name) = split(path)?;
        descriptors::delete(&self.0, &folders, name)
    }

    /// What the folder at `path` holds, by name. `.` is the folder itself.
    pub fn list(&self, path: &str) -> Result<Vec<Entry>> {
        let path = path
            .strip_suffix('/')
            .filter(|path| !path.is_empty())
            .unwrap_or(path);
        let folders = if matches!(path, "" | ".") {
            Vec::new()
        } else {
            names(path)?
        };
        let mut entries = descriptors::list(&self.0, &folders)?;
        entries.sort();
        Ok(entries)
    }
}

/// Splits a path into its names, and refuses a path that is not plain. A file thus has one
/// spelling, so a rule about its path cannot be evaded with another.
fn names(path: &str) -> Result<Vec<&str>> {
    let names = Vec::from_iter(path.split('/'));
    let is_plain = |name: &&str| !matches!(*name, "" | "." | "..") && !name.contains('\0');
    if path.len() <= MAX_PATH_BYTES && names.iter().all(is_plain) {
        Ok(names)
    } else {
        Err(FileError::NotPlain)
    }
}

fn split(path: &str) -> Result<(Vec<&str>, &str)> {
    let mut folders = names(path)?;
    let name = folders.pop().ok_or(FileError::NotPlain)?;
    Ok((folders, name))
}
