//! Counts a tree's processes and their memory. A limit of the kernel's covers one process, and a cgroup
//! needs rights that a user seldom has.

use std::collections::HashMap;
use std::fs;
use std::time::Duration;

const MAX_PROCESSES: usize = 512;

/// A limit that a tree went past.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Excess {
    #[error("its processes together took more than {0} MB of memory")]
    Memory(u32),
    #[error("it started more than {MAX_PROCESSES} processes")]
    Processes,
}

/// Returns when the tree under `root` is found past a limit.
pub(crate) async fn watch(root: u32, memory_mb: u32, interval: Duration) -> Excess {
    loop {
        tokio::time::sleep(interval).await;
        if let Ok(Some(excess)) = tokio::task::spawn_blocking(move || excess(root, memory_mb)).await {
            return excess;
        }
    }
}

fn excess(root: u32, memory_mb: u32) -> Option<Excess> {
    let mut children = HashMap::<u32, Vec<u32>>::new();
    for id in fs::read_dir("/proc").ok()?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()) {
        children.entry(parent(id).unwrap_or_default()).or_default().push(id);
    }
    // An orphan passes to the first process of its namespace, and so stays in the tree.
    let (mut open, mut members) = (vec![root], Vec::new());
    while let Some(id) = open.pop() {
        members.push(id);
        open.extend(children.remove(&id).into_iter().flatten());
    }
    if members.len() > MAX_PROCESSES {
        return Some(Excess::Processes);
    }
    let kilobytes: u64 = members.into_iter().filter_map(kilobytes).sum();
    (kilobytes > u64::from(memory_mb) << 10).then_some(Excess::Memory(memory_mb))
}

/// A process chooses its own name, which may hold brackets and any bytes.
fn parent(id: u32) -> Option<u32> {
    String::from_utf8_lossy(&fs::read(format!("/proc/{id}/stat")).ok()?)
        .rsplit_once(')')?
        .1
        .split_whitespace()
        .nth(1)?
        .parse()
        .ok()
}

/// What no file backs, and so cannot be dropped to make room.
fn kilobytes(id: u32) -> Option<u64> {
    let status = fs::read(format!("/proc/{id}/status")).ok()?;
    let amount = |line: &str| {
        let (name, value) = line.split_once(':')?;
        let counts = matches!(name, "RssAnon" | "RssShmem" | "VmSwap");
        value.split_whitespace().next().filter(|_| counts)?.parse::<u64>().ok()
    };
    Some(String::from_utf8_lossy(&status).lines().filter_map(amount).sum())
}
