//! Checks a signed token against its issuer's published keys.

use std::time::Duration;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation, decode, decode_header};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::transport::first_document;
use crate::{Cached, Error, Metadata, Result};

/// A key that the issuer has withdrawn is accepted for at most this long, unless the issuer is down.
const MAX_AGE: Duration = Duration::from_secs(600);
/// A token with an unknown key has the keys fetched again, unless they are younger than this.
const LEAST_AGE: Duration = Duration::from_secs(10);
/// How far the issuer's clock may be from ours.
const LEEWAY_SECONDS: u64 = 30;
const MAX_TOKEN_BYTES: usize = 64 << 10;
const MAX_KEYS: usize = 64;

/// What a token or a provider says of somebody.
#[derive(Debug, Deserialize)]
pub struct Claims(pub(crate) Map<String, Value>);

impl Claims {
    /// The claim of this name, or else the one at this path of names with dots between them.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name).or_else(|| {
            let mut path = name.split('.');
            let first = self.0.get(path.next()?)?;
            path.try_fold(first, |value, step| value.get(step))
        })
    }

    /// The claim, if it is a text that is not empty.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.as_str().filter(|text| !text.is_empty())
    }

    /// The texts of a claim that is one text or a list.
    pub fn texts(&self, name: &str) -> Vec<&str> {
        match self.get(name) {
            Some(Value::Array(items)) => items.iter().filter_map(Value::as_str).collect(),
            _ => Vec::from_iter(self.text(name)),
        }
    }
}

/// An issuer's signing keys, each with its id.
#[derive(Default)]
pub struct Keys(Cached<Vec<(Option<String>, DecodingKey)>>);

impl Keys {
    /// The claims of a token that `issuer` signed for one of `audiences`, and that is valid now.
    pub async fn verify(
        &self,
        issuer: &Metadata,
        token: &str,
        audiences: &[String],
    ) -> Result<Claims> {
        let header = Some(token)
            .filter(|token| token.len() <= MAX_TOKEN_BYTES)
            .and_then(|token| decode_header(token).ok());
        let header = header.ok_or_else(|| refused("it is no signed JWT"))?;
        if header.alg.family() == AlgorithmFamily::Hmac {
            return Err(refused(
                "it is signed with a shared secret, and not with one of the issuer's keys",
            ));
        }
        let is_named = |id: &Option<String>| header.kid.is_none() || *id == header.kid;
        let mut keys = self.0.get(MAX_AGE, fetch(issuer)).await?;
        if !keys.iter().any(|(id, _)| is_named(id)) {
            keys = self.0.fresh(LEAST_AGE, fetch(issuer)).await?;
        }
        let mut validation = Validation::new(header.alg);
        validation.leeway = LEEWAY_SECONDS;
        validation.validate_nbf = true;
        validation.set_issuer(&[&issuer.issuer]);
        validation.set_audience(audiences);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        for (_, key) in keys
            .iter()
            .filter(|(id, key)| is_named(id) && key.family() == header.alg.family())
        {
            match decode(token, key, &validation).map_err(jsonwebtoken::errors::Error::into_kind) {
                Ok(decoded) => return Ok(decoded.claims),
                Err(ErrorKind::ExpiredSignature) => return Err(refused("it has expired")),
                Err(ErrorKind::ImmatureSignature) => {
                    return Err(refused("it is not valid yet; check the clocks"));
                }
                Err(ErrorKind::InvalidIssuer) => {
                    return Err(refused(format!("its issuer is not {}", issuer.issuer)));
                }
                Err(ErrorKind::InvalidAudience) => {
                    return Err(refused(format!(
                        "its audience is not {}",
                        audiences.join(" or ")
                    )));
                }
                Err(ErrorKind::MissingRequiredClaim(name)) => {
                    return Err(refused(format!("it lacks the claim `{name}`")));
                }
                Err(_) => {}
            }
        }
        Err(refused(format!("no key of {} signed it", issuer.issuer)))
    }
}

fn refused(why: impl Into<String>) -> Error {
    Error::Refused(why.into())
}

/// Fetches the keys. One of a kind that cannot sign, or that is not known here, is passed over.
async fn fetch(issuer: &Metadata) -> Result<Vec<(Option<String>, DecodingKey)>> {
    #[derive(Deserialize)]
    struct KeySet {
        keys: Vec<Value>,
    }
    let set: Option<KeySet> = first_document(issuer.jwks_uri.clone()).await?;
    let set =
        set.ok_or_else(|| Error::Unavailable(format!("{} publishes no keys", issuer.issuer)))?;
    let usable = set.keys.into_iter().filter_map(|key| {
        let key: Jwk = serde_json::from_value(key).ok()?;
        let decoding = DecodingKey::from_jwk(&key).ok()?;
        (key.common.public_key_use != Some(PublicKeyUse::Encryption))
            .then_some((key.common.key_id, decoding))
    });
    Ok(usable.take(MAX_KEYS).collect())
}
