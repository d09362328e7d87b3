//! One workspace's waiting writes. Each key has queues of its own, and the queues take turns.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use wardkey_shares::{Holder, Share};

use crate::writer::FinishedJob;
use crate::{Prefetch, Priority, Transaction};

pub(crate) type Run = Box<dyn FnOnce(&mut Transaction<'_>) -> FinishedJob + Send>;
pub(crate) type QueueName = (Holder, Priority);

/// A write that waits.
pub(crate) struct Job {
    pub(crate) prefetch_plan: Prefetch,
    pub(crate) run: Run,
    pub(crate) queue: QueueName,
    /// Grows with each job of the ledger.
    pub(crate) number: u64,
    pub(crate) queued_at: Instant,
    pub(crate) place: Share,
}

#[derive(Default)]
pub(crate) struct Lane {
    /// No queue here is empty.
    queues: HashMap<QueueName, VecDeque<Job>>,
    /// The name of each queue once, in the order of their turns.
    rotation: VecDeque<QueueName>,
}

impl Lane {
    pub(crate) fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    /// Whether anybody but `holder` has a write here.
    pub(crate) fn has_other_than(&self, holder: &Holder) -> bool {
        self.rotation.iter().any(|(other, _)| other != holder)
    }

    /// For how long the oldest write in a queue has waited.
    pub(crate) fn longest_wait(&self, name: &QueueName) -> Duration {
        let oldest = self.queues.get(name).and_then(VecDeque::front);
        oldest
            .map(|job| job.queued_at.elapsed())
            .unwrap_or_default()
    }

    pub(crate) fn push(&mut self, job: Job) {
        let queue = self.queues.entry(job.queue.clone()).or_default();
        if queue.is_empty() {
            self.rotation.push_back(job.queue.clone());
        }
        queue.push_back(job);
    }

    /// Undoes the latest [`Self::pop`] that has not been undone.
    pub(crate) fn put_back(&mut self, job: Job) {
        self.rotation.retain(|name| *name != job.queue);
        self.rotation.push_front(job.queue.clone());
        self.queues
            .entry(job.queue.clone())
            .or_default()
            .push_front(job);
    }

    /// Takes the oldest write of the queue whose turn it is.
    pub(crate) fn pop(&mut self) -> Option<Job> {
        let mut name = self.rotation.pop_front()?;
        // The oldest write of all is never passed over, so this ends.
        while name.1 == Priority::Last && !self.has_the_oldest(&name) {
            self.rotation.push_back(name);
            name = self.rotation.pop_front()?;
        }
        let queue = self.queues.get_mut(&name)?;
        let job = queue.pop_front();
        if queue.is_empty() {
            self.queues.remove(&name);
        } else {
            self.rotation.push_back(name);
        }
        job
    }

    fn has_the_oldest(&self, name: &QueueName) -> bool {
        let firsts = self.queues.values().filter_map(VecDeque::front);
        firsts
            .min_by_key(|job| job.number)
            .is_none_or(|job| job.queue == *name)
    }
}
