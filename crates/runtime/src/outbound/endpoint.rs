//! A user's own HTTP endpoint. Requests to it are signed as Standard Webhooks describes.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::Response;
use sha2::Sha256;
use wardkey_http::client::{self, Address};
use wardkey_processors::{Settings, SettingsError};

/// An address to post to, and the key that signs each request, if there is one. An error in either
/// field says what this process's environment lacks.
#[derive(Clone)]
pub(crate) struct Endpoint {
    address: Result<Address, String>,
    signer: Option<Result<Hmac<Sha256>, String>>,
}

impl Endpoint {
    pub(crate) fn read(settings: &mut Settings) -> Result<Self, SettingsError> {
        let url = settings.required::<String>("url")?;
        let secret_env = settings.get::<String>("secret_env")?;
        Self::new(Some(&url), None, secret_env.as_deref())
    }

    /// Makes an endpoint from its settings. A variable that the environment lacks is no error here,
    /// since another process may have it.
    pub(crate) fn new(
        url: Option<&str>,
        url_env: Option<&str>,
        secret_env: Option<&str>,
    ) -> Result<Self, SettingsError> {
        for (key, variable) in [("url_env", url_env), ("secret_env", secret_env)] {
            if let Some(variable) = variable {
                client::check_variable(variable).map_err(|fault| SettingsError::new(key, fault))?;
            }
        }
        let address = match (url, url_env) {
            (Some(url), None) => {
                Ok(Address::new(url).map_err(|fault| SettingsError::new("url", fault))?)
            }
            (None, Some(variable)) => client::secret(variable)
                .and_then(|url| Address::new(&url).map_err(|fault| format!("{variable}: {fault}"))),
            _ => {
                return Err(SettingsError::new(
                    "url",
                    "give either `url`, or `url_env` if the address is a secret",
                ));
            }
        };
        Ok(Self {
            address,
            signer: secret_env.map(signer),
        })
    }

    pub(crate) fn is_signed(&self) -> bool {
        self.signer.is_some()
    }

    /// Why the endpoint cannot be called, if it cannot.
    pub(crate) fn fault(&self) -> Option<&String> {
        self.address
            .as_ref()
            .err()
            .or_else(|| self.signer.as_ref()?.as_ref().err())
    }

    /// Posts `body`, and gives the response if it is a 2xx.
    pub(crate) async fn post(&self, id: &str, body: String) -> Result<Response, String> {
        let mut request = self.address.as_ref()?.post();
        if let Some(signer) = self.signer.clone().transpose()? {
            let time = wardkey_protocols::unix_seconds();
            let signature = signer
                .chain_update(format!("{id}.{time}."))
                .chain_update(&body)
                .finalize()
                .into_bytes();
            request = request
                .header("webhook-id", id)
                .header("webhook-timestamp", time)
                .header(
                    "webhook-signature",
                    format!("v1,{}", STANDARD.encode(signature)),
                );
        }
        let response = request
            .body(body)
            .send()
            .await
            .map_err(|error| client::describe(&error))?;
        if response.status().is_success() {
            Ok(response)
        } else {
            Err(format!("it answered {}", response.status()))
        }
    }
}

fn signer(variable: &str) -> Result<Hmac<Sha256>, String> {
    let secret = client::secret(variable)?;
    let key = STANDARD_NO_PAD
        .decode(secret.trim_start_matches("whsec_").trim_end_matches('='))
        .ok();
    key.filter(|key| !key.is_empty()).and_then(|key| Hmac::new_from_slice(&key).ok()).ok_or_else(|| {
        format!("{variable} is not of the form whsec_BASE64; make one with `echo whsec_$(openssl rand -base64 32)`")
    })
}
