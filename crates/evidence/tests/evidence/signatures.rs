//! A key that is prepared for many signatures accepts exactly what the plain key does.

use base64::prelude::{BASE64_STANDARD, Engine};
use curve25519_dalek::constants::EIGHT_TORSION;
use curve25519_dalek::{EdwardsPoint, Scalar};
use sha2::{Digest, Sha512};
use wardkey_evidence::event::{Proof, SignedEvent};
use wardkey_evidence::{Hash, PublicKey};

/// A key whose point may have a part of small order.
struct Signer {
    secret: Scalar,
    plain: PublicKey,
    prepared: PublicKey,
}

fn scalar(seed: impl AsRef<[u8]>) -> Scalar {
    Scalar::from_bytes_mod_order(*Hash::of(seed).as_bytes())
}

impl Signer {
    fn new(secret: Scalar, torsion: EdwardsPoint) -> Self {
        let point = (EdwardsPoint::mul_base(&secret) + torsion).compress();
        let plain: PublicKey = BASE64_STANDARD.encode(point.as_bytes()).parse().unwrap();
        Self {
            secret,
            prepared: plain.for_many_signatures(),
            plain,
        }
    }

    fn event(&self, signature: [u8; 64]) -> SignedEvent {
        let id = self.plain.id().to_owned();
        SignedEvent {
            seq: 1,
            body: "{}".to_owned(),
            proof: Proof::new(Hash::of("{}"), Hash::ZERO, signature.into(), id),
        }
    }

    fn sign(&self, nonce: Scalar, torsion: EdwardsPoint) -> [u8; 64] {
        let r = (EdwardsPoint::mul_base(&nonce) + torsion).compress();
        let hash = Sha512::new()
            .chain_update(r.as_bytes())
            .chain_update(self.plain.as_bytes())
            .chain_update(self.event([0; 64]).proof.chain_hash.as_bytes());
        let s = nonce + Scalar::from_bytes_mod_order_wide(&hash.finalize().into()) * self.secret;
        [r.to_bytes(), s.to_bytes()].concat().try_into().unwrap()
    }

    /// Whether both forms of the key accept `signature`. They must agree.
    fn accepts(&self, signature: [u8; 64]) -> bool {
        let event = self.event(signature);
        let is_accepted = event.check(&self.plain).is_ok();
        assert_eq!(
            event.check(&self.prepared).is_ok(),
            is_accepted,
            "{signature:?}"
        );
        is_accepted
    }
}

#[test]
fn an_honest_signature_is_accepted_and_a_changed_one_is_not() {
    let signer = Signer::new(scalar("key"), EIGHT_TORSION[0]);
    for bit in 0..512_usize {
        let mut signature = signer.sign(scalar(bit.to_be_bytes()), EIGHT_TORSION[0]);
        assert!(signer.accepts(signature));
        signature[bit / 8] ^= 1 << (bit % 8);
        assert!(!signer.accepts(signature));
    }
}

#[test]
fn a_scalar_that_is_not_reduced_is_refused() {
    let signer = Signer::new(scalar("key"), EIGHT_TORSION[0]);
    let mut signature = signer.sign(scalar("nonce"), EIGHT_TORSION[0]);
    // Adds the group's order, which is one more than minus one.
    let mut carry = 1;
    for (byte, added) in signature[32..].iter_mut().zip((-Scalar::ONE).to_bytes()) {
        let sum = u16::from(*byte) + u16::from(added) + carry;
        (*byte, carry) = (sum as u8, sum >> 8);
    }
    assert!(!signer.accepts(signature));
}

#[test]
fn points_of_small_and_mixed_order_are_judged_alike() {
    let mut accepted = 0;
    for secret in [Scalar::ZERO, scalar("key")] {
        for of_key in EIGHT_TORSION {
            let signer = Signer::new(secret, of_key);
            for nonce in [Scalar::ZERO, scalar("one"), scalar("two")] {
                for of_nonce in EIGHT_TORSION {
                    if signer.accepts(signer.sign(nonce, of_nonce)) {
                        assert!(secret != Scalar::ZERO && nonce != Scalar::ZERO);
                        accepted += 1;
                    }
                }
            }
        }
    }
    assert!(accepted > 2, "no signature of mixed order was accepted");
}
