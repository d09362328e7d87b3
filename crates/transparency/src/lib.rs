//! The ledger as a transparency log, in the C2SP formats. `docs/trust.md` says what each part is
//! for.
//!
//! A server holds one [`Log`], which covers all of its workspaces:
//!
//! - `settings` checks the config file's `[log]` and turns it into a [`Setup`].
//! - `tiles` serves a workspace's checkpoint and Merkle tiles to anybody.
//! - `cosigning` asks the configured witnesses to cosign each new checkpoint, and stores their
//!   cosignatures.
//!
//! `witness` is the other side: a [`Witness`] runs elsewhere, and cosigns only a checkpoint that
//! extends the last one that it saw. `protocol` has the request that a log sends to a witness.

mod cosigning;
mod protocol;
mod settings;
mod tiles;
mod witness;

use std::sync::{Arc, PoisonError, RwLock};

use wardkey_ledger::Ledger;

pub use protocol::Submission;
pub use settings::{Config, Setup};
pub use tiles::router;
pub use witness::Witness;

/// The logs of one ledger's workspaces. Keep calling [`Self::cosign_all`] for as long as it
/// serves.
pub struct Log {
    ledger: Arc<Ledger>,
    setup: RwLock<Arc<Setup>>,
    /// How many events each witness is known to have cosigned of each log. A round of cosigning
    /// holds this lock, so rounds run one at a time.
    sizes: tokio::sync::Mutex<cosigning::Sizes>,
}

impl Log {
    /// Makes a log that publishes nothing and has no witness until [`Self::configure`] is called.
    pub fn new(ledger: Arc<Ledger>) -> Self {
        Self {
            ledger,
            setup: RwLock::default(),
            sizes: tokio::sync::Mutex::default(),
        }
    }

    /// Applies new settings.
    pub fn configure(&self, setup: Setup) {
        *self.setup.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(setup);
    }

    fn setup(&self) -> Arc<Setup> {
        Arc::clone(&self.setup.read().unwrap_or_else(PoisonError::into_inner))
    }
}
