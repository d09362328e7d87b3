//! The company's identity provider, for the workspace `default`. It says who somebody is, and the gate
//! keeps their key.
//!
//! `config` is the section `identity`. `people` signs a person in by OpenID Connect, and `agents` admits
//! an access token in place of an agent's key.

mod agents;
mod config;
mod people;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use wardkey_gate::GateError;
use wardkey_oauth::{Cached, Claims, Keys, Metadata};

pub use config::Config;
pub use people::SignIn;

const METADATA_MAX_AGE: Duration = Duration::from_secs(3_600);

/// The provider of the config that is in force, if that has one.
#[derive(Default)]
pub struct Identity(Mutex<Option<Arc<Provider>>>);

/// One configured provider.
pub struct Provider {
    config: Config,
    metadata: Cached<Metadata>,
    keys: Keys,
}

impl Identity {
    /// Serves later requests by `config`. If that is as before, what has been fetched is kept.
    pub fn configure(&self, config: Option<Config>) {
        let mut current = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if current.as_ref().map(|provider| &provider.config) != config.as_ref() {
            *current = config.map(|config| {
                Arc::new(Provider {
                    config,
                    metadata: Cached::default(),
                    keys: Keys::default(),
                })
            });
        }
    }

    /// The provider, if one is configured.
    pub fn provider(&self) -> Option<Arc<Provider>> {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }
}

impl Provider {
    async fn metadata(&self) -> Result<Arc<Metadata>, GateError> {
        let fetched = self
            .metadata
            .get(METADATA_MAX_AGE, Metadata::of_provider(&self.config.issuer));
        fetched
            .await
            .map_err(|error| GateError::ProviderDown(error.to_string()))
    }
}

fn failure(error: wardkey_oauth::Error) -> GateError {
    match error {
        wardkey_oauth::Error::Unavailable(why) => GateError::ProviderDown(why),
        refused => GateError::BadToken(refused.to_string()),
    }
}

/// The name in the claim `claim`. An address that the provider has not confirmed may be anybody's.
fn name_in<'a>(claims: &'a Claims, claim: &str) -> Result<&'a str, GateError> {
    let is_unconfirmed = claims
        .get("email_verified")
        .is_some_and(|flag| *flag == false || flag == "false");
    match claims.text(claim) {
        Some(_) if claim == "email" && is_unconfirmed => Err(GateError::BadToken(
            "the provider has not verified its email address".to_owned(),
        )),
        Some(name) => Ok(name),
        None => Err(GateError::BadToken(format!(
            "it lacks the claim `{claim}`; have the provider send that, or name another in the config"
        ))),
    }
}
