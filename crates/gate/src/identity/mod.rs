//! Who is calling: keys, their secrets, and the callers that hold them.

pub(crate) mod caller;
pub(crate) mod keys;
