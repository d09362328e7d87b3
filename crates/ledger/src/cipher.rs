//! Encrypts a text for one place, so that it cannot be moved to another.

use chacha20poly1305::XChaCha20Poly1305;
use chacha20poly1305::aead::{Aead, Payload};
use wardkey_evidence::Hash;

use crate::LedgerError;
use crate::secrets::random_bytes;

/// The first byte of an encrypted text: XChaCha20-Poly1305, with its nonce next.
const FORMAT: u8 = 1;
const NONCE_BYTES: usize = 24;

pub(crate) fn encrypt(
    cipher: &XChaCha20Poly1305,
    text: &str,
    place: &Hash,
) -> Result<Vec<u8>, LedgerError> {
    let nonce: [u8; NONCE_BYTES] = random_bytes()?;
    let input = Payload {
        msg: text.as_bytes(),
        aad: place.as_bytes(),
    };
    let encrypted = cipher
        .encrypt(&nonce.into(), input)
        .map_err(|error| LedgerError::Database(error.to_string()))?;
    Ok([&[FORMAT], &nonce[..], &encrypted].concat())
}

pub(crate) fn decrypt(cipher: &XChaCha20Poly1305, bytes: &[u8], place: &Hash) -> Option<String> {
    let (nonce, msg) = bytes
        .strip_prefix(&[FORMAT])?
        .split_first_chunk::<NONCE_BYTES>()?;
    let input = Payload {
        msg,
        aad: place.as_bytes(),
    };
    String::from_utf8(cipher.decrypt(nonce.into(), input).ok()?).ok()
}
