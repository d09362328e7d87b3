//! Fuzz targets for Wardkey's own parsers. For any bytes, a parser must not panic, and whatever its
//! target asserts must hold.
//!
//! [`targets`] lists each [`Target`] with its seeds, most of which are the fixtures of format 1.
//! `bin/fuzz.rs` runs one target under libFuzzer, for `scripts/fuzz`. The test at the end of this
//! file runs every target on its seeds and on small changes to them.
#![allow(
    clippy::indexing_slicing,
    clippy::unwrap_used,
    reason = "a panic is how a target reports"
)]

use std::io::{Cursor, Read, Write};
use std::sync::LazyLock;

use serde_json::{Value, json};
use wardkey_evidence::bundle::{Archive, DecisionBundle};
use wardkey_evidence::checkpoint::{Checkpoint, Note, NoteKey};
use wardkey_evidence::passkey::{Assertion, Bytes, Ceremony, Passkey};
use wardkey_evidence::{Hash, Json, PublicKey, SigningKey, Timestamp};
use wardkey_http::sse;
use wardkey_verify::Audit;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

macro_rules! fixture {
    ($name:literal) => {
        include_bytes!(concat!("../../wardkey/tests/formats/1/", $name))
    };
}

/// The fixtures' key, with which a target signs what it has changed, so as to get past the first
/// check.
static KEY: LazyLock<SigningKey> =
    LazyLock::new(|| SigningKey::from_seed(seed(fixture!("secrets.json")).as_bytes()));

fn seed(secrets: &[u8]) -> Hash {
    serde_json::from_slice::<Value>(secrets).unwrap()["signing"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap()
}

/// The fuzz target of one parser.
pub struct Target {
    /// The target's name in `scripts/fuzz`.
    pub name: &'static str,
    /// Panics if the parser misbehaves, and says whether it accepted the input.
    pub check: fn(&[u8]) -> bool,
    /// Inputs that the parser accepts.
    pub seeds: Vec<Vec<u8>>,
}

/// Every fuzz target.
pub fn targets() -> Vec<Target> {
    let target = |name, check, seeds: &[&[u8]]| Target {
        name,
        check,
        seeds: seeds.iter().map(|seed| seed.to_vec()).collect(),
    };
    let note = str::from_utf8(fixture!("checkpoint.txt")).unwrap();
    let cosigned = note.to_owned()
        + &note
            .parse::<Note>()
            .unwrap()
            .cosign("w", &KEY, Timestamp::from_micros(1 << 50));
    let numbers = r#"{"a":[0,-0,1.0,1E2,1e-7,5e-324,18446744073709551616,0.1000000000000000055],"\u00e9\n":{"":[null,true,"\ud83d\ude00"]}}"#;
    let stream = "\u{feff}: ping\r\nevent: a\rdata: {\ndata:}\n\nid: 1\ndata\n\n";
    let action: &[u8] = fixture!("bundle.zip");
    let decision: &[u8] = fixture!("loopgrid/bundle.zip");
    vec![
        target("json", canonical_json, &[numbers.as_bytes()]),
        target("sse", events, &[stream.as_bytes()]),
        target(
            "checkpoint",
            checkpoint,
            &[
                cosigned.as_bytes(),
                NoteKey::of_witness("w".into(), KEY.public().clone())
                    .to_string()
                    .as_bytes(),
            ],
        ),
        target("zip", bundle, &[action, decision]),
        target(
            "bundle",
            attested_files,
            &[&unpack(action), &unpack(decision)],
        ),
        target("export", export, &[fixture!("ledger.jsonl")]),
        target("webauthn", webauthn, &[&ceremony_seed()]),
    ]
}

/// `Json::parse` accepts only what serde_json does, and the canonical and exact spellings read back
/// as they were written.
fn canonical_json(bytes: &[u8]) -> bool {
    let Some(value) = str::from_utf8(bytes)
        .ok()
        .and_then(|text| Json::parse(text).ok())
    else {
        return false;
    };
    serde_json::from_slice::<Box<serde_json::value::RawValue>>(bytes).unwrap();
    for spell in [Json::canonical, Json::exact] {
        assert_eq!(spell(&Json::parse(&spell(&value)).unwrap()), spell(&value));
    }
    true
}

/// However a stream is cut, its events are the same.
fn events(bytes: &[u8]) -> bool {
    let read = |size: usize| {
        let mut reader = sse::Reader::default();
        Vec::from_iter(
            bytes
                .chunks(size)
                .flat_map(|chunk| reader.read(chunk))
                .map(|event| (event.name, event.data)),
        )
    };
    let whole = read(usize::MAX);
    for size in [1, 2, 7] {
        assert_eq!(read(size), whole);
    }
    !whole.is_empty()
}

/// Only the checkpoint that was signed is accepted, and a verifier key has one spelling.
fn checkpoint(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let key = text.parse::<NoteKey>();
    if let Ok(key) = &key {
        assert_eq!(key.to_string(), text);
    }
    let Ok(note) = text.parse::<Note>() else {
        return key.is_ok();
    };
    let cosignature = note.cosignature(&NoteKey::of_witness("w".into(), KEY.public().clone()));
    let is_accepted = note.is_signed_by(KEY.public())
        || cosignature.is_some_and(|cosignature| !cosignature.at.readable().is_empty());
    assert!(
        !is_accepted
            || Ok(note.checkpoint)
                == Checkpoint::open(
                    str::from_utf8(fixture!("checkpoint.txt")).unwrap(),
                    KEY.public()
                )
    );
    is_accepted
}

/// Checks a ZIP as an action's bundle, and as a decision's bundle under the key inside it.
fn bundle(zip: &[u8]) -> bool {
    let decision = || {
        let mut archive = Archive::open(Cursor::new(zip)).ok()?;
        let key: PublicKey = archive.succession().ok()?.last().clone();
        Some(wardkey_verify::check_decision(
            &DecisionBundle::from_archive(archive, &key).ok()?,
            &key,
            None,
        ))
    };
    let reports = [
        Some(wardkey_verify::check_zip(
            Cursor::new(zip),
            KEY.public(),
            None,
        )),
        decision(),
    ];
    reports
        .iter()
        .flatten()
        .any(|report| !wardkey_verify::report_page(report).is_empty() && report.valid)
}

/// Reads the input as a bundle's names and files with a zero byte after each, then attests, zips
/// and checks them.
fn attested_files(bytes: &[u8]) -> bool {
    let parts = Vec::from_iter(bytes.split(|byte| *byte == 0));
    let files = parts
        .as_chunks()
        .0
        .iter()
        .map(|[name, content]| (String::from_utf8_lossy(name), *content));
    let hashes = Value::from_iter(
        files
            .clone()
            .map(|(name, content)| (name, Hash::of(content).to_string())),
    );
    let is_action = files
        .clone()
        .any(|(name, _)| name.starts_with("checkpoint"));
    let seed = seed(if is_action {
        fixture!("secrets.json")
    } else {
        fixture!("loopgrid/secrets.json")
    });
    let mut attestation = json!({
        "attestation_schema": "loopgrid/bundle-attestation/1",
        "bundle_schema": "loopgrid/evidence-bundle/2",
        "decision_id": "",
        "workspace_id": "",
        "hash_algorithm": "SHA-256",
        "files": hashes,
        "signer": { "key_id": SigningKey::from_seed(seed.as_bytes()).public().id(), "algorithm": "Ed25519" },
    });
    let Ok(digest) = Json::encode(&attestation).map(|encoded| encoded.hash()) else {
        return false;
    };
    let key = ed25519_dalek::SigningKey::from_bytes(seed.as_bytes());
    let signature = wardkey_evidence::Signature::from(
        ed25519_dalek::Signer::sign(&key, digest.as_bytes()).to_bytes(),
    );
    attestation["attestation_digest"] = json!(digest);
    attestation["signature"] = json!(signature);

    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    let attestation = attestation.to_string();
    for (name, content) in files.chain([("bundle-attestation.json".into(), attestation.as_bytes())])
    {
        if zip
            .start_file(
                name,
                SimpleFileOptions::default().compression_method(CompressionMethod::Stored),
            )
            .is_err()
        {
            return false;
        }
        zip.write_all(content).unwrap();
    }
    bundle(zip.finish().unwrap().get_ref())
}

fn unpack(zip: &[u8]) -> Vec<u8> {
    let mut zip = ZipArchive::new(Cursor::new(zip)).unwrap();
    let mut bytes = Vec::new();
    for at in 0..zip.len() {
        let mut file = zip.by_index(at).unwrap();
        let name = file.name().unwrap().into_owned();
        if !["bundle-attestation.json", "report.html"].contains(&name.as_str()) {
            bytes.extend([name.as_bytes(), b"\0"].concat());
            file.read_to_end(&mut bytes).unwrap();
            bytes.push(0);
        }
    }
    bytes
}

fn export(bytes: &[u8]) -> bool {
    let kept = str::from_utf8(fixture!("checkpoint.txt")).unwrap();
    Audit {
        kept,
        ..Audit::default()
    }
    .run(bytes, |_, _| ())
    .valid
}

/// No made-up assertion passes. The input is the client's data, the authenticator's, a signature
/// and a public key, with the byte 255 between them.
fn webauthn(bytes: &[u8]) -> bool {
    let mut parts = bytes
        .splitn(4, |byte| *byte == 255)
        .map(|part| Bytes(part.to_vec()));
    let [client_data, authenticator_data, signature, public_key] =
        std::array::from_fn(|_| parts.next().unwrap_or(Bytes(Vec::new())));
    let assertion = Assertion {
        ceremony: Ceremony {
            client_data,
            authenticator_data,
        },
        signature,
    };
    for algorithm in wardkey_evidence::passkey::ALGORITHMS {
        let passkey = Passkey {
            site: "localhost".into(),
            credential: Bytes(vec![1]),
            algorithm,
            public_key: public_key.clone(),
        };
        let _ = passkey.check_creation(&assertion.ceremony, &Hash::ZERO);
        assert!(passkey.check(&assertion, &Hash::ZERO).is_err());
    }
    assertion.ceremony.check_origin("http://localhost").is_ok()
}

fn ceremony_seed() -> Vec<u8> {
    let client = json!({ "type": "webauthn.get", "challenge": "A".repeat(43), "origin": "http://localhost", "crossOrigin": false });
    let authenticator = [&Hash::of("localhost").as_bytes()[..], &[0x45, 0, 0, 0, 1]].concat();
    let key = [
        &b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00"[..],
        KEY.public().as_bytes(),
    ]
    .concat();
    [
        client.to_string().as_bytes(),
        &authenticator,
        &[1; 64],
        &key,
    ]
    .join(&255)
}

#[cfg(test)]
#[test]
fn every_target_accepts_its_seeds_and_survives_changes_to_them() {
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::{Config, RngSeed, TestRunner};

    for Target { name, check, seeds } in targets() {
        for seed in seeds {
            assert!(check(&seed), "{name}");
            let config = Config {
                cases: 24,
                rng_seed: RngSeed::Fixed(1),
                failure_persistence: None,
                ..Config::default()
            };
            let change = |changes: Vec<(Index, u8)>| {
                let mut bytes = seed.clone();
                for (at, byte) in changes {
                    *at.get_mut(&mut bytes) = byte;
                }
                check(&bytes);
                Ok(())
            };
            TestRunner::new(config)
                .run(&prop::collection::vec(any::<(Index, u8)>(), 1..4), change)
                .unwrap();
        }
    }
}
