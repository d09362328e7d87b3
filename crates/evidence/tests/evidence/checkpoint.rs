use base64::prelude::{BASE64_STANDARD, Engine};
use signed_note::{Note, StandardVerifier, VerifierList};
use wardkey_evidence::checkpoint::{Checkpoint, CheckpointError};
use wardkey_evidence::{Hash, PublicKey, SigningKey};

const ORIGIN: &str = "wardkey/0123456789abcdef/default";

fn signed() -> (Checkpoint, String, SigningKey) {
    let (checkpoint, key) = (
        Checkpoint { origin: ORIGIN.to_owned(), size: 42, root: Hash::of("root") },
        SigningKey::from_seed(&[1; 32]),
    );
    (checkpoint.clone(), checkpoint.sign(&key), key)
}

#[test]
fn another_implementation_accepts_a_checkpoint() {
    let (checkpoint, note, key) = signed();
    let typed_key = [&[1], &key.public().as_bytes()[..]].concat();
    let verifier = format!(
        "{ORIGIN}+{:08x}+{}",
        signed_note::key_id(ORIGIN, &typed_key),
        BASE64_STANDARD.encode(&typed_key)
    );
    let verifiers = VerifierList::new(vec![Box::new(StandardVerifier::new(&verifier).unwrap())]);

    let note = Note::from_bytes(note.as_bytes()).unwrap();
    assert_eq!(note.verify(&verifiers).unwrap().0.len(), 1);
    let theirs = tlog_tiles::Checkpoint::from_bytes(note.text()).unwrap();
    assert_eq!((theirs.origin(), theirs.size(), Hash::from(theirs.hash().0)), (ORIGIN, 42, checkpoint.root));
}

#[test]
fn a_checkpoint_and_a_key_survive_an_editor_and_a_cosignature() {
    let (checkpoint, note, key) = signed();
    let saved =
        |text: &str| [text.replace('\n', "\r\n"), format!("\u{feff}{text}\n\n"), text.trim_end().to_owned()];
    for note in saved(&note).into_iter().chain([format!("{note}\u{2014} witness.example AAAAAAAA\n")]) {
        assert_eq!(Checkpoint::open(&note, key.public()).as_ref(), Ok(&checkpoint));
    }
    for pem in saved(&key.public().to_pem()) {
        assert_eq!(&PublicKey::from_pem(&pem).unwrap(), key.public());
    }
}

#[test]
fn a_changed_or_foreign_checkpoint_is_refused() {
    let (_, note, key) = signed();
    let other = SigningKey::from_seed(&[2; 32]);
    assert!(matches!(Checkpoint::open(&note, other.public()), Err(CheckpointError::NotSigned(_))));
    assert!(matches!(
        Checkpoint::open(&note.replace("\n42\n", "\n41\n"), key.public()),
        Err(CheckpointError::NotSigned(_))
    ));
    assert_eq!(Checkpoint::open(&note.repeat(2), key.public()), Err(CheckpointError::TrailingText));
    for end in (0..note.trim_end().len()).filter(|end| note.is_char_boundary(*end)) {
        assert!(Checkpoint::open(note.split_at(end).0, key.public()).is_err());
    }
}
