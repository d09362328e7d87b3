//! An amount that callers hold parts of.
//!
//! A workspace may hold three quarters of what the other workspaces leave. A key may hold three
//! quarters of what its workspace's other keys leave of that. So whatever a few callers hold, a
//! newcomer finds room, and nothing needs to be known in advance of how many there are.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use crate::{Holder, lock};

/// A shared amount. Its clones are handles to the same one.
#[derive(Clone)]
pub struct Pool(Arc<Inner>);

struct Inner {
    capacity: usize,
    held: Mutex<Held>,
    has_emptied: Notify,
}

#[derive(Default)]
struct Held {
    total: usize,
    by_workspace: HashMap<Arc<str>, usize>,
    by_key: HashMap<Holder, usize>,
}

/// A part of a pool, which is given back when this is dropped.
pub struct Share {
    pool: Pool,
    holder: Holder,
    amount: usize,
}

impl Pool {
    /// Makes a pool of which a key that is alone may hold `for_one_key`. All keys together hold less
    /// than 1.8 times that.
    pub fn new(for_one_key: usize) -> Self {
        let for_one_workspace = for_one_key + for_one_key.div_ceil(3);
        Self(Arc::new(Inner {
            capacity: for_one_workspace + for_one_workspace.div_ceil(3),
            held: Mutex::default(),
            has_emptied: Notify::new(),
        }))
    }

    /// Takes `amount` for `holder`, unless that would be more than its share.
    pub fn take(&self, holder: &Holder, amount: usize) -> Option<Share> {
        let mut share = Share {
            pool: self.clone(),
            holder: holder.clone(),
            amount: 0,
        };
        share.grow(amount).then_some(share)
    }

    /// Whether a key of a workspace that holds nothing yet could take `amount`.
    pub fn has_room_for(&self, amount: usize) -> bool {
        let free = self.0.capacity - lock(&self.0.held).total;
        amount <= three_quarters(three_quarters(free))
    }

    /// Whether nobody holds anything.
    pub fn is_idle(&self) -> bool {
        lock(&self.0.held).total == 0
    }

    /// Waits until nobody holds anything.
    pub async fn idle(&self) {
        loop {
            let emptied = self.0.has_emptied.notified();
            if self.is_idle() {
                return;
            }
            emptied.await;
        }
    }
}

impl Share {
    /// Takes `amount` more, and returns whether the holder's share had room for it.
    #[must_use]
    pub fn grow(&mut self, amount: usize) -> bool {
        if amount == 0 {
            return true;
        }
        let Self { pool, holder, .. } = self;
        let mut held = lock(&pool.0.held);
        let by_workspace = held
            .by_workspace
            .get(&holder.workspace)
            .map_or(0, |held| *held);
        let by_key = held.by_key.get(holder).map_or(0, |held| *held);
        let for_workspace = three_quarters(pool.0.capacity - (held.total - by_workspace));
        let for_key = three_quarters(for_workspace.saturating_sub(by_workspace - by_key));
        if amount > for_key.saturating_sub(by_key) {
            return false;
        }
        held.total += amount;
        *held
            .by_workspace
            .entry(Arc::clone(&holder.workspace))
            .or_default() += amount;
        *held.by_key.entry(holder.clone()).or_default() += amount;
        self.amount += amount;
        true
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut held = lock(&self.pool.0.held);
        held.total -= self.amount;
        give_back(&mut held.by_workspace, &self.holder.workspace, self.amount);
        give_back(&mut held.by_key, &self.holder, self.amount);
        if held.total == 0 {
            self.pool.0.has_emptied.notify_waiters();
        }
    }
}

fn give_back<K: Hash + Eq>(amounts: &mut HashMap<K, usize>, name: &K, amount: usize) {
    match amounts.get_mut(name) {
        Some(held) if *held > amount => *held -= amount,
        _ => drop(amounts.remove(name)),
    }
}

fn three_quarters(amount: usize) -> usize {
    amount - amount.div_ceil(4)
}
