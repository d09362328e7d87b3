//! The ledger as a transparency log, in the C2SP formats: its tiles, the cosignatures that witnesses give it, and a
//! witness to run elsewhere. `docs/trust.md` says what each is for.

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

/// The logs of one ledger's workspaces. Keep calling [`Self::keep_cosigned`] for as long as it serves.
pub struct Log {
    ledger: Arc<Ledger>,
    setup: RwLock<Arc<Setup>>,
    /// How many events each witness is known to have cosigned of each log. One round at a time holds it.
    sizes: tokio::sync::Mutex<cosigning::Sizes>,
}

impl Log {
    /// One that publishes nothing and has no witness, until it is configured.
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
