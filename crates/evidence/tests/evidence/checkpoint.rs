use base64::prelude::{BASE64_STANDARD, Engine};
use signed_note::{Note, StandardVerifier, VerifierList};
use wardkey_evidence::checkpoint::{self, Checkpoint, CheckpointError, NoteKey};
use wardkey_evidence::{Handover, Hash, PublicKey, SigningKey, Succession, Timestamp};

const ORIGIN: &str = "wardkey/0123456789abcdef/default";

fn signed() -> (Checkpoint, String, SigningKey) {
    let (checkpoint, key) = (
        Checkpoint {
            origin: ORIGIN.to_owned(),
            size: 42,
            root: Hash::of("root"),
        },
        SigningKey::from_seed(&[1; 32]),
    );
    (checkpoint.clone(), checkpoint.sign(&key), key)
}

#[test]
fn another_implementation_accepts_a_checkpoint() {
    let (checkpoint, note, key) = signed();
    let verifier = NoteKey::of_log(ORIGIN.to_owned(), key.public().clone()).to_string();
    let verifiers = VerifierList::new(vec![Box::new(StandardVerifier::new(&verifier).unwrap())]);

    let note = Note::from_bytes(note.as_bytes()).unwrap();
    assert_eq!(note.verify(&verifiers).unwrap().0.len(), 1);
    let theirs = tlog_tiles::Checkpoint::from_bytes(note.text()).unwrap();
    assert_eq!(
        (theirs.origin(), theirs.size(), Hash::from(theirs.hash().0)),
        (ORIGIN, 42, checkpoint.root)
    );
}

#[test]
fn a_checkpoint_and_a_key_survive_an_editor_and_a_cosignature() {
    let (checkpoint, note, key) = signed();
    let saved = |text: &str| {
        [
            text.replace('\n', "\r\n"),
            format!("\u{feff}{text}\n\n"),
            text.trim_end().to_owned(),
        ]
    };
    for note in saved(&note)
        .into_iter()
        .chain([format!("{note}\u{2014} witness.example AAAAAAAA\n")])
    {
        assert_eq!(
            Checkpoint::open(&note, key.public()).as_ref(),
            Ok(&checkpoint)
        );
    }
    for pem in saved(&key.public().to_pem()) {
        assert_eq!(&PublicKey::from_pem(&pem).unwrap(), key.public());
    }
}

#[test]
fn a_changed_or_foreign_checkpoint_is_refused() {
    let (_, note, key) = signed();
    let other = SigningKey::from_seed(&[2; 32]);
    assert!(matches!(
        Checkpoint::open(&note, other.public()),
        Err(CheckpointError::NotSigned(_))
    ));
    assert!(matches!(
        Checkpoint::open(&note.replace("\n42\n", "\n41\n"), key.public()),
        Err(CheckpointError::NotSigned(_))
    ));
    assert_eq!(
        Checkpoint::open(&note.repeat(2), key.public()),
        Err(CheckpointError::TrailingText)
    );
    for end in (0..note.trim_end().len()).filter(|end| note.is_char_boundary(*end)) {
        assert!(Checkpoint::open(note.split_at(end).0, key.public()).is_err());
    }
}

/// Sigsum's library checks a cosignature only within a whole proof, so this makes one for a log of two leaves.
#[test]
fn another_implementation_accepts_a_cosignature() {
    let [log, witness] = [1, 2].map(|seed| SigningKey::from_seed(&[seed; 32]));
    let [log_hash, witness_hash] = [&log, &witness].map(|key| Hash::of(key.public().as_bytes()));
    let (message, sibling) = (Hash::of("message"), Hash::of("sibling"));
    let checksum = Hash::of(message.as_bytes());
    let signed = [&b"sigsum.org/v1/tree-leaf\0"[..], checksum.as_bytes()].concat();
    let leaf_signature =
        ed25519_dalek::Signer::sign(&ed25519_dalek::SigningKey::from_bytes(&[1; 32]), &signed)
            .to_bytes();
    let leaf = Hash::of_parts(&[
        &[0],
        checksum.as_bytes(),
        &leaf_signature,
        log_hash.as_bytes(),
    ]);
    let root = Hash::of_parts(&[&[1], leaf.as_bytes(), sibling.as_bytes()]);

    let note = Checkpoint {
        origin: format!("sigsum.org/v1/tree/{log_hash}"),
        size: 2,
        root,
    }
    .sign(&log);
    let line = note.parse::<checkpoint::Note>().unwrap().cosign(
        "w.example",
        &witness,
        Timestamp::from_micros(5_000_001),
    );
    let [own, theirs] = [&note, &line].map(|text| {
        BASE64_STANDARD
            .decode(text.trim_end().rsplit(' ').next().unwrap())
            .unwrap()
    });
    let hint = signed_note::key_id(
        "w.example",
        &[&[4], &witness.public().as_bytes()[..]].concat(),
    );
    assert_eq!(
        theirs[..12],
        [&hint.to_be_bytes()[..], &5_u64.to_be_bytes()].concat()
    );

    let [leaf_signature, own, theirs] =
        [&leaf_signature[..], &own[4..], &theirs[12..]].map(hex::encode);
    let proof = format!(
        "version=2\nlog={log_hash}\nleaf={log_hash} {leaf_signature}\n\nsize=2\nroot_hash={root}\nsignature={own}\n\
         cosignature={witness_hash} 5 {theirs}\n\nleaf_index=0\nnode_hash={sibling}\n"
    );
    let [log, witness] =
        [&log, &witness].map(|key| sigsum::PublicKey::from(*key.public().as_bytes()));
    let mut policy = sigsum::PolicyBuilder::new();
    policy
        .add_log(log.clone(), None)
        .unwrap()
        .add_witness("w".into(), witness, None)
        .unwrap()
        .set_quorum("w".into())
        .unwrap();
    let proof = sigsum::SigsumSignature::from_ascii(&proof).unwrap();
    sigsum::verify(
        &(*message.as_bytes()).into(),
        &proof,
        &[log],
        &policy.build(),
    )
    .unwrap();
}

#[test]
fn a_cosignature_holds_for_its_checkpoint_and_its_witness_alone() {
    let ((_, note, _), key) = (signed(), SigningKey::from_seed(&[2; 32]));
    let witness: NoteKey = NoteKey::of_witness("w.example".to_owned(), key.public().clone())
        .to_string()
        .parse()
        .unwrap();
    let line = note.parse::<checkpoint::Note>().unwrap().cosign(
        "w.example",
        &key,
        Timestamp::from_micros(5_000_001),
    );
    let find = |note: &str, witness| {
        format!("{note}{line}")
            .parse::<checkpoint::Note>()
            .unwrap()
            .cosignature(witness)
    };

    assert_eq!(
        find(&note, &witness).map(|own| (own.at.as_micros(), own.line)),
        Some((5_000_000, line.clone()))
    );
    assert!(find(&note.replace("\n42\n", "\n41\n"), &witness).is_none());
    let impostor = NoteKey::of_witness(
        "w.example".to_owned(),
        SigningKey::from_seed(&[3; 32]).public().clone(),
    );
    assert!(find(&note, &impostor).is_none());
    assert!(
        witness
            .to_string()
            .replace("w.example", "v.example")
            .parse::<NoteKey>()
            .is_err()
    );
}

#[test]
fn a_succession_needs_each_keys_own_signature() {
    let [first, second, third] = [1, 2, 3].map(|seed| SigningKey::from_seed(&[seed; 32]));
    let hand = |from, to: &SigningKey| {
        Handover::sign(from, to.public().clone(), Timestamp::from_micros(1))
    };
    let leads = |handovers: &[Handover]| {
        Succession::new(handovers.to_vec(), third.public().clone()).is_ok()
    };
    assert!(leads(&[hand(&first, &second), hand(&second, &third)]));
    assert!(
        !leads(&[hand(&first, &second)]) && !leads(&[hand(&first, &first), hand(&second, &third)])
    );

    let mut forged = hand(&third, &third);
    forged.from = first.public().clone();
    assert!(!leads(&[forged]));
}
