//! The context that each write receives with its transaction.

use wardkey_ledger::Tagger;

use crate::access::Access;

/// Who asked for a write, whether strict mode is on, and the tagger for idempotency keys.
pub(crate) struct WriteContext {
    pub(crate) access: Access,
    pub(crate) is_strict: bool,
    pub(crate) tagger: Tagger,
}
