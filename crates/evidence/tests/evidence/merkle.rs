use std::convert::Infallible;

use tlog_tiles::tlog;
use wardkey_evidence::Hash;
use wardkey_evidence::merkle::{
    Frontier, Node, consistency_path, hashes, inclusion_path, is_consistent, is_included,
};

/// The hashes that the `tlog_tiles` crate stores.
struct Theirs(Vec<tlog::Hash>);

impl tlog::HashReader for Theirs {
    fn read_hashes(&self, indexes: &[u64]) -> Result<Vec<tlog::Hash>, tlog::Error> {
        Ok(indexes
            .iter()
            .map(|index| self.0[*index as usize])
            .collect())
    }
}

#[test]
fn roots_and_proofs_are_those_of_another_implementation() {
    let (mut ours, mut nodes, mut theirs) = (Frontier::default(), Vec::new(), Theirs(Vec::new()));
    let leaf = |index: u64| Hash::of(index.to_string());
    assert_eq!(ours.root(), Hash::of(""));

    for size in 1..=70 {
        nodes.push(ours.push(&leaf(size - 1)));
        theirs
            .0
            .extend(tlog::stored_hashes(size - 1, leaf(size - 1).as_bytes(), &theirs).unwrap());
        let root = ours.root();
        assert_eq!(root, Hash::from(tlog::tree_hash(size, &theirs).unwrap().0));

        for index in 0..size {
            let stored =
                |Node { end, level }| Ok::<_, Infallible>(nodes[end as usize - 1][level as usize]);
            let (old, other) = (index + 1, Hash::of("another"));
            let (proof, then) = (
                hashes(&consistency_path(old, size), stored).unwrap(),
                Hash::from(tlog::tree_hash(old, &theirs).unwrap().0),
            );
            assert_eq!(
                proof,
                Vec::from_iter(
                    tlog::prove_tree(size, old, &theirs)
                        .unwrap()
                        .iter()
                        .map(|hash| Hash::from(hash.0))
                )
            );
            assert!(is_consistent((old, &then), (size, &root), &proof));
            assert!(
                !is_consistent((old, &other), (size, &root), &proof)
                    && !is_consistent((old, &then), (size, &other), &proof)
            );
            assert_eq!(
                is_consistent((size, &root), (old, &then), &proof),
                old == size
            );
            for changed in 0..proof.len() {
                let proof = Vec::from_iter(
                    (0..proof.len()).map(|at| if at == changed { other } else { proof[at] }),
                );
                assert!(!is_consistent((old, &then), (size, &root), &proof));
            }

            let proof = hashes(&inclusion_path(index, size), stored).unwrap();
            assert_eq!(
                proof,
                Vec::from_iter(
                    tlog::prove_record(size, index, &theirs)
                        .unwrap()
                        .iter()
                        .map(|hash| Hash::from(hash.0))
                )
            );
            assert!(is_included(&leaf(index), index, &proof, size, &root));
            assert!(!is_included(&leaf(size), index, &proof, size, &root));
            assert!(!is_included(&leaf(index), index + 1, &proof, size, &root));
            assert!(!is_included(
                &leaf(index),
                index,
                &[proof, vec![root]].concat(),
                size,
                &root
            ));
        }
    }
}

#[test]
fn extreme_sizes_are_refused_without_a_panic() {
    for (index, size) in [
        (0, 0),
        (u64::MAX, u64::MAX),
        (u64::MAX - 1, u64::MAX),
        (0, u64::MAX),
    ] {
        assert!(!is_included(&Hash::ZERO, index, &[], size, &Hash::ZERO));
        assert!(!is_consistent(
            (index, &Hash::ZERO),
            (size, &Hash::of("")),
            &[]
        ));
    }
}
