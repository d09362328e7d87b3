//! LoopGrid Core's API, for its published clients. `docs/loopgrid.md` lists each way in which it
//! differs. In this crate "Core" is LoopGrid's own server, and "the door" is this API.
//!
//! The door shares a workspace's chain with the gate, and nothing else. Each of its events has a
//! subject that starts with `dec_`, and each of its records a key that starts with `loopgrid/`. The
//! gate reads neither, and takes none of the door's keys. So what a client asserts here can never
//! authorize an action there.
//!
//! - `door` holds the settings and the shared state. Clients come in through `http`, and the
//!   console through `people`.
//! - `authentication` turns a secret into an `access`, using `key` and `scope`. `workspace_access`
//!   checks that access, and runs each read or write; a write gets a `write_context`.
//! - `decisions` records and reads decisions. `admin` keeps a workspace's profile, keys, policies,
//!   checkpoints and journal. `integrity` checks the chain.
//! - `record_keys` names the stored records, `tally` keeps counts, `id` makes ids, and `error` has
//!   Core's error bodies.

mod access;
mod admin;
mod authentication;
mod decisions;
mod door;
mod error;
mod http;
mod id;
mod integrity;
mod key;
mod people;
mod record_keys;
mod scope;
mod tally;
mod workspace_access;
mod write_context;

pub use decisions::{Listing, Summary, reseal};
pub use door::{Door, Settings};
pub use error::Error;
pub use http::router;
pub use id::DecisionId;

type Result<T> = std::result::Result<T, Error>;
