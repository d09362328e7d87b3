//! Checks many signatures of one key, by tables of its multiples and those of the base point.
//!
//! It accepts exactly what `verify_strict` accepts, which a test compares. All that it works on is
//! public, so its time may depend on that.

use std::fmt;
use std::sync::LazyLock;

use curve25519_dalek::constants::ED25519_BASEPOINT_POINT;
use curve25519_dalek::{EdwardsPoint, Scalar};
use ed25519_dalek::{Signature, VerifyingKey};
use sha2::{Digest, Sha512};

const SCALAR_BYTES: usize = 32;

static OF_BASE: LazyLock<Multiples> = LazyLock::new(|| Multiples::of(ED25519_BASEPOINT_POINT));

/// For each byte of a scalar, the point times each value that the byte can have there. It takes 1.3 MB.
pub(crate) struct Multiples(Vec<Vec<EdwardsPoint>>);

impl Multiples {
    pub(crate) fn of(mut point: EdwardsPoint) -> Self {
        let mut rows = Vec::new();
        for _ in 0..SCALAR_BYTES {
            let mut row = Vec::with_capacity(256);
            let mut multiple = EdwardsPoint::default();
            for _ in 0..=u8::MAX {
                row.push(multiple);
                multiple += point;
            }
            rows.push(row);
            point = multiple;
        }
        Self(rows)
    }

    /// Whether `key`, whose multiples these are, signed `message`, by section 5.1.7 of RFC 8032
    /// without the cofactor. Neither the key nor the signature's `R` may be of small order.
    pub(crate) fn check(&self, key: &VerifyingKey, message: &[u8], signature: &Signature) -> bool {
        let Some(s) = Scalar::from_canonical_bytes(*signature.s_bytes()).into_option() else {
            return false;
        };
        let hash = Sha512::new()
            .chain_update(signature.r_bytes())
            .chain_update(key.as_bytes())
            .chain_update(message);
        let k = Scalar::from_bytes_mod_order_wide(&hash.finalize().into());
        let r = OF_BASE.times(&s) - self.times(&k);
        r.compress().as_bytes() == signature.r_bytes() && !r.is_small_order() && !key.is_weak()
    }

    #[expect(clippy::indexing_slicing, reason = "a row has an entry for each byte")]
    fn times(&self, scalar: &Scalar) -> EdwardsPoint {
        let rows = self.0.iter().zip(scalar.as_bytes());
        rows.map(|(row, byte)| &row[usize::from(*byte)]).sum()
    }
}

impl fmt::Debug for Multiples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Multiples")
    }
}
