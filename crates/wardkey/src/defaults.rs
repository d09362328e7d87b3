//! The defaults and limits that the command line, the config and the server share.

/// The config file that a command uses if none is named.
pub(crate) const DEFAULT_CONFIG: &str = "wardkey.toml";

/// The address that the server listens on, and that commands call, if none is given.
pub(crate) const DEFAULT_ADDRESS: &str = "127.0.0.1:7341";

/// The largest request body that the API takes, except for model calls and pipelines.
pub(crate) const MAX_BODY_BYTES: usize = 4 << 20;
