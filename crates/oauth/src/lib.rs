//! OAuth and OpenID Connect, as a client and as a checker of tokens. The crates `oauth2` and
//! `jsonwebtoken` do the exchanges and the cryptography. Nothing here stores anything.
//!
//! - `metadata` finds an authorization server's endpoints, and `resource` finds the authorization
//!   server of a protected resource. Neither leads to an address that the config does not vouch for.
//! - `client` asks for tokens, and `keys` checks a signed one.
//! - `transport` sends each request within a limit of time and size, and `cached` keeps an answer.

mod cached;
mod client;
mod keys;
mod metadata;
mod resource;
mod transport;

pub use cached::Cached;
pub use client::{Callback, Client, Registration, Request, Tokens};
pub use keys::{Claims, Keys};
pub use metadata::{Metadata, check_issuer};
pub use resource::Resource;

/// Why a step failed. No message holds a secret.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The other side is out of reach or broken, which may pass.
    #[error("{0}")]
    Unavailable(String),
    /// A request or a token is not accepted.
    #[error("{0}")]
    Refused(String),
    /// A code or a refresh token is used up, expired or revoked.
    #[error("the authorization server no longer accepts that grant")]
    InvalidGrant,
    /// The client's id or secret is not known.
    #[error(
        "the authorization server does not know Wardkey as its client; check the client's id and secret"
    )]
    InvalidClient,
}

type Result<T> = std::result::Result<T, Error>;
