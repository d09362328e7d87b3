//! Checks what a passkey signed, as WebAuthn Level 3 describes it, for a challenge that the caller
//! chooses.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::signature::{self, ParsedPublicKey, VerificationAlgorithm};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use crate::{Hash, json};

/// The COSE numbers of the algorithms that are accepted, the preferred first.
pub const ALGORITHMS: [i32; 3] = [ES256, EDDSA, RS256];
const ES256: i32 = -7;
const EDDSA: i32 = -8;
const RS256: i32 = -257;

const MAX_BYTES: usize = 4 << 10;
const USER_PRESENT: u8 = 0x01;
const USER_VERIFIED: u8 = 0x04;
/// The length of the authenticator data's header: the site's hash, the flags and the counter.
const HEADER_BYTES: usize = 37;
const AAGUID_BYTES: usize = 16;

/// Up to 4 KiB, written in base64url.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bytes(pub Vec<u8>);

/// The public half of a passkey.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Passkey {
    /// The host name that the passkey is bound to.
    pub site: String,
    /// The authenticator's id for the passkey.
    pub credential: Bytes,
    /// One of [`ALGORITHMS`].
    pub algorithm: i32,
    /// A `SubjectPublicKeyInfo`, in DER.
    pub public_key: Bytes,
}

/// What the browser and the authenticator say of one use of a passkey.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(missing_docs, reason = "they are WebAuthn's")]
pub struct Ceremony {
    pub client_data: Bytes,
    pub authenticator_data: Bytes,
}

/// A ceremony, signed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(missing_docs, reason = "they are WebAuthn's")]
pub struct Assertion {
    pub ceremony: Ceremony,
    pub signature: Bytes,
}

/// Why a passkey's answer is not accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum PasskeyError {
    #[error("the passkey's answer is malformed")]
    Malformed,
    #[error("the passkey's key is not ES256, Ed25519 or RS256 of 2,048 bits or more")]
    Unsupported,
    #[error("the passkey answered another challenge")]
    WrongChallenge,
    #[error("the passkey was used on another site")]
    WrongSite,
    #[error("the passkey did not verify its user, by PIN or biometrics")]
    Unverified,
    #[error("the passkey's signature is not valid")]
    BadSignature,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClientData {
    #[serde(rename = "type")]
    kind: String,
    challenge: Bytes,
    origin: String,
    #[serde(default)]
    cross_origin: bool,
}

impl Passkey {
    /// The SHA-256 of the passkey's public key, by which an auditor pins it.
    pub fn fingerprint(&self) -> Hash {
        Hash::of(&self.public_key.0)
    }

    /// Checks the ceremony that created the passkey. Nothing signs that ceremony, so the check
    /// shows only that its parts agree.
    pub fn check_creation(
        &self,
        ceremony: &Ceremony,
        challenge: &Hash,
    ) -> Result<(), PasskeyError> {
        self.key()?;
        let attested = self.check_ceremony(ceremony, "webauthn.create", challenge)?;
        let (length, rest) = attested
            .get(AAGUID_BYTES..)
            .and_then(<[u8]>::split_first_chunk)
            .ok_or(PasskeyError::Malformed)?;
        ensure(
            rest.get(..u16::from_be_bytes(*length).into()) == Some(&self.credential.0),
            PasskeyError::Malformed,
        )
    }

    /// Checks that the passkey's holder signed `challenge`.
    pub fn check(
        &self,
        Assertion {
            ceremony,
            signature,
        }: &Assertion,
        challenge: &Hash,
    ) -> Result<(), PasskeyError> {
        self.check_ceremony(ceremony, "webauthn.get", challenge)?;
        let signed = [
            ceremony.authenticator_data.0.as_slice(),
            Hash::of(&ceremony.client_data.0).as_bytes(),
        ]
        .concat();
        self.key()?
            .verify_sig(&signed, &signature.0)
            .map_err(|_| PasskeyError::BadSignature)
    }

    /// Checks a ceremony's type, challenge, site and flags, and returns what follows the header of
    /// the authenticator's data. A server may move to another port, so of the origin only the host
    /// counts here.
    fn check_ceremony<'a>(
        &self,
        ceremony: &'a Ceremony,
        kind: &str,
        challenge: &Hash,
    ) -> Result<&'a [u8], PasskeyError> {
        let client = ceremony.client()?;
        ensure(
            client.kind == kind && client.challenge.0 == challenge.as_bytes(),
            PasskeyError::WrongChallenge,
        )?;
        let host = client
            .origin
            .split_once("://")
            .and_then(|(_, rest)| rest.split(':').next());
        let (header, rest) = ceremony
            .authenticator_data
            .0
            .split_at_checked(HEADER_BYTES)
            .ok_or(PasskeyError::Malformed)?;
        let flags = header
            .strip_prefix(Hash::of(&self.site).as_bytes())
            .and_then(<[u8]>::first);
        let flags = flags
            .filter(|_| host == Some(&self.site) && !client.cross_origin)
            .ok_or(PasskeyError::WrongSite)?;
        ensure(
            flags & USER_PRESENT != 0 && flags & USER_VERIFIED != 0,
            PasskeyError::Unverified,
        )?;
        Ok(rest)
    }

    fn key(&self) -> Result<ParsedPublicKey, PasskeyError> {
        let algorithm: &'static dyn VerificationAlgorithm = match self.algorithm {
            ES256 => &signature::ECDSA_P256_SHA256_ASN1,
            EDDSA => &signature::ED25519,
            RS256 => &signature::RSA_PKCS1_2048_8192_SHA256,
            _ => return Err(PasskeyError::Unsupported),
        };
        ParsedPublicKey::new(algorithm, &self.public_key.0).map_err(|_| PasskeyError::Unsupported)
    }
}

impl Ceremony {
    /// Refuses a ceremony that took place on a page of another origin.
    pub fn check_origin(&self, origin: &str) -> Result<(), PasskeyError> {
        ensure(self.client()?.origin == origin, PasskeyError::WrongSite)
    }

    fn client(&self) -> Result<ClientData, PasskeyError> {
        str::from_utf8(&self.client_data.0)
            .ok()
            .and_then(|text| json::decode(text).ok())
            .ok_or(PasskeyError::Malformed)
    }
}

fn ensure(holds: bool, error: PasskeyError) -> Result<(), PasskeyError> {
    if holds { Ok(()) } else { Err(error) }
}

impl From<&Hash> for Bytes {
    fn from(hash: &Hash) -> Self {
        Self(hash.as_bytes().to_vec())
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&URL_SAFE_NO_PAD.encode(&self.0))
    }
}

impl FromStr for Bytes {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = URL_SAFE_NO_PAD
            .decode(text)
            .ok()
            .filter(|bytes| bytes.len() <= MAX_BYTES);
        bytes.map(Self).ok_or("expected up to 4 KiB in base64url")
    }
}

crate::serde_as_text!(Bytes);
