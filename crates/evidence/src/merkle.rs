//! The RFC 6962 tree over a chain. The data of leaf `seq - 1` is that event's chain hash.

use crate::Hash;

/// A perfect subtree, named by where it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node {
    /// How many leaves the tree had when this subtree became whole.
    pub end: u64,
    /// The subtree has 2^`level` leaves.
    pub level: u32,
}

/// The right edge of a tree: all that is needed to add a leaf or find the root.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frontier {
    size: u64,
    /// The roots of the perfect subtrees, largest first.
    peaks: Vec<Hash>,
}

impl Frontier {
    /// Restores a frontier from its [`Self::size`] and [`Self::peaks`], if they fit each other.
    pub fn from_parts(size: u64, peaks: Vec<Hash>) -> Option<Self> {
        (peaks.len() == size.count_ones() as usize).then_some(Self { size, peaks })
    }

    /// Adds a leaf, and returns the subtrees that end with it, by level.
    pub fn push(&mut self, data: &Hash) -> Vec<Hash> {
        let mut top = leaf(data);
        let mut completed = vec![top];
        let merging = self.peaks.len() - self.size.trailing_ones() as usize;
        for left in self.peaks.drain(merging..).rev() {
            top = parent(&left, &top);
            completed.push(top);
        }
        self.peaks.push(top);
        self.size += 1;
        completed
    }

    /// The tree's root.
    pub fn root(&self) -> Hash {
        join(&self.peaks)
    }

    /// The number of leaves.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The roots of the perfect subtrees, largest first.
    pub fn peaks(&self) -> &[Hash] {
        &self.peaks
    }
}

/// The audit path of leaf `index` in a tree of `size` leaves, from stored subtrees.
pub fn inclusion_proof<E>(
    index: u64,
    size: u64,
    mut stored: impl FnMut(Node) -> Result<Hash, E>,
) -> Result<Vec<Hash>, E> {
    siblings(index, size)
        .into_iter()
        .map(|sibling| {
            let mut peaks = Vec::new();
            let mut end = sibling.start;
            while end < sibling.end {
                let level = (sibling.end - end).ilog2();
                end += 1 << level;
                peaks.push(stored(Node { end, level })?);
            }
            Ok(join(&peaks))
        })
        .collect()
}

/// Whether `proof` shows `data` as leaf `index` of the tree with this `size` and `root`.
pub fn is_included(data: &Hash, index: u64, proof: &[Hash], size: u64, root: &Hash) -> bool {
    let siblings = siblings(index, size);
    let climb = |below: Hash, (sibling, hash): (&std::ops::Range<u64>, &Hash)| {
        if sibling.start > index { parent(&below, hash) } else { parent(hash, &below) }
    };
    index < size
        && siblings.len() == proof.len()
        && siblings.iter().zip(proof).fold(leaf(data), climb) == *root
}

/// The leaves under each sibling on the way from leaf `index` up to the root.
fn siblings(index: u64, size: u64) -> Vec<std::ops::Range<u64>> {
    let (mut start, mut end) = (0, size);
    let mut siblings = Vec::new();
    while end - start > 1 {
        let split = start + (1 << (end - start - 1).ilog2());
        if index < split {
            siblings.push(split..end);
            end = split;
        } else {
            siblings.push(start..split);
            start = split;
        }
    }
    siblings.reverse();
    siblings
}

fn join(peaks: &[Hash]) -> Hash {
    peaks.iter().rev().copied().reduce(|right, left| parent(&left, &right)).unwrap_or_else(|| Hash::of([]))
}

fn leaf(data: &Hash) -> Hash {
    Hash::of_parts(&[&[0], data.as_bytes()])
}

fn parent(left: &Hash, right: &Hash) -> Hash {
    Hash::of_parts(&[&[1], left.as_bytes(), right.as_bytes()])
}
