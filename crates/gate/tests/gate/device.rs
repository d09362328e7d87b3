//! A passkey in software.

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair};
use wardkey_evidence::Hash;
use wardkey_evidence::passkey::{Assertion, Bytes, Ceremony, Passkey};
use wardkey_policy::record::Enrolment;

const ES256: i32 = -7;
const CREDENTIAL: &[u8] = b"one";
const PRESENT_AND_VERIFIED: u8 = 0x05;

pub(crate) struct Device {
    key: EcdsaKeyPair,
    pub(crate) origin: String,
    pub(crate) flags: u8,
}

impl Device {
    pub(crate) fn new(origin: &str) -> Self {
        let key = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING).unwrap();
        Self {
            key,
            origin: origin.to_owned(),
            flags: PRESENT_AND_VERIFIED,
        }
    }

    pub(crate) fn passkey(&self) -> Passkey {
        Passkey {
            site: "localhost".to_owned(),
            credential: Bytes(CREDENTIAL.to_vec()),
            algorithm: ES256,
            public_key: Bytes(self.key.public_key().as_der().unwrap().as_ref().to_vec()),
        }
    }

    pub(crate) fn create(&self, challenge: &Hash) -> Enrolment {
        let length = u16::try_from(CREDENTIAL.len()).unwrap().to_be_bytes();
        let attested = [&[0; 16][..], &length, CREDENTIAL].concat();
        Enrolment {
            passkey: self.passkey(),
            ceremony: self.ceremony("webauthn.create", challenge, &attested),
        }
    }

    pub(crate) fn sign(&self, challenge: &Hash) -> Assertion {
        let ceremony = self.ceremony("webauthn.get", challenge, &[]);
        let signed = [
            &ceremony.authenticator_data.0[..],
            Hash::of(&ceremony.client_data.0).as_bytes(),
        ]
        .concat();
        let signature = self.key.sign(&SystemRandom::new(), &signed).unwrap();
        Assertion {
            ceremony,
            signature: Bytes(signature.as_ref().to_vec()),
        }
    }

    fn ceremony(&self, kind: &str, challenge: &Hash, rest: &[u8]) -> Ceremony {
        let (challenge, origin) = (Bytes::from(challenge), &self.origin);
        let client =
            format!(r#"{{"type":"{kind}","challenge":"{challenge}","origin":"{origin}"}}"#);
        let data = [
            &Hash::of("localhost").as_bytes()[..],
            &[self.flags],
            &[0; 4],
            rest,
        ]
        .concat();
        Ceremony {
            client_data: Bytes(client.into_bytes()),
            authenticator_data: Bytes(data),
        }
    }
}
