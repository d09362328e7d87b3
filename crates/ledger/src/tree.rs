//! The Merkle tree over a workspace's committed events. Nothing here reads an event's body.

use std::ops::Range;

use wardkey_evidence::Hash;
use wardkey_evidence::checkpoint::Checkpoint;
use wardkey_evidence::merkle::{self, Node};

use crate::database::{Link, Result};
use crate::{LedgerError, View};

impl View<'_> {
    /// Names the workspace's log in its checkpoints.
    pub fn origin(&self) -> String {
        format!("wardkey/{}/{}", self.shared.id, self.workspace)
    }

    /// Whether the committed chain begins with exactly the events of `checkpoint`.
    pub fn extends(&self, checkpoint: &Checkpoint) -> Result<bool> {
        if checkpoint.size > self.committed.tree.size() {
            return Ok(false);
        }
        match self.root_at(checkpoint.size) {
            Ok(root) => Ok(root == checkpoint.root),
            Err(LedgerError::Damaged(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// The hash over each range of a path, such as [`merkle::inclusion_path`].
    pub fn proof(&self, path: &[Range<u64>]) -> Result<Vec<Hash>> {
        let mut stored = self
            .nodes(&Vec::from_iter(path.iter().flat_map(merkle::peaks)))?
            .into_iter();
        merkle::hashes(path, |Node { end, .. }| {
            stored.next().ok_or_else(|| missing_nodes(end))
        })
    }

    /// The hashes of perfect subtrees.
    pub fn nodes(&self, nodes: &[Node]) -> Result<Vec<Hash>> {
        let mut ends = Vec::from_iter(nodes.iter().map(|node| node.end));
        ends.sort_unstable();
        ends.dedup();
        let links = self.links(&ends)?;
        let find = |Node { end, level }: &Node| {
            links
                .get(ends.binary_search(end).ok()?)?
                .nodes
                .get(*level as usize)
                .copied()
        };
        nodes
            .iter()
            .map(|node| find(node).ok_or_else(|| missing_nodes(node.end)))
            .collect()
    }

    /// The chain hash of the committed event at `seq`, if there is one.
    pub fn chain_hash_at(&self, seq: u64) -> Result<Option<Hash>> {
        if seq == self.committed.tree.size() {
            return Ok(Some(self.committed.chain_hash));
        }
        Ok(self
            .source
            .links(&[seq])?
            .pop()
            .map(|link| link.proof.chain_hash))
    }

    /// The chain hashes of the committed events in a short range.
    pub fn chain_hashes(&self, seqs: Range<u64>) -> Result<Vec<Hash>> {
        Ok(self
            .links(&Vec::from_iter(seqs))?
            .into_iter()
            .map(|link| link.proof.chain_hash)
            .collect())
    }

    /// The root of the tree over the chain's first `size` events.
    pub fn root_at(&self, size: u64) -> Result<Hash> {
        if size == self.committed.tree.size() {
            return Ok(self.committed.tree.root());
        }
        self.proof(std::slice::from_ref(&(0..size)))?
            .pop()
            .ok_or_else(|| missing_nodes(size))
    }

    /// The link of each event in `seqs`, which must be in order. Fails if an event is missing.
    pub(crate) fn links(&self, seqs: &[u64]) -> Result<Vec<Link>> {
        let links = self.source.links(seqs)?;
        for (at, seq) in seqs.iter().enumerate() {
            if links.get(at).is_none_or(|link| link.seq != *seq) {
                return Err(LedgerError::Damaged(format!("event {seq} is missing")));
            }
        }
        Ok(links)
    }
}

fn missing_nodes(seq: u64) -> LedgerError {
    LedgerError::Damaged(format!("event {seq} lacks its tree nodes"))
}
