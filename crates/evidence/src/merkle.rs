//! The RFC 6962 tree over a chain. The data of leaf `seq - 1` is that event's chain hash.

use std::ops::Range;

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

/// The leaves under each hash of the audit path of leaf `index`, in a tree of `size` leaves.
pub fn inclusion_path(index: u64, size: u64) -> Vec<Range<u64>> {
    let mut start = 0;
    let mut end = size;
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

/// The leaves under each hash of the proof that a tree of `size` leaves extends its first `old`.
pub fn consistency_path(old: u64, size: u64) -> Vec<Range<u64>> {
    if old == 0 || old >= size {
        return Vec::new();
    }
    // The proof is the audit path of the old tree's last peak, after that peak itself unless that
    // is all of the old tree.
    let peak = old - (1 << old.trailing_zeros())..old;
    let above = inclusion_path(old - 1, size)
        .into_iter()
        .filter(|sibling| !peak.contains(&sibling.start));
    let mut path = Vec::new();
    if peak.start > 0 {
        path.push(peak.clone());
    }
    path.extend(above);
    path
}

/// The perfect subtrees that make up one range of an inclusion or consistency path, or a tree's
/// first leaves.
pub fn peaks(leaves: &Range<u64>) -> impl Iterator<Item = Node> + use<> {
    let Range {
        start: mut end,
        end: last,
    } = *leaves;
    std::iter::from_fn(move || {
        let level = last.checked_sub(end)?.checked_ilog2()?;
        end += 1 << level;
        Some(Node { end, level })
    })
}

/// The hash over each range of leaves in `path`, computed from stored subtrees.
pub fn hashes<E>(
    path: &[Range<u64>],
    mut stored: impl FnMut(Node) -> Result<Hash, E>,
) -> Result<Vec<Hash>, E> {
    path.iter()
        .map(|leaves| {
            Ok(join(
                &peaks(leaves)
                    .map(&mut stored)
                    .collect::<Result<Vec<_>, E>>()?,
            ))
        })
        .collect()
}

/// Whether `proof` shows that the tree with the size and root `new` extends the one with `old`.
pub fn is_consistent(old: (u64, &Hash), new: (u64, &Hash), proof: &[Hash]) -> bool {
    let path = consistency_path(old.0, new.0);
    if path.is_empty() || path.len() != proof.len() {
        let is_trivial = old == new || old.0 == 0 && new.0 > 0;
        return is_trivial && proof.is_empty() && (old.0 > 0 || *old.1 == join(&[]));
    }
    let mut steps = path.iter().zip(proof).peekable();
    let peak = steps
        .next_if(|(leaves, _)| leaves.end == old.0)
        .map_or(*old.1, |(_, hash)| *hash);
    let climb = |(then, now), (sibling, hash): (&Range<u64>, &Hash)| {
        if sibling.start < old.0 {
            (parent(hash, &then), parent(hash, &now))
        } else {
            (then, parent(&now, hash))
        }
    };
    steps.fold((peak, peak), climb) == (*old.1, *new.1)
}

/// Whether `proof` shows `data` as leaf `index` of the tree with this `size` and `root`.
pub fn is_included(data: &Hash, index: u64, proof: &[Hash], size: u64, root: &Hash) -> bool {
    let siblings = inclusion_path(index, size);
    let climb = |below: Hash, (sibling, hash): (&Range<u64>, &Hash)| {
        if sibling.start > index {
            parent(&below, hash)
        } else {
            parent(hash, &below)
        }
    };
    index < size
        && siblings.len() == proof.len()
        && siblings.iter().zip(proof).fold(leaf(data), climb) == *root
}

fn join(peaks: &[Hash]) -> Hash {
    peaks
        .iter()
        .rev()
        .copied()
        .reduce(|right, left| parent(&left, &right))
        .unwrap_or_else(|| Hash::of([]))
}

fn leaf(data: &Hash) -> Hash {
    Hash::of_parts(&[&[0], data.as_bytes()])
}

fn parent(left: &Hash, right: &Hash) -> Hash {
    Hash::of_parts(&[&[1], left.as_bytes(), right.as_bytes()])
}
