//! The list of a session's recorded inputs, by which they are erased.

use wardkey_evidence::Hash;
use wardkey_ledger::Transaction;

use crate::{Result, record_keys};

/// The status under which a session's inputs are listed.
pub(crate) const STATUS: &str = "input";

const MAX_INPUTS_IN_A_SESSION: usize = 1_000_000;

/// Erases the texts that a session was told. Its labels stay.
pub(crate) fn erase(tx: &mut Transaction<'_>, session: &Hash) -> Result<()> {
    let owner = format!("{session:.32}");
    let end = format!("{}{}", record_keys::INPUTS, char::MAX);
    for name in tx.list(&[STATUS], Some(&owner), &end, MAX_INPUTS_IN_A_SESSION)? {
        if let Some(seq) = tx.get::<u64>(&name)? {
            tx.erase(seq);
        }
        tx.remove(name);
    }
    Ok(())
}
