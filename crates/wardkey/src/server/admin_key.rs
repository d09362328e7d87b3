//! The file in the data folder that holds the operator's admin key.

use anyhow::Context;
use wardkey_gate::Secret;
use wardkey_ledger::{KeyFile, Location, Workspace};

pub(crate) const FILE: &str = "admin.key";

/// Reads the key, unless there is no such file.
pub(crate) fn read(file: &KeyFile) -> anyhow::Result<Option<Secret>> {
    let parse = |text: &str| {
        Secret::parse(text.trim()).with_context(|| {
            format!(
                "{} holds no key; remove it to get a new one",
                file.path().display()
            )
        })
    };
    file.read()?.map(|text| parse(&text)).transpose()
}

/// Reads the key, or makes one and writes it to the file.
///
/// The file is written before its key is enrolled, so no crash can leave a key that nobody has.
/// Whoever can start the server could read the ledger's secrets, so removing the file is a safe way
/// to get a new admin key.
pub(super) fn read_or_make(file: &KeyFile) -> anyhow::Result<Secret> {
    file.require_lock()?;
    if let Some(secret) = read(file)? {
        return Ok(secret);
    }
    let secret = Secret::generate(Workspace::default())?;
    match file.create(&format!("{}\n", secret.expose())) {
        // Another node that shares the folder wrote the file first.
        Err(_) if file.path().exists() => return read_or_make(file),
        written => written?,
    }
    tracing::info!("wrote a new admin key to {}", file.path().display());
    Ok(secret)
}

/// Copies the key to another folder, unless that has one.
pub(crate) fn copy(from: &Location, to: &Location) -> anyhow::Result<()> {
    let to = to.key_file(FILE);
    if let Some(text) = from.key_file(FILE).read()?.filter(|_| !to.path().exists()) {
        to.create(&text)?;
    }
    Ok(())
}
