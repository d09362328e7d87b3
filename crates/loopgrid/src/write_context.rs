//! What a write knows beside its workspace's state.

use wardkey_ledger::Tagger;

use crate::access::Access;

/// What a write knows beside the workspace's state.
pub(crate) struct WriteContext {
    pub(crate) access: Access,
    pub(crate) is_strict: bool,
    pub(crate) tagger: Tagger,
}
