//! How a ledger's signing key changes: each one signs a hand-over to the next.

use serde::{Deserialize, Serialize};

use crate::{PublicKey, Signature, SigningKey, Timestamp};

/// One key's signed statement that another takes its place. Nothing about it is checked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Handover {
    /// The outgoing key, which signed the hand-over.
    pub from: PublicKey,
    /// The key that signs from then on.
    pub to: PublicKey,
    /// When the hand-over took place.
    pub at: Timestamp,
    signature: Signature,
}

impl Handover {
    /// Signs, with `from`, a hand-over that names `to` as its successor.
    pub fn sign(from: &SigningKey, to: PublicKey, at: Timestamp) -> Self {
        Self {
            signature: from.sign(statement(&to, at).as_bytes()),
            from: from.public().clone(),
            to,
            at,
        }
    }
}

fn statement(to: &PublicKey, at: Timestamp) -> String {
    format!("wardkey hand-over 1\nto {to}\nat {at}\n")
}

/// A ledger's keys, each of which was named by the one before it.
#[derive(Clone, Debug)]
pub struct Succession {
    handovers: Vec<Handover>,
    pub(crate) last: PublicKey,
}

/// Hand-overs that do not lead to a key.
#[derive(Debug, thiserror::Error)]
#[error(
    "the hand-overs that should lead to the key {0} are broken, too many, or not signed by the keys before it"
)]
pub struct SuccessionError(String);

impl Succession {
    /// The most hand-overs that a ledger may have. All of them are in each bundle.
    pub const MAX_HANDOVERS: usize = 200;

    /// Checks that `handovers` lead, one by one, to `last`.
    pub fn new(handovers: Vec<Handover>, last: PublicKey) -> Result<Self, SuccessionError> {
        let successors = handovers
            .iter()
            .skip(1)
            .map(|next| &next.from)
            .chain([&last]);
        let holds = |(
            Handover {
                from,
                to,
                at,
                signature,
            },
            next,
        ): (&Handover, &PublicKey)| {
            to == next && from.signed(statement(to, *at).as_bytes(), signature)
        };
        if handovers.len() <= Self::MAX_HANDOVERS && handovers.iter().zip(successors).all(holds) {
            Ok(Self { handovers, last })
        } else {
            Err(SuccessionError(last.id().to_owned()))
        }
    }

    /// The hand-overs, oldest first.
    pub fn handovers(&self) -> &[Handover] {
        &self.handovers
    }

    /// The keys, oldest first.
    pub fn keys(&self) -> impl Iterator<Item = &PublicKey> {
        self.handovers
            .iter()
            .map(|handover| &handover.from)
            .chain([&self.last])
    }

    /// The newest key.
    pub fn last(&self) -> &PublicKey {
        &self.last
    }

    /// How many keys came before the one with this id, if it is among them.
    pub fn position(&self, key_id: &str) -> Option<usize> {
        self.keys().position(|key| key.id() == key_id)
    }
}

/// A key that has had no predecessor.
impl From<PublicKey> for Succession {
    fn from(last: PublicKey) -> Self {
        Self {
            handovers: Vec::new(),
            last,
        }
    }
}
