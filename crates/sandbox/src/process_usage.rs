//! Counts a tree's processes and their memory. A limit of the kernel's covers one process, and a
//! cgroup needs rights that a user seldom has.

use std::collections::HashMap;
use std::fs;
use std::time::Duration;

const MAX_PROCESSES: usize = 512;

/// A limit that a tree went past.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum ExceededLimit {
    #[error("its processes together took more than {0} MB of memory")]
    Memory(u32),
    #[error("it started more than {MAX_PROCESSES} processes")]
    Processes,
}

/// Waits until the process tree under `root` is found past a limit.
pub(crate) async fn watch(root: u32, memory_mb: u32, interval: Duration) -> ExceededLimit {
    loop {
        tokio::time::sleep(interval).await;
        if let Ok(Some(excess)) = tokio::task::spawn_blocking(move || excess(root, memory_mb)).await
        {
            return excess;
        }
    }
}

fn excess(root: u32, memory_mb: u32) -> Option<ExceededLimit> {
    let mut children = HashMap::<u32, Vec<u32>>::new();
    for id in fs::read_dir("/proc")
        .ok()?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
    {
        children
            .entry(parent(id).unwrap_or_default())
            .or_default()
            .push(id);
    }
    // An orphan passes to the first process of its namespace, and so stays in the tree.
    let mut unvisited = vec![root];
    let mut members = Vec::new();
    while let Some(id) = unvisited.pop() {
        members.push(id);
        if let Some(child_ids) = children.remove(&id) {
            unvisited.extend(child_ids);
        }
    }
    if members.len() > MAX_PROCESSES {
        return Some(ExceededLimit::Processes);
    }
    // Processes that share a page each count it as resident. Dividing it among them is exact, and
    // slow.
    let limit_kb = u64::from(memory_mb) << 10;
    let resident = |id: &u32| kilobytes(*id, "status", &["RssAnon", "RssShmem", "VmSwap"]);
    let divided = |id: &u32| {
        kilobytes(*id, "smaps_rollup", &["Pss_Anon", "Pss_Shmem", "SwapPss"])
            .or_else(|| resident(id))
    };
    let files: u64 = HashMap::<_, _>::from_iter(members.iter().flat_map(|id| memory_files(*id)))
        .values()
        .sum();
    let is_over = |measure: &dyn Fn(&u32) -> Option<u64>| {
        members.iter().filter_map(measure).sum::<u64>() + files > limit_kb
    };
    if is_over(&resident) && is_over(&divided) {
        Some(ExceededLimit::Memory(memory_mb))
    } else {
        None
    }
}

/// The id of a process's parent. The `stat` line is split from its end, because a process chooses
/// its own name, which may hold brackets and any bytes.
fn parent(id: u32) -> Option<u32> {
    String::from_utf8_lossy(&fs::read(format!("/proc/{id}/stat")).ok()?)
        .rsplit_once(')')?
        .1
        .split_whitespace()
        .nth(1)?
        .parse()
        .ok()
}

/// The sum of the lines called `names` in one of a process's `/proc` files, if the file has the
/// first of those lines.
fn kilobytes(id: u32, file: &str, names: &[&str]) -> Option<u64> {
    let text = String::from_utf8_lossy(&fs::read(format!("/proc/{id}/{file}")).ok()?).into_owned();
    let amount = |name: &&str| {
        let value = text
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
        value.split_whitespace().next()?.parse::<u64>().ok()
    };
    amount(names.first()?).map(|_| names.iter().filter_map(amount).sum())
}

/// The identity and the kilobytes of each open file that is only in memory, and so counts toward no
/// process's memory.
#[cfg(unix)]
fn memory_files(id: u32) -> impl Iterator<Item = (u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    fs::read_dir(format!("/proc/{id}/fd"))
        .into_iter()
        .flatten()
        .filter_map(|entry| {
            let link = entry.ok()?.path();
            fs::read_link(&link)
                .ok()
                .filter(|name| name.to_string_lossy().starts_with("/memfd:"))?;
            fs::metadata(link)
                .ok()
                .map(|file| (file.ino(), file.blocks() / 2))
        })
}

#[cfg(not(unix))]
fn memory_files(_: u32) -> impl Iterator<Item = (u64, u64)> {
    std::iter::empty()
}
