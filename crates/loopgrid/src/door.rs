//! The settings of LoopGrid's API, and the state that its requests share.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::Instant;

use schemars::JsonSchema;
use serde::Deserialize;
use wardkey_gate::{Gate, GateError};
use wardkey_http::intake::Intake;
use wardkey_http::rate::RateLimiter;
use wardkey_ledger::{Ledger, Workspace};
use wardkey_policy::{Finding, Place};

use crate::admin::policies;
use crate::integrity::IntegrityChecks;

/// The memory for the bodies of all requests in progress. Parsed, they take several times as much.
const MAX_BYTES_IN_MEMORY: usize = 64 << 20;

/// The config file's `[loopgrid]`.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "LoopGrid")]
pub struct Settings {
    /// Serve LoopGrid's routes.
    pub enabled: bool,
    /// A request from this machine may do anything without a key, as in Core's development mode.
    pub open: bool,
    /// An approval needs the review scope, and a verdict must be one that a registered policy gives.
    pub strict: bool,
}

impl Settings {
    /// Warns if `open` and `strict` are both on, which is probably a mistake.
    pub fn lint(&self) -> Option<Finding> {
        let message = "with `open`, a client that sends no key has the review scope, so `strict` does not stop it \
            from approving its own decisions; remove `open`";
        (self.enabled && self.open && self.strict)
            .then(|| Place::of("loopgrid").key("open").warning(message))
    }
}

/// LoopGrid's API on one ledger. It is off until [`Self::configure`] enables it.
pub struct Door {
    pub(crate) gate: Arc<Gate>,
    pub(crate) ledger: Arc<Ledger>,
    pub(crate) integrity_checks: IntegrityChecks,
    pub(crate) intake: Intake,
    pub(crate) rates: Arc<RateLimiter>,
    pub(crate) started: Instant,
    settings: RwLock<Settings>,
}

impl Door {
    /// Makes a door on the ledger that `gate` uses. Keep calling [`Self::check_integrity`] for as
    /// long as the door serves.
    pub fn new(gate: Arc<Gate>, ledger: Arc<Ledger>, rates: Arc<RateLimiter>) -> Self {
        Self {
            gate,
            ledger,
            integrity_checks: IntegrityChecks::default(),
            rates,
            intake: Intake::new(MAX_BYTES_IN_MEMORY),
            started: Instant::now(),
            settings: RwLock::default(),
        }
    }

    /// Applies new settings, even if the ledger then fails. The default workspace must exist.
    pub async fn configure(&self, settings: Settings) -> Result<(), GateError> {
        let seeded = if settings.enabled {
            self.ledger
                .write(&Workspace::default(), policies::seed)
                .await
        } else {
            Ok(())
        };
        *self
            .settings
            .write()
            .unwrap_or_else(PoisonError::into_inner) = settings;
        Ok(seeded?)
    }

    /// The settings in force.
    pub fn settings(&self) -> Settings {
        *self.settings.read().unwrap_or_else(PoisonError::into_inner)
    }
}
