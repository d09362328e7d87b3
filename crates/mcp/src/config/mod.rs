//! The gateway's part of the config file. `docs/mcp.md` and `docs/sandbox.md` explain each key.

pub(crate) mod http_tool;
mod oauth;
mod packages;
pub(crate) mod sandbox;
pub(crate) mod server;
pub(crate) mod text;

pub(crate) use http_tool::Encoding;
pub use http_tool::HttpToolConfig;
pub(crate) use oauth::OAuthConfig;
pub use sandbox::SandboxConfig;
pub use server::ServerConfig;
pub(crate) use text::{Text, Texts};

const MAX_TIMEOUT_SECONDS: u32 = 3_600;
