//! Why a request cannot be served, or a reply cannot be passed on.

use wardkey_fields::Malformed;
use wardkey_processors::Interruption;

/// Why a request cannot be served.
#[derive(Debug)]
pub enum Unservable {
    /// The request is malformed, or asks for something that the gateway could not see.
    Malformed(Malformed),
    /// The request has an Anthropic `thread`, whose history only the provider has.
    Thread,
}

impl From<Malformed> for Unservable {
    fn from(cause: Malformed) -> Self {
        Self::Malformed(cause)
    }
}

/// Why the scan of a reply's side texts stopped.
#[derive(Debug)]
pub enum ScanError {
    /// A processor blocked the reply, or asked for another.
    Interrupted(Interruption),
    /// The provider's frame could not be read.
    Unreadable(Malformed),
}

impl From<Interruption> for ScanError {
    fn from(interruption: Interruption) -> Self {
        Self::Interrupted(interruption)
    }
}

/// The result of a scan of side texts.
pub(crate) type Scanned<T> = Result<T, ScanError>;
