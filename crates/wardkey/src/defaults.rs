//! The defaults and limits that the command line, the config and the server share.

pub(crate) const DEFAULT_CONFIG: &str = "wardkey.toml";

pub(crate) const DEFAULT_ADDRESS: &str = "127.0.0.1:7341";

pub(crate) const MAX_BODY_BYTES: usize = 4 << 20;
